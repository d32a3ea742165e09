#include <curand_kernel.h>

#include "reel/ops/random/cuda/curand.h"

namespace reel::detail::sampler {
namespace {

/// Each thread makes one Philox block, and stores its four samples at once where it can.
template <Distribution distribution>
__global__ void fill(float* output, int64_t count, Argument seed, Argument offset) {
  const int64_t block = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const int64_t rest = count - 4 * block;
  if (rest <= 0) return;
  curandStatePhilox4_32_10_t state;
  // An offset is a multiple of four. Saying so lets the compiler drop the second block that cuRAND prepares.
  curand_init(seed.integer(), block, offset.integer() & ~int64_t{3}, &state);
  const uint4 words = curand4(&state);
  const Pair low = sample<distribution>(words.x, words.y);
  const Pair high = sample<distribution>(words.z, words.w);

  float* place = output + 4 * block;
  if (rest >= 4 && reinterpret_cast<uintptr_t>(output) % sizeof(float4) == 0) {
    *reinterpret_cast<float4*>(place) = {low.first, low.second, high.first, high.second};
    return;
  }
  place[0] = low.first;
  if (rest > 1) place[1] = low.second;
  if (rest > 2) place[2] = high.first;
  if (rest > 3) place[3] = high.second;
}

}  // namespace

cudaError_t fill_on_gpu(Distribution distribution, float* output, int64_t count, Argument seed, Argument offset,
                        cudaStream_t stream) {
  constexpr int threads = 256;
  const auto blocks = static_cast<unsigned>((count + 4 * threads - 1) / (4 * threads));
  void* parameters[] = {&output, &count, &seed, &offset};
  const auto kernel = distribution == Distribution::normal ? fill<Distribution::normal> : fill<Distribution::uniform>;
  return cudaLaunchKernel(kernel, blocks, threads, parameters, 0, stream);
}

}  // namespace reel::detail::sampler
