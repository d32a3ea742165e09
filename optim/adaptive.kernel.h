#pragma once

#include "reel/optim/rules.kernel.h"

// The rules of adaptive.cpp. Values and switches are in the order in which it passes them.
namespace reel::detail {

template <class Real>
struct AdagradRule : OptimizerRule<Real> {
  static constexpr const char* header = "reel/optim/adaptive.kernel.h";
  static constexpr int streams = 3;
  static constexpr int values = 5;
  Real lr;
  Real start;
  Real eps;

  void prepare(const RuleInput& input) {
    const auto& [rate, rate_decay, decay, initial, epsilon] = input.values;
    lr = static_cast<Real>(rate / (1 + static_cast<double>(input.step - 1) * rate_decay));
    start = static_cast<Real>(input.step == 1 ? initial : 0);
    eps = static_cast<Real>(epsilon);
    this->prepare_gradient(input.is_on(0), decay);
  }

  void operator()(Real (&x)[streams]) const {
    auto& [parameter, raw_gradient, sum] = x;
    const Real gradient = this->descent_gradient(parameter, raw_gradient);
    sum += start + gradient * gradient;
    parameter -= lr * (gradient / (math::sqrt(sum) + eps));
  }
};

template <class Real>
struct AdadeltaRule : OptimizerRule<Real> {
  static constexpr const char* header = "reel/optim/adaptive.kernel.h";
  static constexpr int streams = 4;
  static constexpr int values = 4;
  Real lr;
  Real rho;
  Real intake;
  Real eps;

  void prepare(const RuleInput& input) {
    lr = static_cast<Real>(input.values[0]);
    rho = static_cast<Real>(input.values[1]);
    intake = static_cast<Real>(1 - input.values[1]);
    eps = static_cast<Real>(input.values[2]);
    this->prepare_gradient(input.is_on(0), input.values[3]);
  }

  void operator()(Real (&x)[streams]) const {
    auto& [parameter, raw_gradient, square, delta_square] = x;
    const Real gradient = this->descent_gradient(parameter, raw_gradient);
    square = flushed(rho * square + intake * gradient * gradient);
    const Real delta = math::sqrt(delta_square + eps) / math::sqrt(square + eps) * gradient;
    delta_square = flushed(rho * delta_square + intake * delta * delta);
    parameter -= lr * delta;
  }
};

template <class Real>
struct AdamaxRule : OptimizerRule<Real> {
  static constexpr const char* header = "reel/optim/adaptive.kernel.h";
  static constexpr int streams = 4;
  static constexpr int values = 5;
  Real step_size;
  Real intake;
  Real beta2;
  Real eps;

  void prepare(const RuleInput& input) {
    const auto& [rate, first_decay, second_decay, epsilon, decay] = input.values;
    step_size = static_cast<Real>(rate / (1 - whole_power(first_decay, input.step)));
    intake = static_cast<Real>(1 - first_decay);
    beta2 = static_cast<Real>(second_decay);
    eps = static_cast<Real>(epsilon);
    this->prepare_gradient(input.is_on(0), decay);
  }

  void operator()(Real (&x)[streams]) const {
    auto& [parameter, raw_gradient, mean, peak] = x;
    const Real gradient = this->descent_gradient(parameter, raw_gradient);
    mean = flushed(mean + intake * (gradient - mean));
    peak = math::maximum(beta2 * peak, math::abs(gradient) + eps);
    parameter -= step_size * (mean / peak);
  }
};

template <class Real>
struct RAdamRule : OptimizerRule<Real> {
  static constexpr const char* header = "reel/optim/adaptive.kernel.h";
  static constexpr int streams = 4;
  static constexpr int values = 5;
  Real step_size;
  Real rectifier;  ///< 0 while the second moment has too few samples
  Real intake1;
  Real beta2;
  Real intake2;
  Real eps;
  Real shrink;

  void prepare(const RuleInput& input) {
    const auto& [rate, first_decay, second_decay, epsilon, decay] = input.values;
    const bool decoupled = input.is_on(1);
    const double faded = whole_power(second_decay, input.step);
    const double limit = 2 / (1 - second_decay) - 1;
    const double samples = limit - 2 * static_cast<double>(input.step) * faded / (1 - faded);
    const double ratio = (samples - 4) * (samples - 2) * limit / ((limit - 4) * (limit - 2) * samples);
    step_size = static_cast<Real>(rate / (1 - whole_power(first_decay, input.step)));
    rectifier = static_cast<Real>(samples > 5 ? math::sqrt(ratio * (1 - faded)) : 0);
    intake1 = static_cast<Real>(1 - first_decay);
    beta2 = static_cast<Real>(second_decay);
    intake2 = static_cast<Real>(1 - second_decay);
    eps = static_cast<Real>(epsilon);
    shrink = static_cast<Real>(decoupled ? 1 - rate * decay : 1);
    this->prepare_gradient(input.is_on(0), decoupled ? 0 : decay);
  }

  void operator()(Real (&x)[streams]) const {
    auto& [parameter, raw_gradient, mean, square] = x;
    const Real gradient = this->descent_gradient(parameter, raw_gradient);
    mean = flushed(mean + intake1 * (gradient - mean));
    square = flushed(beta2 * square + intake2 * gradient * gradient);
    parameter = shrink * parameter - step_size * mean * (rectifier != 0 ? rectifier / (math::sqrt(square) + eps) : 1);
  }
};

}  // namespace reel::detail
