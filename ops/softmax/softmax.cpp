#include "reel/ops/softmax/softmax.h"

#include <limits>

#include "reel/autograd/apply.h"
#include "reel/ops/softmax/routes.h"
#include "reel/tensor/checks.h"

namespace reel {

using namespace detail;

namespace {

Value probabilities(Value x) {
  const Value e = exp(x - max_of(x));
  return e * (1 / sum_of(e));
}

Value log_probabilities(Value x) {
  const Value shifted = x - max_of(x);
  return shifted - log(sum_of(exp(shifted)));
}

// The gradients read the output alone, so the input is not kept. That is NaN in a row of -inf, which must still get
// zeros if no gradient reaches it.
Value softmax_gradient(Value y, Value grad) {
  const Value p = where(isnan(y) && grad == 0, 0, y);
  return p * (grad - sum_of(grad * p));
}

Value log_softmax_gradient(Value y, Value grad) {
  const Value total = sum_of(grad);
  return grad - exp(where(isnan(y) && total == 0, -std::numeric_limits<double>::infinity(), y)) * total;
}

/// A call's arguments, checked.
struct Rows {
  Tensor input;
  Dims dims;
  DType dtype;
};

Rows rows_of(const char* op, const Tensor& input, const Dims& dims, const DTypeOptions& options) {
  options.dtype ? check_defined(op, "input", input) : check_floating(op, "input", input);
  const DType dtype = options.dtype.value_or(autocast_dtype(Precision::full, input.dtype()));
  if (!is_floating_point(dtype)) fail(op, "dtype must be a floating-point type, but is {}", dtype);
  if (dims.empty()) fail(op, "dims is empty; name the dimensions of input {} over which to normalise", input.shape());
  const Dims wrapped = wrap_dims(op, dims, input.dim());
  // The formula widens as it loads, so only a conversion that rounds needs a copy.
  const bool widens = input.is_floating_point() && promote_types(input.dtype(), dtype) == dtype;
  return {widens ? input : input.to(dtype), input.dim() == 0 ? Dims{} : wrapped, dtype};
}

Tensor by_formula(const Formula& formula, const Rows& rows) {
  return apply(formula, {rows.input}, {.dtype = rows.dtype, .over = rows.dims});
}

Tensor by_route(const Rows& rows, bool logarithm) {
  static const Formula plain("softmax_backward", [](Value y, Value grad) { return softmax_gradient(y, grad); });
  static const Formula log("log_softmax_backward", [](Value y, Value grad) { return log_softmax_gradient(y, grad); });
  return softmax_route(rows.input.device(), rows.input, rows.dtype, rows.dims, logarithm, logarithm ? log : plain);
}

}  // namespace

Tensor softmax(const Tensor& input, const Dims& dims, const DTypeOptions& options) {
  static const Formula formula(
      "softmax", [](Value x) { return probabilities(x); },
      [](Value /*x*/, Value y, Value grad) { return softmax_gradient(y, grad); });
  const Rows rows = rows_of("softmax", input, dims, options);
  const Tensor result = by_route(rows, false);
  return result.defined() ? result : by_formula(formula, rows);
}

Tensor log_softmax(const Tensor& input, const Dims& dims, const DTypeOptions& options) {
  static const Formula formula(
      "log_softmax", [](Value x) { return log_probabilities(x); },
      [](Value /*x*/, Value y, Value grad) { return log_softmax_gradient(y, grad); });
  const Rows rows = rows_of("log_softmax", input, dims, options);
  const Tensor result = by_route(rows, true);
  return result.defined() ? result : by_formula(formula, rows);
}

Tensor softmin(const Tensor& input, const Dims& dims, const DTypeOptions& options) {
  static const Formula formula(
      "softmin", [](Value x) { return probabilities(-x); },
      [](Value /*x*/, Value y, Value grad) { return -softmax_gradient(y, grad); });
  return by_formula(formula, rows_of("softmin", input, dims, options));
}

Tensor Tensor::softmax(int64_t dim, const DTypeOptions& options) const { return reel::softmax(*this, dim, options); }

Tensor Tensor::log_softmax(int64_t dim, const DTypeOptions& options) const {
  return reel::log_softmax(*this, dim, options);
}

}  // namespace reel
