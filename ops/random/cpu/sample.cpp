#include <algorithm>

#include "reel/backend/cpu/parallel.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/random/primitive.h"
#include "reel/tensor/layout.h"

namespace reel::detail::sampler {
namespace {

constexpr int64_t blocks_per_batch = 64;
constexpr int64_t batch_size = 4 * blocks_per_batch;

/// Separate loops of a fixed length, each of which vectorises.
REEL_VECTORIZED void fill_batch(Distribution distribution, uint64_t seed, uint64_t offset, int64_t batch,
                                float* samples) {
  uint32_t words[batch_size];
  for (int64_t i = 0; i < blocks_per_batch; ++i) {
    const PhiloxBlock block = philox(seed, offset, static_cast<uint64_t>(batch * blocks_per_batch + i));
    words[4 * i] = block.x;
    words[4 * i + 1] = block.y;
    words[4 * i + 2] = block.z;
    words[4 * i + 3] = block.w;
  }
  if (distribution == Distribution::uniform) {
    for (int64_t i = 0; i < batch_size; ++i) samples[i] = unit_interval(words[i]);
    return;
  }
  for (int64_t i = 0; i < batch_size; i += 2) {
    const Pair pair = normal_pair(words[i], words[i + 1]);
    samples[i] = pair.first;
    samples[i + 1] = pair.second;
  }
}

void fill(Distribution distribution, float* output, int64_t count, Argument seed, Argument offset) {
  cpu::parallel_for(ceil_div(count, batch_size), 16 * batch_size, [&](int64_t begin, int64_t end) {
    float samples[batch_size];
    for (int64_t batch = begin; batch < end; ++batch) {
      fill_batch(distribution, static_cast<uint64_t>(seed.integer()), static_cast<uint64_t>(offset.integer()), batch,
                 samples);
      std::copy_n(samples, std::min(batch_size, count - batch * batch_size), output + batch * batch_size);
    }
  });
}

PlanPtr build(const Node& node) {
  return make_plan(
      "cpu", 0,
      [distribution = node.core_as<Sample>().distribution, count = node.operands[0].shape().numel()](const Run& run) {
        fill(distribution, run.at<float>(0), count, run.arguments[0], run.arguments[1]);
      });
}

const Register<Sample> kernel({.name = "philox", .platform = Platform::cpu, .build = build});

}  // namespace
}  // namespace reel::detail::sampler
