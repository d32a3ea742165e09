#pragma once

#include "reel/backend/cuda/bits.cuh"
#include "reel/backend/cuda/signature.kernel.h"
#include "reel/backend/cuda/tile/pipeline.kernel.h"

namespace reel::detail::tile {

/// The instructions of sm_90a that the tile kernels need, but for wgmma itself, which is generated for each width.
/// Shared memory is addressed by offsets.
struct Hopper {
  static int thread() { return threadIdx.x; }
  /// The shuffle tells the compiler that a warp agrees on it.
  static int warp() { return __shfl_sync(~0U, static_cast<int>(threadIdx.x / 32), 0); }
  static int block() { return blockIdx.x; }
  static int blocks() { return gridDim.x; }
  static void await_earlier_kernels() { detail::await_earlier_kernels(); }
  static void sync_warp() { __syncwarp(); }
  static void sync_block() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
  }
  /// Among all threads of a cluster.
  static void sync_cluster() {
    __syncwarp();
    asm volatile("fence.mbarrier_init.release.cluster;\nbarrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::
                     : "memory");
  }
  /// Among the two warpgroups that multiply.
  static void sync_multipliers() { asm volatile("bar.sync 1, 256;" ::: "memory"); }
  /// Between those two, which are numbered 0 and 1. A kernel has either these or sync_multipliers().
  static void await_turn(int group) { asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory"); }
  static void pass_turn(int to_group) { asm volatile("bar.arrive %0, 256;" ::"r"(1 + to_group) : "memory"); }
  /// The value of the thread whose lane differs in those bits.
  static float exchange(float value, int bits) { return __shfl_xor_sync(~0U, value, bits); }
  static float exp2(float power) { return rough_exp2(power); }
  static float log2(float value) { return __log2f(value); }
  static float reciprocal(float value) { return __fdividef(1, value); }
  /// It passes over a NaN.
  static float larger(float first, float second) { return fmaxf(first, second); }
  static bool is_elected() {
    uint32_t chosen;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(chosen));
    return chosen != 0;
  }
  static void shed_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 40;"); }
  static void claim_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 232;"); }

  static uint32_t shared_memory() {
    extern __shared__ char memory[];
    return static_cast<uint32_t>(__cvta_generic_to_shared(memory));
  }
  /// The fence keeps the compiler from putting this off until the pair is used.
  template <class T>
  static Pair<T> rounded(float first, float second) {
    if constexpr (is_half_type<T>) {
      uint32_t bits = rounded_pair<T>(first, second);
      asm volatile("" : "+r"(bits));
      return bits_as<Pair<T>>(bits);
    } else {
      return {first, second};
    }
  }
  static void store_pair(uint32_t to, Pair<float> pair) {
    asm volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(to), "f"(pair.at[0]), "f"(pair.at[1]) : "memory");
  }
  static void store_float(uint32_t to, float value) {
    asm volatile("st.shared.f32 [%0], %1;" ::"r"(to), "f"(value) : "memory");
  }
  static float load_float(uint32_t from) {
    float value;
    asm volatile("ld.shared.f32 %0, [%1];" : "=f"(value) : "r"(from) : "memory");
    return value;
  }
  /// Four matrices of 8 by 8 halves. Each thread names one row, and has two neighbours of each matrix.
  static void load_matrices(uint32_t* words, uint32_t row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(row)
                 : "memory");
  }
  static void store_matrices(uint32_t row, const uint32_t* words) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(words[0]),
                 "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
  }
  /// Of one such matrix.
  static uint32_t transposed(uint32_t word) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(word));
    return word;
  }
  static Chunk load_chunk(uint32_t from) {
    Chunk chunk;
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(chunk.word[0]), "=r"(chunk.word[1]), "=r"(chunk.word[2]), "=r"(chunk.word[3])
                 : "r"(from)
                 : "memory");
    return chunk;
  }

  static void set_up(uint32_t barrier, uint32_t arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
  }
  static void arrive(uint32_t barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
  }
  /// At that barrier of the cluster's block number `rank`.
  static void arrive_in_block(uint32_t barrier, uint32_t rank) {
    asm volatile(
        "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [there]; "
        "}" ::"r"(barrier),
        "r"(rank)
        : "memory");
  }
  /// Into that block of the cluster, whose barrier counts the bytes. It needs no fence.
  static void store_in_block(uint32_t to, float value, uint32_t barrier, uint32_t rank) {
    asm volatile(
        "{ .reg .b32 there, counted; mapa.shared::cluster.u32 there, %0, %3; mapa.shared::cluster.u32 counted, %2, "
        "%3;\n"
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [there], %1, [counted]; }" ::"r"(to),
        "r"(bits_as<uint32_t>(value)), "r"(barrier), "r"(rank)
        : "memory");
  }
  static void arrive_expecting(uint32_t barrier, uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
  }
  /// Until the phase of that parity has ended. Each try sleeps for a while; a wait that has lasted for minutes traps.
  static void wait(uint32_t barrier, uint32_t parity) {
    asm volatile(
        "{ .reg .pred p; .reg .u32 tries; mov.u32 tries, 0;\n"
        "RETRY: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra PASSED;\n"
        "add.u32 tries, tries, 1; setp.lt.u32 p, tries, 0x10000000; @p bra RETRY; trap;\n"
        "PASSED: }" ::"r"(barrier),
        "r"(parity)
        : "memory");
  }

  static void copy_box(uint32_t to, const TensorMap& map, uint32_t barrier, int element, int tap, int line) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5}], [%2];" ::
            "r"(to),
        "l"(&map), "r"(barrier), "r"(element), "r"(tap), "r"(line)
        : "memory");
  }
  static void copy_rows(uint32_t to, const TensorMap& map, uint32_t barrier, int row, int head, int item) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {0, %3, %4, %5}], [%2];" ::"r"(to),
        "l"(&map), "r"(barrier), "r"(row), "r"(head), "r"(item)
        : "memory");
  }
  static void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }
  /// What the warp has stored in shared memory.
  static void show_to_copy_engine() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncwarp();
  }
  static void store_rows(const TensorMap& map, uint32_t from, int row, int head, int item) {
    asm volatile(
        "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {0, %2, %3, %4}], [%1];\n"
        "cp.async.bulk.commit_group;" ::"l"(&map),
        "r"(from), "r"(row), "r"(head), "r"(item)
        : "memory");
  }
  /// Until this thread's stores have read their shared memory.
  static void await_stores() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }
  static void copy_bytes(uint32_t to, const void* from, uint32_t bytes, uint32_t barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(barrier)
                 : "memory");
  }
  /// Both blocks of the cluster get the box at that address, and count it at that barrier.
  static void copy_box_to_pair(uint32_t to, const TensorMap& map, uint32_t barrier, int element, int tap, int line) {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1, {%3, %4, %5}], [%2], %6;" ::"r"(to),
        "l"(&map), "r"(barrier), "r"(element), "r"(tap), "r"(line), "h"(uint16_t{0b11})
        : "memory");
  }
  /// One tap of the patches from that corner on.
  static void copy_patches(uint32_t to, const TensorMap& map, uint32_t barrier, int channel, const Corner& corner,
                           const TapOffset& offset) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
        "l"(&map), "r"(barrier), "r"(channel), "r"(corner.x), "r"(corner.y), "r"(corner.image),
        "h"(static_cast<uint16_t>(offset.across)), "h"(static_cast<uint16_t>(offset.down))
        : "memory");
  }

  static void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
  static void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
  template <int Pending>
  static void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
  }
  /// Keeps the compiler from moving a use of an accumulator across the products that write to it.
  static void fence(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
};

}  // namespace reel::detail::tile
