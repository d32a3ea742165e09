#pragma once

#include <optional>
#include <string>

#include "reel/io/path.h"
#include "reel/tensor/tensor.h"

namespace reel::io {

struct ReadImageOptions {
  /// "UNCHANGED" keeps the file's channels; a palette and CMYK become colours. "GRAY", "GRAY_ALPHA", "RGB" and
  /// "RGB_ALPHA" give 1, 2, 3 and 4 channels. "INDEX" gives a mask's class numbers, unscaled: the palette indices or
  /// the grey levels of a PNG, as uint8, int32 or int64.
  std::string mode = "UNCHANGED";
  bool apply_exif_orientation = true;  ///< turns a photograph upright, as viewers do
  DType dtype = uint8;                 ///< a floating-point type gives [0, 1], and keeps all 16 bits of a deep PNG
  std::optional<Device> device{};
};

/// A PNG or JPEG file as [channels, height, width]. The content decides the format. Damage is an error.
[[nodiscard]] Tensor read_image(const Path& path, const ReadImageOptions& options = {});

/// Writes [height, width] or [1 to 4 channels, height, width] atomically. Takes uint8, bool, or floating-point values,
/// which are clamped to [0, 1]. vision::make_grid makes one image of a batch.
void write_png(const Path& path, const Tensor& image);

}  // namespace reel::io
