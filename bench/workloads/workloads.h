#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "reel/nn/module.h"

// Each .cpp file here has a twin in Python, with the same models, batch shapes, precisions and optimizers.
namespace reel::bench {

using Batch = std::vector<Tensor>;

enum class Rule : uint8_t { inference, sgd, adam, adamw };

/// A model, its inputs and its loss.
struct Workload {
  std::shared_ptr<nn::Module> model;
  /// Each call gives the next random batch.
  std::function<Batch()> draw_batch;
  std::function<Tensor(const Batch&)> loss;
  Rule optimizer = Rule::sgd;
  bool autocast = false;  ///< to bfloat16
  std::optional<double> max_grad_norm{};
  /// The number of batches after which their shapes repeat.
  int64_t cycle_length = 1;
  /// For a workload whose batches hold fixed lengths or positions: one with random ones.
  std::function<Batch()> draw_varied_batch{};

  [[nodiscard]] Batch fresh_batch() const { return draw_varied_batch ? draw_varied_batch() : draw_batch(); }
};

// `small` gives sizes that suit a CPU.
Workload mlp(bool small);
Workload lenet(bool small);
Workload alexnet(bool small);
Workload wrn16_10(bool small);
Workload resnet50(bool small);
Workload lstm_lm(bool small);
Workload gru_ctc(bool small);
Workload gpt2(bool small);
Workload llama(bool small);
Workload lora(bool small);
Workload decode(bool small);
Workload bert_ragged(bool small);
Workload unet(bool small);
Workload mobilenet(bool small);
Workload gnn(bool small);
Workload nerf(bool small);

struct NamedWorkload {
  std::string_view name;
  Workload (*make)(bool small);
};

inline constexpr NamedWorkload workloads[] = {
    {"mlp", mlp},           {"lenet", lenet},         {"alexnet", alexnet}, {"wrn16_10", wrn16_10},
    {"resnet50", resnet50}, {"lstm_lm", lstm_lm},     {"gru_ctc", gru_ctc}, {"gpt2", gpt2},
    {"llama", llama},       {"lora", lora},           {"decode", decode},   {"bert_ragged", bert_ragged},
    {"unet", unet},         {"mobilenet", mobilenet}, {"gnn", gnn},         {"nerf", nerf}};

}  // namespace reel::bench
