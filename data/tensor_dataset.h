#pragma once

#include <cstdint>
#include <tuple>

#include "reel/tensor/tensor.h"

namespace reel {
namespace detail {

/// The first dimension, which the tensors must share, like their device.
int64_t common_length(const TensorList& tensors);

}  // namespace detail

namespace data {

/// Sample i is row i of each tensor. A DataLoader takes a whole batch with one index_select for each tensor, on their
/// device, so data that fits on the GPU is best kept there.
template <class... Tensors>
class TensorDataset {
 public:
  using Sample = std::tuple<Tensors...>;

  explicit TensorDataset(const Tensors&... tensors)
      : tensors_(tensors...), size_(detail::common_length({tensors...})) {}

  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] const Sample& tensors() const { return tensors_; }
  [[nodiscard]] Sample get(int64_t index) const {
    return std::apply([&](const Tensors&... each) { return Sample(each.select(0, index)...); }, tensors_);
  }

 private:
  Sample tensors_;
  int64_t size_;
};

}  // namespace data
}  // namespace reel
