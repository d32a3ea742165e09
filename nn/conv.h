#pragma once

#include <string>

#include "reel/nn/module.h"
#include "reel/ops/conv/conv.h"

namespace reel::nn {

struct ConvOptions {
  Sizes stride = 1;
  Padding padding = 0;
  Sizes dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  std::string padding_mode = "zeros";  ///< or "reflect", "replicate" or "circular"
};

/// What Conv1d, Conv2d and Conv3d share. They take the numbers of input and output channels first.
class ConvNd : public Callable<ConvNd> {
 public:
  const int64_t in_channels;
  const int64_t out_channels;
  const ConvOptions options;
  Tensor& weight;  ///< [out_channels, in_channels / groups, *kernel_size]
  Tensor& bias;    ///< [out_channels], or undefined

  [[nodiscard]] Tensor forward(const Tensor& input) const;
  /// Draws both from U(−b, b), with b = 1 / √(the size of one filter).
  void reset_parameters() const;
  [[nodiscard]] std::string extra_repr() const override;

 protected:
  ConvNd(int64_t rank, int64_t in, int64_t out, const Sizes& kernel_size, const ConvOptions& given);

 private:
  int64_t rank_;
};

struct Conv1d : ConvNd {
  Conv1d(int64_t in, int64_t out, const Sizes& kernel_size, const ConvOptions& given = {})
      : ConvNd(1, in, out, kernel_size, given) {}
};

struct Conv2d : ConvNd {
  Conv2d(int64_t in, int64_t out, const Sizes& kernel_size, const ConvOptions& given = {})
      : ConvNd(2, in, out, kernel_size, given) {}
};

struct Conv3d : ConvNd {
  Conv3d(int64_t in, int64_t out, const Sizes& kernel_size, const ConvOptions& given = {})
      : ConvNd(3, in, out, kernel_size, given) {}
};

struct ConvTransposeOptions {
  Sizes stride = 1;
  Sizes padding = 0;
  Sizes output_padding = 0;
  int64_t groups = 1;
  bool bias = true;
  Sizes dilation = 1;
};

/// What ConvTranspose1d, ConvTranspose2d and ConvTranspose3d share.
class ConvTransposeNd : public Module {
 public:
  const int64_t in_channels;
  const int64_t out_channels;
  const ConvTransposeOptions options;
  Tensor& weight;  ///< [in_channels, out_channels / groups, *kernel_size]
  Tensor& bias;    ///< [out_channels], or undefined

  /// `output_size`, if given, sets the output padding. It is the spatial size or the whole shape.
  [[nodiscard]] Tensor forward(const Tensor& input, const Shape& output_size = {}) const;
  [[nodiscard]] Tensor operator()(const Tensor& input, const Shape& output_size = {}) const {
    return detail::call_module(*this, input, output_size);
  }
  void reset_parameters() const;
  [[nodiscard]] std::string extra_repr() const override;

 protected:
  ConvTransposeNd(int64_t rank, int64_t in, int64_t out, const Sizes& kernel_size, const ConvTransposeOptions& given);

 private:
  [[nodiscard]] Sizes output_padding_for(const Tensor& input, const Shape& output_size) const;

  int64_t rank_;
};

struct ConvTranspose1d : ConvTransposeNd {
  ConvTranspose1d(int64_t in, int64_t out, const Sizes& kernel_size, const ConvTransposeOptions& given = {})
      : ConvTransposeNd(1, in, out, kernel_size, given) {}
};

struct ConvTranspose2d : ConvTransposeNd {
  ConvTranspose2d(int64_t in, int64_t out, const Sizes& kernel_size, const ConvTransposeOptions& given = {})
      : ConvTransposeNd(2, in, out, kernel_size, given) {}
};

struct ConvTranspose3d : ConvTransposeNd {
  ConvTranspose3d(int64_t in, int64_t out, const Sizes& kernel_size, const ConvTransposeOptions& given = {})
      : ConvTransposeNd(3, in, out, kernel_size, given) {}
};

}  // namespace reel::nn
