// Windows and mel filters. They are computed in float64, and rounded once.
#include <cmath>
#include <numbers>

#include "reel/compiler/expr/formula.h"
#include "reel/ops/creation/factory.h"
#include "reel/ops/signal/signal.h"
#include "reel/tensor/checks.h"

namespace reel {

using namespace detail;

namespace {

Tensor uninitialized_reals(const char* op, const Shape& shape, const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(float32);
  if (!is_floating_point(dtype)) fail(op, "dtype must be floating-point, but is {}", dtype);
  return uninitialized(op, shape, options, float32);
}

/// `height` takes the place, from -1 to 1 across the window, and two coefficients.
Formula window_formula(const char* name, Value (*height)(Value x, Value a, Value b)) {
  return {name, [=](Value k, Value steps, Value a, Value b) {
            return where(steps == 0, 1, height(2 * k / steps - 1, a, b));
          }};
}

template <class Options>
Tensor window(const Formula& formula, int64_t length, const Options& options, double a = 0, double b = 0) {
  const Tensor result =
      uninitialized_reals(formula.name(), {length}, {options.dtype, options.device, options.requires_grad});
  const int64_t steps = options.periodic && length > 1 ? length : length - 1;
  evaluate_into({result}, formula, {Input::flat_index(), steps, a, b}, {.dtype = float64, .shape = {length}});
  return finished(result, options.requires_grad);
}

Value cosine_sum(Value x, Value constant, Value first) { return constant + first * cos(std::numbers::pi * x); }

// Slaney's scale has 15 mels up to 1 kHz, and 27 more for each factor of 6.4.
constexpr double log_step = 0.06875177742094912;

double to_mels(double hertz, bool is_slaney) {
  if (!is_slaney) return 2595 * std::log10(1 + hertz / 700);
  return hertz < 1000 ? 0.015 * hertz : 15 + std::log(hertz / 1000) / log_step;
}

Value to_hertz(Value mels, Value is_slaney) {
  return where(is_slaney, where(mels < 15, mels / 0.015, 1000 * exp(log_step * (mels - 15))),
               700 * (pow(10.0, mels / 2595) - 1));
}

}  // namespace

Tensor hann_window(int64_t window_length, const WindowOptions& options) {
  static const Formula formula = window_formula("hann_window", cosine_sum);
  return window(formula, window_length, options, 0.5, 0.5);
}

Tensor hamming_window(int64_t window_length, const HammingWindowOptions& options) {
  static const Formula formula = window_formula("hamming_window", cosine_sum);
  return window(formula, window_length, options, options.alpha, options.beta);
}

Tensor blackman_window(int64_t window_length, const WindowOptions& options) {
  static const Formula formula = window_formula(
      "blackman_window", [](Value x, Value, Value) { return cosine_sum(x, 0.42, 0.5) + cosine_sum(2 * x, 0, 0.08); });
  return window(formula, window_length, options);
}

Tensor bartlett_window(int64_t window_length, const WindowOptions& options) {
  static const Formula formula = window_formula("bartlett_window", [](Value x, Value, Value) { return 1 - abs(x); });
  return window(formula, window_length, options);
}

Tensor kaiser_window(int64_t window_length, const KaiserWindowOptions& options) {
  static const Formula formula = window_formula("kaiser_window", [](Value x, Value beta, Value) {
    const Value argument = beta * sqrt(relu(1 - x * x));
    return i0e(argument) / i0e(beta) * exp(argument - beta);
  });
  return window(formula, window_length, options, std::abs(options.beta));
}

Tensor melscale_fbanks(int64_t n_freqs, double f_min, double f_max, int64_t n_mels, int64_t sample_rate,
                       const MelOptions& options) {
  constexpr const char* op = "melscale_fbanks";
  static const Formula triangle(
      op, [](Value bin, Value filter, Value spacing, Value lowest, Value step, Value is_slaney, Value has_unit_area) {
        const auto corner = [&](int offset) { return to_hertz(lowest + (filter + offset) * step, is_slaney); };
        const Value rising = (bin * spacing - corner(0)) / (corner(1) - corner(0));
        const Value falling = (corner(2) - bin * spacing) / (corner(2) - corner(1));
        return relu(minimum(rising, falling)) * where(has_unit_area, 2 / (corner(2) - corner(0)), 1);
      });
  const bool has_unit_area = choose(op, "norm", options.norm, {"", "slaney"}) == 1;
  const bool is_slaney = choose(op, "mel_scale", options.mel_scale, {"htk", "slaney"}) == 1;
  if (n_freqs < 2 || sample_rate < 1)
    fail(op, "n_freqs {} must be at least 2, and sample_rate {} positive", n_freqs, sample_rate);
  if (!(f_min >= 0 && f_min < f_max && std::isfinite(f_max)))
    fail(op, "needs 0 <= f_min < f_max, but they are {} and {}", f_min, f_max);
  const Tensor result = uninitialized_reals(op, {n_freqs, n_mels}, {options.dtype, options.device});
  const int64_t highest = sample_rate / 2;
  const double lowest = to_mels(f_min, is_slaney);
  evaluate_into(
      {result}, triangle,
      {Input::coordinate(0), Input::coordinate(1), static_cast<double>(highest) / static_cast<double>(n_freqs - 1),
       lowest, (to_mels(f_max, is_slaney) - lowest) / static_cast<double>(n_mels + 1), is_slaney, has_unit_area},
      {.dtype = float64, .shape = result.shape()});
  return result;
}

}  // namespace reel
