#pragma once

#include "reel/tensor/base.kernel.h"
#ifdef __CUDACC_RTC__
#include "reel/backend/cuda/tile/hopper.cuh"
#endif

namespace reel::detail {

/// Attention of one query for each item and head. Strides are in elements.
struct OneQuery {
  static constexpr int threads = 512;
  static constexpr int batch = 4;  ///< keys that a thread has in flight

  struct Strided {
    const void* data;
    int64_t item;
    int64_t head;
    int64_t position;
  };

  Strided query;
  Strided key;
  Strided value;
  const int64_t* lengths;  ///< may be null
  int64_t length_stride;
  void* out;     ///< dense
  float* parts;  ///< [items and heads, splits, head size + 2], if a second kernel joins the parts
  int32_t heads;
  int32_t heads_per_key;
  int32_t keys;
  int32_t splits;
  float scale;
};

#ifdef __CUDACC_RTC__
/// The factor that takes a sum of exponentials from its own peak to a higher one.
inline float rescaling(float peak, float higher) { return rough_exp(peak == higher ? 0 : peak - higher); }

/// One element of the output, over some of the keys.
struct Part {
  float sum;
  float peak;
  float total;

  /// On the first `Size` threads. In memory a part has `Size` sums, its peak and its total.
  template <int Size, int Unrolled>
  static Part joined(const float* parts, int count) {
    Total<MaxOf, float> highest;
#pragma unroll Unrolled
    for (int i = 0; i < count; ++i) highest.add(parts[i * (Size + 2) + Size]);
    Part all{0, highest.result(), 0};
#pragma unroll Unrolled
    for (int i = 0; i < count; ++i) {
      const float* const part = parts + i * (Size + 2);
      const float share = rescaling(part[Size], all.peak);
      all.sum += part[threadIdx.x] * share;
      all.total += part[Size + 1] * share;
    }
    return all;
  }

  template <int Size, class Put>
  void store(const Put& put) const {
    put(threadIdx.x, sum);
    if (threadIdx.x < 2) put(Size + threadIdx.x, threadIdx.x == 0 ? peak : total);
  }

  template <class T, int Size>
  void finish(const OneQuery& p) const {
    static_cast<T*>(p.out)[int64_t{blockIdx.x} * Size + threadIdx.x] = T(total == 0 ? 0 : sum / total);
  }
};

/// A block takes one head and a share of the keys that are filled. `Size / 8` neighbouring threads share a key.
/// The first `Size` threads get the result.
template <class T, int Size>
Part attend_to_share(const OneQuery& p) {
  let_later_kernels_start();
  constexpr int lanes = Size / 8;
  constexpr int teams = OneQuery::threads / lanes;
  const int item = blockIdx.x / p.heads;
  const int head = blockIdx.x % p.heads;
  const int team = threadIdx.x / lanes;
  const int first = threadIdx.x % lanes * 8;
  const auto start_of = [&](const OneQuery::Strided& from, int its_head) {
    return static_cast<const T*>(from.data) + item * from.item + its_head * from.head + first;
  };
  const T* const first_key = start_of(p.key, head / p.heads_per_key);
  const T* const first_value = start_of(p.value, head / p.heads_per_key);
  int start = blockIdx.y * teams * OneQuery::batch;
  const auto position = [&](int i) { return math::minimum(start + i * teams + team, p.keys - 1); };
  // The first round's keys can be on their way while the query and the length are still being computed.
  REEL_UNROLL
  for (int i = 0; i < OneQuery::batch; ++i) {
    if (head % p.heads_per_key != 0) continue;
    prefetch_to_l2(first_key + position(i) * p.key.position);
    prefetch_to_l2(first_value + position(i) * p.value.position);
  }
  await_earlier_kernels();
  Pack<T, 8> query;
  query.load_aligned(start_of(p.query, head), 8);
  const int length = p.lengths != nullptr ? static_cast<int>(p.lengths[item * p.length_stride]) : p.keys;

  float peak = math::lowest<float>();
  float total = 0;
  float sums[8] = {};
  // The first round is loaded whatever the length, so that it need not wait for that.
  do {
    Pack<T, 8> keys[OneQuery::batch];
    Pack<T, 8> values[OneQuery::batch];
    REEL_UNROLL
    for (int i = 0; i < OneQuery::batch; ++i) {
      keys[i].load_aligned(first_key + position(i) * p.key.position, 8);
      values[i].load_aligned(first_value + position(i) * p.value.position, 8);
    }
    const auto is_filled = [&](int i) { return start + i * teams + team < length; };
    float scores[OneQuery::batch];
    Total<MaxOf, float> higher{peak};
    REEL_UNROLL
    for (int i = 0; i < OneQuery::batch; ++i) {
      Total<SumOf, float> product;
      REEL_UNROLL
      for (int v = 0; v < 8; ++v) product.add(float{query.get(v)} * float{keys[i].get(v)});
      merge_across<lanes, 1, OneQuery::threads>(product);
      scores[i] = is_filled(i) ? product.result() * p.scale : math::lowest<float>();
      higher.add(scores[i]);
    }
    merge_across<32 / lanes, lanes, OneQuery::threads>(higher);
    const float old_share = rescaling(peak, higher.result());
    peak = higher.result();
    total *= old_share;
    REEL_UNROLL
    for (float& sum : sums) sum *= old_share;
    REEL_UNROLL
    for (int i = 0; i < OneQuery::batch; ++i) {
      if (!is_filled(i)) values[i] = {};
      const float share = rough_exp(scores[i] == math::lowest<float>() ? scores[i] : scores[i] - peak);
      total += share;
      REEL_UNROLL
      for (int v = 0; v < 8; ++v) sums[v] += share * float{values[i].get(v)};
    }
    start += p.splits * teams * OneQuery::batch;
  } while (start < length);

  constexpr int warps = OneQuery::threads / 32;
  __shared__ float by_warp[warps][Size + 2];
  float* const of_warp = by_warp[threadIdx.x / 32];
  REEL_UNROLL
  for (int v = 0; v <= 8; ++v) {
    Total<SumOf, float> sum{v < 8 ? sums[v % 8] : total};
    merge_across<32 / lanes, lanes, OneQuery::threads>(sum);
    if (threadIdx.x % 32 < lanes) of_warp[v < 8 ? first + v : Size + 1] = sum.result();
  }
  of_warp[Size] = peak;
  __syncthreads();
  if (threadIdx.x >= Size) return {};
  return Part::joined<Size, warps>(by_warp[0], warps);
}

template <class T, int Size>
__global__ void __launch_bounds__(OneQuery::threads) attend_one_query(const __grid_constant__ OneQuery p) {
  const Part part = attend_to_share<T, Size>(p);
  if (threadIdx.x >= Size) return;
  if (p.splits == 1) return part.finish<T, Size>(p);
  float* const stored = p.parts + (int64_t{blockIdx.x} * p.splits + blockIdx.y) * (Size + 2);
  part.store<Size>([&](int i, float value) { stored[i] = value; });
}

#if __CUDA_ARCH__ >= 900
/// A head's blocks are a cluster, and join their parts in the shared memory of the first.
template <class T, int Size, int Splits>
__global__ void __cluster_dims__(1, Splits, 1) __launch_bounds__(OneQuery::threads, 2)
    attend_one_query_in_clusters(const __grid_constant__ OneQuery p) {
  using tile::Hopper;
  __shared__ float parts[Splits][Size + 2];
  __shared__ uint64_t barrier;
  const auto offset_of = [](const void* shared) { return static_cast<uint32_t>(__cvta_generic_to_shared(shared)); };
  if (threadIdx.x == 0) {
    Hopper::set_up(offset_of(&barrier), 1);
    Hopper::arrive_expecting(offset_of(&barrier), sizeof(parts));
  }
  Hopper::sync_cluster();
  const Part part = attend_to_share<T, Size>(p);
  if (threadIdx.x >= Size) return;
  part.store<Size>([&](int i, float value) {
    Hopper::store_in_block(offset_of(&parts[blockIdx.y][i]), value, offset_of(&barrier), 0);
  });
  if (blockIdx.y != 0) return;
  Hopper::wait(offset_of(&barrier), 0);
  Part::joined<Size, Splits>(parts[0], Splits).template finish<T, Size>(p);
}
#endif

template <class T, int Size>
__global__ void __launch_bounds__(Size) join_one_query(const __grid_constant__ OneQuery p) {
  Part::joined<Size, 1>(p.parts + int64_t{blockIdx.x} * p.splits * (Size + 2), p.splits).template finish<T, Size>(p);
}
#endif

}  // namespace reel::detail
