// Repeats, reversals, rotations, triangles and diagonals.
#include "reel/ops/arrange/arrange.h"

#include <algorithm>

#include "reel/autograd/apply.h"
#include "reel/autograd/complex.h"
#include "reel/autograd/views.h"
#include "reel/backend/portable/launch.h"
#include "reel/compiler/expr/copy.h"
#include "reel/ops/arrange/flip.kernel.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/require.h"
#include "reel/ops/order/rows.h"
#include "reel/runtime/observer.h"
#include "reel/tensor/checks.h"

namespace reel {

using namespace detail;
using autograd::Backward;
using autograd::Grads;

namespace {

/// A repetition as a broadcast: each dimension of the result splits into one of the input and one of copies.
struct Repetition {
  void add(int64_t size, int64_t copies) {
    if (size == 1 && copies == 1) return;
    source.push_back(size);
    expanded.push_back(size * copies);
  }

  Shape source;
  Shape expanded;
};

int64_t repeated_size(std::string_view op, int64_t size, int64_t copies) {
  int64_t total = 0;
  if (copies < 0) fail(op, "the number of repeats must not be negative, but is {}", copies);
  if (__builtin_mul_overflow(size, copies, &total)) fail(op, "{} repeats of {} elements are too many", copies, size);
  return total;
}

Tensor repeated(std::string_view op, const Tensor& input, const Repetition& repetition, const Shape& shape) {
  check_shape(op, shape);
  Tensor result = allocate(shape, input.dtype(), input.device());
  copy_into(alias(result, {repetition.expanded, contiguous_strides(repetition.expanded), 0, input.dtype()}),
            input.detach().reshape(repetition.source));
  if (!is_recorded({input})) return result;
  return autograd::record({.name = op, .inputs = {input}}, std::move(result), [repetition](const Backward& backward) {
    const Tensor total = sum_to(backward.grad().reshape(repetition.expanded), repetition.source);
    return Grads{total.reshape(backward.input_shape(0))};
  });
}

/// `repeats` has at least as many entries as the input has dimensions.
Tensor tiled(std::string_view op, const Tensor& input, const Shape& repeats) {
  Shape shape(repeats.size() - input.shape().size(), 1);
  shape.append(input.shape().begin(), input.shape().end());
  Repetition repetition;
  for (size_t d = 0; d < shape.size(); ++d) {
    const int64_t size = std::exchange(shape[d], repeated_size(op, shape[d], repeats[d]));
    repetition.add(1, repeats[d]);
    repetition.add(size, 1);
  }
  return repeated(op, input, repetition, shape);
}

Tensor interleaved_evenly(const Tensor& input, int64_t dim, int64_t copies, std::optional<int64_t> output_size) {
  Shape shape = input.shape();
  shape[dim] = repeated_size("repeat_interleave", shape[dim], copies);
  if (output_size.value_or(shape[dim]) != shape[dim]) {
    fail("repeat_interleave", "output_size is {}, but the repeats add up to {}", *output_size, shape[dim]);
  }
  Repetition repetition;
  for (int64_t d = 0; d < input.dim(); ++d) {
    repetition.add(input.shape()[d], 1);
    if (d == dim) repetition.add(1, copies);
  }
  return repeated("repeat_interleave", input, repetition, shape);
}

Tensor interleaved_by_counts(const Tensor& input, int64_t dim, const Tensor& repeats, std::optional<int64_t> total) {
  constexpr const char* op = "repeat_interleave";
  check_rank(op, "repeats", repeats, 0, 1);
  if (repeats.dtype() != int64 && repeats.dtype() != int32) {
    fail(op, "repeats must be int64 or int32, not {}", repeats.dtype());
  }
  if (repeats.is_cuda()) check_same_device(op, {{"input", input}, {"repeats", repeats}});
  const int64_t size = input.shape()[dim];
  if (repeats.numel() != 1 && repeats.numel() != size) {
    fail(op, "repeats {} must have one count, or one for each entry of dimension {} of {}", repeats.shape(), dim,
         input.shape());
  }
  const Tensor counts = repeats.expand({size});
  const int64_t most = (int64_t{1} << 58) / std::max<int64_t>(size, 1);
  require(counts.ge(0).logical_and(counts.to(int64).le(most)),
          "repeat_interleave: repeats must not be negative, nor so large that their sum overflows");
  if (total) {
    if (*total < 0) fail(op, "output_size must not be negative, but is {}", *total);
    check_shape(op, {*total});
    require(counts.sum().eq(*total), "repeat_interleave: the repeats do not add up to output_size");
  } else {
    note_host_effect(op, "give .output_size");
    total = counts.sum().item<int64_t>();
  }
  const Tensor ends = counts.to(input.device()).cumsum(0);
  return input.index_select(dim,
                            search_rows("repeat_interleave", ends, arange(*total, {.device = input.device()}), true));
}

struct Reversal {
  Layout layout;
  int64_t reversed = 0;  ///< one bit for each dimension
};

/// Merges neighbouring dimensions that are contiguous and go the same way, since each costs the kernel a division.
Reversal merged_for_flip(const Tensor& input, const Dims& dims) {
  Reversal merged{{.offset = input.storage_offset(), .dtype = input.dtype()}};
  Shape& shape = merged.layout.shape;
  Strides& strides = merged.layout.strides;
  bool was_backwards = false;
  for (int64_t d = 0; d < input.dim(); ++d) {
    const int64_t size = input.shape()[d];
    const bool backwards = std::find(dims.begin(), dims.end(), d) != dims.end();
    if (size == 1) continue;
    if (shape.empty() || backwards != was_backwards || strides.back() != size * input.strides()[d]) {
      if (backwards) merged.reversed |= int64_t{1} << shape.size();
      shape.push_back(1);
      strides.push_back(0);
    }
    shape.back() *= size;
    strides.back() = input.strides()[d];
    was_backwards = backwards;
  }
  return merged;
}

Tensor rolled(const Tensor& input, int64_t shift, int64_t dim) {
  const int64_t size = input.size(dim);
  if (size == 0) return input.clone();
  const int64_t wrapped = (shift % size + size) % size;
  const std::vector<Tensor> parts = input.split({size - wrapped, wrapped}, dim);
  return cat({parts[1], parts[0]}, dim);
}

Tensor triangle(const Formula& formula, const Tensor& input, int64_t diagonal, bool in_place) {
  check_defined(formula.name(), "input", input);
  if (input.dim() < 2) fail(formula.name(), "input {} is no matrix or batch of matrices", input.shape());
  const Inputs inputs{input, Input::coordinate(input.dim() - 2), Input::coordinate(input.dim() - 1),
                      Input::exact(diagonal)};
  return in_place ? apply_in_place(input, formula, inputs) : apply(formula, inputs);
}

const Formula& lower_triangle() {
  static const Formula formula(
      "tril", [](Value x, Value row, Value column, Value diagonal) { return where(column - row <= diagonal, x, 0); });
  return formula;
}

const Formula& upper_triangle() {
  static const Formula formula(
      "triu", [](Value x, Value row, Value column, Value diagonal) { return where(column - row >= diagonal, x, 0); });
  return formula;
}

}  // namespace

Tensor Tensor::repeat(const Shape& repeats) const {
  check_defined("repeat", "the tensor", *this);
  if (repeats.size() < shape().size()) {
    fail("repeat", "repeats {} needs a count for each dimension of {}; tile fills in the missing ones", repeats,
         shape());
  }
  return tiled("repeat", *this, repeats);
}

Tensor tile(const Tensor& input, const Shape& dims) {
  check_defined("tile", "input", input);
  Shape repeats = dims;
  while (repeats.size() < input.shape().size()) repeats.insert(repeats.begin(), 1);
  return tiled("tile", input, repeats);
}

Tensor repeat_interleave(const Tensor& input, const TensorOrScalar& repeats, const RepeatInterleaveOptions& options) {
  check_defined("repeat_interleave", "input", input);
  const Tensor source = options.dim && input.dim() > 0 ? input : input.flatten();
  const int64_t dim = wrap_dim("repeat_interleave", options.dim.value_or(0), source.dim());
  if (repeats.is_tensor()) return interleaved_by_counts(source, dim, repeats.tensor(), options.output_size);
  if (repeats.scalar().dtype() == float64) {
    fail("repeat_interleave", "repeats must be an integer, not {}", repeats.scalar().to<double>());
  }
  return interleaved_evenly(source, dim, repeats.scalar().to<int64_t>(), options.output_size);
}

Tensor flip(const Tensor& input, const Dims& dims) {
  check_defined("flip", "input", input);
  const Dims chosen = wrap_dims("flip", dims, input.dim());
  if (input.numel() <= 1 || chosen.empty()) return input.clone();
  if (input.is_complex()) return as_complex(flip(as_real(input), chosen));

  const Reversal reversal = merged_for_flip(input, chosen);
  Tensor result = allocate(input.shape(), input.dtype(), input.device());
  const int64_t length = reversal.layout.shape.back();
  dispatch_by_size(input.dtype(), [&]<class T>() {
    const int64_t lanes = input.is_cuda() ? ceil_div(length, Flip<T>::batch) : 1;
    launch_kernel({"flip", input.numel() / length * lanes, length}, Flip<T>{reversal.reversed, lanes},
                  alias(input, reversal.layout), result.flatten());
  });
  if (!is_recorded({input})) return result;
  return autograd::record({.name = "flip", .inputs = {input}}, std::move(result),
                          [dims](const Backward& backward) { return Grads{flip(backward.grad(), dims)}; });
}

Tensor roll(const Tensor& input, const Dims& shifts, const RollOptions& options) {
  check_defined("roll", "input", input);
  if (shifts.size() != std::max<size_t>(options.dims.size(), 1)) {
    fail("roll", "shifts {} must have one entry for each of dims {}, or a single one without dims", shifts,
         options.dims);
  }
  if (options.dims.empty()) return rolled(input.flatten(), shifts[0], 0).view(input.shape());
  if (input.dim() == 0) fail("roll", "input has no dimensions; leave out dims");
  Tensor result = input;
  for (size_t i = 0; i < shifts.size(); ++i) {
    result = rolled(result, shifts[i], wrap_dim("roll", options.dims[i], input.dim()));
  }
  return result;
}

Tensor tril(const Tensor& input, const TriangleOptions& options) {
  return triangle(lower_triangle(), input, options.diagonal, false);
}

Tensor triu(const Tensor& input, const TriangleOptions& options) {
  return triangle(upper_triangle(), input, options.diagonal, false);
}

Tensor diag_embed(const Tensor& input, const DiagEmbedOptions& options) {
  check_defined("diag_embed", "input", input);
  if (input.dim() == 0) fail("diag_embed", "input has no dimensions");
  const Dims sides = wrap_dims("diag_embed", {options.dim1, options.dim2}, input.dim() + 1);
  constexpr int64_t farthest = int64_t{1} << 31;
  const int64_t size = input.size(-1) + std::abs(std::clamp(options.offset, -farthest, farthest));
  Shape shape = input.shape();
  shape.pop_back();
  shape.insert(shape.begin() + std::min(sides[0], sides[1]), size);
  shape.insert(shape.begin() + std::max(sides[0], sides[1]), size);
  check_shape("diag_embed", shape);

  const DiagonalOptions place{options.offset, sides[0], sides[1]};
  Tensor result = input.new_zeros(shape);
  copy_into(result.diagonal(place), input);
  if (!is_recorded({input})) return result;
  return autograd::record({.name = "diag_embed", .inputs = {input}}, std::move(result),
                          [place](const Backward& backward) { return Grads{backward.grad().diagonal(place)}; });
}

Tensor diag(const Tensor& input, const TriangleOptions& options) {
  check_rank("diag", "input", input, 1, 2);
  if (input.dim() == 1) return diag_embed(input, {.offset = options.diagonal});
  return input.diagonal({.offset = options.diagonal}).clone();
}

Tensor trace(const Tensor& input) {
  check_rank("trace", "input", input, 2);
  return input.diagonal().sum({.dtype = is_differentiable(input.dtype()) ? input.dtype() : int64});
}

Tensor Tensor::repeat_interleave(const TensorOrScalar& repeats, const RepeatInterleaveOptions& options) const {
  return reel::repeat_interleave(*this, repeats, options);
}
Tensor Tensor::flip(const Dims& dims) const { return reel::flip(*this, dims); }
Tensor Tensor::roll(const Dims& shifts, const RollOptions& options) const { return reel::roll(*this, shifts, options); }
Tensor Tensor::diag(const TriangleOptions& options) const { return reel::diag(*this, options); }
Tensor Tensor::trace() const { return reel::trace(*this); }
Tensor Tensor::tril(const TriangleOptions& options) const { return reel::tril(*this, options); }
Tensor Tensor::triu(const TriangleOptions& options) const { return reel::triu(*this, options); }
Tensor Tensor::tril_(const TriangleOptions& options) const {
  return triangle(lower_triangle(), *this, options.diagonal, true);
}
Tensor Tensor::triu_(const TriangleOptions& options) const {
  return triangle(upper_triangle(), *this, options.diagonal, true);
}

}  // namespace reel
