#pragma once

#include <initializer_list>
#include <string>

#include "reel/nn/module.h"
#include "reel/ops/activation/activation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/softmax/softmax.h"

// Each module is the function of the same name, and takes that function's options: `nn::ELU({.alpha = 0.5})`.
namespace reel::detail {

std::string settings_text(const InplaceOptions& options);
std::string settings_text(const EluOptions& options);
std::string settings_text(const GeluOptions& options);
std::string settings_text(const GluOptions& options);
std::string settings_text(const HardtanhOptions& options);
std::string settings_text(const LeakyReluOptions& options);
std::string settings_text(const ShrinkOptions& options);
std::string settings_text(const SoftplusOptions& options);

Tensor relu_with(const Tensor& input, const InplaceOptions& options);

template <Tensor (*Function)(const Tensor&)>
class PlainActivation : public nn::Callable<PlainActivation<Function>> {
 public:
  Tensor forward(const Tensor& input) const { return Function(input); }
};

template <class Options, Tensor (*Function)(const Tensor&, const Options&)>
class ActivationWith : public nn::Callable<ActivationWith<Options, Function>> {
 public:
  ActivationWith() = default;
  explicit ActivationWith(Options settings) : options(std::move(settings)) {}

  Tensor forward(const Tensor& input) const { return Function(input, options); }
  [[nodiscard]] std::string extra_repr() const override { return settings_text(options); }

  Options options;
};

template <Tensor (*Function)(const Tensor&, const Dims&, const DTypeOptions&)>
class ActivationOver : public nn::Callable<ActivationOver<Function>> {
 public:
  explicit ActivationOver(Dims dims) : dim(std::move(dims)) {}
  explicit ActivationOver(std::initializer_list<int64_t> dims) : dim(dims) {}

  Tensor forward(const Tensor& input) const { return Function(input, dim, {}); }
  [[nodiscard]] std::string extra_repr() const override {
    return "dim=" + (dim.size() == 1 ? std::to_string(dim[0]) : to_string(dim));
  }

  Dims dim;
};

}  // namespace reel::detail

namespace reel::nn {

// Types of their own, not aliases, so that they print under their names and `as<ReLU>()` tells them apart.
#define REEL_ACTIVATION(Name, ...)    \
  struct Name : detail::__VA_ARGS__ { \
    using Base = detail::__VA_ARGS__; \
    using Base::Base;                 \
  }
REEL_ACTIVATION(CELU, ActivationWith<EluOptions, celu>);
REEL_ACTIVATION(ELU, ActivationWith<EluOptions, elu>);
REEL_ACTIVATION(GELU, ActivationWith<GeluOptions, gelu>);
REEL_ACTIVATION(GLU, ActivationWith<GluOptions, glu>);
REEL_ACTIVATION(Hardshrink, ActivationWith<ShrinkOptions, hardshrink>);
REEL_ACTIVATION(Hardsigmoid, ActivationWith<InplaceOptions, hardsigmoid>);
REEL_ACTIVATION(Hardswish, ActivationWith<InplaceOptions, hardswish>);
REEL_ACTIVATION(Hardtanh, ActivationWith<HardtanhOptions, hardtanh>);
REEL_ACTIVATION(LeakyReLU, ActivationWith<LeakyReluOptions, leaky_relu>);
REEL_ACTIVATION(LogSigmoid, PlainActivation<logsigmoid>);
REEL_ACTIVATION(LogSoftmax, ActivationOver<log_softmax>);
REEL_ACTIVATION(Mish, ActivationWith<InplaceOptions, mish>);
REEL_ACTIVATION(ReLU, ActivationWith<InplaceOptions, detail::relu_with>);
REEL_ACTIVATION(ReLU6, ActivationWith<InplaceOptions, relu6>);
REEL_ACTIVATION(SELU, ActivationWith<InplaceOptions, selu>);
REEL_ACTIVATION(SiLU, ActivationWith<InplaceOptions, silu>);
REEL_ACTIVATION(Sigmoid, PlainActivation<sigmoid>);
REEL_ACTIVATION(Softmax, ActivationOver<softmax>);
REEL_ACTIVATION(Softmin, ActivationOver<softmin>);
REEL_ACTIVATION(Softplus, ActivationWith<SoftplusOptions, softplus>);
REEL_ACTIVATION(Softshrink, ActivationWith<ShrinkOptions, softshrink>);
REEL_ACTIVATION(Softsign, PlainActivation<softsign>);
REEL_ACTIVATION(Tanh, PlainActivation<tanh>);
REEL_ACTIVATION(Tanhshrink, PlainActivation<tanhshrink>);
#undef REEL_ACTIVATION

class Threshold : public Callable<Threshold> {
 public:
  Threshold(double limit, double replacement, const InplaceOptions& settings = {})
      : threshold(limit), value(replacement), options(settings) {}

  Tensor forward(const Tensor& input) const { return reel::threshold(input, threshold, value, options); }
  [[nodiscard]] std::string extra_repr() const override;

  double threshold;
  double value;
  InplaceOptions options;
};

struct PReLUOptions {
  int64_t num_parameters = 1;  ///< 1, or the number of channels
  double init = 0.25;
};

class PReLU : public Callable<PReLU> {
 public:
  PReLU() : PReLU(PReLUOptions{}) {}
  explicit PReLU(const PReLUOptions& settings);

  Tensor forward(const Tensor& input) const { return prelu(input, weight); }
  void reset_parameters();
  [[nodiscard]] std::string extra_repr() const override;

  PReLUOptions options;
  Tensor& weight;
};

}  // namespace reel::nn
