#if REEL_WITH_CUDA
#include "reel/backend/cuda/function.h"

#include "reel/backend/cuda/exchange.cuh"
#include "reel/runtime/tuner.h"
#include "support/testing.h"

using namespace reel::detail;

TEST_CASE("a kernel compiles only with the parameters that the host passes") {
  const cuda::Instance set_bytes{"reel/backend/cuda/memset.cuh", "set_bytes"};
  CHECK_NOTHROW((cuda::Function<void*, int64_t, uint32_t>(set_bytes)));
  CHECK_REFUSES((cuda::Function<void*, int, uint32_t>(set_bytes)), "the host passes other arguments");
  CHECK_REFUSES((cuda::Function<const void*, int64_t, uint32_t>(set_bytes)), "the host passes other arguments");
  CHECK_REFUSES((cuda::Function<void*, int64_t>(set_bytes)), "the host passes other arguments");
}

TEST_CASE("compiling ahead lists a kernel once, and leaves its errors to whoever needs it") {
  const auto make = [] { return cuda::CompiledKernel("listed", "__global__ void listed() { misspelled(); }"); };
  {
    CompilingAhead ahead;  // NOLINT(misc-const-correctness): kernels list themselves in it
    make();
    make();
    CHECK_EQ(ahead.listed.size(), 1);
  }
  CHECK_REFUSES(make(), "misspelled");
}

TEST_CASE("the back end's helper kernels compile") {
  CHECK_NOTHROW(cuda::Function<Exchange>({"reel/backend/cuda/exchange.cuh", "exchange_bytes"}));
  CHECK_NOTHROW(cuda::Function<int64_t>({"reel/backend/cuda/stall.cuh", "stall_for"}));
  CHECK_NOTHROW((cuda::Function<void*, int>({"reel/backend/cuda/set_flag.cuh", "set_flag"})));
}
#endif
