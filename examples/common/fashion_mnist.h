#pragma once

#include <reel/tensor/tensor.h>

#include <string>
#include <string_view>

namespace example {

/// Where the Debian and Ubuntu package dataset-fashion-mnist puts its files.
inline constexpr const char* fashion_mnist_folder = "/usr/share/datasets/fashion-mnist";

struct LabelledImages {
  reel::Tensor images;  ///< float32 [N, 1, 28, 28], from 0 to 1
  reel::Tensor labels;  ///< int64 [N]
};

/// The split "train" or "t10k", on the default device. If a file is missing, the error says how to get it.
[[nodiscard]] LabelledImages read_fashion_mnist(const std::string& folder, std::string_view split);

}  // namespace example
