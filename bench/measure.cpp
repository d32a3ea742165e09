#include "measure.h"

#include <reel/reel.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <random>
#include <utility>

#include "step.h"

namespace reel::bench {
namespace {

struct Timing {
  double median;
  double spread;  ///< the slowest round over the fastest
};

/// Seven rounds of about 150 ms each, or of three calls if `brief`. A round has at least three calls, or one slow one.
/// Calls that take seconds, as on a CPU, get only the three that estimate their time.
Timing time_rounds(const std::function<void()>& work, bool brief) {
  std::array<double, 3> first{};
  for (double& time : first) time = milliseconds(work, 1);
  std::sort(first.begin(), first.end());
  const double estimate = first[1];
  if (estimate > 2000 && !brief) return {estimate, first.back() / first.front()};
  // A short call that is timed alone is mostly the wait for the device.
  const double each = estimate < 1 && !brief ? milliseconds(work, 20) : estimate;
  const int count = brief ? 3 : std::max(each > 250 ? 1 : 3, static_cast<int>(150 / each));
  std::array<double, 7> times{};
  for (double& time : times) time = milliseconds(work, count);
  std::sort(times.begin(), times.end());
  return {times[3], times.back() / times.front()};
}

std::string json_number(const Tensor& loss) {
  const auto value = loss.item<double>();
  return std::isfinite(value) ? fmt::format("{:.3f}", value) : "null";
}

Workload make_afresh(const NamedWorkload& named, bool small, const Variant& variant = {}) {
  manual_seed(0);
  empty_cache();
  Workload work = named.make(small);
  if (variant.in_float32) {
    work.autocast = false;
    work.model->to(float32);
  }
  if (variant.batch) {
    work.draw_batch = [draw = work.draw_batch, count = *variant.batch] {
      Batch batch = draw();
      for (Tensor& input : batch) input = input.slice(0, 0, count).clone();
      return batch;
    };
  }
  return work;
}

/// A workload's step after four cycles, by which its kernels are compiled and tuned.
struct WarmStep {
  Workload work;
  std::vector<Batch> batches = draw_cycle(work);
  Step step;
  std::chrono::steady_clock::time_point start;
  double first_ms = 0;
  double three_ms = 0;
  double first_replay_s = 0;  ///< until that has ended
  bool awaits_replay = true;
  std::string first_loss;

  WarmStep(const NamedWorkload& named, bool small, Mode mode, const Variant& variant = {})
      : work(make_afresh(named, small, variant)), step(work, mode) {
    Tensor loss;
    synchronize();
    start = std::chrono::steady_clock::now();
    first_ms = milliseconds([&] { loss = run_cycle(); }, 1);
    first_loss = json_number(std::exchange(loss, {}));
    three_ms = first_ms + 2 * milliseconds([&] { run_cycle(); }, 2);
    milliseconds([&] { run_cycle(); }, 1);
  }

  /// One step on each batch. Returns the last loss.
  Tensor run_cycle() {
    for (size_t i = 0; i + 1 < batches.size(); ++i) run_step(batches[i]);
    return run_step(batches.back());
  }

  Tensor run_step(const Batch& batch) {
    Tensor loss = step(batch);
    if (awaits_replay && step.replays() > 0) {
      synchronize();
      first_replay_s = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
      awaits_replay = false;
    }
    return loss;
  }
};

}  // namespace

void print_timing(const NamedWorkload& named, bool small, std::string_view mode, const Variant& variant) {
  WarmStep warm(named, small, mode_named(mode), variant);
  const auto run = [&] { warm.run_cycle(); };
  reset_peak_memory_stats();
  milliseconds(run, 1);
  const int64_t peak = memory_stats().peak_allocated;
  const Timing timing = time_rounds(run, /*brief=*/small);  // so that a small run does as many steps as its twin
  const std::string loss = json_number(warm.run_cycle());

  int64_t params = 0;
  for (const Tensor& param : warm.work.model->parameters()) params += param.numel();
  const char* unit = warm.work.cycle_length > 1 ? "cycle" : "step";
  fmt::print(R"({{"workload": "{}", "mode": "{}", "ms": {:.4f}, "spread": {:.3f}, "peak_mib": {}, "params": {}, )"
             R"("first_{}_s": {:.2f}, "three_{}s_s": {:.2f}, "first_replay_s": {:.2f}, "first_loss": {}, "loss": {}, )"
             R"("replays": {}, "device": "{}"}})"
             "\n",
             named.name, mode, timing.median / static_cast<double>(warm.work.cycle_length), timing.spread, peak >> 20,
             params, unit, warm.first_ms / 1e3, unit, warm.three_ms / 1e3, warm.first_replay_s, warm.first_loss, loss,
             warm.step.replays(), default_device());
}

void print_profile(const NamedWorkload& named, bool small, std::string_view mode, const Variant& variant) {
  WarmStep warm(named, small, mode_named(mode), variant);
  const Profiler profiler;
  warm.run_cycle();
  const int64_t steps = warm.work.cycle_length;
  fmt::print("{} in {} mode{}\n{}\n", named.name, mode, steps > 1 ? fmt::format(", {} steps", steps) : "",
             profiler.table(20));
}

void print_trace(const NamedWorkload& named, bool small, std::string_view mode, const Variant& variant) {
  WarmStep warm(named, small, mode_named(mode), variant);
  const Profiler profiler;
  warm.run_cycle();
  fmt::print("{}", profiler.chrome_trace());
}

void print_description(const NamedWorkload& named, bool small) {
  fmt::print("{} in capture mode\n{}\n", named.name, WarmStep(named, small, Mode::capture).step.describe());
}

void step_once(const NamedWorkload& named, bool small) {
  const Workload work = named.make(small);
  fmt::print("loss {:.3f}\n", Step(work, Mode::eager)(work.draw_batch()).item<double>());
}

void measure_varying_sizes(bool small) {
  const Workload work = make_afresh({"gnn", gnn}, small);
  const Batch mean = work.draw_batch();
  // Each batch is a fresh view, with up to a tenth more or fewer nodes and edges. Edges join nodes that all batches
  // have.
  const int64_t nodes = mean[0].size(0);
  const int64_t edges = mean[1].size(0);
  const Batch largest{cat({mean[0], mean[0]}), cat({mean[1], mean[1]}) % (nodes - nodes / 10),
                      cat({mean[2], mean[2]}) % (nodes - nodes / 10), cat({mean[3], mean[3]})};
  std::mt19937_64 random(0);
  for (const bool varies : {false, true}) {
    Step step(work, Mode::capture);
    const auto near = [&](int64_t count) {
      return varies ? std::uniform_int_distribution(count - count / 10, count + count / 10)(random) : count;
    };
    const auto run = [&] {
      const int64_t n = near(nodes);
      const int64_t e = near(edges);
      step({largest[0].narrow(0, 0, n), largest[1].narrow(0, 0, e), largest[2].narrow(0, 0, e),
            largest[3].narrow(0, 0, n)});
    };
    const double warm_up = milliseconds(run, 100);
    const double time = milliseconds(run, 200);
    fmt::print(R"({{"workload": "gnn", "sizes": "{}", "ms": {:.4f}, "first_100_steps_s": {:.2f}, "replays": {}}})"
               "\n",
               varies ? "varying" : "fixed", time, warm_up / 10, step.replays());
  }
}

void measure_overhead() {
  constexpr int links = 100;
  const Tensor x = randn({16});
  const Tensor w = randn({16}, {.requires_grad = true});
  const Timing timing = time_rounds(
      [&] {
        Tensor y = x;
        for (int i = 0; i < links; ++i) y = tanh(y * w);
        w.set_grad({});
        y.sum().backward();
      },
      /*brief=*/false);
  fmt::print(R"({{"workload": "overhead", "device": "{}", "us_per_op": {:.3f}, "spread": {:.3f}}})"
             "\n",
             default_device(), timing.median * 1e3 / (2 * links), timing.spread);
}

}  // namespace reel::bench
