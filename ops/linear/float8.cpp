// Tensor cores take float8 only with the summed dimension contiguous, so input, weight and gradient are each needed by
// rows and by columns.
//
// A scale for a whole tensor is known only after a pass over it, or from an earlier step. A row's is known at once. So
// each tensor is first cast with a scale for each row, by a map that fuses with the one that makes the tensor. The
// products leave those scales out, and a map that fuses with the result's reader applies them. They cannot be left out
// of a sum over the rows, so the copy by columns is brought to the largest of them. So is a weight, which spares the
// result's reader a load for each column. All scales are powers of two, which makes these steps exact, but for
// underflow.
#include "reel/ops/linear/float8.h"

#include <algorithm>
#include <numeric>

#include "reel/autograd/autocast.h"
#include "reel/autograd/cast_cache.h"
#include "reel/autograd/record.h"
#include "reel/compiler/expr/copy.h"
#include "reel/compiler/expr/formula.h"
#include "reel/ops/linear/gemm.h"

namespace reel::detail {
namespace {

constexpr int64_t default_min_width = 1024;

/// A matrix, padded with zeros to whole units, that stands for `values` times `scales`.
struct Scaled {
  Tensor values;
  Tensor scales;  ///< one for each row, or a scalar
};

/// The start of `matrix`, with its rows in the leading dimensions of `shape`.
Tensor viewed_as(const Tensor& matrix, const Shape& shape) {
  Shape padded = shape;
  padded.back() = matrix.size(1);
  return alias(matrix, {shape, contiguous_strides(padded), 0, matrix.dtype()});
}

Tensor scales_for(const Scaled& rows, Shape shape) {
  shape.back() = 1;
  return viewed_as(rows.scales, shape);
}

/// The least power of two that is not below `x`, by Rump's method, which unlike log2 and pow is exact on every device.
Value next_power_of_two(Value x) {
  const Value far = x * 0x1p24;
  const Value spacing = (far + x) - far;
  return where(spacing == 0, x, spacing);
}

Scaled by_rows(const Tensor& tensor, DType dtype) {
  static const Formula cast("float8_cast", [](Value x, Value per_largest) {
    const Value scale = next_power_of_two(maximum(max_of(abs(x)) * per_largest, 0x1p-100));
    return Values{x * (1 / scale), scale};
  });
  const Shape& shape = tensor.shape();
  const int64_t rows = round_up(tensor.numel() / shape.back(), float8_unit);
  Scaled result{allocate({rows, round_up(shape.back(), float8_unit)}, dtype, tensor.device()),
                allocate({rows, 1}, float32, tensor.device())};
  if (result.values.numel() != tensor.numel()) {
    fill_with(result.values, 0);
    fill_with(result.scales, 0);
  }
  evaluate_into({viewed_as(result.values, shape), scales_for(result, shape)}, cast,
                {tensor, 1.0 / (dtype == float8_e4m3fn ? 448 : 57344)}, {.dtype = float32, .over = {tensor.dim() - 1}});
  return result;
}

Tensor largest_of(const Tensor& scales) {
  static const Formula largest("float8_scale", [](Value scale) { return max_of(scale); });
  const Tensor scale = evaluate(largest, {scales}, {.over = {0, 1}, .outputs = {{.per = Per::row}}});
  return alias(scale, {{}, {}, 0, float32});
}

void rescale_into(const Scaled& target, const Scaled& source) {
  static const Formula rescale("float8_rescale", [](Value x, Value from, Value to) { return x * (from * (1 / to)); });
  evaluate_into({target.values}, rescale, {source.values, source.scales, target.scales}, {.dtype = float32});
}

Scaled with_one_scale(const Scaled& rows) {
  Scaled result{allocate_like(rows.values), largest_of(rows.scales)};
  rescale_into(result, rows);
  return result;
}

/// `also_by_rows`, if it is defined, gets the same values untransposed.
Scaled by_columns(const Scaled& rows, const Tensor& also_by_rows = {}) {
  const Tensor& values = rows.values;
  const bool has_one_scale = rows.scales.dim() == 0;
  Scaled result{allocate({values.size(1), values.size(0)}, values.dtype(), values.device()),
                has_one_scale ? rows.scales : largest_of(rows.scales)};
  if (values.is_cuda()) {
    launch(Float8Transposition(), {writes(result.values), reads(values), reads(has_one_scale ? Tensor() : rows.scales),
                                   reads(result.scales), writes(also_by_rows)});
    return result;
  }
  rescale_into({transposed(result.values), result.scales}, rows);
  if (also_by_rows.defined()) rescale_into({also_by_rows, result.scales}, rows);
  return result;
}

/// a @ b.t(), times the scalars if they are defined.
Tensor product(const Scaled& a, const Scaled& b, DType dtype, bool sums_roughly = false) {
  static const Formula scale("float8_gemm", [](Value x, Value first, Value second) { return x * (first * second); });
  Tensor out = allocate({a.values.size(0), b.values.size(0)}, dtype, a.values.device());
  if (out.is_cuda()) {
    launch(Float8Product(sums_roughly),
           {writes(out), reads(a.values), reads(b.values), reads(a.scales), reads(b.scales)});
    return out;
  }
  gemm_into(out, a.values, transposed(b.values));
  if (a.scales.defined()) evaluate_into({out}, scale, {out, a.scales, b.scales}, {.dtype = float32});
  return out;
}

/// a @ b.t() + bias as a tensor of `shape`, for an `a` with a scale for each row and a `b` with one.
Tensor product_of_rows(const Scaled& a, const Scaled& b, const Tensor& bias, const Shape& shape, DType dtype,
                       bool sums_roughly) {
  static const Formula plain("float8_rescale", [](Value x, Value row, Value whole) { return x * (row * whole); });
  static const Formula biased("float8_rescale",
                              [](Value x, Value row, Value whole, Value shift) { return x * (row * whole) + shift; });
  // bfloat16 has the range for sums of unscaled products.
  const Tensor raw = viewed_as(product({a.values, {}}, {b.values, {}}, bfloat16, sums_roughly), shape);
  const Tensor rows = scales_for(a, shape);
  const Evaluation how{.dtype = float32, .outputs = {{.dtype = dtype}}};
  return bias.defined() ? evaluate(biased, {raw, rows, b.scales, bias}, how)
                        : evaluate(plain, {raw, rows, b.scales}, how);
}

/// The copies of an input or a weight.
struct Copies {
  Scaled rows;
  Scaled columns{};  ///< only if they are wanted
};

Copies copies_of(const Tensor& source, bool is_weight, bool wants_columns) {
  TensorList& kept = cached_float8_copies(source, is_weight);
  const auto keep = [&](const Scaled& copy) {
    kept.push_back(copy.values);
    kept.push_back(copy.scales);
  };
  if (kept.empty()) {
    const Scaled rows = by_rows(source, float8_e4m3fn);
    if (is_weight && wants_columns) {
      const Tensor values = allocate_like(rows.values);
      const Scaled columns = by_columns(rows, values);
      keep({values, columns.scales});
      keep(columns);
    } else {
      keep(is_weight ? with_one_scale(rows) : rows);
    }
  }
  if (!wants_columns) return {{kept[0], kept[1]}};
  if (kept.size() == 2) keep(by_columns({kept[0], kept[1]}));
  return {{kept[0], kept[1]}, {kept[2], kept[3]}};
}

autograd::Grads gradients(const autograd::Backward& pass) {
  static const Formula sum("sum", [](Value x) { return sum_of(x); });
  const Tensor& grad = pass.grad();
  autograd::Grads grads(3, Tensor());
  const Scaled rows = pass.needs_grad(0) || pass.needs_grad(1) ? by_rows(grad, float8_e5m2) : Scaled();
  if (pass.needs_grad(0))
    grads[0] =
        product_of_rows(rows, {pass.saved(2), pass.saved(3)}, {}, pass.input_shape(0), pass.input_dtype(0), false);
  if (pass.needs_grad(1)) {
    const DType dtype = pass.input_dtype(1) == bfloat16 ? bfloat16 : float32;
    grads[1] = product(by_columns(rows), {pass.saved(0), pass.saved(1)}, dtype);
    if (grads[1].shape() != pass.input_shape(1)) grads[1] = packed(viewed_as(grads[1], pass.input_shape(1)));
  }
  if (pass.needs_grad(2)) {
    Dims leading(static_cast<size_t>(grad.dim() - 1), 0);
    std::iota(leading.begin(), leading.end(), 0);
    grads[2] = leading.empty()
                   ? grad
                   : evaluate(sum, {grad}, {.dtype = float32, .over = leading, .outputs = {{.per = Per::row}}});
  }
  return grads;
}

}  // namespace

bool runs_in_float8(const Tensor& input, const Tensor& weight, const Tensor& bias) {
  const AutocastOptions& options = autocast_options();
  if (!options.float8 || !options.enabled) return false;
  const auto is_lowered = [&](const Tensor& tensor) {
    return tensor.defined() && tensor.dim() > 0 && tensor.numel() > 0 && tensor.device() == weight.device() &&
           is_half(autocast_dtype(Precision::lower, tensor.dtype()));
  };
  return is_lowered(weight) && is_lowered(input) && weight.dim() == 2 && input.size(-1) == weight.size(1) &&
         (!bias.defined() || (is_lowered(bias) && bias.shape() == Shape{weight.size(0)})) &&
         std::min(weight.size(0), weight.size(1)) >= options.float8_min_width.value_or(default_min_width);
}

Tensor float8_linear(const Tensor& input, const Tensor& weight, const Tensor& bias) {
  const Copies x = copies_of(input, false, is_grad_enabled() && weight.requires_grad());
  const Copies w = copies_of(weight, true, is_grad_enabled() && input.requires_grad());
  Shape shape = input.shape();
  shape.back() = weight.size(0);
  // Gradients need the exact sums; results do not.
  Tensor result = product_of_rows(x.rows, w.rows, bias, shape, autocast_dtype(Precision::lower, input.dtype()), true);
  return autograd::record({.name = "linear in float8",
                           .inputs = {input, weight, bias},
                           .saved = {x.columns.values, x.columns.scales, w.columns.values, w.columns.scales},
                           .once_differentiable = true},
                          std::move(result), gradients);
}

}  // namespace reel::detail
