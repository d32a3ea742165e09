#pragma once

#include "reel/backend/portable/view.kernel.h"
#include "reel/ops/rnn/cell.kernel.h"
#include "reel/ops/rnn/cuda/persistent_parameters.kernel.h"

// The recurrent matrix product of the persistent kernel. A block keeps the weights of 16 hidden units in its registers
// and shared memory, and works on 8 * Tiles sequences. The Slices blocks that share those sequences form a group: in
// each round they publish their part of the operand through L2, and synchronize with each other, but with no other
// group. The warps of a block split the product's inner dimension, so each weight and operand is read once a round.
namespace reel::detail::rnn {

/// sums[16, 8] += a[16, 32 bytes] @ b[32 bytes, 8], on tensor cores.
template <class T>
void multiply_add(float (&sums)[4], uint4 a, uint32_t b0, uint32_t b1) {
#define REEL_MMA(kind)                                                                      \
  asm("mma.sync.aligned." kind ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                          \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))
  if constexpr (same_type<T, float>) REEL_MMA("m16n8k8.row.col.f32.tf32.tf32");
  if constexpr (same_type<T, Float16>) REEL_MMA("m16n8k16.row.col.f32.f16.f16");
  if constexpr (same_type<T, BFloat16>) REEL_MMA("m16n8k16.row.col.f32.bf16.bf16");
#undef REEL_MMA
}

/// `value` as an operand of multiply_add, which would truncate a float32 rather than round it.
template <class T>
T rounded(float value) {
  if constexpr (same_type<T, float>) {
    uint32_t bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
    return bits_as<float>(bits);
  } else {
    return T(value);
  }
}

/// The forward pass maps the state to the gates; the backward pass maps the gates' gradients to that of the state.
/// Each warp holds its first `Held` chunks of weights in registers. The launch has 256 threads, and a block for each
/// direction, group and slice.
template <class T, Cell Kind, bool IsBackward, int Slices, int Tiles, int Held>
class PersistentProduct {
 public:
  using Element = T;
  static constexpr Cell cell = Kind;
  static constexpr int gates = gate_count(Kind);
  static constexpr int inputs = IsBackward ? gates : 1;
  static constexpr int outputs = IsBackward ? 1 : gates;
  /// A thread computes one hidden unit of this many sequences.
  static constexpr int shares = (Tiles + 1) / 2;

  const int direction = blockIdx.y;
  const int unit = blockIdx.x % Slices * 16 + threadIdx.x % 16;

  PersistentProduct(const View<const T>& weights, int hidden, int batch, Portion portion)
      : hidden_(hidden),
        batch_(batch),
        first_sequence_(portion.first_sequence + blockIdx.x / Slices * 8 * Tiles),
        counter_(portion.counters + group() * 32),
        operands_(static_cast<uint4*>(portion.operands) + group() * 2 * operand_size) {
    REEL_UNROLL
    for (int i = 0; i < Held; ++i) {
      REEL_UNROLL
      for (int part = 0; part < fragments; ++part) held_[i][part] = fragment(weights, warp() + i * warps, part);
    }
    for (int chunk = warp() + Held * warps; chunk < chunks; chunk += warps) {
      REEL_UNROLL
      for (int part = 0; part < fragments; ++part) shelved(chunk, part) = fragment(weights, chunk, part);
    }
  }

  [[nodiscard]] int sequence(int share) const { return first_sequence_ + column(share); }
  [[nodiscard]] bool exists(int share) const {
    return column(share) < 8 * Tiles && unit < hidden_ && sequence(share) < batch_;
  }

  /// Publishes this thread's part of the next operand. Every thread must call it.
  void publish(const float (&values)[shares][inputs]) {
    T* operand = reinterpret_cast<T*>(operands_ + (round_ & 1) * operand_size);
    REEL_UNROLL
    for (int share = 0; share < shares; ++share) {
      REEL_UNROLL
      for (int input = 0; input < inputs; ++input) {
        const int k = input * width + unit;
        const int place = (k / chunk_length * 8 * Tiles + column(share)) * chunk_length + k % chunk_length;
        if (exists(share)) operand[place] = rounded<T>(values[share][input]);
      }
    }
    __syncthreads();
    if (threadIdx.x == 0) asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter_) : "memory");
    ++round_;
  }

  /// Synchronizes until the group's last operand is complete, and multiplies it. Every thread must call it.
  void multiply(float (&results)[shares][outputs]) {
    if (threadIdx.x == 0) {
      for (uint32_t arrived = 0; arrived < round_ * Slices;) {
        asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(arrived) : "l"(counter_) : "memory");
      }
    }
    __syncthreads();

    const uint4* operand = operands_ + ((round_ - 1) & 1) * operand_size + lane();
    float sums[outputs][Tiles][4] = {};
    uint4 columns[ahead][Tiles];
    const auto is_used = [](int i) { return (i + 1) * warps <= chunks || warp() + i * warps < chunks; };
    const auto fetch = [&](int i) {
      REEL_UNROLL
      for (int tile = 0; tile < Tiles; ++tile) {
        if (is_used(i)) columns[i % ahead][tile] = __ldcg(operand + ((warp() + i * warps) * Tiles + tile) * 32);
      }
    };
    REEL_UNROLL
    for (int i = 0; i < ahead; ++i) fetch(i);
    REEL_UNROLL
    for (int i = 0; i < chunks_per_warp; ++i) {
      if (!is_used(i)) break;
      REEL_UNROLL
      for (int part = 0; part < fragments; ++part) {
        const uint4 a = i < Held ? held_[i < Held ? i : 0][part] : shelved(warp() + i * warps, part);
        REEL_UNROLL
        for (int tile = 0; tile < Tiles; ++tile) {
          const uint4& b = columns[i % ahead][tile];
          multiply_add<T>(sums[part % outputs][tile], a, part < outputs ? b.x : b.z, part < outputs ? b.y : b.w);
        }
      }
      if (i + ahead < chunks_per_warp) fetch(i + ahead);
    }
    add_up_warps(sums, results);
  }

 private:
  static constexpr int warps = 8;
  static constexpr int width = 16 * Slices;
  /// The inner dimension goes in chunks of 64 bytes: 16 for each of the four lanes that share a row, and two products.
  /// That is not the order in which tensor cores number it, but weights and operand agree, so the sum is the same.
  static constexpr int chunk_length = 64 / sizeof(T);
  static constexpr int chunks = (inputs * width + chunk_length - 1) / chunk_length;
  static constexpr int chunks_per_warp = (chunks + warps - 1) / warps;
  static constexpr int fragments = 2 * outputs;
  static constexpr int operand_size = chunks * Tiles * 32;
  /// Enough loads in flight to cover L2's latency.
  static constexpr int ahead = 12 / Tiles < chunks_per_warp ? 12 / Tiles : chunks_per_warp;

  static int warp() { return threadIdx.x / 32; }
  static int lane() { return threadIdx.x % 32; }
  static int group() { return (blockIdx.y * gridDim.x + blockIdx.x) / Slices; }
  static int column(int share) { return share * 16 + threadIdx.x / 16; }

  // Shared memory holds each warp's sums, and then the weights that are not in registers.
  static uint4* shared() {
    extern __shared__ uint4 memory[];
    return memory;
  }
  static uint4& shelved(int chunk, int part) {
    return shared()[(warps * outputs * Tiles + (chunk - Held * warps) * fragments + part) * 32 + lane()];
  }
  /// Each pair of columns is rotated, so that neither the stores nor the loads have bank conflicts.
  static float& partial_sum(int of_warp, int output, int at_column, int row) {
    const int pair = at_column / 2;
    const int bank = (at_column % 2 * 16 + row + pair * 8) % 32;
    return reinterpret_cast<float*>(shared())[((of_warp * outputs + output) * Tiles * 4 + pair) * 32 + bank];
  }

  /// This lane's part of the weights for one product of a chunk.
  uint4 fragment(const View<const T>& weights, int chunk, int part) const {
    constexpr int per_word = 4 / sizeof(T);
    T elements[4 * per_word];
    REEL_UNROLL
    for (int i = 0; i < 4 * per_word; ++i) {
      const int word = i / per_word;
      const int row = blockIdx.x % Slices * 16 + lane() / 4 + word % 2 * 8;
      const int k = chunk * chunk_length + (lane() % 4 * 4 + part / outputs * 2 + word / 2) * per_word + i % per_word;
      float weight = 0;
      if (row < hidden_ && k % width < hidden_ && k / width < inputs) {
        weight = IsBackward ? weights(direction, k / width * hidden_ + k % width, row)
                            : weights(direction, part % outputs * hidden_ + row, k);
      }
      elements[i] = rounded<T>(weight);
    }
    uint4 words;
    memcpy(&words, elements, sizeof(words));
    return words;
  }

  static void add_up_warps(const float (&sums)[outputs][Tiles][4], float (&results)[shares][outputs]) {
    REEL_UNROLL
    for (int output = 0; output < outputs; ++output) {
      REEL_UNROLL
      for (int i = 0; i < 4 * Tiles; ++i) {
        partial_sum(warp(), output, i / 4 * 8 + lane() % 4 * 2 + i % 2, lane() / 4 + i % 4 / 2 * 8) =
            sums[output][i / 4][i % 4];
      }
    }
    __syncthreads();
    REEL_UNROLL
    for (int i = 0; i < shares * outputs; ++i) {
      float sum = 0;
      if (column(i / outputs) < 8 * Tiles) {
        REEL_UNROLL
        for (int w = 0; w < warps; ++w) sum += partial_sum(w, i % outputs, column(i / outputs), threadIdx.x % 16);
      }
      results[i / outputs][i % outputs] = sum;
    }
  }

  const int hidden_;
  const int batch_;
  const int first_sequence_;
  uint32_t* const counter_;
  uint4* const operands_;
  uint32_t round_ = 0;
  uint4 held_[Held > 0 ? Held : 1][fragments];
};

}  // namespace reel::detail::rnn
