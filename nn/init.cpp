#include "reel/nn/init.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "reel/autograd/grad_mode.h"
#include "reel/compiler/expr/copy.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/random/random.h"
#include "reel/tensor/checks.h"

namespace reel::nn {
namespace {

using detail::fail;

thread_local DType current_dtype = float32;
thread_local bool skipping = false;

}  // namespace

DType default_dtype() { return current_dtype; }

DefaultDType::DefaultDType(DType dtype) : previous_(current_dtype) {
  if (!is_floating_point(dtype)) fail("DefaultDType", "the dtype must be floating-point, not {}", dtype);
  current_dtype = dtype;
}
DefaultDType::~DefaultDType() { current_dtype = previous_; }

SkipInit::SkipInit() : previous_(std::exchange(skipping, true)) {}
SkipInit::~SkipInit() { skipping = previous_; }

namespace init {
namespace {

/// Calls `write` on a detached handle, unless there is nothing to write.
template <class Write>
Tensor fill(std::string_view op, const Tensor& tensor, const Write& write) {
  detail::check_defined(op, "tensor", tensor);
  if (skipping || tensor.numel() == 0) return tensor;
  detail::check_no_self_overlap(op, tensor);
  const NoGrad no_grad;
  write(tensor.detach());
  return tensor;
}

Fans fans_of(std::string_view op, const Tensor& tensor) {
  detail::check_defined(op, "tensor", tensor);
  if (tensor.dim() < 2) fail(op, "fan in and fan out need 2 or more dimensions, but the shape is {}", tensor.shape());
  int64_t window = 1;
  for (int64_t dim = 2; dim < tensor.dim(); ++dim) window *= tensor.size(dim);
  return {tensor.size(1) * window, tensor.size(0) * window};
}

double xavier_std(std::string_view op, const Tensor& tensor, double gain) {
  const Fans fans = fans_of(op, tensor);
  return gain * std::sqrt(2.0 / static_cast<double>(std::max<int64_t>(fans.fan_in + fans.fan_out, 1)));
}

double kaiming_std(std::string_view op, const Tensor& tensor, const KaimingOptions& options) {
  const Fans fans = fans_of(op, tensor);
  const int64_t fan = detail::choose(op, "mode", options.mode, {"fan_in", "fan_out"}) == 0 ? fans.fan_in : fans.fan_out;
  return calculate_gain(options.nonlinearity, {options.a}) / std::sqrt(static_cast<double>(std::max<int64_t>(fan, 1)));
}

Tensor uniform_with_std(const Tensor& tensor, double std, const std::optional<Generator>& generator) {
  const double bound = std::numbers::sqrt3 * std;
  return uniform_(tensor, {-bound, bound, generator});
}

/// Standard normal values within [low, high], by rejection.
Tensor truncated_normal(const Shape& shape, double low, double high, const RandomOptions& random) {
  const double mass = (std::erf(high / std::numbers::sqrt2) - std::erf(low / std::numbers::sqrt2)) / 2;
  const double mode = std::clamp(0.0, low, high);
  const double reach = std::sqrt(mode * mode + 60);  // the density there is e^-30 of the mode's
  const double first = std::max(low, -reach);
  const double width = std::min(high, reach) - first;

  Tensor values = zeros(shape, {random.dtype, random.device});
  Tensor open = ones(shape, {bool_, random.device});
  do {
    // A narrow or distant interval is rarely hit by normal values, so there the candidates are uniform.
    const bool from_normal = mass > 0.3;
    const Tensor z = from_normal ? randn(shape, random) : rand(shape, random) * width + first;
    const Tensor accepted =
        from_normal ? (z >= low) & (z <= high) : rand(shape, random) <= ((mode - z) * (mode + z) / 2).exp();
    values = where(open, z, values);
    open = open & !accepted;
  } while (open.any().item<bool>());
  return values;
}

/// Gram-Schmidt on the rows of a contiguous float64 matrix on the CPU.
void orthonormalize_block(const Tensor& block) {
  const int64_t length = block.size(1);
  auto* const first = block.data_ptr<double>();
  const auto dot = [&](const double* a, const double* b) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < length; ++i) sum += a[i] * b[i];
    return sum;
  };
  for (double* row = first; row != first + block.numel(); row += length) {
    for (const double* earlier = first; earlier != row; earlier += length) {
      const double share = dot(row, earlier);
      for (int64_t i = 0; i < length; ++i) row[i] -= share * earlier[i];
    }
    const double norm = std::sqrt(dot(row, row));
    for (int64_t i = 0; i < length; ++i) row[i] /= norm;
  }
}

/// The same for many rows, with most of the work in matrix products. A second pass removes what rounding left.
void orthonormalize_rows(const Tensor& matrix) {
  constexpr int64_t block_rows = 32;
  for (int64_t start = 0; start < matrix.size(0); start += block_rows) {
    const Tensor done = matrix.narrow(0, 0, start);
    const Tensor block = matrix.narrow(0, start, std::min(block_rows, matrix.size(0) - start));
    for (int pass = 0; pass < 2; ++pass) {
      if (start > 0) block.sub_(block.mm(done.t()).mm(done));
      orthonormalize_block(block);
    }
  }
}

}  // namespace

bool is_skipped() { return skipping; }

double calculate_gain(std::string_view nonlinearity, const CalculateGainOptions& options) {
  const int choice = detail::choose("calculate_gain", "nonlinearity", nonlinearity,
                                    {"tanh", "relu", "leaky_relu", "selu", "sigmoid", "linear", "conv1d", "conv2d",
                                     "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"});
  const double gains[] = {5.0 / 3, std::numbers::sqrt2, std::sqrt(2 / (1 + options.param * options.param)), 0.75};
  return choice < 4 ? gains[choice] : 1;
}

Fans calculate_fans(const Tensor& tensor) { return fans_of("calculate_fans", tensor); }

Tensor constant_(const Tensor& tensor, Scalar value) {
  return fill("init::constant_", tensor, [&](const Tensor& data) { detail::fill_with(data, value); });
}
Tensor zeros_(const Tensor& tensor) { return constant_(tensor, 0); }
Tensor ones_(const Tensor& tensor) { return constant_(tensor, 1); }

Tensor eye_(const Tensor& tensor) {
  detail::check_rank("init::eye_", "tensor", tensor, 2);
  return fill("init::eye_", tensor, [](const Tensor& data) {
    detail::fill_with(data, 0);
    detail::fill_with(data.diagonal(), 1);
  });
}

Tensor dirac_(const Tensor& tensor, const DiracOptions& options) {
  detail::check_rank("init::dirac_", "tensor", tensor, 3, 5);
  if (options.groups < 1 || tensor.size(0) % options.groups != 0) {
    fail("init::dirac_", "groups = {} does not divide the first dimension of {}", options.groups, tensor.shape());
  }
  return fill("init::dirac_", tensor, [&](const Tensor& data) {
    detail::fill_with(data, 0);
    Tensor centre = data;
    while (centre.dim() > 2) centre = centre.select(2, centre.size(2) / 2);
    detail::fill_with(centre.unflatten(0, {options.groups, -1}).diagonal({.dim1 = 1, .dim2 = 2}), 1);
  });
}

Tensor uniform_(const Tensor& tensor, const UniformOptions& options) {
  return fill("init::uniform_", tensor,
              [&](const Tensor& data) { data.uniform_({options.a, options.b, options.generator}); });
}

Tensor normal_(const Tensor& tensor, const NormalOptions& options) {
  return fill("init::normal_", tensor, [&](const Tensor& data) { data.normal_(options); });
}

Tensor trunc_normal_(const Tensor& tensor, const TruncNormalOptions& options) {
  constexpr const char* op = "init::trunc_normal_";
  detail::check_floating(op, "tensor", tensor);
  const double low = (options.a - options.mean) / options.std;
  const double high = (options.b - options.mean) / options.std;
  if (!(options.std > 0 && low < high)) {
    fail(op, "needs std > 0 and a < b, but mean = {}, std = {}, a = {} and b = {}", options.mean, options.std,
         options.a, options.b);
  }
  constexpr double farthest = 1000;  // beyond this, float32 cannot tell the likely values apart
  if (low > farthest || high < -farthest) {
    fail(op, "[{}, {}] is more than {} standard deviations from the mean", options.a, options.b, farthest);
  }
  return fill(op, tensor, [&](const Tensor& data) {
    const Tensor z =
        truncated_normal(data.shape(), low, high, {options.generator, detail::math_dtype(data.dtype()), data.device()});
    detail::copy_into(data, (z * options.std + options.mean).clamp(options.a, options.b));
  });
}

Tensor xavier_uniform_(const Tensor& tensor, const GainOptions& options) {
  return uniform_with_std(tensor, xavier_std("init::xavier_uniform_", tensor, options.gain), options.generator);
}
Tensor xavier_normal_(const Tensor& tensor, const GainOptions& options) {
  return normal_(tensor, {0, xavier_std("init::xavier_normal_", tensor, options.gain), options.generator});
}
Tensor kaiming_uniform_(const Tensor& tensor, const KaimingOptions& options) {
  return uniform_with_std(tensor, kaiming_std("init::kaiming_uniform_", tensor, options), options.generator);
}
Tensor kaiming_normal_(const Tensor& tensor, const KaimingOptions& options) {
  return normal_(tensor, {0, kaiming_std("init::kaiming_normal_", tensor, options), options.generator});
}

Tensor orthogonal_(const Tensor& tensor, const GainOptions& options) {
  constexpr const char* op = "init::orthogonal_";
  detail::check_floating(op, "tensor", tensor);
  if (tensor.dim() < 2) fail(op, "needs 2 or more dimensions, but the shape is {}", tensor.shape());
  return fill(op, tensor, [&](const Tensor& data) {
    const int64_t rows = data.size(0);
    const int64_t columns = data.numel() / rows;
    const Tensor wide =
        randn({std::min(rows, columns), std::max(rows, columns)}, {options.generator, float64, Device::cpu()});
    orthonormalize_rows(wide);
    detail::copy_into(data, ((rows <= columns ? wide : wide.t()) * options.gain).reshape(data.shape()));
  });
}

Tensor sparse_(const Tensor& tensor, double sparsity, const SparseOptions& options) {
  constexpr const char* op = "init::sparse_";
  detail::check_rank(op, "tensor", tensor, 2);
  if (!(sparsity >= 0 && sparsity <= 1)) fail(op, "sparsity must be between 0 and 1, but is {}", sparsity);
  return fill(op, tensor, [&](const Tensor& data) {
    const auto zeros_per_column = static_cast<int64_t>(std::ceil(sparsity * static_cast<double>(data.size(0))));
    data.normal_({0, options.std, options.generator});
    const Tensor order = rand(data.shape(), {options.generator, float32, data.device()}).argsort({.dim = 0});
    data.masked_fill_(order < zeros_per_column, 0);
  });
}

}  // namespace init
}  // namespace reel::nn

void reel::detail::resume_init() { nn::skipping = false; }
