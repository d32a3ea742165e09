#pragma once

#include <string>
#include <utility>

#include "reel/nn/module.h"
#include "reel/ops/interpolate/interpolate.h"
#include "reel/ops/pad/pad.h"

namespace reel::nn {

/// interpolate as a layer: `Upsample({.scale_factor = 2})`.
struct Upsample : Callable<Upsample> {
  InterpolateOptions options;

  explicit Upsample(InterpolateOptions given) : options(std::move(given)) {}

  [[nodiscard]] Tensor forward(const Tensor& input) const { return interpolate(input, options); }
  [[nodiscard]] std::string extra_repr() const override;
};

/// pad as a layer. Each takes one amount for all sides, or pad's two for each dimension.
class PadNd : public Callable<PadNd> {
 public:
  Shape padding;
  PadOptions options;

  [[nodiscard]] Tensor forward(const Tensor& input) const { return pad(input, padding, options); }
  [[nodiscard]] std::string extra_repr() const override;

 protected:
  PadNd(size_t rank, const Sizes& amounts, PadOptions given);
};

struct ZeroPad1d : PadNd {
  explicit ZeroPad1d(const Sizes& amounts) : PadNd(1, amounts, {}) {}
};

struct ZeroPad2d : PadNd {
  explicit ZeroPad2d(const Sizes& amounts) : PadNd(2, amounts, {}) {}
};

struct ZeroPad3d : PadNd {
  explicit ZeroPad3d(const Sizes& amounts) : PadNd(3, amounts, {}) {}
};

struct ConstantPad1d : PadNd {
  ConstantPad1d(const Sizes& amounts, Scalar value) : PadNd(1, amounts, {.value = value}) {}
};

struct ConstantPad2d : PadNd {
  ConstantPad2d(const Sizes& amounts, Scalar value) : PadNd(2, amounts, {.value = value}) {}
};

struct ConstantPad3d : PadNd {
  ConstantPad3d(const Sizes& amounts, Scalar value) : PadNd(3, amounts, {.value = value}) {}
};

struct ReflectionPad1d : PadNd {
  explicit ReflectionPad1d(const Sizes& amounts) : PadNd(1, amounts, {.mode = "reflect"}) {}
};

struct ReflectionPad2d : PadNd {
  explicit ReflectionPad2d(const Sizes& amounts) : PadNd(2, amounts, {.mode = "reflect"}) {}
};

struct ReflectionPad3d : PadNd {
  explicit ReflectionPad3d(const Sizes& amounts) : PadNd(3, amounts, {.mode = "reflect"}) {}
};

struct ReplicationPad1d : PadNd {
  explicit ReplicationPad1d(const Sizes& amounts) : PadNd(1, amounts, {.mode = "replicate"}) {}
};

struct ReplicationPad2d : PadNd {
  explicit ReplicationPad2d(const Sizes& amounts) : PadNd(2, amounts, {.mode = "replicate"}) {}
};

struct ReplicationPad3d : PadNd {
  explicit ReplicationPad3d(const Sizes& amounts) : PadNd(3, amounts, {.mode = "replicate"}) {}
};

struct CircularPad1d : PadNd {
  explicit CircularPad1d(const Sizes& amounts) : PadNd(1, amounts, {.mode = "circular"}) {}
};

struct CircularPad2d : PadNd {
  explicit CircularPad2d(const Sizes& amounts) : PadNd(2, amounts, {.mode = "circular"}) {}
};

struct CircularPad3d : PadNd {
  explicit CircularPad3d(const Sizes& amounts) : PadNd(3, amounts, {.mode = "circular"}) {}
};

}  // namespace reel::nn
