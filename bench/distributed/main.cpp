// What DataParallel adds to a step, on as many ranks as the launcher starts.
#include <reel/distributed.h>

#include <algorithm>

#include "../command_line.h"
#include "../step.h"

namespace reel::bench {
namespace {

void compare(const NamedWorkload& named, bool small, const distributed::World& world) {
  const Workload work = named.make(small);
  if (work.optimizer == Rule::inference) throw Error(fmt::format("{} has no gradients to average", named.name));
  const std::vector<Batch> batches = draw_cycle(work);
  for (const char* mode : {"eager", "capture"}) {
    Step step(work, mode_named(mode));
    const auto run_cycle = [&] {
      for (const Batch& batch : batches) step(batch);
    };
    const auto measure = [&] {
      milliseconds(run_cycle, 4);
      return milliseconds(run_cycle, 10) / static_cast<double>(work.cycle_length);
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
    fmt::print("{}, {}, {} ranks: {:.2f} ms alone, {:.2f} ms with DataParallel ({:+.1f}%)\n", named.name, mode,
               world.size(), alone[1], together[1], 100 * (together[1] / alone[1] - 1));
  }
}

}  // namespace
}  // namespace reel::bench

int main(int argc, char** argv) try {
  const reel::bench::Settings settings = reel::bench::parse_distributed_command_line(argc, argv);
  const reel::distributed::World world;
  for (const auto& named : settings.workloads) reel::bench::compare(named, settings.small, world);
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
