#pragma once

#include <cstddef>
#include <cstdint>

#include "reel/tensor/shape.h"

namespace reel {

/// The elements of a CPU tensor with `Rank` dimensions, as `cells[i][j]`. It checks no index, and does not keep the
/// tensor's memory alive. Tensor::accessor makes one.
template <class T, size_t Rank>
class TensorAccessor {
  static_assert(Rank > 0, "read a tensor without dimensions with item()");

 public:
  /// \cond
  TensorAccessor(T* data, const int64_t* sizes, const int64_t* strides) : data_(data) {
    for (size_t d = 0; d < Rank; ++d) {
      sizes_[d] = sizes[d];
      strides_[d] = strides[d];
    }
  }
  /// \endcond

  /// An element if `Rank` is 1, else an accessor with one dimension less.
  [[nodiscard]] decltype(auto) operator[](int64_t index) const {
    if constexpr (Rank == 1) {
      return data_[index * strides_[0]];
    } else {
      return TensorAccessor<T, Rank - 1>(data_ + index * strides_[0], sizes_ + 1, strides_ + 1);
    }
  }

  [[nodiscard]] int64_t size(size_t dim) const { return sizes_[dim]; }
  [[nodiscard]] int64_t stride(size_t dim) const { return strides_[dim]; }
  [[nodiscard]] T* data() const { return data_; }

 private:
  T* data_;
  int64_t sizes_[Rank];
  int64_t strides_[Rank];
};

}  // namespace reel
