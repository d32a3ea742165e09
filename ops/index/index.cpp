// x[{...}] for reading and writing. Integers and slices make a view, from which the tensors then select.
#include "reel/ops/index/index.h"

#include <algorithm>

#include "reel/autograd/apply.h"
#include "reel/autograd/views.h"
#include "reel/ops/index/selection.h"
#include "reel/runtime/allocate.h"
#include "reel/tensor/checks.h"

namespace reel {
namespace {

using namespace detail;
using Indices = std::span<const Index>;

/// A tensor among the indices, and the first dimension of the view that it applies to.
struct TensorIndex {
  Tensor tensor;
  int64_t dim;

  [[nodiscard]] bool is_mask() const { return tensor.dtype() == bool_; }
  [[nodiscard]] int64_t dims() const { return is_mask() ? std::max<int64_t>(tensor.dim(), 1) : 1; }
};
using TensorIndices = SmallVector<TensorIndex, 3>;

/// How many dimensions an ellipsis stands for.
size_t dims_left_over(const char* op, const Shape& shape, Indices indices) {
  size_t used = 0;
  int ellipses = 0;
  for (const Index& index : indices) {
    if (const auto* tensor = std::get_if<Tensor>(&index.choice())) {
      check_defined(op, "an index", *tensor);
      used += tensor->dtype() == bool_ ? tensor->shape().size() : 1;
    } else if (std::holds_alternative<Ellipsis>(index.choice())) {
      ++ellipses;
    } else if (!std::holds_alternative<NewAxis>(index.choice())) {
      ++used;
    }
  }
  if (ellipses > 1) fail(op, "only one ellipsis is allowed");
  if (used > shape.size()) fail(op, "too many indices: they cover {} dimensions, but the tensor is {}", used, shape);
  return shape.size() - used;
}

/// Applies indices to a layout, one at a time.
class Viewer {
 public:
  Viewer(const char* op, const Layout& source, Indices indices)
      : op_(op), source_(source), left_over_(dims_left_over(op, source.shape, indices)) {
    view.offset = source.offset;
    view.dtype = source.dtype;
    for (const Index& index : indices) std::visit([this](const auto& choice) { add(choice); }, index.choice());
    keep(source.shape.size() - dim_);
  }

  Layout view;
  TensorIndices tensor_indices;

 private:
  void push(int64_t size, int64_t stride) {
    view.shape.push_back(size);
    view.strides.push_back(stride);
  }

  void keep(size_t count) {
    for (; count > 0; --count, ++dim_) push(source_.shape[dim_], source_.strides[dim_]);
  }

  void add(int64_t position) {
    const int64_t size = source_.shape[dim_];
    if (position < -size || position >= size) {
      fail(op_, "index {} is out of range for dimension {} of {}", position, dim_, source_.shape);
    }
    view.offset += (position < 0 ? position + size : position) * source_.strides[dim_++];
  }

  void add(const Slice& slice) {
    if (slice.step <= 0) fail(op_, "a slice's step must be positive, but is {}; use flip to reverse", slice.step);
    const int64_t size = source_.shape[dim_];
    const int64_t stride = source_.strides[dim_++];
    const auto bound = [size](int64_t given) { return std::clamp<int64_t>(given < 0 ? given + size : given, 0, size); };
    const int64_t start = bound(slice.start.value_or(0));
    const int64_t stop = bound(slice.stop.value_or(size));
    const int64_t length = stop > start ? (stop - start - 1) / slice.step + 1 : 0;
    if (length > 0) view.offset += start * stride;
    push(length, length > 1 ? stride * slice.step : stride);
  }

  void add(Ellipsis /*rest*/) { keep(left_over_); }
  void add(NewAxis /*axis*/) { push(1, dim_ < source_.shape.size() ? source_.shape[dim_] * source_.strides[dim_] : 1); }

  void add(const Tensor& tensor) {
    tensor_indices.push_back({tensor, static_cast<int64_t>(view.shape.size())});
    if (tensor.dtype() != bool_) return keep(1);
    if (tensor.dim() == 0) return add(newaxis);
    if (!std::equal(tensor.shape().begin(), tensor.shape().end(), source_.shape.begin() + dim_)) {
      fail(op_, "the mask {} does not match the tensor {} from dimension {} on", tensor.shape(), source_.shape, dim_);
    }
    keep(tensor.shape().size());
  }

  const char* op_;
  const Layout& source_;
  size_t left_over_;
  size_t dim_ = 0;
};

struct Viewed {
  Tensor view;
  TensorIndices tensor_indices;
};

Viewed apply_basic(const char* op, const Tensor& input, Indices indices) {
  check_defined(op, "input", input);
  Viewer viewer(op, layout_of(input), indices);
  if (!viewer.tensor_indices.empty() && viewer.view.shape == input.shape())
    return {input, std::move(viewer.tensor_indices)};
  Tensor view = make_view(input, std::move(viewer.view));
  if (is_recorded({input})) {
    const Layout dense{input.shape(), contiguous_strides(input.shape()), 0, input.dtype()};
    PartBackward backward{Viewer(op, dense, indices).view, {layout_of(input), layout_of(view)}};
    view = autograd::record({.name = op, .inputs = {input}}, std::move(view), std::move(backward));
  }
  return {std::move(view), std::move(viewer.tensor_indices)};
}

Tensor positions_of(const char* op, const TensorIndex& tensor_index, const Tensor& view) {
  return positions_for(op, "an index",
                       tensor_index.is_mask() ? true_positions(op, tensor_index.tensor) : tensor_index.tensor, view);
}

/// Numbers the combinations of several indices in row-major order. One that is out of range makes the number -1.
Tensor joint_positions(const char* op, const TensorIndices& tensor_indices, const Tensor& view) {
  static const Formula join("index", [](Value outer, Value index, Value size) {
    const Value wrapped = where(index < 0 && index >= -size, index + size, index);
    return where(index_in_range(wrapped, size) && outer >= 0, outer * size + wrapped, -1);
  });
  Tensor joint;
  for (const TensorIndex& tensor_index : tensor_indices) {
    const Tensor positions = positions_of(op, tensor_index, view);
    const Shape shape = broadcast_shapes(op, joint.defined() ? joint.shape() : Shape(), positions.shape());
    const int64_t size = tensor_index.is_mask() ? tensor_index.tensor.numel() : view.size(tensor_index.dim);
    joint =
        evaluate(join, {joint.defined() ? Input(joint) : Input(0), positions, size}, {.dtype = int64, .shape = shape});
  }
  return joint;
}

struct Selected {
  Tensor positions;
  Selection selection;
};

/// The dimensions of the indices replace those that they index if these are neighbours, and otherwise come first.
Selected select_with(const char* op, const TensorIndices& tensor_indices, const Tensor& view) {
  const bool single = tensor_indices.size() == 1;
  const Tensor positions =
      single ? positions_of(op, tensor_indices[0], view) : joint_positions(op, tensor_indices, view);
  Selection selection{.op = op, .wraps = single, .distinct = single && tensor_indices[0].is_mask()};
  for (const TensorIndex& tensor_index : tensor_indices) {
    for (int64_t d = 0; d < tensor_index.dims(); ++d) selection.indexed.push_back(tensor_index.dim + d);
  }
  const Dims& indexed = selection.indexed;
  const bool together = indexed.back() - indexed.front() + 1 == static_cast<int64_t>(indexed.size());

  Layout spaced{.offset = positions.storage_offset(), .dtype = positions.dtype()};
  const auto add = [&](int64_t size, int64_t follows, int64_t position_stride) {
    selection.shape.push_back(size);
    selection.follows.push_back(follows);
    spaced.shape.push_back(follows < 0 ? size : 1);
    spaced.strides.push_back(position_stride);
  };
  for (int64_t dim = 0; dim < view.dim(); ++dim) {
    if (dim == (together ? indexed.front() : 0)) {
      for (int64_t d = 0; d < positions.dim(); ++d) add(positions.size(d), -1, positions.stride(d));
    }
    if (std::find(indexed.begin(), indexed.end(), dim) == indexed.end()) add(view.size(dim), dim, 0);
  }
  return {alias(positions, std::move(spaced)), std::move(selection)};
}

Tensor read(const Tensor& input, Indices indices) {
  auto [view, tensor_indices] = apply_basic("index", input, indices);
  if (tensor_indices.empty()) return view;
  const auto [positions, selection] = select_with("index", tensor_indices, view);
  Tensor result = take(view, positions, selection);
  result.impl().gathered = true;
  return result;
}

/// `values` without the leading dimensions of size 1 that `shape` lacks.
Tensor fitted(const char* op, const Tensor& values, const Shape& shape) {
  Tensor result = values;
  while (result.shape().size() > shape.size() && result.size(0) == 1) result = result.select(0, 0);
  if (!broadcasts_to(result.shape(), shape)) {
    fail(op, "values {} do not broadcast to the selection {}", values.shape(), shape);
  }
  return result;
}

/// Writes where `mask` is true, as one elementwise pass that need not know how many elements that is.
void write_where(const Tensor& view, const Input& mask, const Input& values, bool accumulate) {
  static const Formula assign("index_put_", [](Value x, Value chosen, Value v) { return where(chosen, v, x); });
  static const Formula add("index_put_", [](Value x, Value chosen, Value v) { return where(chosen, x + v, x); });
  apply_in_place(view, accumulate ? add : assign, {view, mask, values}, {.dtype = view.dtype()});
}

void write_through_mask(const char* op, const Tensor& view, const TensorIndex& tensor_index,
                        const TensorOrScalar& value, bool accumulate) {
  Tensor mask = tensor_index.tensor;
  if (mask.device().is_cpu()) mask = mask.to(view.device());
  check_same_device(op, {{"input", view}, {"the mask", mask}});
  for (int64_t d = tensor_index.dim + tensor_index.dims(); d < view.dim(); ++d) mask = mask.unsqueeze(-1);
  if (!value.is_tensor()) return write_where(view, mask, value, accumulate);
  write_where(view, mask, fitted(op, value.tensor(), {}), accumulate);
}

void write_all(const char* op, const Tensor& view, const TensorOrScalar& values, bool accumulate) {
  const Tensor source = values.is_tensor() ? fitted(op, values.tensor(), view.shape()) : Tensor();
  if (accumulate) {
    write_where(view, true, values.is_tensor() ? Input(source) : Input(values), true);
  } else if (values.is_tensor()) {
    view.copy_(source);
  } else {
    view.fill_(values.scalar());
  }
}

void write(const char* op, const Tensor& target, Indices indices, const TensorOrScalar& values, bool accumulate) {
  const auto [view, tensor_indices] = apply_basic(op, target, indices);
  if (values.is_tensor()) {
    check_defined(op, "values", values.tensor());
    const bool is_cpu_scalar = values.tensor().dim() == 0 && values.tensor().device().is_cpu();
    if (!is_cpu_scalar) check_same_device(op, {{"input", target}, {"values", values.tensor()}});
  }
  if (tensor_indices.empty()) return write_all(op, view, values, accumulate);
  if (tensor_indices.size() == 1 && tensor_indices[0].is_mask() &&
      (!values.is_tensor() || values.tensor().numel() == 1)) {
    return write_through_mask(op, view, tensor_indices[0], values, accumulate);
  }
  const auto [positions, selection] = select_with(op, tensor_indices, view);
  const Tensor source = values.is_tensor() ? fitted(op, values.tensor(), selection.shape) : Tensor();
  put(view, positions, selection, values.is_tensor() ? TensorOrScalar(source) : values,
      accumulate ? Combine::add : Combine::assign, true);
}

}  // namespace

Tensor index_put(const Tensor& input, const std::vector<Index>& indices, const TensorOrScalar& values,
                 const IndexPutOptions& options) {
  check_defined("index_put", "input", input);
  const bool widens = values.is_tensor() && widens_under_autocast(input, values.tensor());
  const DType dtype = widens ? promote_types(input.dtype(), values.tensor().dtype()) : input.dtype();
  Tensor result = converted(input, dtype, input.device());
  write("index_put", result, indices, values, options.accumulate);
  return result;
}

Tensor masked_select(const Tensor& input, const Tensor& mask) {
  constexpr const char* op = "masked_select";
  check_defined(op, "input", input);
  check_defined(op, "mask", mask);
  if (mask.dtype() != bool_) fail(op, "mask {} must be bool, but is {}", mask.shape(), mask.dtype());
  const Shape shape = broadcast_shapes(op, input.shape(), mask.shape());
  const Tensor table = shape == input.shape() ? input : input.expand(shape);
  const Tensor positions = positions_for(op, "mask", true_positions(op, mask.expand(shape)), input);
  Selection selection{.op = op, .shape = positions.shape(), .follows = -1, .distinct = true};
  for (int64_t d = 0; d < table.dim(); ++d) selection.indexed.push_back(d);
  return take(table, positions, selection);
}

Tensor Tensor::operator[](int64_t index) const { return (*this)[Index(index)]; }
Tensor Tensor::operator[](const Index& index) const { return read(*this, Indices(&index, 1)); }
Tensor Tensor::operator[](std::initializer_list<Index> indices) const { return read(*this, indices); }
Tensor Tensor::index(const std::vector<Index>& indices) const { return read(*this, indices); }
Tensor Tensor::masked_select(const Tensor& mask) const { return reel::masked_select(*this, mask); }

Tensor Tensor::index_put(const std::vector<Index>& indices, const TensorOrScalar& values,
                         const IndexPutOptions& options) const {
  return reel::index_put(*this, indices, values, options);
}

Tensor Tensor::index_put_(const std::vector<Index>& indices, const TensorOrScalar& values,
                          const IndexPutOptions& options) const {
  write("index_put_", *this, indices, values, options.accumulate);
  return *this;
}

}  // namespace reel
