#pragma once

#include "reel/backend/cuda/overlap.cuh"
#include "reel/backend/cuda/signature.kernel.h"
#include "reel/ops/multi_tensor/narrowed.kernel.h"
#include "reel/ops/multi_tensor/rounding.kernel.h"
#include "reel/ops/multi_tensor/rule.kernel.h"

// One block for each chunk. The tables are kernel parameters, so nothing is copied to the device beforehand.
namespace reel::detail::multi_tensor {

/// A thread's elements of every stream: 16 bytes of the narrow ones.
template <class R, class T>
struct Registers {
  static constexpr int width = 16 / sizeof(T);
  static constexpr bool is_half_parameter = is_half_type<T> && R::counts_steps && (R::written & 1U) != 0;
  static constexpr bool may_be_narrowed = same_type<T, float> && R::counts_steps && R::streams > gradient_stream;
  using Real = Math<T>;
  template <class Stored>
  using Words = Array<uint4, sizeof(Stored) / sizeof(T)>;

  Real x[width][R::streams];

  template <class Stored, bool Packed>
  void load(int stream, const void* data, int64_t first, int count) {
    const Stored* source = static_cast<const Stored*>(data) + first;
    if constexpr (Packed) {
      Words<Stored> words{};
      if (data != nullptr) words = *reinterpret_cast<const Words<Stored>*>(source);
      const auto elements = bits_as<Array<Stored, width>>(words);
      REEL_UNROLL
      for (int i = 0; i < width; ++i) x[i][stream] = elements.at[i];
    } else {
      REEL_UNROLL
      for (int i = 0; i < width; ++i) x[i][stream] = data != nullptr && i < count ? static_cast<Real>(source[i]) : 0;
    }
  }

  template <class Stored, bool Packed>
  void store(int stream, void* data, int64_t first, int count) const {
    if (data != nullptr && ((R::written >> stream) & 1U) != 0) write<Stored, Packed>(stream, data, first, count);
  }

  template <class Stored, bool Packed>
  void write(int stream, void* data, int64_t first, int count) const {
    Stored* target = static_cast<Stored*>(data) + first;
    Array<Stored, width> elements;
    REEL_UNROLL
    for (int i = 0; i < width; ++i) {
      elements.at[i] = convert<Stored>(x[i][stream]);
      if (!Packed && i < count) target[i] = elements.at[i];
    }
    if constexpr (Packed) {
      const auto words = bits_as<Words<Stored>>(elements);
      // The intrinsic keeps the compiler from splitting this store to share code with the other branch.
      REEL_UNROLL
      for (int i = 0; i < sizeof(words) / sizeof(uint4); ++i) __stwb(reinterpret_cast<uint4*>(target) + i, words.at[i]);
    }
  }

  /// A mirror is a buffer of its own, and so aligned.
  template <bool Packed>
  void store_mirror(const TableItem& item, int64_t first, int count) const {
    uint16_t* mirror = static_cast<uint16_t*>(item.twin) + first;
    Array<uint16_t, width> rounded;
    REEL_UNROLL
    for (int i = 0; i < width; ++i) {
      rounded.at[i] = item.mirrored(x[i][0]);
      if (!Packed && i < count) mirror[i] = rounded.at[i];
    }
    if constexpr (Packed) __stwb(reinterpret_cast<uint2*>(mirror), bits_as<uint2>(rounded));
  }

  template <bool Packed>
  void load_master(const TableItem& item, int64_t first, int count) {
    float parameter[width];
    REEL_UNROLL
    for (int i = 0; i < width; ++i) parameter[i] = x[i][0];
    load<float, Packed>(0, item.twin, first, count);
    REEL_UNROLL
    for (int i = 0; i < width; ++i) x[i][0] = value_of_master<T>(x[i][0], parameter[i]);
  }

  /// The bits stay as they are, since unpacking them would wait for the load.
  template <bool Packed>
  void load_narrowed(const TableItem& item, int64_t first, int count) {
    const BFloat16* source = NarrowedGradient{item.data[gradient_stream], item.count}.values() + first;
    uint2 words;
    if constexpr (Packed) {
      words = *reinterpret_cast<const uint2*>(source);
    } else {
      Array<uint16_t, width> elements;
      REEL_UNROLL
      for (int i = 0; i < width; ++i) elements.at[i] = i < count ? bits_as<uint16_t>(source[i]) : 0;
      words = bits_as<uint2>(elements);
    }
    x[0][gradient_stream] = bits_as<float>(words.x);
    x[1][gradient_stream] = bits_as<float>(words.y);
  }

  void widen_gradient(float factor) {
    const Array<float, 2> words{x[0][gradient_stream], x[1][gradient_stream]};
    REEL_UNROLL
    for (int i = 0; i < width; ++i)
      x[i][gradient_stream] = __fmul_rn(bits_as<Array<BFloat16, width>>(words).at[i], factor);
  }

  void round(const RoundingNoise& noise) {
    static_assert(width == RoundingNoise::elements);
    REEL_UNROLL
    for (int i = 0; i < width; ++i) x[i][0] = noise.round<T>(x[i][0], i);
  }

  template <bool Store, bool Packed>
  void transfer_all(const TableItem& item, int64_t first, int count) {
    REEL_UNROLL
    for (int s = 0; s < R::streams; ++s) {
      if constexpr (may_be_narrowed && !Store) {
        if (s == gradient_stream && item.is_narrowed) {
          load_narrowed<Packed>(item, first, count);
          continue;
        }
      }
      if (s < R::narrow_streams) {
        Store ? store<T, Packed>(s, item.data[s], first, count) : load<T, Packed>(s, item.data[s], first, count);
      } else {
        Store ? store<Real, Packed>(s, item.data[s], first, count) : load<Real, Packed>(s, item.data[s], first, count);
      }
    }
    if constexpr (Store && same_type<T, float> && (R::written & 1U) != 0) {
      if (item.twin != nullptr) store_mirror<Packed>(item, first, count);
    }
    if constexpr (is_half_parameter) {
      if (item.twin != nullptr)
        Store ? store<float, Packed>(0, item.twin, first, count) : load_master<Packed>(item, first, count);
    }
  }

  template <bool Store>
  void transfer(const TableItem& item, int64_t first, bool aligned) {
    const int64_t left = item.count - first;
    if (aligned && left >= width) {
      transfer_all<Store, true>(item, first, width);
    } else {
      transfer_all<Store, false>(item, first, count_of(left));
    }
  }

  /// The step then sees the gradient as it is stored.
  template <class GradientRule>
  void change_gradient(const GradientRule& rule, const TableItem& item, int64_t first, bool aligned) {
    REEL_UNROLL
    for (int i = 0; i < width; ++i) {
      Real gradient[] = {x[i][gradient_stream]};
      rule(gradient);
      x[i][gradient_stream] = convert<T>(gradient[0]);
    }
    const int count = count_of(item.count - first);
    aligned&& count == width ? write<T, true>(gradient_stream, item.data[gradient_stream], first, width)
                             : write<T, false>(gradient_stream, item.data[gradient_stream], first, count);
  }

  static int count_of(int64_t left) { return left >= width ? width : (left > 0 ? static_cast<int>(left) : 0); }
};

/// The count with this step. Every block of the tensor must read it before it changes, and a second kernel would cost
/// as much as this one. So each block counts its arrival in the count's unused high bits, and the last one writes the
/// new count.
inline int64_t advance_step(int64_t* step, int blocks) {
  constexpr int count_bits = 40;
  const unsigned long long seen = atomicAdd(reinterpret_cast<unsigned long long*>(step), 1ULL << count_bits);
  const auto next = static_cast<int64_t>(seen & ((1ULL << count_bits) - 1)) + 1;
  if (static_cast<int>(seen >> count_bits) == blocks - 1) *step = next;
  return next;
}

/// Thread 0 gets the fold of the block's values.
template <class R, class Value>
Value fold_block(const R& rule, Value value) {
  constexpr int warps = multi_tensor_threads / 32;
  __shared__ Value of_warp[warps];
  REEL_UNROLL
  for (int distance = 16; distance > 0; distance /= 2) value = rule.fold(value, __shfl_xor_sync(~0U, value, distance));
  if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (int warp = 1; warp < warps; ++warp) value = rule.fold(value, of_warp[warp]);
  }
  return value;
}

/// `GradientRule` is Rule if there is none.
template <class R, class GradientRule, class T>
__forceinline__ void run_chunk(const TableHeader& header, const int32_t* ends, const TableItem* items,
                               const TableGroup* groups) {
  constexpr int width = Registers<R, T>::width;
  constexpr int stride = multi_tensor_threads * width;
  const int chunk = blockIdx.x;
  const int index = item_of_chunk(ends, header.items, chunk);
  const int first_chunk = index > 0 ? ends[index - 1] : 0;
  const TableItem& item = items[index];
  const int64_t begin = static_cast<int64_t>(chunk - first_chunk) * header.chunk_size;
  const int64_t end = begin + header.chunk_size;
  uint64_t addresses = reinterpret_cast<uint64_t>(item.twin);
  REEL_UNROLL
  for (int s = 0; s < R::streams; ++s) addresses |= reinterpret_cast<uint64_t>(item.data[s]);
  const bool aligned = addresses % 16 == 0;

  // The first loads are under way while thread 0 prepares the rule.
  Registers<R, T> registers;
  int64_t first = begin + threadIdx.x * width;
  registers.template transfer<false>(item, first, aligned);

  __shared__ R prepared;
  constexpr bool changes_gradient = !same_type<GradientRule, Rule>;
  __shared__ GradientRule of_gradient;
  __shared__ bool cancelled;
  __shared__ int64_t step;
  if (threadIdx.x == 0) {
    const double scalar = header.scalar.read();
    cancelled = R::counts_steps && scalar != 0;
    step =
        R::counts_steps && scalar == 0 && item.step != nullptr ? advance_step(item.step, ends[index] - first_chunk) : 1;
    prepared.prepare(groups[item.group].input(step, scalar));
  }
  __shared__ float narrowed_factor;
  if (threadIdx.x == 32) {
    Math<T> factor[] = {1};
    if constexpr (changes_gradient) {
      of_gradient.prepare(groups[header.last_group].input(1, header.total.read()));
      if (!of_gradient.idle()) of_gradient(factor);
    }
    narrowed_factor = static_cast<float>(factor[0]);
    if (item.is_narrowed && chunk == first_chunk)
      NarrowedGradient{item.data[gradient_stream], item.count}.factor() = narrowed_factor;
  }
  __syncthreads();
  const R rule = prepared;
  if (cancelled || rule.idle()) return;

  Math<T> folded = 0;
  while (true) {
    if constexpr (Registers<R, T>::may_be_narrowed) {
      if (item.is_narrowed) registers.widen_gradient(narrowed_factor);
    }
    if constexpr (changes_gradient) {
      if (!item.is_narrowed && !of_gradient.idle()) registers.change_gradient(of_gradient, item, first, aligned);
    }
    REEL_UNROLL
    for (int i = 0; i < width; ++i) {
      if constexpr (R::reduces) {
        folded = rule.fold(folded, rule(registers.x[i]));
      } else {
        rule(registers.x[i]);
      }
    }
    if constexpr (Registers<R, T>::is_half_parameter) {
      if ((groups[item.group].switches & rounds_stochastically) != 0) registers.round({step, index, first});
    }
    registers.template transfer<true>(item, first, aligned);
    first += stride;
    if (first >= end || first >= item.count) break;
    registers.template transfer<false>(item, first, aligned);
  }
  if constexpr (R::reduces) {
    folded = fold_block(rule, folded);
    if (threadIdx.x == 0) header.partials[chunk] = folded;
  }
}

template <class R, class GradientRule, class T, int Items, int Groups>
__global__ void __launch_bounds__(multi_tensor_threads)
    run_chunks(const __grid_constant__ TableHeader header, const __grid_constant__ Array<int32_t, Items> ends,
               const __grid_constant__ Array<TableItem, Items> items,
               const __grid_constant__ Array<TableGroup, Groups> groups) {
  overlap_launch();
  run_chunk<R, GradientRule, T>(header, ends.at, items.at, groups.at);
}

/// One block folds the chunks' partial results, always in the same order.
template <class R>
__global__ void finish(const TableHeader header, const TableGroup group) {
  overlap_launch();
  R rule;
  rule.prepare(group.input(1, header.scalar.read()));
  double folded = 0;
#pragma unroll 8
  for (int i = threadIdx.x; i < header.chunks; i += multi_tensor_threads)
    folded = rule.fold(folded, header.partials[i]);
  folded = fold_block(rule, folded);
  if (threadIdx.x == 0) header.total.write(rule.finish(header.accumulates != 0 ? header.total.read() : 0, folded));
}

}  // namespace reel::detail::multi_tensor
