// Putting values that are combined where they meet: the work of scatter_reduce and index_reduce.
#include "reel/autograd/views.h"
#include "reel/ops/composite.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/index/selection.h"

namespace reel::detail {
namespace {

using autograd::Backward;
using autograd::Grads;

enum class Reduce : uint8_t { sum, prod, mean, amax, amin };

/// How many of the selected values that `flags` marks reach each element.
Tensor counts(const Shape& shape, const Tensor& positions, const Selection& selection, const Tensor& flags) {
  return spread(shape, positions, selection, flags.to(int64));
}

Tensor put_product(const Tensor& table, const Tensor& positions, const Selection& selection, const Tensor& values) {
  const Tensor result = table.detach().clone();
  put_values(result, positions, selection, values, Combine::multiply);
  if (!is_recorded({table, values})) return result;
  return autograd::record(
      {.name = selection.op, .inputs = {table, values}, .saved = {table, positions, values}}, result,
      [selection](const Backward& step) -> Grads {
        const Tensor at = step.saved(1);
        const Tensor factors = step.saved(2);
        // The product of the other factors, without dividing by a zero. It is right to the second order.
        const Tensor is_zero = factors == 0;
        const Tensor nonzero = where(is_zero, 1, factors);
        const Tensor zeros = where(is_zero, factors, 0);
        const Shape& shape = step.input_shape(0);
        const Tensor other_count = take(counts(shape, at, selection, is_zero), at, selection) - is_zero.to(int64);
        const Tensor other_zero = take(spread(shape, at, selection, zeros), at, selection) - zeros;
        const Tensor rest = take(put_product(step.grad() * step.saved(0), at, selection, nonzero), at, selection);
        return {put_product(step.grad(), at, selection, factors),
                rest / nonzero * where(other_count == 0, 1, where(other_count == 1, other_zero, 0))};
      });
}

Tensor put_extreme(const Tensor& table, const Tensor& positions, const Selection& selection, const Tensor& values,
                   Combine combine, bool include_self) {
  const Tensor result = table.detach().clone();
  // Any of the values will do as a start, since it is among them anyway.
  if (!include_self) put_values(result, positions, selection, values, Combine::assign);
  put_values(result, positions, selection, values, combine);
  if (!is_recorded({table, values})) return result;
  const auto same = [](const Tensor& a, const Tensor& b) { return (a == b) | (a.isnan() & b.isnan()); };
  const Tensor value_wins = same(values, take(result, positions, selection));
  const Tensor winners = counts(table.shape(), positions, selection, value_wins);
  const Tensor self_wins = include_self ? same(table, result) : winners == 0;
  return autograd::record({.name = selection.op,
                           .inputs = {table, values},
                           .saved = {positions, self_wins, value_wins, winners + self_wins}},
                          result, [selection](const Backward& step) -> Grads {
                            const Tensor share = step.grad() / step.saved(3);
                            return {where(step.saved(1), share, 0),
                                    where(step.saved(2), take(share, step.saved(0), selection), 0)};
                          });
}

}  // namespace

Tensor put_reduced(const Tensor& table, const Tensor& positions, const Selection& selection, const Tensor& values,
                   std::string_view reduce, bool include_self) {
  const auto how = static_cast<Reduce>(choose(selection.op, "reduce", reduce, {"sum", "prod", "mean", "amax", "amin"}));
  if (how == Reduce::amax || how == Reduce::amin) {
    const Combine combine = how == Reduce::amax ? Combine::maximum : Combine::minimum;
    return put_extreme(table, positions, selection, values, combine, include_self);
  }
  const int identity = how == Reduce::prod ? 1 : 0;
  const Tensor start = include_self ? table : put(table, positions, selection, identity, Combine::assign, false);
  if (how == Reduce::prod) return put_product(start, positions, selection, values);
  if (how == Reduce::sum) return put(start, positions, selection, values, Combine::add, false);
  if (table.dtype() == bool_) fail(selection.op, "\"mean\" is not defined for bool");
  const Tensor total = put(widened(start), positions, selection, values, Combine::add, false);
  const Tensor count = counts(table.shape(), positions, selection, table.new_ones({}));
  const Tensor divisor = include_self ? count + 1 : count.clamp_min(1);
  return (table.is_floating_point() ? total / divisor : floor_divide(total, divisor)).to(table.dtype());
}

}  // namespace reel::detail
