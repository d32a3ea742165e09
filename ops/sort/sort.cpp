#include "reel/ops/sort/sort.h"

#include <limits>

#include "reel/autograd/grad_mode.h"
#include "reel/compiler/expr/copy.h"
#include "reel/compiler/expr/formula.h"
#include "reel/ops/arrange/arrange.h"
#include "reel/ops/composite.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/index/index.h"
#include "reel/ops/index/selection.h"
#include "reel/ops/order/rows.h"
#include "reel/tensor/checks.h"

namespace reel {
namespace {

using namespace detail;

/// A contiguous tensor in which `dim` and the last dimension have changed places.
Tensor swapped_with_last(const Tensor& x, int64_t dim) {
  if (dim == x.dim() - 1) return packed(x);
  Layout layout = layout_of(x);
  std::swap(layout.shape[dim], layout.shape.back());
  std::swap(layout.strides[dim], layout.strides.back());
  return packed(alias(x, std::move(layout)));
}

/// The dimension to order, and its size.
struct Line {
  Line(const char* op, const Tensor& input, int64_t given) {
    check_defined(op, "input", input);
    dim = wrap_dim(op, given, input.dim());
    size = input.dim() == 0 ? 1 : input.size(dim);
  }

  int64_t dim;
  int64_t size;
};

ValuesAndIndices first_in_order(const char* op, const Tensor& input, int64_t dim, int64_t count, bool descending) {
  ValuesAndIndices result;
  if (input.dim() == 0) {
    result = sort_rows(op, reshaped_alias(input, {1}), 1, descending);
    result = {reshaped_alias(result.values, {}), reshaped_alias(result.indices, {})};
  } else {
    result = sort_rows(op, swapped_with_last(input, dim), count, descending);
    result = {swapped_with_last(result.values, dim), swapped_with_last(result.indices, dim)};
  }
  Selection selection = along(op, result.indices.shape(), dim);
  selection.distinct = true;
  result.values = record_take(std::move(result.values), input, result.indices, selection);
  return result;
}

/// Where the element that a sort would put at `place` comes from. `dim` is kept.
Tensor index_of_place(const char* op, const Tensor& input, int64_t dim, int64_t place) {
  const Tensor order = first_in_order(op, input.detach(), dim, place + 1, false).indices;
  return input.dim() == 0 ? order : order.narrow(dim, place, 1).contiguous();
}

ValuesAndIndices picked(const char* op, const Tensor& input, int64_t dim, const Tensor& indices, bool keepdim) {
  Selection selection = along(op, indices.shape(), dim);
  selection.distinct = true;
  const Tensor values = take(input, indices, selection);
  if (keepdim || input.dim() == 0) return {values, indices};
  return {values.squeeze(dim), indices.squeeze(dim)};
}

/// The order of a matrix's rows, as in a dictionary.
Tensor dictionary_order(const Tensor& rows) {
  Tensor order = argsort(rows.select(1, -1));
  for (int64_t column = rows.size(1) - 2; column >= 0; --column) order = order[argsort(rows.select(1, column)[order])];
  return order;
}

UniqueResult distinct(const Tensor& input, const UniqueOptions& options, bool sorts, bool values_only) {
  const char* op = sorts ? "unique" : "unique_consecutive";
  check_defined(op, "input", input);
  const NoGrad no_grad;
  const int64_t dim = wrap_dim(op, options.dim.value_or(0), input.dim());
  const bool by_slices = options.dim && input.dim() > 0;
  const Tensor items = by_slices ? input : input.flatten();
  const int64_t count = items.size(dim);
  const Shape inverse_shape = by_slices ? Shape{count} : input.shape();
  if (items.numel() == 0) {
    if (count > 0) fail(op, "the slices of input {} along dimension {} are empty", input.shape(), dim);
    return {items.clone(), input.new_empty(inverse_shape, {.dtype = int64}), input.new_empty({0}, {.dtype = int64})};
  }

  const Tensor rows = items.movedim(dim, 0).reshape({count, -1});
  const Tensor order = sorts ? dictionary_order(rows) : arange(count, {.device = input.device()});
  const Tensor sorted = sorts ? rows[order] : rows;
  const Tensor is_first = input.new_ones({count}, {.dtype = bool_});
  is_first.slice(0, 1).copy_(sorted.slice(0, 1).ne(sorted.slice(0, 0, -1)).any(1));
  const Tensor firsts = true_positions(op, is_first);
  UniqueResult result{.values = items.index_select(dim, order[firsts]), .inverse_indices = {}, .counts = {}};
  if (values_only) return result;
  result.inverse_indices = empty_like(order).scatter_(0, order, is_first.cumsum(0) - 1).view(inverse_shape);
  result.counts = cat({firsts.slice(0, 1), firsts.new_full({1}, count)}) - firsts;
  return result;
}

}  // namespace

ValuesAndIndices sort(const Tensor& input, const SortOptions& options) {
  const Line line("sort", input, options.dim);
  return first_in_order("sort", input, line.dim, line.size, options.descending);
}

Tensor argsort(const Tensor& input, const SortOptions& options) {
  const Line line("argsort", input, options.dim);
  const NoGrad no_grad;
  return first_in_order("argsort", input, line.dim, line.size, options.descending).indices;
}

ValuesAndIndices topk(const Tensor& input, int64_t k, const TopkOptions& options) {
  const Line line("topk", input, options.dim);
  if (k < 0 || k > line.size) {
    fail("topk", "k must be from 0 to {}, the size of dimension {} of {}, but is {}", line.size, line.dim,
         input.shape(), k);
  }
  return first_in_order("topk", input, line.dim, k, options.largest);
}

ValuesAndIndices kthvalue(const Tensor& input, int64_t k, const KthvalueOptions& options) {
  constexpr const char* op = "kthvalue";
  const Line line(op, input, options.dim);
  if (k < 1 || k > line.size) {
    fail(op, "k must be from 1 to {}, the size of dimension {} of {}, but is {}", line.size, line.dim, input.shape(),
         k);
  }
  return picked(op, input, line.dim, index_of_place(op, input, line.dim, k - 1), options.keepdim);
}

ValuesAndIndices median(const Tensor& input, int64_t dim, const KeepdimOptions& options) {
  constexpr const char* op = "median";
  const Line line(op, input, dim);
  if (line.size == 0) fail(op, "dimension {} of {} is empty", line.dim, input.shape());
  Tensor indices = index_of_place(op, input, line.dim, (line.size - 1) / 2);
  if (input.is_floating_point()) {
    const auto [largest, where_largest] = input.detach().max(line.dim, {.keepdim = true});
    indices = where(largest.isnan(), where_largest, indices);
  }
  return picked(op, input, line.dim, indices, options.keepdim);
}

Tensor median(const Tensor& input) {
  check_defined("median", "input", input);
  if (input.numel() == 0 && input.is_floating_point()) {
    return input.new_full({}, std::numeric_limits<double>::quiet_NaN());
  }
  return median(input.flatten(), 0).values;
}

ValuesAndIndices nanmedian(const Tensor& input, int64_t dim, const KeepdimOptions& options) {
  constexpr const char* op = "nanmedian";
  const Line line(op, input, dim);
  if (line.size == 0) fail(op, "dimension {} of {} is empty", line.dim, input.shape());
  const Tensor order = first_in_order(op, input.detach(), line.dim, line.size, false).indices;
  const Tensor last_number = ((!input.isnan()).sum(line.dim, {.keepdim = true}) - 1).clamp_min(0);
  return picked(op, input, line.dim, order.gather(line.dim, floor_divide(last_number, 2)), options.keepdim);
}

Tensor nanmedian(const Tensor& input) {
  check_defined("nanmedian", "input", input);
  if (input.numel() == 0 && input.is_floating_point()) return median(input);
  return nanmedian(input.flatten(), 0).values;
}

ValuesAndIndices mode(const Tensor& input, int64_t dim, const KeepdimOptions& options) {
  constexpr const char* op = "mode";
  static const Formula run_start(op,
                                 [](Value x, Value previous, Value place) { return where(x != previous, place, 0); });
  static const Formula run_length(op, [](Value start, Value place) { return place - start; });
  const Line line(op, input, dim);
  if (line.size == 0) fail(op, "dimension {} of {} is empty", line.dim, input.shape());
  if (input.dim() == 0) return {input.clone(), input.new_zeros({}, {.dtype = int64})};
  const auto [sorted, order] = first_in_order(op, input.detach(), line.dim, line.size, false);
  const Tensor starts = evaluate(run_start, {sorted, sorted.roll(1, {.dims = line.dim}), Input::coordinate(line.dim)},
                                 {.outputs = {{.dtype = int64}}});
  const Tensor lengths = evaluate(run_length, {starts.cummax(line.dim).values, Input::coordinate(line.dim)});
  const Tensor indices = order.gather(line.dim, lengths.argmax(line.dim, {.keepdim = true}));
  return picked(op, input, line.dim, indices, options.keepdim);
}

Tensor unique(const Tensor& input, const UniqueOptions& options) { return distinct(input, options, true, true).values; }
UniqueResult unique_all(const Tensor& input, const UniqueOptions& options) {
  return distinct(input, options, true, false);
}

Tensor unique_consecutive(const Tensor& input, const UniqueOptions& options) {
  return composite("unique_consecutive", {}, [&] { return distinct(input, options, false, true).values; });
}
UniqueResult unique_consecutive_all(const Tensor& input, const UniqueOptions& options) {
  return composite("unique_consecutive", {}, [&] { return distinct(input, options, false, false); });
}

Tensor searchsorted(const Tensor& sorted_sequence, const TensorOrScalar& values, const SearchsortedOptions& options) {
  constexpr const char* op = "searchsorted";
  check_defined(op, "sorted_sequence", sorted_sequence);
  if (sorted_sequence.dim() == 0) fail(op, "sorted_sequence must have a dimension, but is 0-d");
  const int side = choose(op, "side", options.side, {"", "left", "right"});
  if (side == 1 && options.right) fail(op, "side is \"left\", but right is true");
  if (values.is_tensor()) {
    check_defined(op, "values", values.tensor());
    check_same_device(op, {{"sorted_sequence", sorted_sequence}, {"values", values.tensor()}});
  }

  const NoGrad no_grad;
  const DType dtype = promoted_dtype({sorted_sequence, values});
  const Tensor wanted =
      values.is_tensor() ? values.tensor().to(dtype) : sorted_sequence.new_full({}, values.scalar(), {.dtype = dtype});
  const auto leading = [](const Tensor& x) { return Shape(x.shape().begin(), x.shape().end() - 1); };
  if (sorted_sequence.dim() > 1 && (wanted.dim() == 0 || leading(wanted) != leading(sorted_sequence))) {
    fail(op, "values {} and sorted_sequence {} must agree in all dimensions but the last", wanted.shape(),
         sorted_sequence.shape());
  }
  Tensor sequence = sorted_sequence.to(dtype);
  if (options.sorter.defined()) {
    check_shape_is(op, "sorter", options.sorter, sequence.shape());
    sequence = take_values(sequence, positions_for(op, "sorter", options.sorter, sequence),
                           along(op, sequence.shape(), sequence.dim() - 1));
  }
  if (options.out_int32 && sequence.size(-1) > INT32_MAX) {
    fail(op, "the places in sorted_sequence {} do not fit in int32", sequence.shape());
  }
  return search_rows(op, packed(sequence), packed(wanted), options.right || side == 2)
      .to(options.out_int32 ? int32 : int64);
}

Tensor bucketize(const TensorOrScalar& input, const Tensor& boundaries, const BucketizeOptions& options) {
  check_rank("bucketize", "boundaries", boundaries, 1);
  return composite("bucketize", {}, [&] {
    return searchsorted(boundaries, input, {.out_int32 = options.out_int32, .right = options.right});
  });
}

Tensor isin(const Tensor& elements, const Tensor& test_elements, const IsinOptions& options) {
  return composite("isin", {{"elements", elements}, {"test_elements", test_elements}}, [&] {
    if (test_elements.numel() == 0) return elements.new_full(elements.shape(), options.invert, {.dtype = bool_});
    const Tensor known = sort(test_elements.detach().flatten()).values;
    const Tensor nearest = known[searchsorted(known, elements.flatten()).clamp_max(known.numel() - 1)];
    return options.invert ? nearest.view(elements.shape()) != elements : nearest.view(elements.shape()) == elements;
  });
}

ValuesAndIndices Tensor::sort(const SortOptions& options) const { return reel::sort(*this, options); }
Tensor Tensor::argsort(const SortOptions& options) const { return reel::argsort(*this, options); }
ValuesAndIndices Tensor::topk(int64_t k, const TopkOptions& options) const { return reel::topk(*this, k, options); }

}  // namespace reel
