#include "reel/optim/muon.h"

#include <algorithm>
#include <cmath>

#include "reel/ops/linear/linear.h"
#include "reel/optim/per_parameter.h"
#include "reel/tensor/checks.h"

namespace reel::optim {

using namespace detail;

namespace {

std::vector<Override> overrides(const MuonOptions& options) {
  const int rule = choose("Muon", "adjust_lr_fn", options.adjust_lr_fn, {"", "original", "match_rms_adamw"});
  const auto coefficient = [&](size_t i) {
    return options.ns_coefficients ? std::optional((*options.ns_coefficients)[i]) : std::nullopt;
  };
  return {{"lr", options.lr},
          {"weight_decay", options.weight_decay},
          {"momentum", options.momentum},
          {"nesterov", as_number(options.nesterov)},
          {"ns_a", coefficient(0)},
          {"ns_b", coefficient(1)},
          {"ns_c", coefficient(2)},
          {"eps", options.eps},
          {"ns_steps", options.ns_steps},
          {"match_rms_adamw", rule == 0 ? std::nullopt : as_number(rule == 2)}};
}

const std::vector<Tensor>& matrices(const std::vector<Tensor>& params) {
  for (size_t i = 0; i < params.size(); ++i) check_rank("Muon", fmt::format("parameter {}", i), params[i], 2);
  return params;
}

/// Nearly the orthogonal factor of `matrix`, in bfloat16.
Tensor orthogonalized(const Tensor& matrix, const ParamGroup& group) {
  static const Formula unit("muon_step", [](Value x, Value eps) { return x / maximum(sqrt(sum_of(x * x)), eps); });
  // The smaller of the two Gram matrices will do.
  const bool is_tall = matrix.size(0) > matrix.size(1);
  Tensor x = evaluate(unit, {is_tall ? matrix.t() : matrix, setting(group, "eps")},
                      {.over = {0, 1}, .outputs = {{.dtype = bfloat16}}});
  for (auto left = static_cast<int64_t>(group.get("ns_steps")); left > 0; --left) {
    const Tensor gram = x.mm(x.t());
    const Tensor polynomial = addmm(gram, gram, gram, {group.get("ns_b"), group.get("ns_c")});
    x = addmm(x, polynomial, x, {.beta = group.get("ns_a")});
  }
  return is_tall ? x.t() : x;
}

}  // namespace

Muon::Muon(const std::vector<Tensor>& params, const MuonOptions& options)
    : Optimizer(matrices(params), merged({{"lr", 1e-3, 0},
                                          {"weight_decay", 0.1, 0},
                                          {"momentum", 0.95, 0},
                                          {"nesterov", 1},
                                          {"ns_a", 3.4445},
                                          {"ns_b", -4.775},
                                          {"ns_c", 2.0315},
                                          {"eps", 1e-7, 0},
                                          {"ns_steps", 5, 0, 100},
                                          {"match_rms_adamw"}},
                                         overrides(options))) {}

ParamGroup& Muon::add_param_group(const std::vector<Tensor>& params, const MuonOptions& options) {
  return Optimizer::add_param_group(matrices(params), overrides(options));
}

Optimizer::StateNames Muon::state_names() const { return {{"momentum_buffer"}}; }

void Muon::step() {
  static const Formula average("muon_step", [](Value old, Value g, Value momentum, Value nesterov) {
    const Value buffer = g + momentum * (old - g);
    return Values{buffer, where(nesterov, g + momentum * (buffer - g), buffer)};
  });
  static const Formula update("muon_step", [](Value p, Value direction, Value lr, Value decay, Value scale) {
    return p * (1 - lr * decay) - lr * scale * direction;
  });
  for (const ParamGroup& group : param_groups()) matrices(group.params());
  for_each_gradient("muon_step", *this, [&](const ParamGroup& group, const Tensor& parameter, const Tensor& gradient) {
    if (parameter.numel() == 0) return;
    const Tensor buffer = state(parameter, "momentum_buffer");
    const Tensor ahead = buffer.new_empty(buffer.shape());
    evaluate_into({buffer, ahead}, average, {buffer, gradient, setting(group, "momentum"), group.is_on("nesterov")});
    const auto rows = static_cast<double>(parameter.size(0));
    const auto columns = static_cast<double>(parameter.size(1));
    const double scale = group.is_on("match_rms_adamw") ? 0.2 * std::sqrt(std::max(rows, columns))
                                                        : std::sqrt(std::max(1.0, rows / columns));
    evaluate_into(
        {parameter}, update,
        {parameter, orthogonalized(ahead, group), setting(group, "lr"), setting(group, "weight_decay"), scale},
        {.dtype = buffer.dtype()});
  });
}

}  // namespace reel::optim
