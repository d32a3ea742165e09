#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "reel/nn/module.h"

namespace reel::bench {

enum class Rule : uint8_t { sgd, adam, adamw };

/// A model and its loss, as pytorch_baseline.py defines them.
struct Workload {
  std::shared_ptr<nn::Module> model;
  std::function<std::vector<Tensor>()> draw_batch;
  std::function<Tensor(const std::vector<Tensor>& batch)> loss;
  Rule optimizer = Rule::sgd;
  bool uses_bfloat16 = false;
  /// For a workload whose batches have fixed lengths: one with random lengths.
  std::function<std::vector<Tensor>()> draw_varied_batch{};

  [[nodiscard]] std::vector<Tensor> fresh_batch() const {
    return draw_varied_batch ? draw_varied_batch() : draw_batch();
  }
};

Workload mlp();
Workload lenet();
Workload alexnet();
Workload wrn16_10();
Workload resnet50();
Workload lstm_lm();
Workload gru_ctc();
Workload gpt2();

struct NamedWorkload {
  std::string_view name;
  Workload (*make)();
};

inline constexpr NamedWorkload workloads[] = {{"mlp", mlp},           {"lenet", lenet},       {"alexnet", alexnet},
                                              {"wrn16_10", wrn16_10}, {"resnet50", resnet50}, {"lstm_lm", lstm_lm},
                                              {"gru_ctc", gru_ctc},   {"gpt2", gpt2}};

}  // namespace reel::bench
