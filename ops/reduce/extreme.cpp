// The largest and smallest values, and where they are.
#include "reel/autograd/views.h"
#include "reel/ops/reduce/reduce.h"
#include "reel/ops/reduce/reduction.h"

namespace reel {

using namespace detail;
using autograd::Backward;
using autograd::Grads;

namespace {

Tensor extreme(const Formula& formula, const Tensor& input, const Dims& dims, bool keepdim) {
  const Reduction reduction(formula.name(), input, dims, keepdim);
  reduction.check_not_empty();
  return reduction.finish(apply(formula, {input}, reduction.rows(input.dtype())));
}

/// The position in a row, which is one dimension or the whole tensor.
Input position(const Dims& over) { return over.size() == 1 ? Input::coordinate(over[0]) : Input::flat_index(); }

/// `reversal(input) - x` turns the order round. For integers that is -1 - x, since -x overflows for the lowest.
int reversal(const Tensor& input) { return input.is_floating_point() ? 0 : -1; }

Tensor position_of_extreme(const Formula& formula, const Tensor& input, const Dims& dims, bool keepdim) {
  const Reduction reduction(formula.name(), input, dims, keepdim);
  if (dims.size() > 1) fail(reduction.op, "takes one dimension or none, not {}; flatten them first", dims);
  if (input.dtype() == bool_) fail(reduction.op, "is not defined for bool; convert with to(uint8)");
  reduction.check_not_empty();
  return reduction.finish(
      evaluate(formula, {input, position(reduction.over), reversal(input)}, reduction.rows(input.dtype(), int64)));
}

ValuesAndIndices extreme_with_position(const Formula& formula, const Tensor& input, int64_t dim, bool keepdim) {
  const Reduction reduction(formula.name(), input, dim, keepdim);
  reduction.check_not_empty();
  const TensorList found =
      evaluate_all(formula, {input, position(reduction.over), reversal(input)},
                   {.dtype = input.dtype(), .over = reduction.over, .outputs = {{Per::row}, {Per::row, int64}}});
  ValuesAndIndices result{reduction.finish(found[0]), reduction.finish(found[1])};
  if (!is_recorded({input})) return result;

  result.values = autograd::record(
      {.name = reduction.op, .inputs = {input}, .saved = {found[1]}}, std::move(result.values),
      [over = reduction.over](const Backward& backward) {
        static const Formula place("place_at",
                                   [](Value grad, Value index, Value i) { return where(i == index, grad, 0); });
        const Tensor indices = backward.saved(0);
        return Grads{apply(place, {backward.grad().reshape(indices.shape()), Input::exact(indices), position(over)},
                           {.shape = backward.input_shape(0)})};
      });
  return result;
}

}  // namespace

Tensor Tensor::amax(const Dims& dims, const KeepdimOptions& options) const {
  static const Formula formula("amax", [](Value x) { return max_of(x); });
  return extreme(formula, *this, dims, options.keepdim);
}

Tensor Tensor::amin(const Dims& dims, const KeepdimOptions& options) const {
  static const Formula formula("amin", [](Value x) { return min_of(x); });
  return extreme(formula, *this, dims, options.keepdim);
}

Tensor Tensor::max() const {
  static const Formula formula("max", [](Value x) { return max_of(x); });
  return extreme(formula, *this, {}, false);
}

Tensor Tensor::min() const {
  static const Formula formula("min", [](Value x) { return min_of(x); });
  return extreme(formula, *this, {}, false);
}

Tensor Tensor::argmax(const Dims& dims, const KeepdimOptions& options) const {
  static const Formula formula("argmax", [](Value x, Value i, Value /*origin*/) { return argmax_of(x, i); });
  return position_of_extreme(formula, *this, dims, options.keepdim);
}

Tensor Tensor::argmin(const Dims& dims, const KeepdimOptions& options) const {
  static const Formula formula("argmin", [](Value x, Value i, Value origin) { return argmax_of(origin - x, i); });
  return position_of_extreme(formula, *this, dims, options.keepdim);
}

ValuesAndIndices Tensor::max(int64_t dim, const KeepdimOptions& options) const {
  static const Formula formula("max",
                               [](Value x, Value i, Value /*origin*/) { return Values{max_of(x), argmax_of(x, i)}; });
  return extreme_with_position(formula, *this, dim, options.keepdim);
}

ValuesAndIndices Tensor::min(int64_t dim, const KeepdimOptions& options) const {
  static const Formula formula(
      "min", [](Value x, Value i, Value origin) { return Values{min_of(x), argmax_of(origin - x, i)}; });
  return extreme_with_position(formula, *this, dim, options.keepdim);
}

Tensor Tensor::amax(const KeepdimOptions& options) const { return amax(Dims(), options); }
Tensor Tensor::amin(const KeepdimOptions& options) const { return amin(Dims(), options); }
Tensor Tensor::argmax(const KeepdimOptions& options) const { return argmax(Dims(), options); }
Tensor Tensor::argmin(const KeepdimOptions& options) const { return argmin(Dims(), options); }

Tensor amax(const Tensor& input, const KeepdimOptions& options) { return input.amax(options); }
Tensor amin(const Tensor& input, const KeepdimOptions& options) { return input.amin(options); }
Tensor argmax(const Tensor& input, const KeepdimOptions& options) { return input.argmax(options); }
Tensor argmin(const Tensor& input, const KeepdimOptions& options) { return input.argmin(options); }
Tensor max(const Tensor& input) { return input.max(); }
Tensor min(const Tensor& input) { return input.min(); }
ValuesAndIndices max(const Tensor& input, int64_t dim, const KeepdimOptions& options) {
  return input.max(dim, options);
}
ValuesAndIndices min(const Tensor& input, int64_t dim, const KeepdimOptions& options) {
  return input.min(dim, options);
}

}  // namespace reel
