#include <reel/reel.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "ops.h"
#include "scaling.h"
#include "step.h"

namespace reel::bench {
namespace {

constexpr const char* usage =
    R"(usage: reel-bench [WORKLOAD...] [--modes eager,capture] [--device cpu|cuda] [--profile] [--deterministic]
       reel-bench overhead [--device cpu|cuda]
       reel-bench verify [WORKLOAD...] [--device cpu|cuda]
       reel-bench digest [WORKLOAD...] [--device cpu|cuda] [--steps N]
       reel-bench scaling [--device cpu|cuda]
       reel-bench once WORKLOAD
       reel-bench ops --help

Times training steps, and prints one JSON line for each workload and mode. bench/compare runs PyTorch beside it.
The workloads are mlp, lenet, alexnet, wrn16_10, resnet50, lstm_lm, gru_ctc and gpt2; by default all of them.

  --profile   lists the costliest ops of a step instead of timing it
  verify      checks that 20 captured steps, without fusion, give the very weights of 20 eager ones
  digest      hashes the weights after 5 deterministic steps, or N; two processes must print the same
  scaling     times a tape and recurrent layers at lengths that grow tenfold
  once        does a single eager step and exits, so that `time` shows the cost of starting
  overhead    times forward and backward through a chain of tanh(y * w) on 16 elements, per op
)";

struct Timing {
  double median;
  double spread;  ///< the slowest round over the fastest
};

/// Seven rounds of about 150 ms each.
Timing time_rounds(const std::function<void()>& work) {
  const int count = std::max(3, static_cast<int>(150 / milliseconds(work, 3)));
  std::array<double, 7> times{};
  for (double& time : times) time = milliseconds(work, count);
  std::sort(times.begin(), times.end());
  return {times[3], times.back() / times.front()};
}

void measure(const NamedWorkload& named, const std::string& mode, bool profiles) {
  manual_seed(0);
  empty_cache();
  const Workload work = named.make();
  const std::vector<Tensor> batch = work.draw_batch();
  const Step step = make_step(work, mode);
  const auto run = [&] { step(batch); };

  const double first_ms = milliseconds(run, 1);
  // A captured step is recorded in its second call, and replayed in its third.
  const double three_ms = first_ms + 2 * milliseconds(run, 2);
  milliseconds(run, 1);
  if (profiles) {
    const Profiler profiler;
    run();
    fmt::print("{} in {} mode\n{}\n", named.name, mode, profiler.table(16));
    return;
  }
  reset_peak_memory_stats();
  milliseconds(run, 1);
  const int64_t peak = memory_stats().peak_allocated;
  const Timing timing = time_rounds(run);
  const auto loss = step(batch).item<double>();
  fmt::print(
      R"({{"workload": "{}", "mode": "{}", "ms": {:.4f}, "spread": {:.3f}, "peak_mib": {}, "first_step_s": {:.2f}, "three_steps_s": {:.2f}, "loss": {}}})"
      "\n",
      named.name, mode, timing.median, timing.spread, peak >> 20, first_ms / 1e3, three_ms / 1e3,
      std::isfinite(loss) ? fmt::format("{:.3f}", loss) : "null");
}

/// Whether 20 steps, each with a fresh batch, leave the very same weights captured as they do eagerly.
bool verify(const NamedWorkload& named) {
  use_deterministic_algorithms(true);
  const auto train = [&](int64_t max_recordings, int64_t& replays) {
    manual_seed(0);
    const Workload work = named.make();
    auto step = capture(make_step(work, "eager"), {.max_recordings = max_recordings, .fuse = false});
    for (int i = 0; i < 20; ++i) step(work.fresh_batch());
    replays = step.replays();
    return work.model->state_dict();
  };
  int64_t replays = 0;
  const StateDict eager = train(0, replays);
  const StateDict captured = train(1, replays);
  const bool is_same = std::all_of(eager.begin(), eager.end(),
                                   [&](const auto& entry) { return equal(entry.second, captured.at(entry.first)); });
  fmt::print(R"({{"workload": "{}", "replays": {}, "same_weights": {}}})"
             "\n",
             named.name, replays, is_same);
  return is_same && replays >= 16;
}

void print_digest(const NamedWorkload& named, int steps) {
  use_deterministic_algorithms(true);
  manual_seed(0);
  const Workload work = named.make();
  const Step step = make_step(work, "capture");
  for (int i = 0; i < steps; ++i) step(work.fresh_batch());
  size_t digest = 0;
  for (const auto& [name, weight] : work.model->state_dict()) {
    const Tensor host = weight.detach().cpu().contiguous();
    digest = digest * 31 + std::hash<std::string_view>()(
                               {static_cast<const char*>(host.data_ptr()), static_cast<size_t>(host.nbytes())});
  }
  fmt::print(R"({{"workload": "{}", "steps": {}, "digest": "{:016x}"}})"
             "\n",
             named.name, steps, digest);
  std::fflush(stdout);
}

void measure_overhead() {
  constexpr int links = 100;
  const Tensor x = randn({16});
  const Tensor w = randn({16}, {.requires_grad = true});
  const Timing timing = time_rounds([&] {
    Tensor y = x;
    for (int i = 0; i < links; ++i) y = tanh(y * w);
    w.set_grad({});
    y.sum().backward();
  });
  fmt::print(R"({{"workload": "overhead", "device": "{}", "us_per_op": {:.3f}, "spread": {:.3f}}})"
             "\n",
             default_device(), timing.median * 1e3 / (2 * links), timing.spread);
}

std::vector<std::string> split_at_commas(const std::string& list) {
  std::vector<std::string> items(1);
  for (const char c : list) {
    if (c == ',') {
      items.emplace_back();
    } else {
      items.back() += c;
    }
  }
  return items;
}

int run(const std::vector<std::string>& args) {
  if (!args.empty() && args[0] == "ops") return run_ops(std::span(args).subspan(1));
  constexpr std::string_view commands[] = {"overhead", "verify", "digest", "scaling", "once"};
  std::string_view command;
  std::vector<NamedWorkload> chosen;
  std::vector<std::string> modes{"eager", "capture"};
  std::optional<DefaultDevice> device;
  bool profiles = false;
  int steps = 5;
  for (size_t i = 0; i < args.size(); ++i) {
    const auto* named = std::ranges::find(workloads, args[i], &NamedWorkload::name);
    const bool has_value = i + 1 < args.size();
    if (named != std::end(workloads)) {
      chosen.push_back(*named);
    } else if (command.empty() && std::ranges::count(commands, args[i]) > 0) {
      command = args[i];
    } else if (args[i] == "--modes" && has_value) {
      modes = split_at_commas(args[++i]);
    } else if (args[i] == "--device" && has_value) {
      device.emplace(args[++i]);
    } else if (args[i] == "--steps" && has_value && std::atoi(args[i + 1].c_str()) > 0) {
      steps = std::atoi(args[++i].c_str());
    } else if (args[i] == "--profile") {
      profiles = true;
    } else if (args[i] == "--deterministic") {
      use_deterministic_algorithms(true);
    } else {
      fmt::print("{}", usage);
      return args[i] == "--help" ? 0 : 2;
    }
  }
  if (chosen.empty()) chosen.assign(std::begin(workloads), std::end(workloads));
  if (command == "verify") return std::ranges::count_if(chosen, verify) == std::ssize(chosen) ? 0 : 1;
  if (command == "overhead") measure_overhead();
  if (command == "scaling") measure_scaling();
  if (command == "digest") {
    for (const NamedWorkload& named : chosen) print_digest(named, steps);
  }
  if (command == "once") {
    const Workload work = chosen[0].make();
    fmt::print("loss {:.3f}\n", make_step(work, "eager")(work.draw_batch()).item<double>());
  }
  if (!command.empty()) return 0;

  int status = 0;
  for (const NamedWorkload& named : chosen) {
    for (const std::string& mode : modes) {
      try {
        measure(named, mode, profiles);
      } catch (const Error& error) {
        fmt::print(stderr, "reel-bench: {} in {} mode: {}\n", named.name, mode, error.what());
        status = 1;
      }
      std::fflush(stdout);
    }
  }
  return status;
}

}  // namespace
}  // namespace reel::bench

int main(int argc, char** argv) try {
  return reel::bench::run({argv + 1, argv + argc});
} catch (const reel::Error& error) {
  fmt::print(stderr, "reel-bench: {}\n", error.what());
  return 1;
}
