#include "reel/ops/activation/activation.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "reel/autograd/apply.h"
#include "reel/ops/activation/routes.h"
#include "reel/ops/activation/scalar.h"
#include "reel/ops/creation/factory.h"
#include "reel/tensor/checks.h"

namespace reel {

using namespace detail;

namespace {

/// Applies `formula`, whose first input is the tensor to activate.
Tensor activate(const Formula& formula, const Inputs& inputs, bool inplace = false) {
  const Tensor& input = *inputs[0].tensor;
  check_floating(formula.name(), "input", input);
  return inplace ? apply_in_place(input, formula, inputs) : apply(formula, inputs);
}

Tensor activate(Activation kind, const Formula& formula, const Inputs& inputs, bool inplace) {
  const Tensor result = inplace ? Tensor() : routed_activation(kind, *inputs[0].tensor);
  return result.defined() ? result : activate(formula, inputs, inplace);
}

bool holds_integers(const Tensor& input) {
  return input.defined() && !input.is_floating_point() && input.dtype() != bool_;
}

/// A setting of an op on integers: rounded towards 0, as in PyTorch.
int64_t whole_number(const char* op, const char* what, double setting) {
  if (std::isnan(setting)) fail(op, "{} is NaN, but input holds integers", what);
  return std::abs(setting) < 0x1p63 ? static_cast<int64_t>(setting) : setting > 0 ? INT64_MAX : INT64_MIN;
}

/// Applies `formula` to integers, in their own dtype.
Tensor activate_integers(const Formula& formula, const Inputs& inputs, bool inplace) {
  const Tensor& input = *inputs[0].tensor;
  return inplace ? apply_in_place(input, formula, inputs) : apply(formula, inputs);
}

/// For a formula of one input that turns integers into float32.
Tensor activate_numbers(const Formula& formula, const Tensor& input) {
  return holds_integers(input) ? apply(formula, {input}, {.dtype = float32}) : activate(formula, {input});
}

Value exponential_unit(Value x, Value alpha, Value rate) { return where(x > 0, x, alpha * expm1(x * rate)); }

Value hard_sigmoid(Value x) { return where(x <= -3, 0, where(x >= 3, 1, (x + 3) * (1.0 / 6))); }

Value leaky(Value x, Value slope) { return where(x > 0, x, x * slope); }

Value normal_cdf(Value x) { return erf(x * (1 / std::numbers::sqrt2)) * 0.5 + 0.5; }

Value normal_density(Value x) { return exp(square(x) * -0.5) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2); }

/// tanh(softplus(x)), which has reached 1 in float64 by x = 20.
Value mish_gate(Value x) { return tanh(log1p(exp(minimum(x, 30)))); }

}  // namespace

Tensor elu(const Tensor& input, const EluOptions& options) {
  static const Formula formula(
      "elu", [](Value x, Value alpha) { return exponential_unit(x, alpha, 1); },
      [](Value x, Value alpha, Value /*y*/, Value grad) { return grad * where(x > 0, 1, alpha * exp(x)); });
  if (options.alpha == 1) return activate(Activation::elu, formula, {input, 1.0}, options.inplace);
  return activate(formula, {input, options.alpha}, options.inplace);
}

Tensor celu(const Tensor& input, const EluOptions& options) {
  static const Formula formula("celu",
                               [](Value x, Value alpha, Value rate) { return exponential_unit(x, alpha, rate); });
  if (options.alpha == 0) fail("celu", "alpha must not be 0, since x is divided by it");
  return activate(formula, {input, options.alpha, 1 / options.alpha}, options.inplace);
}

Tensor selu(const Tensor& input, const InplaceOptions& options) {
  static const Formula formula(
      "selu", [](Value x) { return 1.0507009873554804934 * exponential_unit(x, 1.6732632423543772848, 1); });
  return activate(formula, {input}, options.inplace);
}

Tensor gelu(const Tensor& input, const GeluOptions& options) {
  static const Formula exact(
      "gelu", [](Value x) { return normal_cdf(x) * x; },
      [](Value x, Value /*y*/, Value grad) {
        const Value cdf = normal_cdf(x);
        return (normal_density(x) * x + cdf) * grad;
      });
  static const Formula approximate(
      "gelu", [](Value x) { return tanh_gelu(x); },
      [](Value x, Value /*y*/, Value grad) { return grad * tanh_gelu_slope(x); });
  const bool is_exact = choose("gelu", "approximate", options.approximate, {"none", "tanh"}) == 0;
  return activate(is_exact ? exact : approximate, {input});
}

Tensor silu(const Tensor& input, const InplaceOptions& options) {
  static const Formula formula(
      "silu", [](Value x) { return x * sigmoid(x); },
      [](Value x, Value /*y*/, Value grad) {
        const Value gate = sigmoid(x);
        return ((1 - gate) * x + 1) * gate * grad;
      });
  return activate(Activation::silu, formula, {input}, options.inplace);
}

Tensor mish(const Tensor& input, const InplaceOptions& options) {
  static const Formula formula(
      "mish", [](Value x) { return x * mish_gate(x); },
      [](Value x, Value /*y*/, Value grad) {
        const Value gate = mish_gate(x);
        return grad * (gate + x * sigmoid(x) * (1 - square(gate)));
      });
  return activate(formula, {input}, options.inplace);
}

Tensor glu(const Tensor& input, const GluOptions& options) {
  static const Formula formula("glu", [](Value a, Value b) { return a * sigmoid(b); });
  check_floating("glu", "input", input);
  if (input.dim() == 0) fail("glu", "input has no dimension to halve");
  const int64_t dim = wrap_dim("glu", options.dim, input.dim());
  const int64_t size = input.size(dim);
  if (size % 2 != 0) fail("glu", "dimension {} of input {} must be even, to be halved", dim, input.shape());
  const std::vector<Tensor> halves = input.split({size / 2, size / 2}, dim);
  return apply(formula, {halves[0], halves[1]});
}

Tensor hardtanh(const Tensor& input, const HardtanhOptions& options) {
  static const Formula formula("hardtanh", [](Value x, Value low, Value high) { return clip(x, low, high); });
  if (!(options.min_val <= options.max_val)) {
    fail("hardtanh", "min_val = {} must not exceed max_val = {}", options.min_val, options.max_val);
  }
  if (!holds_integers(input)) return activate(formula, {input, options.min_val, options.max_val}, options.inplace);
  const int64_t low = whole_number("hardtanh", "min_val", options.min_val);
  const int64_t high = whole_number("hardtanh", "max_val", options.max_val);
  check_fits("hardtanh", std::clamp<int64_t>(0, low, high), input.dtype());
  return activate_integers(formula, {input, Input::exact(low), Input::exact(high)}, options.inplace);
}

Tensor relu6(const Tensor& input, const InplaceOptions& options) {
  // The derivative reads the output, which the next layer saves anyway.
  static const Formula formula(
      "relu6", [](Value x) { return clip(x, 0, 6); },
      [](Value /*x*/, Value y, Value grad) { return where(y <= 0 || y >= 6, 0, grad); });
  if (holds_integers(input)) return activate_integers(formula, {input}, options.inplace);
  return activate(Activation::relu6, formula, {input}, options.inplace);
}

Tensor hardsigmoid(const Tensor& input, const InplaceOptions& options) {
  static const Formula formula("hardsigmoid", [](Value x) { return hard_sigmoid(x); });
  return activate(formula, {input}, options.inplace);
}

Tensor hardswish(const Tensor& input, const InplaceOptions& options) {
  static const Formula formula("hardswish", [](Value x) { return x * hard_sigmoid(x); });
  return activate(formula, {input}, options.inplace);
}

Tensor leaky_relu(const Tensor& input, const LeakyReluOptions& options) {
  static const Formula formula("leaky_relu", [](Value x, Value slope) { return leaky(x, slope); });
  // Unless the slope is negative the output has the input's sign, so writing in place needs no copy.
  static const Formula from_output(
      "leaky_relu", [](Value x, Value slope) { return leaky(x, slope); },
      [](Value /*x*/, Value slope, Value y, Value grad) { return where(y > 0, grad, grad * slope); });
  const bool reads_output = options.inplace && options.negative_slope >= 0;
  return activate(reads_output ? from_output : formula, {input, options.negative_slope}, options.inplace);
}

Tensor prelu(const Tensor& input, const Tensor& weight) {
  static const Formula formula("prelu", [](Value x, Value slope) { return leaky(x, slope); });
  check_floating("prelu", "input", input);
  check_floating("prelu", "weight", weight);
  check_rank("prelu", "weight", weight, 0, 1);
  check_same_device("prelu", {{"input", input}, {"weight", weight}});
  const DType dtype = autocast_dtype(Precision::lower, input.dtype());
  if (autocast_dtype(Precision::lower, weight.dtype()) != dtype) {
    check_same_dtype("prelu", {{"input", input}, {"weight", weight}});
  }
  Shape slopes(input.shape().size(), 1);
  if (weight.numel() != 1) {
    const int64_t channels = input.dim() < 2 ? 1 : input.size(1);
    if (weight.numel() != channels) {
      fail("prelu", "weight {} must hold one slope, or one for each of the {} channels of input {}", weight.shape(),
           channels, input.shape());
    }
    slopes[1] = channels;
  }
  return apply(formula, {input, weight.view(slopes)}, {.dtype = dtype});
}

Tensor threshold(const Tensor& input, double limit, double value, const InplaceOptions& options) {
  static const Formula formula("threshold",
                               [](Value x, Value bound, Value fill) { return where(x <= bound, fill, x); });
  if (!holds_integers(input)) return activate(formula, {input, limit, value}, options.inplace);
  check_fits("threshold", value, input.dtype());
  return activate_integers(formula,
                           {input, Input::exact(whole_number("threshold", "the threshold", limit)),
                            whole_number("threshold", "value", value)},
                           options.inplace);
}

Tensor logsigmoid(const Tensor& input) {
  static const Formula formula(
      "logsigmoid", [](Value x) { return log_sigmoid(x); },
      [](Value x, Value /*y*/, Value grad) { return grad * sigmoid(-x); });
  return activate(formula, {input});
}

Tensor softplus(const Tensor& input, const SoftplusOptions& options) {
  static const Formula formula(
      "softplus",
      [](Value x, Value beta, Value limit) { return where(x * beta > limit, x, -log_sigmoid(-x * beta) / beta); },
      [](Value x, Value beta, Value limit, Value /*y*/, Value grad) {
        return where(x * beta > limit, grad, grad * sigmoid(x * beta));
      });
  check_floating("softplus", "input", input);
  return apply(formula, {input, options.beta, options.threshold},
               {.dtype = autocast_dtype(Precision::full, input.dtype())});
}

Tensor softsign(const Tensor& input) {
  static const Formula formula(
      "softsign", [](Value x) { return x / (1 + abs(x)); },
      [](Value x, Value /*y*/, Value grad) { return grad / square(1 + abs(x)); });
  return activate_numbers(formula, input);
}

Tensor hardshrink(const Tensor& input, const ShrinkOptions& options) {
  static const Formula formula("hardshrink", [](Value x, Value lambd) { return where(abs(x) <= lambd, 0, x); });
  return activate(formula, {input, options.lambd});
}

Tensor softshrink(const Tensor& input, const ShrinkOptions& options) {
  static const Formula formula(
      "softshrink", [](Value x, Value lambd) { return x - clip(x, -lambd, lambd); },
      [](Value x, Value lambd, Value /*y*/, Value grad) { return where(abs(x) <= lambd, 0, grad); });
  if (!(options.lambd >= 0)) fail("softshrink", "lambd must not be negative, but is {}", options.lambd);
  return activate(formula, {input, options.lambd});
}

Tensor tanhshrink(const Tensor& input) {
  static const Formula formula("tanhshrink", [](Value x) { return x - tanh(x); });
  return activate_numbers(formula, input);
}

}  // namespace reel
