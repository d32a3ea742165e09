#pragma once

#include "reel/backend/cuda/column_blocks.cuh"
#include "reel/backend/cuda/overlap.cuh"
#include "reel/ops/pool/pool.kernel.h"

namespace reel::detail {

/// A backward pass in channels-last, through an epilogue that sums for each channel. An item is a pixel.
template <class T, class Code, int Pass, class Window, class Epilogue>
__global__ void __launch_bounds__(ColumnBlocks::threads, 3)
    unpool_with_sums(PoolShape shape, ColumnBlocks blocks, const T* __restrict__ source, Code* __restrict__ codes,
                     const __grid_constant__ StorePorts ports) {
  constexpr int width = 16 / sizeof(T);
  constexpr PoolWindow window = Window::value();
  constexpr auto pass = PoolPass(Pass);
  const Pooling<T, width, int32_t, Code, true> pooling(window, shape);
  overlap_launch();
  const int column = blocks.vector() * width;
  typename Epilogue::Columns columns;
  Epilogue::prepare(columns, ports, column);
  typename Epilogue::Totals totals{};
  for (int pixel = blocks.first_item(), end = blocks.end_item(); pixel < end; pixel += blocks.slots) {
    typename Epilogue::Sides sides;
    Epilogue::load(sides, ports, pixel, column);
    if (pixel + 2 * blocks.slots < end) Epilogue::prefetch(ports, pixel + 2 * blocks.slots, column);
    const auto store = [&](T* /*target*/, int32_t /*offset*/, const float(&sums)[width]) {
      Pack<T, width> results;
      REEL_UNROLL
      for (int v = 0; v < width; ++v) results.put(v, sums[v]);
      Epilogue::store(results, columns, sides, totals, ports, pixel, column);
    };
    const int item = pixel * blocks.vectors + blocks.vector();
    pooling.template compute<pass>(item, pooling.locate(pass, item), source, nullptr, codes, store);
  }
  blocks.store_totals<Epilogue>(totals, ports);
}

/// Along one dimension of a window: the outputs that may have chosen a pixel of patch 0. Each further patch starts a
/// stride on, and so has the next outputs.
struct Covers {
  int size;
  int stride;
  int padding;

  constexpr Covers(const PoolWindow& window, int d)
      : size(static_cast<int>(window.size[d])),
        stride(static_cast<int>(window.stride[d])),
        padding(static_cast<int>(window.padding[d])) {}

  [[nodiscard]] constexpr int first() const { return -((size - 1 - padding) / stride); }
  [[nodiscard]] constexpr int count() const { return (stride - 1 + padding) / stride - first() + 1; }
  /// The tap with which cover number `cover` reads that pixel of the patch, or -1.
  [[nodiscard]] constexpr int tap(int cover, int pixel) const {
    const int distance = pixel + padding - (first() + cover) * stride;
    return distance >= 0 && distance < size ? distance : -1;
  }
};

/// The same for a max pool with a small window. An item is a patch of pixels, one stride high and wide, so its covers
/// are loaded once for all, and their taps are constants.
template <class T, class Window, class Epilogue>
__global__ void __launch_bounds__(ColumnBlocks::threads, 2)
    unpool_patches_with_sums(PoolShape shape, Extent patches_down, Extent patches_across, ColumnBlocks blocks,
                             const T* __restrict__ source, const uint8_t* __restrict__ codes,
                             const __grid_constant__ StorePorts ports) {
  constexpr int width = 16 / sizeof(T);
  constexpr Covers down(Window::value(), 1);
  constexpr Covers across(Window::value(), 2);
  constexpr int covers = down.count() * across.count();
  constexpr int pixels = down.stride * across.stride;
  /// -1 outside the image.
  const auto pixel_of = [](const Extent(&sizes)[3], int image, uint32_t y, uint32_t x) {
    const auto height = static_cast<uint32_t>(sizes[1].size);
    const auto length = static_cast<uint32_t>(sizes[2].size);
    return y < height && x < length ? static_cast<int>((image * height + y) * length + x) : -1;
  };
  overlap_launch();
  const int column = blocks.vector() * width;
  typename Epilogue::Columns columns;
  Epilogue::prepare(columns, ports, column);
  typename Epilogue::Totals totals{};
  for (int item = blocks.first_item(), end = blocks.end_item(); item < end; item += blocks.slots) {
    int image = item;
    const int x = patches_across.peel(image);
    const int y = patches_down.peel(image);
    Pack<T, width> gradients[covers]{};
    Pack<uint8_t, width> winners[covers]{};
    REEL_UNROLL
    for (int i = 0; i < covers; ++i) {
      const int output =
          pixel_of(shape.output, image, y + down.first() + i / across.count(), x + across.first() + i % across.count());
      if (output < 0) continue;
      gradients[i].load_aligned(source + (output * blocks.vectors * width + column), width);
      winners[i].load_aligned(codes + (output * blocks.vectors * width + column), width);
    }
    int rows[pixels];
    typename Epilogue::Sides sides[pixels];
    REEL_UNROLL
    for (int p = 0; p < pixels; ++p) {
      rows[p] =
          pixel_of(shape.input, image, y * down.stride + p / across.stride, x * across.stride + p % across.stride);
      if (rows[p] >= 0) Epilogue::load(sides[p], ports, rows[p], column);
    }
    REEL_UNROLL
    for (int p = 0; p < pixels; ++p) {
      Pack<T, width> results;
      REEL_UNROLL
      for (int v = 0; v < width; ++v) {
        float sum = 0;
        REEL_UNROLL
        for (int i = 0; i < covers; ++i) {
          const int h = down.tap(i / across.count(), p / across.stride);
          const int w = across.tap(i % across.count(), p % across.stride);
          if (h >= 0 && w >= 0 && winners[i].get(v) == h * across.size + w) sum += gradients[i].get(v);
        }
        results.put(v, sum);
      }
      if (rows[p] >= 0) Epilogue::store(results, columns, sides[p], totals, ports, rows[p], column);
    }
  }
  blocks.store_totals<Epilogue>(totals, ports);
}

}  // namespace reel::detail
