#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>

// CUDA's threads, warps and blocks, as coroutines of the calling thread. A warp runs as far as it can before the next
// one starts, and blocks differ in which goes first, so a missing barrier gives a wrong result.
namespace reel::testing::warps {

struct Index {
  unsigned x = 0;
  unsigned y = 0;
};

struct Place {
  Index thread;
  Index block;
  Index blocks;
};

/// That of the running thread.
const Place& place();

/// Runs `kernel` on all threads of each block. `shared` is filled with NaN before each. It throws std::runtime_error if
/// threads wait at a barrier that others never reach.
void launch(Index blocks, unsigned threads, const std::function<void()>& kernel, std::span<std::byte> shared = {});

void sync_block();
void sync_warp();

using Registers = std::array<uint32_t, 6>;
/// Those of all lanes of the warp.
std::array<Registers, 32> gather_lanes(const Registers& mine);

}  // namespace reel::testing::warps
