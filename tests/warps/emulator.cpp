#include "emulator.h"

#include <ucontext.h>

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <vector>

namespace reel::testing::warps {
namespace {

constexpr size_t stack_bytes = 64 << 10;

struct Barrier {
  unsigned arrived = 0;
  unsigned phase = 0;
};

struct Warp {
  Barrier barrier;
  std::array<Registers, 32> registers{};
};

struct Thread {
  [[nodiscard]] bool can_run() const { return !has_ended && (awaited == nullptr || awaited->phase != phase); }

  ucontext_t context{};
  std::unique_ptr<std::byte[]> stack = std::make_unique_for_overwrite<std::byte[]>(stack_bytes);
  const Barrier* awaited = nullptr;
  unsigned phase = 0;  ///< in which it arrived there
  bool has_ended = false;
};

class Block {
 public:
  Block(unsigned size, const std::function<void()>& kernel) : kernel_(kernel), threads_(size), warps_(size / 32) {}

  void run(bool last_warp_first) {
    running = this;
    for (Thread& thread : threads_) restart(thread);
    for (bool has_moved = true; has_moved;) {
      has_moved = false;
      for (unsigned w = 0; w < warps_.size(); ++w) {
        while (advance(last_warp_first ? warps_.size() - 1 - w : w)) has_moved = true;
      }
    }
    if (!std::ranges::all_of(threads_, &Thread::has_ended)) throw std::runtime_error("the kernel hangs");
  }

  void sync_all() { wait(barrier_, threads_.size()); }
  void sync_warp() { wait(own_warp().barrier, 32); }
  Warp& own_warp() { return warps_[place.thread.x / 32]; }

  static inline Block* running = nullptr;
  Place place;

 private:
  static void enter() {
    running->kernel_();
    running->threads_[running->place.thread.x].has_ended = true;
  }

  void restart(Thread& thread) {
    thread.awaited = nullptr;
    thread.has_ended = false;
    getcontext(&thread.context);
    thread.context.uc_stack.ss_sp = thread.stack.get();
    thread.context.uc_stack.ss_size = stack_bytes;
    thread.context.uc_link = &scheduler_;
    makecontext(&thread.context, enter, 0);
  }

  /// Takes each lane to its next barrier. Returns whether any could move.
  bool advance(unsigned warp) {
    bool has_moved = false;
    for (place.thread.x = 32 * warp; place.thread.x < 32 * warp + 32; ++place.thread.x) {
      if (!threads_[place.thread.x].can_run()) continue;
      swapcontext(&scheduler_, &threads_[place.thread.x].context);
      has_moved = true;
    }
    return has_moved;
  }

  void wait(Barrier& barrier, unsigned members) {
    Thread& thread = threads_[place.thread.x];
    thread.awaited = &barrier;
    thread.phase = barrier.phase;
    if (++barrier.arrived == members) barrier = {.phase = barrier.phase + 1};
    swapcontext(&thread.context, &scheduler_);
  }

  const std::function<void()>& kernel_;
  std::vector<Thread> threads_;
  std::vector<Warp> warps_;
  Barrier barrier_;
  ucontext_t scheduler_{};
};

}  // namespace

const Place& place() { return Block::running->place; }

void launch(Index blocks, unsigned threads, const std::function<void()>& kernel, std::span<std::byte> shared) {
  Block block(threads, kernel);
  for (unsigned i = 0; i < blocks.x * blocks.y; ++i) {
    block.place = {.thread = {}, .block = {i % blocks.x, i / blocks.x}, .blocks = blocks};
    std::ranges::fill(shared, std::byte{0xff});
    block.run(i % 2 == 1);
  }
}

void sync_block() { Block::running->sync_all(); }
void sync_warp() { Block::running->sync_warp(); }

std::array<Registers, 32> gather_lanes(const Registers& mine) {
  Warp& warp = Block::running->own_warp();
  warp.registers[place().thread.x % 32] = mine;
  sync_warp();
  const std::array<Registers, 32> all = warp.registers;
  sync_warp();
  return all;
}

}  // namespace reel::testing::warps
