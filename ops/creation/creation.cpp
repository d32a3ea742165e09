#include "reel/ops/creation/creation.h"

#include <cmath>

#include "reel/compiler/expr/copy.h"
#include "reel/compiler/expr/formula.h"
#include "reel/ops/creation/factory.h"
#include "reel/tensor/checks.h"

namespace reel {

using namespace detail;

namespace {

Tensor filled(std::string_view op, Tensor result, Scalar value, const TensorOptions& options) {
  check_fits(op, value, result.dtype());
  fill_with(result, value);
  return finished(std::move(result), options.requires_grad);
}

Tensor constant(std::string_view op, const Shape& shape, Scalar value, const TensorOptions& options, DType dtype) {
  return filled(op, uninitialized(op, shape, options, dtype), value, options);
}

Tensor constant_like(std::string_view op, const Tensor& model, Scalar value, const TensorOptions& options) {
  return filled(op, uninitialized_like(op, model, options), value, options);
}

TensorOptions beside(const Tensor& model, TensorOptions options) {
  options.device = options.device.value_or(model.device());
  return options;
}

/// Fills `result` from a formula of coordinates, computed in `precision`.
Tensor generated(Tensor result, const Formula& formula, const Inputs& inputs, DType precision, bool requires_grad) {
  evaluate_into({result}, formula, inputs, {.dtype = precision, .shape = result.shape(), .device = result.device()});
  return finished(std::move(result), requires_grad);
}

int64_t range_length(Scalar start, Scalar end, Scalar step, bool whole) {
  const auto first = start.to<double>();
  const auto limit = end.to<double>();
  const auto stride = step.to<double>();
  if (stride == 0 || !std::isfinite(first) || !std::isfinite(limit) || !std::isfinite(stride)) {
    fail("arange", "start {}, end {} and step {} must be finite, and the step not 0", first, limit, stride);
  }
  const double length = std::ceil((limit - first) / stride);
  if (stride > 0 ? limit < first : limit > first) {
    fail("arange", "a step of {} leads away from the end, {}, when it starts at {}", stride, limit, first);
  }
  if (length >= 0x1p62) fail("arange", "{} elements are too many", length);
  if (!whole) return static_cast<int64_t>(length);

  // Past 2^53 a double no longer counts exactly.
  const bool rising = stride > 0;
  const auto low = (rising ? start : end).to<int64_t>();
  const auto high = (rising ? end : start).to<int64_t>();
  if (high <= low) return 0;
  const uint64_t distance = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  const uint64_t magnitude = rising ? step.to<uint64_t>() : -step.to<uint64_t>();
  return static_cast<int64_t>((distance - 1) / magnitude + 1);
}

/// Counts from the nearer end, so that both ends are exact.
Value evenly_spaced(Value start, Value end, Value last, Value i) {
  const Value step = (end - start) / maximum(last, 1);
  return where(2 * i <= last, start + step * i, end - step * (last - i));
}

}  // namespace

Tensor empty(const Shape& shape, const TensorOptions& options) {
  return finished(uninitialized("empty", shape, options, float32), options.requires_grad);
}
Tensor zeros(const Shape& shape, const TensorOptions& options) { return constant("zeros", shape, 0, options, float32); }
Tensor ones(const Shape& shape, const TensorOptions& options) { return constant("ones", shape, 1, options, float32); }
Tensor full(const Shape& shape, Scalar fill_value, const TensorOptions& options) {
  return constant("full", shape, fill_value, options, natural_dtype(fill_value));
}

Tensor empty_like(const Tensor& input, const TensorOptions& options) {
  return finished(uninitialized_like("empty_like", input, options), options.requires_grad);
}
Tensor zeros_like(const Tensor& input, const TensorOptions& options) {
  return constant_like("zeros_like", input, 0, options);
}
Tensor ones_like(const Tensor& input, const TensorOptions& options) {
  return constant_like("ones_like", input, 1, options);
}
Tensor full_like(const Tensor& input, Scalar fill_value, const TensorOptions& options) {
  return constant_like("full_like", input, fill_value, options);
}

Tensor Tensor::new_empty(const Shape& shape, const TensorOptions& options) const {
  check_defined("new_empty", "the tensor", *this);
  return finished(uninitialized("new_empty", shape, beside(*this, options), dtype()), options.requires_grad);
}
Tensor Tensor::new_zeros(const Shape& shape, const TensorOptions& options) const {
  check_defined("new_zeros", "the tensor", *this);
  return constant("new_zeros", shape, 0, beside(*this, options), dtype());
}
Tensor Tensor::new_ones(const Shape& shape, const TensorOptions& options) const {
  check_defined("new_ones", "the tensor", *this);
  return constant("new_ones", shape, 1, beside(*this, options), dtype());
}
Tensor Tensor::new_full(const Shape& shape, Scalar value, const TensorOptions& options) const {
  check_defined("new_full", "the tensor", *this);
  return constant("new_full", shape, value, beside(*this, options), dtype());
}

Tensor arange(Scalar end, const TensorOptions& options) { return arange(0, end, 1, options); }
Tensor arange(Scalar start, Scalar end, const TensorOptions& options) { return arange(start, end, 1, options); }

Tensor arange(Scalar start, Scalar end, Scalar step, const TensorOptions& options) {
  static const Formula formula("arange", [](Value first, Value stride, Value i) { return first + stride * i; });
  const bool whole = start.dtype() != float64 && end.dtype() != float64 && step.dtype() != float64;
  Tensor result = uninitialized("arange", {range_length(start, end, step, whole)}, options, whole ? int64 : float32);
  return generated(std::move(result), formula, {start, step, Input::coordinate(0)}, whole ? int64 : float64,
                   options.requires_grad);
}

Tensor linspace(double start, double end, int64_t steps, const TensorOptions& options) {
  static const Formula formula(
      "linspace", [](Value first, Value limit, Value last, Value i) { return evenly_spaced(first, limit, last, i); });
  Tensor result = uninitialized("linspace", {steps}, options, float32);
  return generated(std::move(result), formula, {start, end, steps - 1, Input::coordinate(0)}, float64,
                   options.requires_grad);
}

Tensor logspace(double start, double end, int64_t steps, const LogspaceOptions& options) {
  static const Formula formula("logspace", [](Value base, Value first, Value limit, Value last, Value i) {
    return pow(base, evenly_spaced(first, limit, last, i));
  });
  Tensor result = uninitialized("logspace", {steps}, {options.dtype, options.device, options.requires_grad}, float32);
  return generated(std::move(result), formula, {options.base, start, end, steps - 1, Input::coordinate(0)}, float64,
                   options.requires_grad);
}

Tensor eye(int64_t n, const TensorOptions& options) { return eye(n, n, options); }

Tensor eye(int64_t n, int64_t m, const TensorOptions& options) {
  static const Formula formula("eye", [](Value row, Value column) { return row == column; });
  return generated(uninitialized("eye", {n, m}, options, float32), formula,
                   {Input::coordinate(0), Input::coordinate(1)}, int64, options.requires_grad);
}

std::vector<Tensor> meshgrid(const TensorList& tensors, const MeshgridOptions& options) {
  const bool swapped = choose("meshgrid", "indexing", options.indexing, {"ij", "xy"}) == 1 && tensors.size() > 1;
  if (tensors.empty()) fail("meshgrid", "the list of tensors is empty");
  const auto dim_of = [&](size_t i) { return swapped && i < 2 ? 1 - i : i; };

  Shape grid(tensors.size(), 1);
  for (size_t i = 0; i < tensors.size(); ++i) {
    check_rank("meshgrid", "each tensor", tensors[i], 0, 1);
    check_same_dtype("meshgrid", {{"the first tensor", tensors[0]}, {"another", tensors[i]}});
    check_same_device("meshgrid", {{"the first tensor", tensors[0]}, {"another", tensors[i]}});
    grid[dim_of(i)] = tensors[i].numel();
  }
  std::vector<Tensor> results;
  for (size_t i = 0; i < tensors.size(); ++i) {
    Shape line(tensors.size(), 1);
    line[dim_of(i)] = tensors[i].numel();
    results.push_back(tensors[i].view(line).expand(grid));
  }
  return results;
}

}  // namespace reel
