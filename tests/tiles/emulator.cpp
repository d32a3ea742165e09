#include "emulator.h"

#include <atomic>
#include <chrono>
#include <cmath>
#include <utility>

namespace reel::testing {
namespace {

using namespace detail;
using tile::line_bytes;
using Task = std::function<void()>;

struct Barrier {
  uint32_t arrivals;
  int64_t awaited;
  int64_t bytes = 0;
  uint32_t parity = 0;
  std::vector<Task> copies{};  ///< done once someone waits for them
};

struct BlockState {
  BlockState(int its_number, int block_count, size_t bytes)
      : number(its_number), count(block_count), memory(bytes, std::byte{0xff}) {
    for (int w = 0; w < tile::threads / 32; ++w) warps.emplace_back(32);
  }

  int number;
  int count;
  std::vector<std::byte> memory;
  std::barrier<> all{tile::threads};
  std::barrier<> multipliers{tile::threads - 128};
  std::array<std::barrier<>, 2> turns{std::barrier<>(tile::threads - 128), std::barrier<>(tile::threads - 128)};
  std::deque<std::barrier<>> warps{};
  std::array<float, tile::threads> exchanged{};
  std::array<std::array<BFloat16, 8>, tile::threads> factors{};  ///< of a product from registers
  std::map<uint32_t, Barrier> barriers{};
  std::atomic<int> running = tile::threads;
};

struct ClusterState {
  explicit ClusterState(int size) : all(size * tile::threads) {}

  void change(Barrier& barrier, int64_t arrivals, int64_t bytes) {
    barrier.awaited -= arrivals;
    barrier.bytes += bytes;
    if (barrier.awaited == 0 && barrier.bytes == 0) {
      barrier.awaited = barrier.arrivals;
      barrier.parity ^= 1;
    }
    changed.notify_all();
  }

  std::deque<BlockState> blocks;
  std::barrier<> all;
  std::mutex mutex;
  std::condition_variable changed;
};

struct ThreadState {
  int number;
  std::vector<Task> stores{};
  std::vector<Task> open{};
  std::deque<std::vector<Task>> committed{};
};

ClusterState* this_cluster = nullptr;
thread_local BlockState* this_block = nullptr;
thread_local ThreadState* this_thread = nullptr;
std::atomic<bool> failed = false;

uint32_t swizzled(uint32_t address) { return address ^ (address / line_bytes % 8 * tile::chunk_bytes); }

}  // namespace

void Emulator::launch(int block_count, int shared_bytes, const std::function<void()>& kernel, int cluster_size) {
  failed = false;
  for (int first = 0; first < block_count; first += cluster_size) {
    ClusterState cluster(cluster_size);
    for (int rank = 0; rank < cluster_size; ++rank)
      cluster.blocks.emplace_back(first + rank, block_count, shared_memory() + shared_bytes);
    this_cluster = &cluster;
    std::vector<std::jthread> threads;
    for (int t = 0; t < cluster_size * tile::threads; ++t) {
      threads.emplace_back([&kernel, t] {
        ThreadState own{t % tile::threads};
        this_thread = &own;
        this_block = &this_cluster->blocks[t / tile::threads];
        kernel();
        --this_block->running;
        this_thread = nullptr;
      });
    }
    threads.clear();
    this_cluster = nullptr;
  }
}

bool Emulator::has_failed() { return failed; }
int Emulator::thread() { return this_thread->number; }
int Emulator::block() { return this_block->number; }
int Emulator::blocks() { return this_block->count; }
void Emulator::sync_warp() { this_block->warps[warp()].arrive_and_wait(); }
void Emulator::sync_block() { this_block->all.arrive_and_wait(); }
void Emulator::sync_cluster() { this_cluster->all.arrive_and_wait(); }
void Emulator::sync_multipliers() { this_block->multipliers.arrive_and_wait(); }
void Emulator::await_turn(int group) { this_block->turns.at(group).arrive_and_wait(); }
void Emulator::pass_turn(int to_group) { (void)this_block->turns.at(to_group).arrive(); }

float Emulator::exchange(float value, int bits) {
  this_block->exchanged[thread()] = value;
  sync_warp();
  const float other = this_block->exchanged[thread() ^ bits];
  sync_warp();
  return other;
}

float Emulator::load_float(uint32_t from) {
  float value = 0;
  std::memcpy(&value, shared(from, sizeof(value)), sizeof(value));
  return value;
}

std::byte* Emulator::shared(uint32_t address, size_t bytes) {
  const bool is_valid = address % bytes == 0 && address + bytes <= this_block->memory.size();
  if (!is_valid) failed = true;
  return this_block->memory.data() + (is_valid ? address : 0);
}

tile::Chunk Emulator::load_chunk(uint32_t from) {
  tile::Chunk chunk{};
  std::memcpy(&chunk, shared(from, sizeof(chunk)), sizeof(chunk));
  return chunk;
}

std::byte* Emulator::word_of_matrix(uint32_t row, int matrix) {
  const int lane = thread() % 32;
  const auto named = bits_as<uint32_t>(exchange(bits_as<float>(row), lane ^ (8 * matrix + lane / 4)));
  return shared(named, tile::chunk_bytes) + lane % 4 * sizeof(uint32_t);
}

void Emulator::load_matrices(uint32_t* words, uint32_t row) {
  for (int i = 0; i < 4; ++i) std::memcpy(words + i, word_of_matrix(row, i), sizeof(uint32_t));
}

void Emulator::store_matrices(uint32_t row, const uint32_t* words) {
  for (int i = 0; i < 4; ++i) std::memcpy(word_of_matrix(row, i), words + i, sizeof(uint32_t));
}

uint32_t Emulator::transposed(uint32_t word) {
  const int lane = thread() % 32;
  const int row = lane / 4;
  const auto element = [&](int column) {
    const auto pair = bits_as<uint32_t>(exchange(bits_as<float>(word), lane ^ (4 * column + row / 2)));
    return pair >> (row % 2 * 16) & 0xffff;
  };
  const uint32_t first = element(lane % 4 * 2);
  return first | element(lane % 4 * 2 + 1) << 16;
}

void Emulator::set_up(uint32_t barrier, uint32_t arrivals) {
  shared(barrier, sizeof(uint64_t));
  this_block->barriers[barrier] = {arrivals, arrivals};
}

void Emulator::arrive_expecting(uint32_t barrier, uint32_t bytes) {
  const std::scoped_lock lock(this_cluster->mutex);
  this_cluster->change(this_block->barriers.at(barrier), 1, bytes);
}

void Emulator::arrive_in_block(uint32_t barrier, int rank) {
  const std::scoped_lock lock(this_cluster->mutex);
  BlockState& target = this_cluster->blocks.at(rank);
  if (target.running == 0) failed = true;
  this_cluster->change(target.barriers.at(barrier), 1, 0);
}

void Emulator::wait(uint32_t barrier, uint32_t parity) {
  std::unique_lock lock(this_cluster->mutex);
  Barrier& state = this_block->barriers.at(barrier);
  const auto has_passed = [&] {
    for (const Task& copy : state.parity == parity ? std::exchange(state.copies, {}) : std::vector<Task>()) copy();
    return state.parity != parity || failed;
  };
  if (!this_cluster->changed.wait_for(lock, std::chrono::seconds(60), has_passed)) failed = true;
}

void Emulator::copy(uint32_t to, const EmulatedMap& map, uint32_t barrier, const std::array<int, 6>& coordinates,
                    bool to_pair) {
  const std::scoped_lock lock(this_cluster->mutex);
  const int bytes = map.box_lines * line_bytes;
  if (to % 1024 != 0 || map.box_lines > 256 || to + bytes > this_block->memory.size()) {
    failed = true;
    return;
  }
  for (BlockState& target : this_cluster->blocks) {
    if (&target != this_block && !to_pair) continue;
    std::memset(&target.memory[to], 0xff, bytes);
    Barrier& state = target.barriers.at(barrier);
    state.copies.emplace_back([=, &map, &state] {
      for (int byte = 0; byte < bytes; byte += element_bytes) {
        const float value = map.at(coordinates, byte / line_bytes, byte % line_bytes / element_bytes);
        const BFloat16 half(value);
        std::memcpy(shared(swizzled(to + byte), element_bytes),
                    element_bytes == 2 ? static_cast<const void*>(&half) : &value, element_bytes);
      }
      this_cluster->change(state, 0, -bytes);
    });
  }
  this_cluster->changed.notify_all();
}

void Emulator::copy_bytes(uint32_t to, const void* from, uint32_t bytes, uint32_t barrier) {
  const std::scoped_lock lock(this_cluster->mutex);
  if ((to | bytes | reinterpret_cast<uintptr_t>(from)) % 16 != 0 || to + bytes > this_block->memory.size()) {
    failed = true;
    return;
  }
  std::byte* const target = &this_block->memory[to];
  std::memset(target, 0xff, bytes);
  Barrier& state = this_block->barriers.at(barrier);
  state.copies.emplace_back([=, &state] {
    std::memcpy(target, from, bytes);
    this_cluster->change(state, 0, -int64_t{bytes});
  });
  this_cluster->changed.notify_all();
}

void Emulator::store_rows(const EmulatedMap& map, uint32_t from, int row, int head, int item) {
  if (from % 1024 != 0) failed = true;
  this_thread->stores.emplace_back([=, &map] {
    for (int byte = 0; byte < map.box_lines * line_bytes; byte += 2) {
      BFloat16 value;
      std::memcpy(static_cast<void*>(&value), shared(swizzled(from + byte), 2), 2);
      map.put({row, head, item}, byte / line_bytes, byte % line_bytes / 2, value);
    }
  });
}

void Emulator::await_stores() {
  for (const Task& store : std::exchange(this_thread->stores, {})) store();
}

float Emulator::element(uint64_t descriptor, bool is_transposed, int line, int depth) {
  const auto field = [&](int first_bit) { return static_cast<uint32_t>(descriptor >> first_bit & 0x3fff) * 16; };
  if (descriptor >> 62 != 1) failed = true;
  const uint32_t offset = is_transposed
                              ? line / 64 * field(16) + line % 64 * 2 + depth / 8 * field(32) + depth % 8 * line_bytes
                              : line / 8 * field(32) + line % 8 * line_bytes + depth * element_bytes;
  uint32_t bits = 0;
  std::memcpy(&bits, shared(swizzled(field(0) + offset), element_bytes), element_bytes);
  return bits_as<float>(element_bytes == 2 ? bits << 16 : bits);
}

void Emulator::add_products(float* sums, int columns, const std::array<float, 2>& rows, uint64_t b,
                            bool is_b_transposed, int depth) {
  for (int i = 0; i < columns / 4; ++i) {
    const float other = element(b, is_b_transposed, i / 2 * 8 + thread() % 4 * 2 + i % 2, depth);
    for (int half = 0; half < 2; ++half) sums[i / 2 * 4 + 2 * half + i % 2] += rows[half] * other;
  }
}

void Emulator::multiply(float* sums, int columns, uint64_t a, uint64_t b, bool is_a_transposed, bool is_b_transposed) {
  this_thread->open.emplace_back([=] {
    const int row = warp() % 4 * 16 + thread() % 32 / 4;
    for (int depth = 0; depth < 32 / element_bytes; ++depth) {
      add_products(sums, columns,
                   {element(a, is_a_transposed, row, depth), element(a, is_a_transposed, row + 8, depth)}, b,
                   is_b_transposed, depth);
    }
  });
}

void Emulator::multiply(float* sums, int columns, const uint32_t* a, uint64_t b, bool adds, bool is_b_transposed) {
  this_thread->open.emplace_back([=] {
    // Four threads have a row between them.
    sync_warp();
    std::memcpy(static_cast<void*>(this_block->factors[thread()].data()), a, 4 * sizeof(uint32_t));
    sync_warp();
    if (!adds) std::fill_n(sums, columns / 2, 0.0F);
    for (int depth = 0; depth < 16; ++depth) {
      const BFloat16* upper = &this_block->factors[thread() / 4 * 4 + depth % 8 / 2][depth / 8 * 4 + depth % 2];
      add_products(sums, columns, {upper[0], upper[2]}, b, is_b_transposed, depth);
    }
  });
}

void Emulator::commit_products() { this_thread->committed.push_back(std::exchange(this_thread->open, {})); }

void Emulator::finish_products(size_t pending) {
  for (auto& groups = this_thread->committed; groups.size() > pending; groups.pop_front()) {
    for (const Task& product : groups.front()) product();
  }
  sync_warp();
}

}  // namespace reel::testing
