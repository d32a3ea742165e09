// Sums, products and counts.
#include <cmath>

#include "reel/autograd/derivative.h"
#include "reel/autograd/views.h"
#include "reel/ops/reduce/reduce.h"
#include "reel/ops/reduce/reduction.h"

namespace reel {

using namespace detail;
using autograd::Backward;
using autograd::Grads;

namespace {

DType accumulated_dtype(const Tensor& input, const SumOptions& options) {
  if (options.dtype) return *options.dtype;
  return is_differentiable(input.dtype()) ? autocast_dtype(Precision::full, input.dtype()) : int64;
}

/// The gradient of a sum is a view that repeats the result's, so the backward pass writes no tensor of the full size.
Tensor record_spread(const Reduction& reduction, const Tensor& input, Tensor result, int64_t divisor) {
  if (!is_differentiable(result.dtype()) || !is_recorded({input})) return result;
  return autograd::record(
      {.name = reduction.op, .inputs = {input}}, std::move(result),
      [kept = reduction.kept, divisor](const Backward& backward) {
        const Tensor share = divisor == 1 ? backward.grad() : backward.grad().div(divisor);
        return Grads{share.to(backward.input_dtype(0)).reshape(kept).expand(backward.input_shape(0))};
      });
}

Tensor truth(const Formula& formula, const Tensor& input, const Dims* dims, bool keepdim) {
  const Reduction reduction(formula.name(), input, dims != nullptr ? *dims : Dims(), keepdim);
  const DType dtype = input.dtype() == uint8 ? uint8 : bool_;
  if (dims != nullptr && dims->empty()) return input.ne(0).to(dtype);
  return reduction.finish(evaluate(formula, {input}, reduction.rows(input.dtype(), dtype)));
}

Tensor all_over(const Tensor& input, const Dims* dims, bool keepdim) {
  static const Formula formula("all", [](Value x) { return sum_of(x == 0) == 0; });
  return truth(formula, input, dims, keepdim);
}

Tensor any_over(const Tensor& input, const Dims* dims, bool keepdim) {
  static const Formula formula("any", [](Value x) { return sum_of(x != 0) != 0; });
  return truth(formula, input, dims, keepdim);
}

/// A zero wins over factors that only overflow together.
Value row_product(Value x) {
  const Value product = prod_of(x);
  return where(isnan(product) && sum_of(x == 0) != 0 && sum_of(!(abs(x) < INFINITY)) == 0, 0, product);
}

const Formula& logsumexp_formula() {
  static const Formula formula(
      "logsumexp",
      [](Value x) {
        const Value largest = max_of(x);
        const Value shift = where(isinf(largest), 0, largest);
        return log(sum_of(exp(x - shift))) + shift;
      },
      [](Value x, Value y, Value grad) { return where(grad == 0 && isinf(y), 0, grad * exp(x - y)); });
  return formula;
}

}  // namespace

Tensor Tensor::sum(const Dims& dims, const SumOptions& options) const {
  static const Formula formula("sum", [](Value x) { return sum_of(x); });
  const Reduction reduction("sum", *this, dims, options.keepdim);
  const Tensor total = evaluate(formula, {*this}, reduction.rows(accumulated_dtype(*this, options)));
  return record_spread(reduction, *this, reduction.finish(total), 1);
}

Tensor Tensor::mean(const Dims& dims, const SumOptions& options) const {
  static const Formula formula("mean", [](Value x, Value count) { return sum_of(x) / count; });
  const Reduction reduction("mean", *this, dims, options.keepdim);
  const DType type = options.dtype.value_or(dtype());
  if (!is_differentiable(type)) {
    fail("mean", "needs a floating-point dtype, not {}; give {{.dtype = float32}}", type);
  }
  const Tensor average = evaluate(formula, {*this, reduction.count}, reduction.rows(type));
  return record_spread(reduction, *this, reduction.finish(average), reduction.count);
}

Tensor Tensor::prod(const Dims& dims, const SumOptions& options) const {
  static const Formula formula(
      "prod", [](Value x) { return row_product(x); },
      [](Value x, Value /*y*/, Value grad) { return grad * product_of_others(x); });
  const Reduction reduction("prod", *this, dims, options.keepdim);
  return reduction.finish(apply(formula, {*this}, reduction.rows(accumulated_dtype(*this, options))));
}

Tensor Tensor::logsumexp(const Dims& dims, const KeepdimOptions& options) const {
  const Reduction reduction("logsumexp", *this, dims, options.keepdim);
  const DType type = is_floating_point() ? autocast_dtype(Precision::full, dtype()) : float32;
  return reduction.finish(apply(logsumexp_formula(), {*this}, reduction.rows(type)));
}

Tensor count_nonzero(const Tensor& input, const Dims& dims) {
  static const Formula formula("count_nonzero", [](Value x) { return sum_of(x != 0); });
  const Reduction reduction("count_nonzero", input, dims, false);
  return reduction.finish(evaluate(formula, {input}, reduction.rows(input.dtype(), int64)));
}

Tensor Tensor::all(const Dims& dims, const KeepdimOptions& options) const {
  return all_over(*this, &dims, options.keepdim);
}
Tensor Tensor::any(const Dims& dims, const KeepdimOptions& options) const {
  return any_over(*this, &dims, options.keepdim);
}

Tensor Tensor::sum(const SumOptions& options) const { return sum(Dims(), options); }
Tensor Tensor::mean(const SumOptions& options) const { return mean(Dims(), options); }
Tensor Tensor::prod(const SumOptions& options) const { return prod(Dims(), options); }
Tensor Tensor::logsumexp(const KeepdimOptions& options) const { return logsumexp(Dims(), options); }
Tensor Tensor::all(const KeepdimOptions& options) const { return all_over(*this, nullptr, options.keepdim); }
Tensor Tensor::any(const KeepdimOptions& options) const { return any_over(*this, nullptr, options.keepdim); }

Tensor sum(const Tensor& input, const SumOptions& options) { return input.sum(options); }
Tensor mean(const Tensor& input, const SumOptions& options) { return input.mean(options); }
Tensor prod(const Tensor& input, const SumOptions& options) { return input.prod(options); }
Tensor logsumexp(const Tensor& input, const KeepdimOptions& options) { return input.logsumexp(options); }
Tensor all(const Tensor& input, const KeepdimOptions& options) { return input.all(options); }
Tensor any(const Tensor& input, const KeepdimOptions& options) { return input.any(options); }

}  // namespace reel
