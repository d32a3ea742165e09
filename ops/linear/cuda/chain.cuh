#pragma once

#include "reel/backend/cuda/signature.kernel.h"
#include "reel/backend/cuda/store_ports.kernel.h"
#ifdef __CUDACC_RTC__
#include "reel/backend/cuda/bits.cuh"
#include "reel/ops/linear/cuda/element_store.cuh"
#include "reel/ops/linear/cuda/fragments.cuh"
#endif

// A ProductChain in a half type. All weights wait in shared memory, and a warp takes 16 rows through all links. Of each
// group of 32 columns a thread has eight neighbours, in two rows. The weights' columns are ordered so that its results
// lie that way too, and so go from one link to the next in registers.
namespace reel::detail {

struct ChainInput {
  static constexpr int threads = 256;
  static constexpr int resident = 2;  ///< blocks on a multiprocessor
  static constexpr int band = 16;
  static constexpr int group = 32;

  const void* a;
  int64_t leading;
  int32_t rows;
};

struct ChainLink {
  const void* b;
  const void* bias;
  int64_t depth_stride;
  int64_t column_stride;
  StorePorts ports;
};

#ifdef __CUDACC_RTC__
constexpr int groups_of(int width) { return (width + ChainInput::group - 1) / ChainInput::group; }

/// A thread's part of a warp's rows.
template <class T, int Width>
struct Band {
  Pack<T, 8> at[groups_of(Width)][2];
};

struct ChainEnd {
  void stage(const ChainLink* /*links*/, uint4* /*memory*/) const {}
  void prefetch(const ChainLink* /*links*/, int /*row*/) const {}
  template <class Rows>
  void run(const Rows& /*input*/, const ChainLink* /*links*/, const uint4* /*memory*/, int /*row*/, int /*rows*/) {}
  void store_totals(const ChainLink* /*links*/) {}
};

/// One link, and through `Next` those after it. The last may have any number of columns: if they make no whole vectors,
/// its epilogue has width 1 and no sums.
template <class T, int Depth, int Columns, class Epilogue, class Next>
class Links {
 public:
  static constexpr int depth = Depth;

  /// Copies the weights into `memory`, padded with zeros, as [groups, steps, eights, lanes]. The bias follows.
  void stage(const ChainLink* links, uint4* memory) const {
    for (int i = threadIdx.x; i < weights; i += ChainInput::threads) {
      const int column = i / (128 * steps) * 32 + i % 32 / 8 * 8 + i / 32 % 4 * 2 + i / 4 % 2;
      const int first = i / 128 % steps * 32 + i % 4 * 8;
      Pack<T, 8> pack;
      pack.load(static_cast<const T*>(links->b) + first * links->depth_stride + column * links->column_stride,
                links->depth_stride, column < Columns ? Depth - first : 0);
      memory[i] = bits_as<uint4>(pack);
    }
    for (int column = threadIdx.x; column < 32 * groups; column += ChainInput::threads) {
      const bool exists = links->bias != nullptr && column < Columns;
      reinterpret_cast<float*>(memory + weights)[column] =
          exists ? float{static_cast<const T*>(links->bias)[column]} : 0;
    }
    next_.stage(links + 1, memory + size);
  }

  void prefetch(const ChainLink* links, int row) const {
    for (int column = threadIdx.x % 2 * 32; column < Columns; column += 64)
      Epilogue::prefetch(links->ports, row, column);
    next_.prefetch(links + 1, row);
  }

  /// This thread has rows `row` and `row + 8`.
  void run(const Band<T, Depth>& input, const ChainLink* links, const uint4* memory, int row, int rows) {
    Band<T, Columns> output = {};
    typename Epilogue::Sides sides[groups][2];
    const auto column_of = [](int group) { return 32 * group + static_cast<int>(threadIdx.x) % 4 * 8; };
    const auto exists = [&](int group, int half) {
      return (32 * group + 32 <= Columns || column_of(group) < Columns) && row + 8 * half < rows;
    };
    REEL_UNROLL
    for (int i = 0; i < 2 * groups; ++i) {
      if (has_vectors && exists(i / 2, i % 2))
        Epilogue::load(sides[i / 2][i % 2], links->ports, row + i % 2 * 8, column_of(i / 2));
    }
    REEL_UNROLL
    for (int group = 0; group < groups; ++group) {
      Pack<float, 8> bias;
      bias.load_aligned(reinterpret_cast<const float*>(memory + weights) + column_of(group), 8);
      float sums[4][4];
      REEL_UNROLL
      for (int i = 0; i < 16; ++i) sums[i / 4][i % 4] = bias.get(i / 4 * 2 + i % 2);
      REEL_UNROLL
      for (int i = 0; i < 4 * steps; ++i) {
        const auto b = bits_as<Pack<T, 8>>(memory[(group * 4 * steps + i) * 32 + threadIdx.x % 32]);
        const auto& a = input.at[i / 4];
        multiply_fragments<T>(sums[i % 4], a[0].word, a[1].word, b.word);
        multiply_fragments<T>(sums[i % 4], a[0].word + 2, a[1].word + 2, b.word + 2);
      }
      if constexpr (has_vectors) {
        typename Epilogue::Columns columns;
        Epilogue::prepare(columns, links->ports, math::minimum(column_of(group), Columns - 8));
        REEL_UNROLL
        for (int half = 0; half < 2; ++half) {
          Pack<T, 8> results;
          REEL_UNROLL
          for (int v = 0; v < 8; ++v) results.put(v, sums[v / 2][2 * half + v % 2]);
          if (exists(group, half))
            output.at[group][half] = Epilogue::store(results, columns, sides[group][half], totals_[group], links->ports,
                                                     row + 8 * half, column_of(group));
        }
      } else {
        store_elements(sums, links->ports, row, rows, column_of(group));
      }
    }
    next_.run(output, links + 1, memory + size, row, rows);
  }

  /// Every thread of the block must call it.
  void store_totals(const ChainLink* links) {
    if constexpr (has_vectors) store_own_totals(links);
    next_.store_totals(links + 1);
  }

 private:
  static constexpr bool has_vectors = Columns % 8 == 0;
  static constexpr int steps = groups_of(Depth);
  static constexpr int groups = groups_of(Columns);
  static constexpr int weights = groups * steps * 128;  ///< in 16 bytes
  static constexpr int size = weights + groups * 8;

  static void store_elements(const float (&sums)[4][4], const StorePorts& ports, int row, int rows, int column) {
    REEL_UNROLL
    for (int i = 0; i < 2 * (Columns < 8 ? Columns : 8); ++i) {
      const int v = i / 2;
      const int own_row = row + i % 2 * 8;
      ElementStore<T, Epilogue>(column + v < Columns && own_row < rows, ports, nullptr, own_row, column + v)
          .put(sums[v / 2][i % 2 * 2 + v % 2]);
    }
  }

  void store_own_totals(const ChainLink* links) {
    REEL_UNROLL
    for (int i = 0; i < Epilogue::sums * groups; ++i) {
      float(&values)[8] = totals_[i % groups][i / groups];
      merge_rows<4, ChainInput::threads>(values);
      const int column = i % groups * 32 + threadIdx.x * 8;
      REEL_UNROLL
      for (int v = 0; v < 8; ++v) {
        if (threadIdx.x < 4 && column < Columns)
          links->ports.sums[(blockIdx.x * Epilogue::sums + i / groups) * Columns + column + v] = values[v];
      }
    }
  }

  typename Epilogue::Totals totals_[groups] = {};
  Next next_;
};

extern __shared__ uint4 staged_weights[];

template <class T, class Chain, int Count>
__global__ void __launch_bounds__(ChainInput::threads, ChainInput::resident)
    product_chain(const __grid_constant__ ChainInput p, const __grid_constant__ Array<ChainLink, Count> links) {
  overlap_launch();
  Chain chain;
  chain.stage(links.at, staged_weights);
  __syncthreads();
  const int lane = threadIdx.x % 32;
  const int step = gridDim.x * (ChainInput::threads / 32) * ChainInput::band;
  const auto load = [&](Band<T, Chain::depth>& band, int first) {
    REEL_UNROLL
    for (int i = 0; i < 2 * groups_of(Chain::depth); ++i) {
      const int depth = i / 2 * 32 + lane % 4 * 8;
      const int64_t row = math::minimum(first + lane / 4 + i % 2 * 8, p.rows - 1);
      band.at[i / 2][i % 2].load_aligned(static_cast<const T*>(p.a) + row * p.leading + depth,
                                         i / 2 * 32 + 32 <= Chain::depth ? 8 : Chain::depth - depth);
    }
  };
  Band<T, Chain::depth> next;
  int first = (blockIdx.x * (ChainInput::threads / 32) + threadIdx.x / 32) * ChainInput::band;
  for (load(next, first); first < p.rows; first += step) {
    const Band<T, Chain::depth> input = next;
    load(next, first + step);
    if (first + step + lane / 2 < p.rows) chain.prefetch(links.at, first + step + lane / 2);
    chain.run(input, links.at, staged_weights, first + lane / 4, p.rows);
  }
  chain.store_totals(links.at);
}
#endif

}  // namespace reel::detail
