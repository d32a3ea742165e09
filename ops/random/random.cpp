#include "reel/ops/random/random.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "reel/autograd/complex.h"
#include "reel/autograd/views.h"
#include "reel/backend/portable/launch.h"
#include "reel/compiler/expr/copy.h"
#include "reel/compiler/expr/formula.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/creation/factory.h"
#include "reel/ops/elementwise/require.h"
#include "reel/ops/random/integers.kernel.h"
#include "reel/ops/random/primitive.h"
#include "reel/tensor/checks.h"

namespace reel {

using namespace detail;
using sampler::Distribution;

namespace {

TensorOptions placement(const RandomOptions& options) {
  return {options.dtype, options.device, options.requires_grad, options.memory_format};
}

/// `target` itself if samples of `dtype` can be drawn straight into it.
Tensor canvas_for(const Tensor& target, DType dtype) {
  return target.dtype() == dtype && target.is_contiguous() ? target : allocate(target.shape(), dtype, target.device());
}

/// A number in [0, 1) of 53 bits. The first 24 are random_uniform's, and the last 21 come from far along the stream.
Value fine_uniform(Value seed, Value offset, Value index) {
  const Value low = random_bits(seed, offset, index + (int64_t{1} << 62)) & ((1 << 21) - 1);
  return cast(random_bits(seed, offset, index) * (1 << 21) + low, float64) * 0x1p-53;
}

Tensor standard_samples(std::string_view op, Distribution distribution, const Tensor& target,
                        const std::optional<Generator>& generator) {
  if (!target.is_floating_point())
    fail(op, "needs a floating-point dtype, not {}; randint draws integers", target.dtype());
  Tensor samples = canvas_for(target, float32);
  const RandomDraw words = draw(generator);
  if (samples.numel() > 0) launch(Sample(distribution), {writes(samples)}, {words.seed, words.offset});
  return samples;
}

/// The largest value of a floating-point dtype that is less than `bound`.
double just_below(double bound, DType dtype) {
  int exponent = 0;
  const double fraction = std::frexp(std::nextafter(bound, -std::numeric_limits<double>::infinity()), &exponent);
  const int bits = info_of(dtype).digits;
  return std::ldexp(std::floor(std::ldexp(fraction, bits)), exponent - bits);
}

Tensor fill_uniform(std::string_view op, Tensor target, const UniformOptions& options) {
  // The bound keeps a sample from rounding up to the end of the range.
  static const Formula stretch(
      "uniform", [](Value u, Value from, Value width, Value highest) { return minimum(from + width * u, highest); });
  const double width = options.to - options.from;
  if (!(width >= 0 && width <= largest_finite(target.dtype()))) {
    fail(op, "from {} and to {} must be in order, and their distance finite in {}", options.from, options.to,
         target.dtype());
  }
  const double highest = std::max(options.from, just_below(options.to, target.dtype()));
  if (target.dtype() == float64) {
    static const Formula fine("uniform", [](Value from, Value span, Value top, Value seed, Value offset, Value index) {
      return minimum(from + span * fine_uniform(seed, offset, index), top);
    });
    const RandomDraw words = draw(options.generator);
    evaluate_into({target}, fine,
                  {options.from, width, highest, Input::moving(words.seed, int64), Input::moving(words.offset, int64),
                   Input::flat_index()},
                  {.dtype = float64, .shape = target.shape(), .device = target.device()});
    return target;
  }
  const Tensor samples = standard_samples(op, Distribution::uniform, target, options.generator);
  if (!samples.is_same(target) || options.from != 0 || options.to != 1) {
    evaluate_into({target}, stretch, {samples, options.from, width, highest}, {.dtype = target.dtype()});
  }
  return target;
}

void scale_normal(const Tensor& target, const Tensor& samples, const TensorOrScalar& mean, const TensorOrScalar& std) {
  static const Formula formula("normal", [](Value z, Value centre, Value spread) { return centre + spread * z; });
  evaluate_into({target}, formula, {samples, mean, std}, {.dtype = target.dtype()});
}

void check_deviation(std::string_view op, double std) {
  if (!(std >= 0)) fail(op, "std must not be negative, but is {}", std);
}

Tensor fill_normal(std::string_view op, Tensor target, const NormalOptions& options) {
  check_deviation(op, options.std);
  if (target.is_complex()) {  // Each part has half of the variance.
    fill_normal(op, as_real(target.detach()), {options.mean, options.std / std::numbers::sqrt2, options.generator});
    return target;
  }
  const Tensor samples = standard_samples(op, Distribution::normal, target, options.generator);
  if (!samples.is_same(target) || options.mean != 0 || options.std != 1) {
    scale_normal(target, samples, options.mean, options.std);
  }
  return target;
}

/// Refuses a range with whole numbers that `dtype` cannot hold.
void check_holds(std::string_view op, DType dtype, int64_t lowest, int64_t highest) {
  if (is_complex(dtype)) fail(op, "cannot draw integers of dtype {}", dtype);
  if (dtype == int64) return;
  int64_t most = dtype == bool_ ? 1 : 255;
  int64_t least = 0;
  if (is_floating_point(dtype)) {
    most = int64_t{1} << info_of(dtype).digits;
    least = -most;
  } else if (info_of(dtype).is_signed) {
    least = -(int64_t{1} << (8 * element_size(dtype) - 1));
    most = -least - 1;
  }
  if (lowest < least || highest > most) {
    fail(op, "{} holds the whole numbers from {} to {}, not all from {} to {}", dtype, least, most, lowest, highest);
  }
}

Tensor fill_integers(std::string_view op, Tensor target, int64_t low, int64_t high,
                     const std::optional<Generator>& generator) {
  constexpr uint64_t widest_for_one_word = 1 << 20;
  if (low >= high) fail(op, "low {} must be less than high {}", low, high);
  check_holds(op, target.dtype(), low, high - 1);
  const uint64_t range = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  const RandomIntegers kernel{range <= widest_for_one_word ? 4 : 2};
  const Tensor values = canvas_for(target, int64);
  const RandomDraw words = draw(generator);
  launch_kernel({"randint", ceil_div(values.numel(), kernel.per_block), 64}, kernel,
                alias(values, {{values.numel()}, {1}, values.storage_offset(), int64}), words.seed, words.offset,
                HostValue::integer(low), HostValue::integer(static_cast<int64_t>(range)));
  if (!values.is_same(target)) copy_into(target, values);
  return target;
}

Tensor fill_bernoulli(Tensor target, const Input& probability, DType precision,
                      const std::optional<Generator>& generator) {
  static const Formula formula("bernoulli", [](Value p, Value seed, Value offset, Value index) {
    return random_uniform(seed, offset, index) < p;
  });
  static const Formula fine("bernoulli", [](Value p, Value seed, Value offset, Value index) {
    return fine_uniform(seed, offset, index) < p;
  });
  const RandomDraw words = draw(generator);
  evaluate_into(
      {target}, precision == float64 ? fine : formula,
      {probability, Input::moving(words.seed, int64), Input::moving(words.offset, int64), Input::flat_index()},
      {.dtype = precision, .shape = target.shape(), .device = target.device()});
  return target;
}

/// Runs `fill` on `target` as a write in place, after which the old values get no gradient.
template <class Fill>
Tensor resampled(std::string_view op, const Tensor& target, const Fill& fill) {
  check_writable(op, target, false);
  fill();
  if (is_recorded({target})) {
    record_in_place({.name = op, .inputs = {target}}, target,
                    [](const autograd::Backward& backward) { return autograd::Grads{zeros_like(backward.grad())}; });
  }
  return target;
}

}  // namespace

Tensor rand(const Shape& shape, const RandomOptions& options) {
  Tensor result = uninitialized("rand", shape, placement(options), float32);
  return finished(fill_uniform("rand", std::move(result), {.generator = options.generator}), options.requires_grad);
}

Tensor rand_like(const Tensor& input, const RandomOptions& options) {
  Tensor result = uninitialized_like("rand_like", input, placement(options));
  return finished(fill_uniform("rand_like", std::move(result), {.generator = options.generator}),
                  options.requires_grad);
}

Tensor randn(const Shape& shape, const RandomOptions& options) {
  Tensor result = uninitialized("randn", shape, placement(options), float32);
  return finished(fill_normal("randn", std::move(result), {.generator = options.generator}), options.requires_grad);
}

Tensor randn_like(const Tensor& input, const RandomOptions& options) {
  Tensor result = uninitialized_like("randn_like", input, placement(options));
  return finished(fill_normal("randn_like", std::move(result), {.generator = options.generator}),
                  options.requires_grad);
}

Tensor randint(int64_t high, const Shape& shape, const RandomOptions& options) {
  return randint(0, high, shape, options);
}

Tensor randint(int64_t low, int64_t high, const Shape& shape, const RandomOptions& options) {
  Tensor result = uninitialized("randint", shape, placement(options), int64);
  return finished(fill_integers("randint", std::move(result), low, high, options.generator), options.requires_grad);
}

Tensor randint_like(const Tensor& input, int64_t high, const RandomOptions& options) {
  return randint_like(input, 0, high, options);
}

Tensor randint_like(const Tensor& input, int64_t low, int64_t high, const RandomOptions& options) {
  Tensor result = uninitialized_like("randint_like", input, placement(options));
  return finished(fill_integers("randint_like", std::move(result), low, high, options.generator),
                  options.requires_grad);
}

Tensor randperm(int64_t n, const RandomOptions& options) {
  if (n < 0) fail("randperm", "n must not be negative, but is {}", n);
  check_shape("randperm", {n});
  const DType dtype = options.dtype.value_or(int64);
  check_holds("randperm", dtype, 0, n - 1);
  // Sorting random keys gives one order on both devices, and with 63 bits ties are too rare to bias it.
  const Tensor keys =
      randint(std::numeric_limits<int64_t>::max(), {n}, {.generator = options.generator, .device = options.device});
  return finished(keys.argsort({.stable = true}).to(dtype), options.requires_grad);
}

Tensor normal(double mean, double std, const Shape& shape, const RandomOptions& options) {
  Tensor result = uninitialized("normal", shape, placement(options), float32);
  return finished(fill_normal("normal", std::move(result), {mean, std, options.generator}), options.requires_grad);
}

Tensor normal(const TensorOrScalar& mean, const TensorOrScalar& std, const GeneratorOptions& options) {
  if (!mean.is_tensor() && !std.is_tensor()) fail("normal", "two plain numbers need a shape: normal(mean, std, shape)");
  const Tensor& first = mean.is_tensor() ? mean.tensor() : std.tensor();
  const Tensor& second = std.is_tensor() ? std.tensor() : first;
  check_floating("normal", "mean", first);
  check_floating("normal", "std", second);
  if (std.is_tensor()) {
    require(second.ge(0), "normal: std must not be negative");
  } else {
    check_deviation("normal", std.scalar().to<double>());
  }
  Tensor result = allocate(broadcast_shapes("normal", first.shape(), second.shape()), promoted_dtype({mean, std}),
                           first.is_cuda() ? first.device() : second.device());
  scale_normal(result, standard_samples("normal", Distribution::normal, result, options.generator), mean, std);
  return result;
}

Tensor bernoulli(const Tensor& input, const GeneratorOptions& options) {
  static const Formula is_probability("is_probability", [](Value p) { return p >= 0 && p <= 1; });
  check_floating("bernoulli", "input", input);
  require(evaluate(is_probability, {input}, {.outputs = {{.dtype = bool_}}}),
          "bernoulli: every probability must lie in [0, 1]");
  return fill_bernoulli(allocate_like(input), input, input.dtype(), options.generator);
}

Tensor Tensor::uniform_(const UniformOptions& options) const {
  return resampled("uniform_", *this, [&] { fill_uniform("uniform_", *this, options); });
}

Tensor Tensor::normal_(const NormalOptions& options) const {
  return resampled("normal_", *this, [&] { fill_normal("normal_", *this, options); });
}

Tensor Tensor::bernoulli_(const BernoulliOptions& options) const {
  if (!(options.p >= 0 && options.p <= 1)) fail("bernoulli_", "p must lie in [0, 1], but is {}", options.p);
  return resampled("bernoulli_", *this, [&] { fill_bernoulli(*this, options.p, float32, options.generator); });
}

}  // namespace reel
