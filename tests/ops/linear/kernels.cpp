#if REEL_WITH_CUDA
#include "reel/ops/linear/cuda/matrix_helpers.h"
#include "support/testing.h"

using namespace reel;
using namespace reel::detail;

TEST_CASE("the kernels around cuBLASLt's compile, with or without a GPU") {
  for (const DType dtype : {bfloat16, float64}) {
    CHECK_EQ(SumLines({64, 37, 37}, 16, dtype, dtype).workspace_bytes(), 0);
    CHECK_GT(SumLines({4096, 64, 64}, 16, dtype, math_dtype(dtype)).workspace_bytes(), 0);
    CHECK_NOTHROW(CopyResized({3, 5, 5}, {3, 8, 8}, dtype));
    CHECK_NOTHROW(AddBias(2, 15, {3, 5, 5}, dtype));
  }
}
#endif
