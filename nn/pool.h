#pragma once

#include <string>
#include <utility>

#include "reel/nn/module.h"
#include "reel/ops/lrn/lrn.h"
#include "reel/ops/pool/pool.h"

namespace reel::nn {

/// max_pool1d, max_pool2d or max_pool3d as a layer.
class MaxPoolNd : public Callable<MaxPoolNd> {
 public:
  Sizes kernel_size;
  MaxPoolOptions options;

  [[nodiscard]] Tensor forward(const Tensor& input) const;
  [[nodiscard]] std::string extra_repr() const override;

 protected:
  MaxPoolNd(int64_t rank, Sizes kernel, MaxPoolOptions given)
      : kernel_size(std::move(kernel)), options(std::move(given)), rank_(rank) {}

 private:
  int64_t rank_;
};

struct MaxPool1d : MaxPoolNd {
  explicit MaxPool1d(const Sizes& kernel, const MaxPoolOptions& given = {}) : MaxPoolNd(1, kernel, given) {}
};

struct MaxPool2d : MaxPoolNd {
  explicit MaxPool2d(const Sizes& kernel, const MaxPoolOptions& given = {}) : MaxPoolNd(2, kernel, given) {}
};

struct MaxPool3d : MaxPoolNd {
  explicit MaxPool3d(const Sizes& kernel, const MaxPoolOptions& given = {}) : MaxPoolNd(3, kernel, given) {}
};

/// avg_pool1d, avg_pool2d or avg_pool3d as a layer.
class AvgPoolNd : public Callable<AvgPoolNd> {
 public:
  Sizes kernel_size;
  AvgPoolOptions options;

  [[nodiscard]] Tensor forward(const Tensor& input) const;
  [[nodiscard]] std::string extra_repr() const override;

 protected:
  AvgPoolNd(int64_t rank, Sizes kernel, AvgPoolOptions given)
      : kernel_size(std::move(kernel)), options(std::move(given)), rank_(rank) {}

 private:
  int64_t rank_;
};

struct AvgPool1d : AvgPoolNd {
  explicit AvgPool1d(const Sizes& kernel, const AvgPoolOptions& given = {}) : AvgPoolNd(1, kernel, given) {}
};

struct AvgPool2d : AvgPoolNd {
  explicit AvgPool2d(const Sizes& kernel, const AvgPoolOptions& given = {}) : AvgPoolNd(2, kernel, given) {}
};

struct AvgPool3d : AvgPoolNd {
  explicit AvgPool3d(const Sizes& kernel, const AvgPoolOptions& given = {}) : AvgPoolNd(3, kernel, given) {}
};

/// lp_pool1d, lp_pool2d or lp_pool3d as a layer.
class LPPoolNd : public Callable<LPPoolNd> {
 public:
  double norm_type;
  Sizes kernel_size;
  LpPoolOptions options;

  [[nodiscard]] Tensor forward(const Tensor& input) const;
  [[nodiscard]] std::string extra_repr() const override;

 protected:
  LPPoolNd(int64_t rank, double p, Sizes kernel, LpPoolOptions given)
      : norm_type(p), kernel_size(std::move(kernel)), options(std::move(given)), rank_(rank) {}

 private:
  int64_t rank_;
};

struct LPPool1d : LPPoolNd {
  LPPool1d(double p, const Sizes& kernel, const LpPoolOptions& given = {}) : LPPoolNd(1, p, kernel, given) {}
};

struct LPPool2d : LPPoolNd {
  LPPool2d(double p, const Sizes& kernel, const LpPoolOptions& given = {}) : LPPoolNd(2, p, kernel, given) {}
};

struct LPPool3d : LPPoolNd {
  LPPool3d(double p, const Sizes& kernel, const LpPoolOptions& given = {}) : LPPoolNd(3, p, kernel, given) {}
};

/// max_unpool1d, max_unpool2d or max_unpool3d as a layer.
class MaxUnpoolNd : public Callable<MaxUnpoolNd> {
 public:
  Sizes kernel_size;
  MaxUnpoolOptions options;

  [[nodiscard]] Tensor forward(const Tensor& input, const Tensor& indices, const Shape& output_size = {}) const;
  [[nodiscard]] std::string extra_repr() const override;

 protected:
  MaxUnpoolNd(int64_t rank, Sizes kernel, MaxUnpoolOptions given)
      : kernel_size(std::move(kernel)), options(std::move(given)), rank_(rank) {}

 private:
  int64_t rank_;
};

struct MaxUnpool1d : MaxUnpoolNd {
  explicit MaxUnpool1d(const Sizes& kernel, const MaxUnpoolOptions& given = {}) : MaxUnpoolNd(1, kernel, given) {}
};

struct MaxUnpool2d : MaxUnpoolNd {
  explicit MaxUnpool2d(const Sizes& kernel, const MaxUnpoolOptions& given = {}) : MaxUnpoolNd(2, kernel, given) {}
};

struct MaxUnpool3d : MaxUnpoolNd {
  explicit MaxUnpool3d(const Sizes& kernel, const MaxUnpoolOptions& given = {}) : MaxUnpoolNd(3, kernel, given) {}
};

/// adaptive_max_pool1d, adaptive_max_pool2d or adaptive_max_pool3d as a layer.
class AdaptiveMaxPoolNd : public Callable<AdaptiveMaxPoolNd> {
 public:
  OutputSize output_size;

  [[nodiscard]] Tensor forward(const Tensor& input) const;
  [[nodiscard]] std::string extra_repr() const override;

 protected:
  AdaptiveMaxPoolNd(int64_t rank, OutputSize size) : output_size(std::move(size)), rank_(rank) {}

 private:
  int64_t rank_;
};

struct AdaptiveMaxPool1d : AdaptiveMaxPoolNd {
  explicit AdaptiveMaxPool1d(const OutputSize& size) : AdaptiveMaxPoolNd(1, size) {}
};

struct AdaptiveMaxPool2d : AdaptiveMaxPoolNd {
  explicit AdaptiveMaxPool2d(const OutputSize& size) : AdaptiveMaxPoolNd(2, size) {}
};

struct AdaptiveMaxPool3d : AdaptiveMaxPoolNd {
  explicit AdaptiveMaxPool3d(const OutputSize& size) : AdaptiveMaxPoolNd(3, size) {}
};

/// adaptive_avg_pool1d, adaptive_avg_pool2d or adaptive_avg_pool3d as a layer.
class AdaptiveAvgPoolNd : public Callable<AdaptiveAvgPoolNd> {
 public:
  OutputSize output_size;

  [[nodiscard]] Tensor forward(const Tensor& input) const;
  [[nodiscard]] std::string extra_repr() const override;

 protected:
  AdaptiveAvgPoolNd(int64_t rank, OutputSize size) : output_size(std::move(size)), rank_(rank) {}

 private:
  int64_t rank_;
};

struct AdaptiveAvgPool1d : AdaptiveAvgPoolNd {
  explicit AdaptiveAvgPool1d(const OutputSize& size) : AdaptiveAvgPoolNd(1, size) {}
};

struct AdaptiveAvgPool2d : AdaptiveAvgPoolNd {
  explicit AdaptiveAvgPool2d(const OutputSize& size) : AdaptiveAvgPoolNd(2, size) {}
};

struct AdaptiveAvgPool3d : AdaptiveAvgPoolNd {
  explicit AdaptiveAvgPool3d(const OutputSize& size) : AdaptiveAvgPoolNd(3, size) {}
};

/// local_response_norm as a layer.
struct LocalResponseNorm : Callable<LocalResponseNorm> {
  int64_t size;
  LocalResponseNormOptions options;

  explicit LocalResponseNorm(int64_t channels, const LocalResponseNormOptions& given = {})
      : size(channels), options(given) {}

  [[nodiscard]] Tensor forward(const Tensor& input) const { return local_response_norm(input, size, options); }
  [[nodiscard]] std::string extra_repr() const override;
};

}  // namespace reel::nn
