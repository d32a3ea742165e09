#pragma once

#include <string>
#include <string_view>

#include "reel/io/file.h"
#include "reel/tensor/tensor.h"

namespace reel::detail {

inline constexpr int64_t max_image_pixels = int64_t{1} << 28;

/// A decoded image: grey, grey and alpha, RGB or RGBA.
struct Pixels {
  /// Refuses a size past the limit.
  void allocate(int64_t height, int64_t width, int64_t channels, bool is_deep);

  Tensor samples;  ///< [height, width, channels] on the CPU: uint8, or int16 that holds the bits of unsigned samples
  std::string exif;
};

/// With `wants_indices` the samples are as the file has them: no palette is applied, and few bits are not scaled up.
Pixels decode_png(std::string_view file, bool wants_indices);
Pixels decode_jpeg(std::string_view file);
/// `samples` is contiguous uint8 [height, width, channels] on the CPU.
void encode_png(AtomicFile& file, const Tensor& samples);

}  // namespace reel::detail
