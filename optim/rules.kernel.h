#pragma once

#include "reel/ops/multi_tensor/rule.kernel.h"

// What each optimizer does to one element. Values and switches are in the order in which optimizers.cpp passes them.
namespace reel::detail {

/// By squaring, which on the GPU takes a fraction of the time of pow.
inline double whole_power(double base, int64_t exponent) {
  double result = 1;
  for (; exponent > 0; exponent >>= 1, base *= base) result *= (exponent & 1) != 0 ? base : 1;
  return result;
}

/// A moment whose gradient stays 0 decays into the subnormal numbers and sticks there, where CPUs are very slow.
template <class Real>
Real flushed(Real x) {
  constexpr auto smallest_normal = static_cast<Real>(sizeof(Real) == 4 ? 0x1p-126 : 0x1p-1022);
  return math::abs(x) < smallest_normal ? 0 : x;
}

/// The part that all optimizers share. Their first streams are the parameter and its gradient.
template <class Real>
struct OptimizerRule : Rule {
  static constexpr const char* header = "reel/optim/rules.kernel.h";
  static constexpr int narrow_streams = 2;
  static constexpr uint32_t written = ~0b10U;
  static constexpr bool counts_steps = true;
  Real sign;
  Real weight_decay;

  void prepare_gradient(bool maximize, double decay) {
    sign = maximize ? -1 : 1;
    weight_decay = static_cast<Real>(decay);
  }
  [[nodiscard]] Real descent_gradient(Real parameter, Real gradient) const {
    return sign * gradient + (weight_decay != 0 ? weight_decay * parameter : 0);
  }
};

template <class Real>
struct SGDRule : OptimizerRule<Real> {
  static constexpr int streams = 3;
  static constexpr int values = 4;
  Real lr;
  Real momentum;
  Real intake;
  Real nesterov;

  void prepare(const RuleInput& input) {
    lr = static_cast<Real>(input.values[0]);
    momentum = static_cast<Real>(input.values[1]);
    // The buffer starts as the first gradient, undamped.
    intake = static_cast<Real>(input.step == 1 || momentum == 0 ? 1 : 1 - input.values[2]);
    nesterov = input.is_on(1) ? 1 : 0;
    this->prepare_gradient(input.is_on(0), input.values[3]);
  }

  void operator()(Real (&x)[streams]) const {
    auto& [parameter, raw_gradient, buffer] = x;
    const Real gradient = this->descent_gradient(parameter, raw_gradient);
    buffer = flushed(momentum * buffer + intake * gradient);
    parameter -= lr * (nesterov != 0 ? gradient + momentum * buffer : buffer);
  }
};

template <class Real>
struct AdamRule : OptimizerRule<Real> {
  static constexpr int streams = 5;
  static constexpr int values = 5;
  Real step_size;
  Real intake1;
  Real beta2;
  Real intake2;
  Real correction2;
  Real eps;
  Real shrink;

  void prepare(const RuleInput& input) {
    const auto& [rate, first_decay, second_decay, epsilon, decay] = input.values;
    const bool decoupled = input.is_on(1);
    step_size = static_cast<Real>(rate / (1 - whole_power(first_decay, input.step)));
    intake1 = static_cast<Real>(1 - first_decay);
    beta2 = static_cast<Real>(second_decay);
    intake2 = static_cast<Real>(1 - second_decay);
    correction2 = math::rsqrt(static_cast<Real>(1 - whole_power(second_decay, input.step)));
    eps = static_cast<Real>(epsilon);
    shrink = static_cast<Real>(decoupled ? 1 - rate * decay : 1);
    this->prepare_gradient(input.is_on(0), decoupled ? 0 : decay);
  }

  void operator()(Real (&x)[streams]) const {
    auto& [parameter, raw_gradient, mean, square, largest_square] = x;
    const Real gradient = this->descent_gradient(parameter, raw_gradient);
    mean = flushed(mean + intake1 * (gradient - mean));
    const Real new_square = beta2 * square + intake2 * gradient * gradient;
    square = flushed(new_square);
    largest_square = largest_square > new_square ? largest_square : new_square;  // without amsgrad it reads as 0
    parameter = shrink * parameter - step_size * (mean / (math::sqrt(largest_square) * correction2 + eps));
  }
};

template <class Real>
struct RMSpropRule : OptimizerRule<Real> {
  static constexpr int streams = 5;
  static constexpr int values = 5;
  Real lr;
  Real alpha;
  Real intake;
  Real mean_intake;
  Real eps;
  Real momentum;

  void prepare(const RuleInput& input) {
    lr = static_cast<Real>(input.values[0]);
    alpha = static_cast<Real>(input.values[1]);
    intake = static_cast<Real>(1 - input.values[1]);
    mean_intake = input.is_on(1) ? intake : 0;
    eps = static_cast<Real>(input.values[2]);
    momentum = static_cast<Real>(input.values[4]);
    this->prepare_gradient(input.is_on(0), input.values[3]);
  }

  void operator()(Real (&x)[streams]) const {
    auto& [parameter, raw_gradient, square, buffer, mean] = x;
    const Real gradient = this->descent_gradient(parameter, raw_gradient);
    const Real new_square = alpha * square + intake * gradient * gradient;
    square = flushed(new_square);
    mean = flushed(mean + mean_intake * (gradient - mean));
    // Rounding can make the variance of a steady gradient negative.
    const Real variance = math::relu(new_square - mean * mean);
    buffer = flushed(momentum * buffer + gradient / (math::sqrt(variance) + eps));
    parameter -= lr * buffer;
  }
};

/// The streams are the model's tensor and its average. The first step copies.
template <class Real>
struct AverageRule : Rule {
  static constexpr const char* header = "reel/optim/rules.kernel.h";
  static constexpr int streams = 2;
  static constexpr uint32_t written = 0b10;
  static constexpr int values = 1;
  static constexpr bool counts_steps = true;
  Real intake;

  void prepare(const RuleInput& input) { intake = static_cast<Real>(input.step == 1 ? 1 : 1 - input.values[0]); }
  void operator()(Real (&x)[streams]) const {
    auto& [value, average] = x;
    average = intake == 1 ? value : average + intake * (value - average);
  }
};

}  // namespace reel::detail
