#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <tuple>
#include <vector>

#include "reel/io/path.h"
#include "reel/tensor/tensor.h"

namespace reel::data {

struct ImageFolderOptions {
  /// Applied to each uint8 image. Images must leave it with one size, to be stacked. Workers call it at the same time.
  std::function<Tensor(const Tensor&)> transform{};
  std::string mode = "RGB";  ///< as for io::read_image
};

/// The PNG and JPEG files anywhere below `root/CLASS/`. Classes are numbered in the order of their names, as
/// torchvision numbers them. Hidden files and folders are passed over. An image of another format is an error.
class ImageFolder {
 public:
  struct Sample {
    std::string path;
    int64_t label = 0;
  };

  explicit ImageFolder(const io::Path& root, ImageFolderOptions options = {});

  [[nodiscard]] int64_t size() const { return static_cast<int64_t>(samples_.size()); }
  /// The image as [channels, height, width] on the CPU, and its label.
  [[nodiscard]] std::tuple<Tensor, int64_t> get(int64_t index) const;
  [[nodiscard]] const std::vector<std::string>& classes() const { return classes_; }
  [[nodiscard]] const std::vector<Sample>& samples() const { return samples_; }

 private:
  ImageFolderOptions options_;
  std::vector<std::string> classes_;
  std::vector<Sample> samples_;
};

}  // namespace reel::data
