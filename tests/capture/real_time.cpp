#include <reel/reel.h>

#include <array>
#include <cstdlib>

#include "support/testing.h"

using namespace reel;

namespace {
thread_local int64_t allocations = 0;
}

// The whole test program allocates through these.
void* operator new(size_t bytes) {
  ++allocations;
  void* const memory = std::malloc(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept { return std::malloc(bytes); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

TEST_CASE("a frozen replay on the CPU writes into the caller's buffers, and allocates nothing") {
  const DefaultDevice cpu("cpu");
  nn::Sequential model{nn::Conv1d(1, 4, 3, {.padding = 1}),
                       nn::ReLU(),
                       nn::Flatten(),
                       nn::Linear(64, 32),
                       nn::LayerNorm(32),
                       nn::GELU(),
                       nn::Linear(32, 8),
                       nn::Softmax(1)};
  nn::GRUCell cell(8, 8);
  const Tensor state = zeros({1, 8});
  std::array<float, 16> samples{};
  std::array<float, 8> processed{};
  const Tensor input = from_blob(samples.data(), {1, 1, 16}, {.device = "cpu"});
  const Tensor output = from_blob(processed.data(), {1, 8}, {.device = "cpu"});

  const NoGrad no_grad;
  auto process = capture([&](const Tensor& in, const Tensor& out) { out.copy_(state.copy_(cell(model(in), state))); },
                         {.frozen = true});
  for (int call = 0; call < 6; ++call) process(input, output);
  samples.fill(0.5F);
  const Tensor state_before = state.clone();
  const int64_t before = allocations;
  process(input, output);
  CHECK(allocations == before);
  CHECK_CLOSE(output, cell(model(input), state_before), 1e-5);
}
