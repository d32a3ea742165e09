#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "reel/tensor/tensor.h"

/// torchvision's transforms, for one image [C, H, W] or a batch [N, C, H, W], uint8 or floating-point, on any device.
/// The random ones draw for each image on its own, and none synchronizes. All keep `channels_last`.
namespace reel::vision {

/// `32` or `{height, width}`.
class ImageSize {
 public:
  ImageSize(int64_t both) : height(both), width(both), is_one_number(true) {}
  ImageSize(int64_t rows, int64_t columns) : height(rows), width(columns) {}

  int64_t height;
  int64_t width;
  bool is_one_number = false;
};

struct ResizeOptions {
  std::string interpolation = "bilinear";  ///< or "bicubic", "nearest", "nearest-exact"
  std::optional<int64_t> max_size{};       ///< bounds the longer side when the size is one number
  bool antialias = true;
};

/// One number is the new length of the shorter side, and the aspect ratio is kept.
[[nodiscard]] Tensor resize(const Tensor& images, ImageSize size, const ResizeOptions& options = {});

/// The window at (`top`, `left`): a view, or a copy with zeros where the window leaves the image.
[[nodiscard]] Tensor crop(const Tensor& images, int64_t top, int64_t left, int64_t height, int64_t width);
[[nodiscard]] Tensor center_crop(const Tensor& images, ImageSize size);

struct RandomCropOptions {
  int64_t padding = 0;  ///< on every side
  Scalar fill = 0;
  std::string padding_mode = "constant";  ///< or "edge", "reflect"
  std::optional<Generator> generator{};
};

/// A window at a random place in each padded image.
[[nodiscard]] Tensor random_crop(const Tensor& images, ImageSize size, const RandomCropOptions& options = {});

struct RandomFlipOptions {
  double p = 0.5;
  std::optional<Generator> generator{};
};

[[nodiscard]] Tensor random_horizontal_flip(const Tensor& images, const RandomFlipOptions& options = {});
[[nodiscard]] Tensor random_vertical_flip(const Tensor& images, const RandomFlipOptions& options = {});

/// (x − mean) / std, with one value for each channel or one for all. uint8 images are first scaled to [0, 1] and give
/// float32, unless `dtype` says otherwise.
[[nodiscard]] Tensor normalize(const Tensor& images, const std::vector<double>& mean, const std::vector<double>& std,
                               const DTypeOptions& options = {});

struct GridOptions {
  int64_t nrow = 8;  ///< images in each row
  int64_t padding = 2;
  bool normalize = false;                                  ///< maps `value_range` to [0, 1]
  std::optional<std::pair<double, double>> value_range{};  ///< the batch's least and greatest value by default
  Scalar pad_value = 0;
};

/// A batch as one image [C, H, W] without history, for io::write_png.
[[nodiscard]] Tensor make_grid(const Tensor& images, const GridOptions& options = {});

}  // namespace reel::vision
