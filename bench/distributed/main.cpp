// What DataParallel adds to a resnet50 step, on as many ranks as the launcher starts.
#include <reel/distributed.h>

#include <algorithm>

#include "../step.h"

using namespace reel;

int main() try {
  const distributed::World world;
  const bench::Workload work = bench::resnet50();
  const std::vector<Tensor> batch = work.draw_batch();
  for (const char* mode : {"eager", "capture"}) {
    const bench::Step step = bench::make_step(work, mode);
    const auto measure = [&] {
      bench::milliseconds([&] { step(batch); }, 4);
      return bench::milliseconds([&] { step(batch); }, 10);
    };
    // They take turns, so that both meet the same temperatures and clocks.
    std::vector<double> alone;
    std::vector<double> together;
    for (int round = 0; round < 3; ++round) {
      alone.push_back(measure());
      const distributed::DataParallel parallel(*work.model, world);
      together.push_back(measure());
    }
    std::sort(alone.begin(), alone.end());
    std::sort(together.begin(), together.end());
    if (world.rank() != 0) continue;
    fmt::print("resnet50, {}, {} ranks: {:.2f} ms alone, {:.2f} ms with DataParallel ({:+.1f}%)\n", mode, world.size(),
               alone[1], together[1], 100 * (together[1] / alone[1] - 1));
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
