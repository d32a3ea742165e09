#if REEL_WITH_CUDA
#include <cuda_runtime_api.h>
#include <reel/reel.h>

#include "reel/compiler/select/kernel.h"
#include "reel/runtime/launch.h"
#include "support/testing.h"

using namespace reel;
using namespace reel::detail;

namespace {

class SetToSeven final : public PrimitiveOf<SetToSeven> {
 public:
  [[nodiscard]] const char* name() const override { return "memset"; }
  void describe(Key& /*key*/) const override {}
  [[nodiscard]] PlanPtr prepare(Uses operands) const {
    return make_plan("cuda", 0, [bytes = static_cast<size_t>(operands[0].shape().numel())](const Run& run) {
      CHECK_EQ(cudaMemsetAsync(run.data[0], 7, bytes, static_cast<cudaStream_t>(run.stream)), cudaSuccess);
    });
  }
};

const Register<SetToSeven> kernel({.name = "test", .platform = Platform::cuda, .build = prepare_core<SetToSeven>});

}  // namespace

GPU_TEST("a replay sets the very bytes of a memset, between the work before and after it") {
  for (const int64_t start : {0, 3, 16}) {
    for (const int64_t length : {1, 4, 16, 37, 100'003}) {
      const auto body = [&](const Tensor& x) {
        const Tensor bytes = x + 1;
        launch(SetToSeven(), {writes(bytes.narrow(0, start, length))});
        return bytes * 2;
      };
      auto step = capture(body);
      for (int call = 0; call < 4; ++call) {
        const Tensor x = randint(100, {length + 40}, {.dtype = uint8});
        CHECK(equal(step(x), body(x)));
      }
      CHECK_EQ(step.replays(), 2);
    }
  }
}
#endif
