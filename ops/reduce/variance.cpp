// Variances and norms.
#include <algorithm>
#include <cmath>

#include "reel/ops/reduce/moments.h"
#include "reel/ops/reduce/reduce.h"
#include "reel/ops/reduce/reduction.h"
#include "reel/runtime/allocate.h"
#include "reel/tensor/checks.h"

namespace reel {

using namespace detail;

namespace {

Moments in_two_passes(Value x, Value /*first*/, Value count) { return two_pass_moments(x, count); }

/// About the row's first element. That cancels at most log2(count) bits, which float64 has to spare for float32 inputs.
Moments in_one_pass(Value x, Value first, Value count) {
  const Moments wide = moments_about(cast(where(isinf(first), 0, first), float64), cast(x, float64), count);
  const Value rounded = cast(wide.mean.rounded, float32);
  return {{rounded, wide.mean.rounded - rounded}, wide.variance};
}

/// Gives the variance, or its root, and the two parts of the mean, which spare the backward pass a reduction.
Formula dispersion(const char* name, bool root, Moments (*moments_of)(Value, Value, Value)) {
  return {name,
          [=](Value x, Value first, Value count, Value freedom) {
            const auto [mean, biased] = moments_of(x, first, count);
            const Value variance = biased * (count / freedom);
            return Values{root ? sqrt(variance) : variance, mean.rounded, mean.residual};
          },
          [=](Value x, Value /*first*/, Value count, Value freedom, Value y, Value rounded, Value residual, Value grad,
              Value grad_mean, Value /*grad_residual*/) {
            const Value slope = root ? where(y == 0, 0, grad / where(y == 0, 1, y)) : 2 * grad;
            return slope / freedom * Mean{rounded, residual}.deviation(x) + grad_mean / count;
          }};
}

/// A row's first element, without history.
Tensor first_of_rows(const Tensor& input, const Reduction& reduction) {
  Layout layout = layout_of(input);
  layout.shape = reduction.kept;
  return alias(input, std::move(layout));
}

/// Whether a second pass over a row is free: on the GPU, a short row that is contiguous is read only once.
bool stays_in_registers(const Tensor& input, const Reduction& reduction) {
  const auto is_innermost = [&](int64_t d) { return input.strides()[d] == 1 && input.shape()[d] > 1; };
  return reduction.count <= 1024 && std::any_of(reduction.over.begin(), reduction.over.end(), is_innermost);
}

/// The second result is the mean in its math dtype.
TensorList disperse(const Reduction& reduction, const Tensor& input, bool root, double correction) {
  static const Formula formulas[2][2] = {
      {dispersion("var", false, in_two_passes), dispersion("var", false, in_one_pass)},
      {dispersion("std", true, in_two_passes), dispersion("std", true, in_one_pass)}};
  check_floating(reduction.op, "input", input);
  const bool one_pass = input.dtype() != float64 && input.numel() > 0 && !stays_in_registers(input, reduction);
  const Tensor first = one_pass ? first_of_rows(input, reduction) : Tensor();
  const double freedom = std::max(0.0, static_cast<double>(reduction.count) - correction);
  const Output wide{Per::row, math_dtype(input.dtype())};
  return apply_all(formulas[root][one_pass], {input, one_pass ? Input(first) : Input(0), reduction.count, freedom},
                   {.dtype = input.dtype(), .over = reduction.over, .outputs = {{Per::row}, wide, wide}});
}

/// The Euclidean norm of a row, whose gradient at 0 is 0.
Value length_of(Value x) {
  const Value squares = sum_of(square(x));
  return where(squares == 0, 0, sqrt(where(squares == 0, 1, squares)));
}

const Formula& norm_formula(double ord) {
  static const Formula euclidean(
      "vector_norm", [](Value x, Value /*p*/) { return sqrt(sum_of(square(x))); },
      [](Value x, Value /*p*/, Value norm, Value grad) {
        return x * where(norm == 0, 0, grad / where(norm == 0, 1, norm));
      });
  if (ord == 2) return euclidean;
  static const Formula taxicab("vector_norm", [](Value x, Value /*p*/) { return sum_of(abs(x)); });
  static const Formula nonzeros("vector_norm", [](Value x, Value /*p*/) { return sum_of(x != 0); });
  static const Formula largest("vector_norm", [](Value x, Value /*p*/) { return max_of(abs(x)); });
  static const Formula smallest("vector_norm", [](Value x, Value /*p*/) { return min_of(abs(x)); });
  static const Formula general(
      "vector_norm", [](Value x, Value p) { return pow(sum_of(pow(abs(x), p)), 1 / p); },
      [](Value x, Value p, Value norm, Value grad) {
        const Value flat = x == 0 || norm == 0;
        return where(flat, 0, grad * sign(x) * pow(where(flat, 1, abs(x)) / where(norm == 0, 1, norm), p - 1));
      });
  if (ord == 1) return taxicab;
  if (ord == 0) return nonzeros;
  if (std::isinf(ord)) return ord > 0 ? largest : smallest;
  return general;
}

}  // namespace

Tensor Tensor::var(const Dims& dims, const VarianceOptions& options) const {
  const Reduction reduction("var", *this, dims, options.keepdim);
  return reduction.finish(disperse(reduction, *this, false, options.correction)[0]);
}

Tensor Tensor::std(const Dims& dims, const VarianceOptions& options) const {
  const Reduction reduction("std", *this, dims, options.keepdim);
  return reduction.finish(disperse(reduction, *this, true, options.correction)[0]);
}

VarAndMean var_mean(const Tensor& input, const Dims& dims, const VarianceOptions& options) {
  const Reduction reduction("var_mean", input, dims, options.keepdim);
  const TensorList moments = disperse(reduction, input, false, options.correction);
  return {reduction.finish(moments[0]), reduction.finish(moments[1].to(input.dtype()))};
}

Tensor vector_norm(const Tensor& input, const Dims& dims, const VectorNormOptions& options) {
  const Reduction reduction("vector_norm", input, dims, options.keepdim);
  check_floating("vector_norm", "input", input);
  const DType dtype = options.dtype.value_or(autocast_dtype(Precision::full, input.dtype()));
  if (promote_types(dtype, input.dtype()) != dtype) {
    fail("vector_norm", "dtype {} is narrower than the input's {}", dtype, input.dtype());
  }
  if (options.ord < 0 || std::isinf(options.ord)) reduction.check_not_empty();
  return reduction.finish(apply(norm_formula(options.ord), {input, options.ord}, reduction.rows(dtype)));
}

Tensor normalize(const Tensor& input, const NormalizeOptions& options) {
  static const Formula euclidean("normalize", [](Value x, Value eps) {
    const Value length = length_of(x);
    return x / where(length < eps, eps, length);
  });
  const Reduction reduction("normalize", input, options.dim, true);
  check_floating("normalize", "input", input);
  if (options.p != 2) {
    return input.div(vector_norm(input, options.dim, {.ord = options.p, .keepdim = true}).clamp_min(options.eps));
  }
  return apply(euclidean, {input, options.eps},
               {.dtype = autocast_dtype(Precision::full, input.dtype()), .over = reduction.over});
}

Tensor cosine_similarity(const Tensor& x1, const Tensor& x2, const CosineSimilarityOptions& options) {
  static const Formula formula("cosine_similarity", [](Value a, Value b, Value eps) {
    // As in PyTorch, the bound changes a norm's value but not its gradient.
    const auto bounded = [&](Value length) { return length + detach(maximum(length, eps) - length); };
    return sum_of(a * b) / bounded(length_of(a)) / bounded(length_of(b));
  });
  const char* op = formula.name();
  check_defined(op, "x1", x1);
  check_defined(op, "x2", x2);
  const DType dtype = promoted_dtype({x1, x2});
  if (!is_floating_point(dtype)) fail(op, "takes floating-point tensors, not {}; convert with to()", dtype);
  if (!(options.eps >= 0)) fail(op, "eps must not be negative, but is {}", options.eps);
  const Reduction reduction(op, broadcast_shapes(op, x1.shape(), x2.shape()), options.dim, false);
  return reduction.finish(
      apply(formula, {x1, x2, options.eps}, reduction.rows(autocast_dtype(Precision::full, dtype))));
}

Tensor Tensor::var(const VarianceOptions& options) const { return var(Dims(), options); }
Tensor Tensor::std(const VarianceOptions& options) const { return std(Dims(), options); }

Tensor var(const Tensor& input, const VarianceOptions& options) { return input.var(options); }
Tensor std(const Tensor& input, const VarianceOptions& options) { return input.std(options); }
VarAndMean var_mean(const Tensor& input, const VarianceOptions& options) { return var_mean(input, Dims(), options); }
Tensor vector_norm(const Tensor& input, const VectorNormOptions& options) {
  return vector_norm(input, Dims(), options);
}

}  // namespace reel
