#pragma once

#include "reel/ops/window/sizes.h"
#include "reel/tensor/tensor.h"

// The patches that a window covers as it slides over an image: im2col and col2im.
namespace reel {

struct FoldOptions {
  Sizes dilation = 1;
  Sizes padding = 0;
  Sizes stride = 1;
};

/// [batch, channels, height, width] -> [batch, channels · kernel height · kernel width, patches]. The batch is
/// optional. Tensor::unfold is another op.
[[nodiscard]] Tensor unfold(const Tensor& input, const Sizes& kernel_size, const FoldOptions& options = {});
/// Puts such patches back into images of `output_size`, and sums where they overlap.
[[nodiscard]] Tensor fold(const Tensor& input, const Sizes& output_size, const Sizes& kernel_size,
                          const FoldOptions& options = {});

}  // namespace reel
