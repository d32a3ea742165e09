#pragma once

#include <string>

#include "reel/nn/module.h"
#include "reel/ops/dropout/dropout.h"

namespace reel::nn {

struct DropoutOptions {
  double p = 0.5;  ///< the probability of a zero
  bool inplace = false;
};

}  // namespace reel::nn

namespace reel::detail {

/// Calls one of the dropout functions in training mode, and does nothing in eval mode.
class DropoutBase : public nn::Callable<DropoutBase> {
 public:
  using Function = Tensor (*)(const Tensor&, const DropoutOptions&);

  Tensor forward(const Tensor& input) const;
  [[nodiscard]] std::string extra_repr() const override;

  nn::DropoutOptions options;

 protected:
  DropoutBase(Function function, const nn::DropoutOptions& settings);

 private:
  Function function_;
};

template <DropoutBase::Function Drop>
class DropoutBy : public DropoutBase {
 public:
  DropoutBy() : DropoutBase(Drop, {}) {}
  explicit DropoutBy(const nn::DropoutOptions& settings) : DropoutBase(Drop, settings) {}
};

}  // namespace reel::detail

namespace reel::nn {

struct Dropout : detail::DropoutBy<dropout> {
  using DropoutBy::DropoutBy;
};
struct Dropout1d : detail::DropoutBy<dropout1d> {
  using DropoutBy::DropoutBy;
};
struct Dropout2d : detail::DropoutBy<dropout2d> {
  using DropoutBy::DropoutBy;
};
struct Dropout3d : detail::DropoutBy<dropout3d> {
  using DropoutBy::DropoutBy;
};
struct AlphaDropout : detail::DropoutBy<alpha_dropout> {
  using DropoutBy::DropoutBy;
};
struct FeatureAlphaDropout : detail::DropoutBy<feature_alpha_dropout> {
  using DropoutBy::DropoutBy;
};
struct CudnnDropout : detail::DropoutBy<cudnn_dropout> {
  using DropoutBy::DropoutBy;
};

}  // namespace reel::nn
