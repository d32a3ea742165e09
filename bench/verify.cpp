#include "verify.h"

#include <reel/reel.h>

#include <algorithm>

#include "step.h"

namespace reel::bench {
namespace {

struct Outcome {
  std::vector<Tensor> weights;
  std::vector<Tensor> results;
  int64_t steps = 0;
  int64_t replays = 0;
  bool is_inference = false;
};

Outcome run_deterministically(const NamedWorkload& named, bool small, Mode mode, int cycles) {
  use_deterministic_algorithms(true);
  manual_seed(0);
  const Workload work = named.make(small);
  Step step(work, mode);
  Outcome outcome;
  outcome.steps = cycles * work.cycle_length;
  outcome.is_inference = work.optimizer == Rule::inference;
  for (int64_t i = 0; i < outcome.steps; ++i) {
    const Batch batch = work.fresh_batch();
    outcome.results.push_back(step(batch).detach());
    // Decoding writes the chosen token into its batch.
    if (outcome.is_inference) outcome.results.insert(outcome.results.end(), batch.begin(), batch.end());
  }
  outcome.replays = step.replays();
  for (const auto& [name, weight] : work.model->state_dict()) outcome.weights.push_back(weight);
  return outcome;
}

bool all_equal(const std::vector<Tensor>& a, const std::vector<Tensor>& b) {
  return std::ranges::equal(a, b, [](const Tensor& x, const Tensor& y) { return equal(x, y); });
}

size_t hash_of(const std::vector<Tensor>& tensors, size_t digest = 0) {
  for (const Tensor& tensor : tensors) {
    const Tensor host = tensor.detach().cpu().contiguous();
    digest = digest * 31 + std::hash<std::string_view>()(
                               {static_cast<const char*>(host.data_ptr()), static_cast<size_t>(host.nbytes())});
  }
  return digest;
}

}  // namespace

bool verify(const NamedWorkload& named, bool small) {
  const Outcome eager = run_deterministically(named, small, Mode::eager, 20);
  const Outcome captured = run_deterministically(named, small, Mode::capture_unfused, 20);
  const bool same_weights = all_equal(eager.weights, captured.weights);
  for (size_t i = 0; i < eager.weights.size() && !same_weights; ++i) {
    if (equal(eager.weights[i], captured.weights[i])) continue;
    fmt::print(stderr, "reel-bench: {}: entry {} of the state, {}, differs in {} elements\n", named.name, i,
               eager.weights[i].shape(), (eager.weights[i] != captured.weights[i]).sum().item<int64_t>());
  }
  const bool same_results = all_equal(eager.results, captured.results);
  fmt::print(R"({{"workload": "{}", "replays": {}, "same_weights": {}, "same_results": {}}})"
             "\n",
             named.name, captured.replays, same_weights, same_results);
  return same_weights && same_results && captured.replays >= captured.steps * 16 / 20;
}

void print_digest(const NamedWorkload& named, bool small, int cycles) {
  const Outcome outcome = run_deterministically(named, small, Mode::capture, cycles);
  const size_t weights = hash_of(outcome.weights);
  fmt::print(R"({{"workload": "{}", "steps": {}, "digest": "{:016x}"}})"
             "\n",
             named.name, outcome.steps, outcome.is_inference ? hash_of(outcome.results, weights) : weights);
}

}  // namespace reel::bench
