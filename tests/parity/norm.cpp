#include "reel/nn/norm.h"

#include "parity/parity.h"

namespace reel::parity {
namespace {

std::optional<double> optional_real(Args& a, const std::string& name) {
  return a.has(name) ? std::optional(a.real(name)) : std::nullopt;
}

const Functions norms{
    {"batch_norm",
     [](Args& a) -> TensorList {
       return {batch_norm(a.tensor("input"), a.tensor("running_mean"), a.tensor("running_var"), a.tensor("weight"),
                          a.tensor("bias"), {a.flag("training"), a.real("momentum", 0.1), a.real("eps", 1e-5)})};
     }},
    {"instance_norm",
     [](Args& a) -> TensorList {
       return {instance_norm(a.tensor("input"), a.tensor("running_mean"), a.tensor("running_var"), a.tensor("weight"),
                             a.tensor("bias"),
                             {a.flag("use_input_stats", true), a.real("momentum", 0.1), a.real("eps", 1e-5)})};
     }},
    {"group_norm",
     [](Args& a) -> TensorList {
       return {group_norm(a.tensor("input"), a.integer("num_groups"), a.tensor("weight"), a.tensor("bias"),
                          {a.real("eps", 1e-5)})};
     }},
    {"layer_norm",
     [](Args& a) -> TensorList {
       return {layer_norm(a.tensor("input"), a.integers("normalized_shape"), a.tensor("weight"), a.tensor("bias"),
                          {a.real("eps", 1e-5)})};
     }},
    {"rms_norm", [](Args& a) -> TensorList {
       return {
           rms_norm(a.tensor("input"), a.integers("normalized_shape"), a.tensor("weight"), {optional_real(a, "eps")})};
     }}};

template <class Norm>
Instance batch_norm_module(Args& init) {
  const auto norm = std::make_shared<Norm>(
      init.integer("num_features"),
      nn::BatchNormOptions{
          .eps = init.real("eps", 1e-5),
          .momentum = init.is_null("momentum") ? std::nullopt : std::optional(init.real("momentum", 0.1)),
          .affine = init.flag("affine", true),
          .track_running_stats = init.flag("track_running_stats", true),
          .bias = init.flag("bias", true)});
  return {norm, [norm](Args& a) -> TensorList { return {norm->forward(a.tensor("input"))}; }};
}

const Modules modules{{"BatchNorm1d", batch_norm_module<nn::BatchNorm1d>},
                      {"BatchNorm2d", batch_norm_module<nn::BatchNorm2d>},
                      {"BatchNorm3d", batch_norm_module<nn::BatchNorm3d>}};

}  // namespace
}  // namespace reel::parity
