// The views that keep every element: new shapes, new orders of dimensions, and broadcasts.
#include <algorithm>

#include "reel/autograd/views.h"
#include "reel/compiler/expr/copy.h"
#include "reel/ops/view/view.h"
#include "reel/tensor/checks.h"

namespace reel {

using namespace detail;
using autograd::Backward;
using autograd::Grads;

namespace {

Layout relaid(const Tensor& input, Shape shape, Strides strides) {
  return {std::move(shape), std::move(strides), input.storage_offset(), input.dtype()};
}

/// Records a result that has the input's elements in the same row-major order.
Tensor record_reshape(std::string_view op, const Tensor& input, Tensor result) {
  if (!is_recorded({input})) return result;
  return autograd::record({.name = op, .inputs = {input}}, std::move(result), [](const Backward& backward) {
    return Grads{backward.grad().reshape(backward.input_shape(0))};
  });
}

Tensor reshaped_view(std::string_view op, const Tensor& input, Shape shape, Strides strides) {
  return record_reshape(op, input, make_view(input, relaid(input, std::move(shape), std::move(strides))));
}

/// `wanted` with its -1 replaced, so that it has `count` elements. `from` is the shape to show in errors.
Shape resolved(std::string_view op, const Shape& wanted, int64_t count, const Shape& from) {
  Shape shape = wanted;
  int64_t* open = std::find(shape.begin(), shape.end(), -1);
  if (open != shape.end()) *open = 1;
  if (std::any_of(shape.begin(), shape.end(), [](int64_t size) { return size < 0; })) {
    fail(op, "shape {} may have one size of -1, and no other that is negative", wanted);
  }
  check_shape(op, shape);
  const int64_t known = shape.numel();
  if (open != shape.end() && known == 0 && count == 0) {
    fail(op, "the -1 in {} could stand for any size, since {} has no elements", wanted, from);
  }
  if (open != shape.end() && known != 0) *open = count / known;
  if (shape.numel() != count) fail(op, "shape {} cannot hold the {} elements of {}", wanted, count, from);
  return shape;
}

/// The strides that read `layout` in row-major order as `shape`, if any do. From the innermost dimension outwards,
/// each new dimension takes its size out of a run of old ones that are contiguous with each other.
std::optional<Strides> view_strides(const Layout& layout, const Shape& shape) {
  if (layout.shape == shape) return layout.strides;
  if (shape.numel() == 0) return contiguous_strides(shape);
  Strides strides(shape.size(), 1);
  size_t unread = layout.shape.size();
  int64_t run = 1;
  int64_t stride = 1;
  for (size_t d = shape.size(); d-- > 0;) {
    while (run % shape[d] != 0) {
      --unread;
      if (layout.shape[unread] == 1) continue;
      if (run == 1) stride = layout.strides[unread];
      if (layout.strides[unread] != stride * run) return {};
      run *= layout.shape[unread];
    }
    strides[d] = stride;
    stride *= shape[d];
    run /= shape[d];
  }
  return strides;
}

Tensor reshaped(std::string_view op, const Tensor& input, Shape shape) {
  if (auto strides = view_strides(layout_of(input), shape)) {
    return reshaped_view(op, input, std::move(shape), std::move(*strides));
  }
  Tensor result = allocate(shape, input.dtype(), input.device());
  copy_into(alias(result, {input.shape(), contiguous_strides(input.shape()), 0, input.dtype()}), input);
  return record_reshape(op, input, std::move(result));
}

/// `shape` with the dimensions [first, last) replaced by `sizes`.
Shape spliced(const Shape& shape, int64_t first, int64_t last, const Shape& sizes) {
  Shape result(shape.begin(), shape.begin() + first);
  result.append(sizes.begin(), sizes.end());
  result.append(shape.begin() + last, shape.end());
  return result;
}

template <class Predicate>
Tensor squeezed(const Tensor& input, const Predicate& may_drop) {
  Shape shape;
  Strides strides;
  for (int64_t d = 0; d < input.dim(); ++d) {
    if (input.shape()[d] == 1 && may_drop(d)) continue;
    shape.push_back(input.shape()[d]);
    strides.push_back(input.strides()[d]);
  }
  return reshaped_view("squeeze", input, std::move(shape), std::move(strides));
}

/// `order` is a permutation, and none of it negative.
Tensor permuted(std::string_view op, const Tensor& input, const Dims& order) {
  Layout layout = layout_of(input);
  Dims inverse = order;
  for (size_t d = 0; d < order.size(); ++d) {
    layout.shape[d] = input.shape()[order[d]];
    layout.strides[d] = input.strides()[order[d]];
    inverse[order[d]] = static_cast<int64_t>(d);
  }
  Tensor result = make_view(input, std::move(layout));
  if (!is_recorded({input})) return result;
  return autograd::record({.name = op, .inputs = {input}}, std::move(result), [op, inverse](const Backward& backward) {
    return Grads{permuted(op, backward.grad(), inverse)};
  });
}

Tensor expanded(std::string_view op, const Tensor& input, const Shape& wanted) {
  check_defined(op, "input", input);
  const Shape& from = input.shape();
  Shape shape = wanted;
  for (size_t back = 1; back <= std::min(from.size(), shape.size()); ++back) {
    int64_t& size = shape[shape.size() - back];
    if (size == -1) size = from[from.size() - back];
  }
  check_shape(op, shape);
  if (!broadcasts_to(from, shape)) {
    fail(op, "{} does not expand to {}: only sizes of 1 can grow, and new dimensions lead", from, wanted);
  }
  Tensor result = make_view(input, relaid(input, shape, broadcast_strides(layout_of(input), shape)));
  if (!is_recorded({input})) return result;
  // The tape sums a gradient to its input's shape.
  return autograd::record({.name = op, .inputs = {input}}, std::move(result),
                          [](const Backward& backward) { return Grads{backward.grad()}; });
}

}  // namespace

Tensor Tensor::view(const Shape& shape) const {
  check_defined("view", "the tensor", *this);
  Shape sizes = resolved("view", shape, numel(), this->shape());
  std::optional<Strides> steps = view_strides(layout_of(*this), sizes);
  if (!steps) {
    fail("view", "{} with strides {} cannot be seen as {} without a copy; use reshape", this->shape(), strides(),
         shape);
  }
  return reshaped_view("view", *this, std::move(sizes), std::move(*steps));
}

Tensor reshape(const Tensor& input, const Shape& shape) {
  check_defined("reshape", "input", input);
  return reshaped("reshape", input, resolved("reshape", shape, input.numel(), input.shape()));
}

Tensor flatten(const Tensor& input, int64_t start_dim, int64_t end_dim) {
  check_defined("flatten", "input", input);
  const int64_t first = wrap_dim("flatten", start_dim, input.dim());
  const int64_t last = wrap_dim("flatten", end_dim, input.dim());
  if (first > last) fail("flatten", "start_dim {} comes after end_dim {} in {}", start_dim, end_dim, input.shape());
  if (input.dim() == 0) return reshaped("flatten", input, {1});
  if (first == last) return input;
  const Shape& shape = input.shape();
  const Shape merged(shape.begin() + first, shape.begin() + last + 1);
  return reshaped("flatten", input, spliced(shape, first, last + 1, {merged.numel()}));
}

Tensor unflatten(const Tensor& input, int64_t dim, const Shape& sizes) {
  check_defined("unflatten", "input", input);
  if (input.dim() == 0) fail("unflatten", "input has no dimension to split");
  if (sizes.empty()) fail("unflatten", "sizes must not be empty");
  const int64_t d = wrap_dim("unflatten", dim, input.dim());
  const int64_t size = input.shape()[d];
  return reshaped("unflatten", input, spliced(input.shape(), d, d + 1, resolved("unflatten", sizes, size, {size})));
}

Tensor squeeze(const Tensor& input) {
  check_defined("squeeze", "input", input);
  return squeezed(input, [](int64_t) { return true; });
}

Tensor squeeze(const Tensor& input, const Dims& dims) {
  check_defined("squeeze", "input", input);
  const Dims chosen = wrap_dims("squeeze", dims, input.dim());
  return squeezed(input, [&](int64_t d) { return std::find(chosen.begin(), chosen.end(), d) != chosen.end(); });
}

Tensor unsqueeze(const Tensor& input, int64_t dim) {
  check_defined("unsqueeze", "input", input);
  const int64_t d = wrap_dim("unsqueeze", dim, input.dim() + 1);
  const int64_t stride = d == input.dim() ? 1 : input.shape()[d] * input.strides()[d];
  return reshaped_view("unsqueeze", input, spliced(input.shape(), d, d, {1}), spliced(input.strides(), d, d, {stride}));
}

Tensor permute(const Tensor& input, const Dims& dims) {
  check_defined("permute", "input", input);
  if (dims.size() != input.shape().size()) {
    fail("permute", "dims {} must name each of the {} dimensions of {}", dims, input.dim(), input.shape());
  }
  return permuted("permute", input, wrap_dims("permute", dims, input.dim()));
}

Tensor transpose(const Tensor& input, int64_t dim0, int64_t dim1) {
  check_defined("transpose", "input", input);
  const int64_t a = wrap_dim("transpose", dim0, input.dim());
  const int64_t b = wrap_dim("transpose", dim1, input.dim());
  Layout layout = layout_of(input);
  if (a != b) {
    std::swap(layout.shape[a], layout.shape[b]);
    std::swap(layout.strides[a], layout.strides[b]);
  }
  Tensor result = make_view(input, std::move(layout));
  if (!is_recorded({input})) return result;
  return autograd::record({.name = "transpose", .inputs = {input}}, std::move(result),
                          [a, b](const Backward& backward) { return Grads{transpose(backward.grad(), a, b)}; });
}

Tensor t(const Tensor& input) {
  check_rank("t", "input", input, 0, 2);
  return transpose(input, 0, -1);
}

Tensor Tensor::mT() const {
  check_defined("mT", "the tensor", *this);
  if (dim() < 2) fail("mT", "input {} is no matrix or batch of matrices", shape());
  return transpose(-2, -1);
}

Tensor movedim(const Tensor& input, const Dims& source, const Dims& destination) {
  check_defined("movedim", "input", input);
  if (source.size() != destination.size()) {
    fail("movedim", "source {} and destination {} differ in length", source, destination);
  }
  const Dims from = wrap_dims("movedim", source, input.dim());
  const Dims to = wrap_dims("movedim", destination, input.dim());
  Dims order = Shape(input.shape().size(), -1);
  for (size_t i = 0; i < from.size() && !order.empty(); ++i) order[to[i]] = from[i];
  for (int64_t d = 0; d < input.dim(); ++d) {
    if (std::find(from.begin(), from.end(), d) == from.end()) *std::find(order.begin(), order.end(), -1) = d;
  }
  return permuted("movedim", input, order);
}

Tensor broadcast_to(const Tensor& input, const Shape& shape) { return expanded("broadcast_to", input, shape); }

std::vector<Tensor> broadcast_tensors(const TensorList& tensors) {
  Shape shape;
  for (const Tensor& tensor : tensors) {
    check_defined("broadcast_tensors", "each tensor", tensor);
    shape = broadcast_shapes("broadcast_tensors", shape, tensor.shape());
  }
  std::vector<Tensor> results;
  for (const Tensor& tensor : tensors) results.push_back(tensor.expand(shape));
  return results;
}

Tensor Tensor::view_as(const Tensor& other) const {
  check_defined("view_as", "other", other);
  return view(other.shape());
}
Tensor Tensor::reshape(const Shape& shape) const { return reel::reshape(*this, shape); }
Tensor Tensor::reshape_as(const Tensor& other) const {
  check_defined("reshape_as", "other", other);
  return reshape(other.shape());
}
Tensor Tensor::flatten(int64_t start_dim, int64_t end_dim) const { return reel::flatten(*this, start_dim, end_dim); }
Tensor Tensor::unflatten(int64_t dim, const Shape& sizes) const { return reel::unflatten(*this, dim, sizes); }
Tensor Tensor::squeeze() const { return reel::squeeze(*this); }
Tensor Tensor::squeeze(const Dims& dims) const { return reel::squeeze(*this, dims); }
Tensor Tensor::unsqueeze(int64_t dim) const { return reel::unsqueeze(*this, dim); }
Tensor Tensor::permute(const Dims& dims) const { return reel::permute(*this, dims); }
Tensor Tensor::transpose(int64_t dim0, int64_t dim1) const { return reel::transpose(*this, dim0, dim1); }
Tensor Tensor::t() const { return reel::t(*this); }
Tensor Tensor::movedim(int64_t source, int64_t destination) const { return reel::movedim(*this, source, destination); }
Tensor Tensor::expand(const Shape& shape) const { return expanded("expand", *this, shape); }
Tensor Tensor::expand_as(const Tensor& other) const {
  check_defined("expand_as", "other", other);
  return expand(other.shape());
}

}  // namespace reel
