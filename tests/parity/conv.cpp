#include "reel/ops/conv/conv.h"

#include "parity/parity.h"
#include "reel/ops/interpolate/interpolate.h"
#include "reel/ops/lrn/lrn.h"
#include "reel/ops/pad/pad.h"
#include "reel/ops/pool/pool.h"

namespace reel::parity {
namespace {

Function convolution(decltype(&conv2d) op) {
  return [op](Args& a) -> TensorList {
    const Padding padding = a.is_text("padding") ? Padding(a.text("padding")) : Padding(a.integers("padding", {0}));
    return {op(a.tensor("input"), a.tensor("weight"), a.tensor("bias"),
               {a.integers("stride", {1}), padding, a.integers("dilation", {1}), a.integer("groups", 1)})};
  };
}

Function transposed(decltype(&conv_transpose2d) op) {
  return [op](Args& a) -> TensorList {
    return {op(a.tensor("input"), a.tensor("weight"), a.tensor("bias"),
               {a.integers("stride", {1}), a.integers("padding", {0}), a.integers("output_padding", {0}),
                a.integer("groups", 1), a.integers("dilation", {1})})};
  };
}

TensorList listed(const ValuesAndIndices& result) { return {result.values, result.indices}; }

Function max_pool(decltype(&max_pool2d) op, decltype(&max_pool2d_with_indices) with_indices) {
  return [=](Args& a) -> TensorList {
    const MaxPoolOptions options{a.integers("stride"), a.integers("padding", {0}), a.integers("dilation", {1}),
                                 a.flag("ceil_mode")};
    if (a.flag("return_indices")) return listed(with_indices(a.tensor("input"), a.integers("kernel_size"), options));
    return {op(a.tensor("input"), a.integers("kernel_size"), options)};
  };
}

Function avg_pool(decltype(&avg_pool2d) op) {
  return [op](Args& a) -> TensorList {
    AvgPoolOptions options{a.integers("stride"), a.integers("padding", {0}), a.flag("ceil_mode"),
                           a.flag("count_include_pad", true)};
    if (a.has("divisor_override")) options.divisor_override = a.integer("divisor_override");
    return {op(a.tensor("input"), a.integers("kernel_size"), options)};
  };
}

OutputSize output_size(Args& a) {
  if (!a.is_list("output_size")) return a.integer("output_size");
  OutputSize sizes = Shape();
  for (const std::optional<Scalar>& size : a.numbers("output_size")) {
    sizes.push_back(size ? std::optional(size->to<int64_t>()) : std::nullopt);
  }
  return sizes;
}

Function adaptive_avg_pool(decltype(&adaptive_avg_pool2d) op) {
  return [op](Args& a) -> TensorList { return {op(a.tensor("input"), output_size(a))}; };
}

Function adaptive_max_pool(decltype(&adaptive_max_pool2d) op,
                           decltype(&adaptive_max_pool2d_with_indices) with_indices) {
  return [=](Args& a) -> TensorList {
    if (a.flag("return_indices")) return listed(with_indices(a.tensor("input"), output_size(a)));
    return {op(a.tensor("input"), output_size(a))};
  };
}

TensorList resize(Args& a) {
  InterpolateOptions options{.size = a.integers("size"),
                             .mode = a.text("mode", "nearest"),
                             .recompute_scale_factor = a.flag("recompute_scale_factor"),
                             .antialias = a.flag("antialias")};
  if (a.has("align_corners")) options.align_corners = a.flag("align_corners");
  if (a.is_list("scale_factor")) {
    for (const std::optional<Scalar>& factor : a.numbers("scale_factor"))
      options.scale_factor.push_back(factor.value().to<double>());
  } else if (a.has("scale_factor")) {
    options.scale_factor = a.real("scale_factor");
  }
  return {interpolate(a.tensor("input"), options)};
}

const Functions windows{
    {"conv1d", convolution(conv1d)},
    {"conv2d", convolution(conv2d)},
    {"conv3d", convolution(conv3d)},
    {"conv_transpose1d", transposed(conv_transpose1d)},
    {"conv_transpose2d", transposed(conv_transpose2d)},
    {"conv_transpose3d", transposed(conv_transpose3d)},
    {"max_pool1d", max_pool(max_pool1d, max_pool1d_with_indices)},
    {"max_pool2d", max_pool(max_pool2d, max_pool2d_with_indices)},
    {"max_pool3d", max_pool(max_pool3d, max_pool3d_with_indices)},
    {"avg_pool1d", avg_pool(avg_pool1d)},
    {"avg_pool2d", avg_pool(avg_pool2d)},
    {"avg_pool3d", avg_pool(avg_pool3d)},
    {"adaptive_avg_pool1d", adaptive_avg_pool(adaptive_avg_pool1d)},
    {"adaptive_avg_pool2d", adaptive_avg_pool(adaptive_avg_pool2d)},
    {"adaptive_avg_pool3d", adaptive_avg_pool(adaptive_avg_pool3d)},
    {"adaptive_max_pool1d", adaptive_max_pool(adaptive_max_pool1d, adaptive_max_pool1d_with_indices)},
    {"adaptive_max_pool2d", adaptive_max_pool(adaptive_max_pool2d, adaptive_max_pool2d_with_indices)},
    {"adaptive_max_pool3d", adaptive_max_pool(adaptive_max_pool3d, adaptive_max_pool3d_with_indices)},
    {"interpolate", resize},
    {"local_response_norm",
     [](Args& a) -> TensorList {
       return {local_response_norm(a.tensor("input"), a.integer("size"),
                                   {a.real("alpha", 1e-4), a.real("beta", 0.75), a.real("k", 1)})};
     }},
    {"pad",
     [](Args& a) -> TensorList {
       return {pad(a.tensor("input"), a.integers("pad"), {a.text("mode", "constant"), a.scalar("value", 0)})};
     }},
};

}  // namespace
}  // namespace reel::parity
