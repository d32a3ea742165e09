#pragma once

#include <barrier>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "reel/backend/cuda/tile/pipeline.kernel.h"

// Hopper's instructions as the PTX manual describes them, for one cluster at a time, with a thread for each of its
// threads. Copies and products happen as late as the manual allows, and memory that is being copied to holds NaN
// meanwhile, so a missing wait gives a wrong result.
namespace reel::testing {

/// What a tensor map describes.
struct EmulatedMap {
  int box_lines;
  /// An element of line `line` of a box with these coordinates.
  std::function<float(const std::array<int, 6>& coordinates, int line, int element)> at;
  /// The same element, for a box that is stored.
  std::function<void(const std::array<int, 6>& coordinates, int line, int element, float value)> put{};
};

class Emulator {
 public:
  /// Runs `kernel` on all threads of each block.
  static void launch(int block_count, int shared_bytes, const std::function<void()>& kernel, int cluster_size = 1);
  /// Whether a wait has timed out, or an instruction was misused.
  static bool has_failed();

  static int thread();
  static int warp() { return thread() / 32; }
  static int block();
  static int blocks();
  static void await_earlier_kernels() {}
  static void sync_warp();
  static void sync_block();
  static void sync_cluster();
  static void sync_multipliers();
  static void await_turn(int group);
  static void pass_turn(int to_group);
  static float exchange(float value, int bits);
  static float exp2(float power) { return std::exp2(power); }
  static float log2(float value) { return std::log2(value); }
  static float reciprocal(float value) { return 1 / value; }
  static float larger(float first, float second) { return std::fmax(first, second); }
  static bool is_elected() { return thread() % 32 == 0; }
  static void shed_registers() {}
  static void claim_registers() {}

  static uint32_t shared_memory() { return 16; }
  template <class T>
  static detail::tile::Pair<T> rounded(float first, float second) {
    return {T(first), T(second)};
  }
  static void store_pair(uint32_t to, detail::tile::Pair<float> pair) {
    std::memcpy(shared(to, sizeof(pair)), &pair, sizeof(pair));
  }
  static void store_float(uint32_t to, float value) { std::memcpy(shared(to, sizeof(value)), &value, sizeof(value)); }
  static float load_float(uint32_t from);
  static void load_matrices(uint32_t* words, uint32_t row);
  static void store_matrices(uint32_t row, const uint32_t* words);
  static uint32_t transposed(uint32_t word);
  static detail::tile::Chunk load_chunk(uint32_t from);

  static void set_up(uint32_t barrier, uint32_t arrivals);
  static void arrive(uint32_t barrier) { arrive_expecting(barrier, 0); }
  static void arrive_in_block(uint32_t barrier, int rank);
  static void arrive_expecting(uint32_t barrier, uint32_t bytes);
  static void wait(uint32_t barrier, uint32_t parity);

  static void copy_box(uint32_t to, const EmulatedMap& map, uint32_t barrier, int element, int tap, int line) {
    copy(to, map, barrier, {element, tap, line});
  }
  static void copy_rows(uint32_t to, const EmulatedMap& map, uint32_t barrier, int row, int head, int item) {
    copy(to, map, barrier, {row, head, item});
  }
  static void prefetch_map(const EmulatedMap& /*map*/) {}
  static void show_to_copy_engine() { sync_warp(); }
  static void store_rows(const EmulatedMap& map, uint32_t from, int row, int head, int item);
  static void await_stores();
  static void copy_bytes(uint32_t to, const void* from, uint32_t bytes, uint32_t barrier);
  static void copy_box_to_pair(uint32_t to, const EmulatedMap& map, uint32_t barrier, int element, int tap, int line) {
    copy(to, map, barrier, {element, tap, line}, /*to_pair=*/true);
  }
  static void copy_patches(uint32_t to, const EmulatedMap& map, uint32_t barrier, int channel,
                           const detail::tile::Corner& corner, const detail::tile::TapOffset& offset) {
    copy(to, map, barrier, {channel, corner.x, corner.y, corner.image, offset.across, offset.down});
  }

  static void begin_products() {}
  static void multiply(float* sums, int columns, uint64_t a, uint64_t b, bool is_a_transposed, bool is_b_transposed);
  /// `a` is this thread's four registers of bfloat16. Unless it `adds`, the sums start from zero.
  static void multiply(float* sums, int columns, const uint32_t* a, uint64_t b, bool adds, bool is_b_transposed);
  static void commit_products();
  template <int Pending>
  static void await_products() {
    finish_products(Pending);
  }
  static void fence(float& /*sum*/) {}

  /// 2 for bfloat16, 4 for TF32.
  static inline int element_bytes = 2;

 private:
  static std::byte* shared(uint32_t address, size_t bytes);
  /// This thread's word of one of the four matrices whose rows its warp names.
  static std::byte* word_of_matrix(uint32_t row, int matrix);
  static float element(uint64_t descriptor, bool is_transposed, int line, int depth);
  /// `rows` are the elements of this thread's two rows at that depth.
  static void add_products(float* sums, int columns, const std::array<float, 2>& rows, uint64_t b, bool is_b_transposed,
                           int depth);
  static void copy(uint32_t to, const EmulatedMap& map, uint32_t barrier, const std::array<int, 6>& coordinates,
                   bool to_pair = false);
  static void finish_products(size_t pending);
};

}  // namespace reel::testing
