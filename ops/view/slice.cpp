// The views that take some of the elements, and those that cut a tensor into parts.
#include <algorithm>

#include "reel/autograd/views.h"
#include "reel/ops/arrange/arrange.h"
#include "reel/ops/view/view.h"
#include "reel/runtime/allocate.h"
#include "reel/tensor/checks.h"

namespace reel {

using namespace detail;
using autograd::Backward;
using autograd::Grads;

namespace {

/// `dim` wrapped, for an op that needs the dimension to exist.
int64_t existing_dim(std::string_view op, const Tensor& input, int64_t dim) {
  check_defined(op, "input", input);
  if (input.dim() == 0) fail(op, "input has no dimensions");
  return wrap_dim(op, dim, input.dim());
}

Layout narrowed(Layout layout, int64_t dim, int64_t start, int64_t length) {
  layout.offset += start * layout.strides[dim];
  layout.shape[dim] = length;
  return layout;
}

Layout without(Layout layout, int64_t dim) {
  layout.shape.erase(layout.shape.begin() + dim);
  layout.strides.erase(layout.strides.begin() + dim);
  return layout;
}

/// The view that `take` makes of the input's layout. Taken of a contiguous layout, it says where the gradient goes.
template <class Take>
Tensor taken(std::string_view op, const Tensor& input, const Take& take) {
  Tensor result = make_view(input, take(layout_of(input)));
  if (!is_recorded({input})) return result;
  PartBackward backward{take(Layout{input.shape(), contiguous_strides(input.shape()), 0, input.dtype()}),
                        {layout_of(input), layout_of(result)}};
  return autograd::record({.name = op, .inputs = {input}}, std::move(result), std::move(backward));
}

/// One entry for all the parts, so that the backward pass joins their gradients once instead of padding each.
std::vector<Tensor> record_parts(std::string_view op, const Tensor& input, TensorList parts, int64_t dim,
                                 Tensor (*join)(const TensorList&, int64_t)) {
  if (!parts.empty() && is_recorded({input})) {
    const size_t count = parts.size();
    parts = autograd::record({.name = op, .inputs = {input}}, std::move(parts), [=](const Backward& backward) {
      TensorList grads;
      for (size_t i = 0; i < count; ++i) grads.push_back(backward.grad(i));
      return Grads{join(grads, dim)};
    });
  }
  return {std::make_move_iterator(parts.begin()), std::make_move_iterator(parts.end())};
}

std::vector<Tensor> cut(std::string_view op, const Tensor& input, const Shape& sizes, int64_t dim) {
  TensorList parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    parts.push_back(make_view(input, narrowed(layout_of(input), dim, start, size)));
    start += size;
  }
  return record_parts(op, input, std::move(parts), dim, cat);
}

/// `size` as often as it fits into `total`, then the rest. `total` is positive.
Shape even_sizes(int64_t total, int64_t size) {
  Shape sizes(static_cast<size_t>(total / size), size);
  if (total % size != 0) sizes.push_back(total % size);
  return sizes;
}

}  // namespace

Tensor narrow(const Tensor& input, int64_t dim, int64_t start, int64_t length) {
  const int64_t d = existing_dim("narrow", input, dim);
  const int64_t size = input.shape()[d];
  const int64_t first = start < 0 ? start + size : start;
  if (first < 0 || length < 0 || length > size - first) {
    fail("narrow", "start {} and length {} do not lie within dimension {} of {}", start, length, dim, input.shape());
  }
  return taken("narrow", input, [&](const Layout& whole) { return narrowed(whole, d, first, length); });
}

Tensor narrow(const Tensor& input, int64_t dim, const Tensor& start, int64_t length) {
  check_rank("narrow", "start", start, 0);
  if (math_dtype(start.dtype()) != int64) fail("narrow", "start must be an integer, not {}", start.dtype());
  return narrow(input, dim, start.item<int64_t>(), length);
}

Tensor select(const Tensor& input, int64_t dim, int64_t index) {
  const int64_t d = existing_dim("select", input, dim);
  const int64_t size = input.shape()[d];
  if (index < -size || index >= size) {
    fail("select", "index {} is out of range for dimension {} of {}", index, dim, input.shape());
  }
  const int64_t entry = index < 0 ? index + size : index;
  return taken("select", input, [&](const Layout& whole) { return without(narrowed(whole, d, entry, 1), d); });
}

Tensor slice(const Tensor& input, int64_t dim, std::optional<int64_t> start, std::optional<int64_t> end,
             const SliceOptions& options) {
  const int64_t d = existing_dim("slice", input, dim);
  if (options.step <= 0) fail("slice", "the step must be positive, not {}; flip reverses a dimension", options.step);
  const int64_t size = input.shape()[d];
  const auto bounded = [size](int64_t bound) { return std::clamp<int64_t>(bound < 0 ? bound + size : bound, 0, size); };
  const int64_t first = bounded(start.value_or(0));
  const int64_t span = bounded(end.value_or(size)) - first;
  const int64_t length = span > 0 ? (span - 1) / options.step + 1 : 0;
  return taken("slice", input, [&](const Layout& whole) {
    Layout layout = narrowed(whole, d, first, length);
    if (length > 1) layout.strides[d] *= options.step;
    return layout;
  });
}

Tensor diagonal(const Tensor& input, const DiagonalOptions& options) {
  const int64_t rows = existing_dim("diagonal", input, options.dim1);
  const int64_t columns = existing_dim("diagonal", input, options.dim2);
  if (rows == columns) {
    fail("diagonal", "dim1 {} and dim2 {} are the same dimension of {}", options.dim1, options.dim2, input.shape());
  }
  const Shape& shape = input.shape();
  const int64_t offset = std::clamp(options.offset, -shape[rows], shape[columns]);
  const int64_t first_row = std::max<int64_t>(-offset, 0);
  const int64_t first_column = std::max<int64_t>(offset, 0);
  const int64_t length = std::min(shape[rows] - first_row, shape[columns] - first_column);

  return taken("diagonal", input, [&](const Layout& whole) {
    const Strides& strides = whole.strides;
    Layout layout = without(without(whole, std::max(rows, columns)), std::min(rows, columns));
    if (length > 0) layout.offset += first_row * strides[rows] + first_column * strides[columns];
    layout.shape.push_back(length);
    layout.strides.push_back(strides[rows] + strides[columns]);
    return layout;
  });
}

Tensor Tensor::unfold(int64_t dimension, int64_t size, int64_t step) const {
  check_defined("unfold", "the tensor", *this);
  const int64_t d = wrap_dim("unfold", dimension, dim());
  const int64_t available = dim() == 0 ? 1 : shape()[d];
  if (size < 0 || size > available) {
    fail("unfold", "a window of {} does not fit in dimension {} of {}", size, dimension, shape());
  }
  if (step <= 0) fail("unfold", "the step must be positive, not {}", step);
  return taken("unfold", *this, [&](Layout layout) {
    layout.shape.push_back(size);
    layout.strides.push_back(dim() == 0 ? 1 : layout.strides[d]);
    if (dim() > 0) {
      layout.shape[d] = (available - size) / step + 1;
      if (layout.shape[d] > 1) layout.strides[d] *= step;
    }
    return layout;
  });
}

std::vector<Tensor> chunk(const Tensor& input, int64_t chunks, int64_t dim) {
  const int64_t d = existing_dim("chunk", input, dim);
  if (chunks <= 0) fail("chunk", "chunks must be positive, not {}", chunks);
  const int64_t total = input.shape()[d];
  if (total == 0) return cut("chunk", input, Shape(static_cast<size_t>(chunks), 0), d);
  return cut("chunk", input, even_sizes(total, (total - 1) / chunks + 1), d);
}

std::vector<Tensor> split(const Tensor& input, int64_t size, int64_t dim) {
  const int64_t d = existing_dim("split", input, dim);
  const int64_t total = input.shape()[d];
  if (size < 0 || (size == 0 && total > 0)) fail("split", "the size of the parts must be positive, not {}", size);
  return cut("split", input, total == 0 ? Shape{0} : even_sizes(total, size), d);
}

std::vector<Tensor> split(const Tensor& input, const Shape& sizes, int64_t dim) {
  const int64_t d = existing_dim("split", input, dim);
  int64_t rest = input.shape()[d];
  for (const int64_t size : sizes) rest = size < 0 || size > rest ? -1 : rest - size;
  if (rest != 0) {
    fail("split", "sizes {} must add up to dimension {} of {}, and none be negative", sizes, dim, input.shape());
  }
  return cut("split", input, sizes, d);
}

std::vector<Tensor> split(const Tensor& input, std::initializer_list<int64_t> sizes, int64_t dim) {
  return split(input, Shape(sizes), dim);
}

std::vector<Tensor> tensor_split(const Tensor& input, int64_t sections, int64_t dim) {
  constexpr const char* op = "tensor_split";
  dim = existing_dim(op, input, dim);
  // Parts may be empty, so the size does not bound their number.
  if (sections < 1 || sections > 1 << 24) fail(op, "sections must be from 1 to 2^24, but is {}", sections);
  const int64_t size = input.size(dim);
  Shape sizes;
  for (int64_t i = 0; i < sections; ++i) sizes.push_back(size / sections + (i < size % sections ? 1 : 0));
  return split(input, sizes, dim);
}

std::vector<Tensor> tensor_split(const Tensor& input, const Shape& indices, int64_t dim) {
  dim = existing_dim("tensor_split", input, dim);
  std::vector<Tensor> parts;
  int64_t start = 0;
  for (const int64_t end : indices) parts.push_back(slice(input, dim, std::exchange(start, end), end));
  parts.push_back(slice(input, dim, start));
  return parts;
}

std::vector<Tensor> tensor_split(const Tensor& input, std::initializer_list<int64_t> indices, int64_t dim) {
  return tensor_split(input, Shape(indices), dim);
}

std::vector<Tensor> unbind(const Tensor& input, int64_t dim) {
  const int64_t d = existing_dim("unbind", input, dim);
  TensorList parts;
  for (int64_t i = 0; i < input.shape()[d]; ++i) {
    parts.push_back(make_view(input, without(narrowed(layout_of(input), d, i, 1), d)));
  }
  return record_parts("unbind", input, std::move(parts), d, stack);
}

Tensor Tensor::narrow(int64_t dim, int64_t start, int64_t length) const {
  return reel::narrow(*this, dim, start, length);
}
Tensor Tensor::select(int64_t dim, int64_t index) const { return reel::select(*this, dim, index); }
Tensor Tensor::slice(int64_t dim, std::optional<int64_t> start, std::optional<int64_t> end,
                     const SliceOptions& options) const {
  return reel::slice(*this, dim, start, end, options);
}
Tensor Tensor::diagonal(const DiagonalOptions& options) const { return reel::diagonal(*this, options); }
std::vector<Tensor> Tensor::chunk(int64_t chunks, int64_t dim) const { return reel::chunk(*this, chunks, dim); }
std::vector<Tensor> Tensor::split(int64_t size, int64_t dim) const { return reel::split(*this, size, dim); }
std::vector<Tensor> Tensor::split(std::initializer_list<int64_t> sizes, int64_t dim) const {
  return reel::split(*this, sizes, dim);
}
std::vector<Tensor> Tensor::split(const Shape& sizes, int64_t dim) const { return reel::split(*this, sizes, dim); }
std::vector<Tensor> Tensor::unbind(int64_t dim) const { return reel::unbind(*this, dim); }

}  // namespace reel
