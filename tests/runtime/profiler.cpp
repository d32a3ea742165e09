#include "reel/tensor/profiler.h"

#include <algorithm>

#include "reel/autograd/record.h"
#include "reel/ops/creation/creation.h"
#include "reel/tensor/system.h"
#include "support/testing.h"

using namespace reel;

DEVICE_TEST("the profiler counts each op's launches and bytes, forward and backward") {
  const Tensor x = ones({1000}, {.requires_grad = true});
  const Profiler profiler({.nvtx = true});
  const Tensor y =
      autograd::record({.name = "say \"hi\"", .inputs = {x}}, x.detach().exp().exp(),
                       [](const autograd::Backward& step) -> autograd::Grads { return {step.grad().neg()}; });
  y.sum().backward();
  (void)x.grad().to_vector<float>();

  const std::vector<ProfileRow> rows = profiler.rows();
  const auto row = [&](std::string_view op) {
    const auto found = std::find_if(rows.begin(), rows.end(), [&](const ProfileRow& each) { return each.op == op; });
    REQUIRE(found != rows.end());
    return *found;
  };
  CHECK((row("exp").calls == 2 && row("exp").bytes == 16000 && row("exp").milliseconds > 0 && !row("exp").is_backward));
  CHECK(row("say \"hi\"").is_backward);
  CHECK(profiler.table().find("backward") != std::string::npos);
  CHECK(profiler.chrome_trace().find(R"("name": "say \u0022hi\u0022")") != std::string::npos);
  const TransferCounts counts = profiler.transfers();
  CHECK((counts.to_gpu == 0 && counts.to_cpu == (x.is_cuda() ? 1 : 0) && counts.waits == counts.to_cpu));
}

DEVICE_TEST("the report names the version and each GPU") {
  CHECK(system_report().starts_with("reel " + version()));
  CHECK_REFUSES(gpu::properties(99), "cuda:99");
  if (!default_device().is_cuda()) return;
  CHECK(system_report().find(gpu::properties().name) != std::string::npos);
  CHECK(gpu::properties().free_bytes < gpu::properties().total_bytes);
}
