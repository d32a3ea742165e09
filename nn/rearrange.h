#pragma once

#include <string>
#include <utility>

#include "reel/nn/module.h"
#include "reel/ops/arrange/arrange.h"
#include "reel/ops/patches/patches.h"

// The ops that rearrange an image, as layers.
namespace reel::nn {

struct PixelShuffle : Callable<PixelShuffle> {
  int64_t upscale_factor;

  explicit PixelShuffle(int64_t factor) : upscale_factor(factor) {}
  [[nodiscard]] Tensor forward(const Tensor& input) const { return pixel_shuffle(input, upscale_factor); }
  [[nodiscard]] std::string extra_repr() const override { return "upscale_factor=" + std::to_string(upscale_factor); }
};

struct PixelUnshuffle : Callable<PixelUnshuffle> {
  int64_t downscale_factor;

  explicit PixelUnshuffle(int64_t factor) : downscale_factor(factor) {}
  [[nodiscard]] Tensor forward(const Tensor& input) const { return pixel_unshuffle(input, downscale_factor); }
  [[nodiscard]] std::string extra_repr() const override {
    return "downscale_factor=" + std::to_string(downscale_factor);
  }
};

struct ChannelShuffle : Callable<ChannelShuffle> {
  int64_t groups;

  explicit ChannelShuffle(int64_t count) : groups(count) {}
  [[nodiscard]] Tensor forward(const Tensor& input) const { return channel_shuffle(input, groups); }
  [[nodiscard]] std::string extra_repr() const override { return "groups=" + std::to_string(groups); }
};

struct Unfold : Callable<Unfold> {
  Sizes kernel_size;
  FoldOptions options;

  explicit Unfold(Sizes kernel, FoldOptions given = {}) : kernel_size(std::move(kernel)), options(std::move(given)) {}
  [[nodiscard]] Tensor forward(const Tensor& input) const { return unfold(input, kernel_size, options); }
  [[nodiscard]] std::string extra_repr() const override { return "kernel_size=" + reel::to_string(kernel_size); }
};

struct Fold : Callable<Fold> {
  Sizes output_size;
  Sizes kernel_size;
  FoldOptions options;

  Fold(Sizes size, Sizes kernel, FoldOptions given = {})
      : output_size(std::move(size)), kernel_size(std::move(kernel)), options(std::move(given)) {}
  [[nodiscard]] Tensor forward(const Tensor& input) const { return fold(input, output_size, kernel_size, options); }
  [[nodiscard]] std::string extra_repr() const override {
    return "output_size=" + reel::to_string(output_size) + ", kernel_size=" + reel::to_string(kernel_size);
  }
};

}  // namespace reel::nn
