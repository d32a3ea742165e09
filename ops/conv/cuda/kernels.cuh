#pragma once

#include "reel/ops/conv/direct.kernel.h"
#include "reel/ops/conv/fold.kernel.h"

// Each has one thread for each item.
namespace reel::detail {

template <class T, int Pass>
__global__ void direct_convolution(ConvProblem problem, int64_t items, T* input, T* weight, T* output, const T* bias) {
  const auto item = thread_number<int64_t>();
  if (item < items) DirectConvolution<T>{input, weight, output, bias}.compute(ConvPass(Pass), problem, item);
}

template <class T, class Int, int N, bool channels_last>
__global__ void convolution_bias(int64_t items, Extent inner, Extent channels, T* data, const T* bias) {
  const auto item = thread_number<Int>();
  if (item < items) add_bias<T, N, channels_last>(item, inner, channels, data, bias);
}

template <class T, class Int, class FoldConstant, bool unfolds>
__global__ void convolution_fold(FoldShape shape, int64_t items, const T* __restrict__ source, T* __restrict__ target) {
  constexpr Fold how = FoldConstant::value();
  const auto item = thread_number<Int>();
  if (item >= items) return;
  if constexpr (unfolds) {
    unfold(how, shape, item, source, target);
  } else {
    fold<16 / sizeof(T)>(how, shape, item, source, target);
  }
}

}  // namespace reel::detail
