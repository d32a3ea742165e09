#include "common/fashion_mnist.h"

#include <reel/io/io.h>
#include <unistd.h>

namespace example {
namespace {

/// The files come gzipped, but are often unpacked.
std::string find_file(const std::string& folder, std::string_view split, std::string_view kind) {
  const std::string path = fmt::format("{}/{}-{}-ubyte", folder, split, kind);
  for (const std::string& candidate : {path + ".gz", path}) {
    if (access(candidate.c_str(), F_OK) == 0) return candidate;
  }
  throw reel::Error(fmt::format(
      "{}.gz is missing.\nGet Fashion-MNIST with `sudo apt-get install dataset-fashion-mnist`, or download its four "
      "files from https://github.com/zalandoresearch/fashion-mnist and name their folder with --data.",
      path));
}

}  // namespace

LabelledImages read_fashion_mnist(const std::string& folder, std::string_view split) {
  const std::string images_path = find_file(folder, split, "images-idx3");
  const std::string labels_path = find_file(folder, split, "labels-idx1");
  const reel::Tensor images = reel::io::load_tensor(images_path);
  const reel::Tensor labels = reel::io::load_tensor(labels_path);
  if (images.dtype() != reel::uint8 || images.dim() != 3 || images.numel() == 0 || images.size(1) != 28 ||
      images.size(2) != 28) {
    throw reel::Error(
        fmt::format("{} holds {} {}, not uint8 images of 28 by 28", images_path, images.dtype(), images.shape()));
  }
  if (labels.shape() != reel::Shape{images.size(0)}) {
    throw reel::Error(fmt::format("{} holds {} labels for {} images", labels_path, labels.shape(), images.size(0)));
  }
  return {images.unsqueeze(1).div(255), labels.to(reel::int64)};
}

}  // namespace example
