#include "reel/nn/linear.h"

#include <cmath>

#include "reel/nn/init.h"
#include "reel/ops/linear/linear.h"

namespace reel::nn {
namespace {

int64_t checked_features(std::string_view what, int64_t count) {
  if (count < 0) detail::fail("Linear", "{} is {}, but must not be negative", what, count);
  return count;
}

}  // namespace

Linear::Linear(int64_t in, int64_t out, const LinearOptions& options)
    : in_features(checked_features("in_features", in)),
      out_features(checked_features("out_features", out)),
      weight(empty_parameter("weight", {out, in})),
      bias(options.bias ? empty_parameter("bias", {out}) : parameter("bias", {})) {
  reset_parameters();
}

Tensor Linear::forward(const Tensor& input) const { return linear(input, weight, bias); }

void Linear::reset_parameters() {
  const double bound = in_features > 0 ? 1 / std::sqrt(static_cast<double>(in_features)) : 0;
  init::uniform_(weight, {.a = -bound, .b = bound});
  if (bias.defined()) init::uniform_(bias, {.a = -bound, .b = bound});
}

std::string Linear::extra_repr() const {
  return fmt::format("in_features={}, out_features={}, bias={}", in_features, out_features,
                     bias.defined() ? "True" : "False");
}

}  // namespace reel::nn
