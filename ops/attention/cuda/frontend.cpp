#include "reel/ops/attention/cuda/frontend.h"

#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include <unordered_map>
#include <vector>

namespace reel::detail::cuda {
namespace {

namespace fe = cudnn_frontend;
using GraphTensor = std::shared_ptr<fe::graph::Tensor_attributes>;
using Slot = AttentionProblem::Slot;
using enum AttentionProblem::Slot;

int64_t uid_of(Slot slot) { return slot + 1; }

class FrontendGraph final : public AttentionGraph {
 public:
  FrontendGraph(const AttentionProblem& problem, AttentionPass pass) : problem_(problem) {
    graph_.set_io_data_type(type_of(query))
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    if (pass == AttentionPass::forward) {
      add_forward();
    } else {
      add_backward();
    }
  }

  /// Takes the heuristic's first choice: each further one would have to be compiled to be timed.
  bool compile(cudnnHandle_t handle) {
    return graph_.validate().is_good() && graph_.build_operation_graph(handle).is_good() &&
           graph_.create_execution_plans({fe::HeurMode_t::A}).is_good() && graph_.check_support().is_good() &&
           graph_.build_plans().is_good() && graph_.get_workspace_size(workspace_bytes_).is_good();
  }

  [[nodiscard]] int64_t workspace_bytes() const override { return workspace_bytes_; }

  [[nodiscard]] std::string run(cudnnHandle_t handle, void* const* data, void* workspace) const override {
    std::unordered_map<int64_t, void*> addresses;
    for (const Slot slot : used_) addresses.emplace(uid_of(slot), data[slot]);
    auto status = graph_.execute(handle, addresses, workspace);
    return status.is_good() ? std::string() : "cuDNN failed: " + status.get_message();
  }

 private:
  [[nodiscard]] fe::DataType_t type_of(Slot slot) const {
    if (slot == query_lengths || slot == key_lengths) return fe::DataType_t::INT32;
    if (slot == seed || slot == offset) return fe::DataType_t::INT64;
    if (slot == statistics) return fe::DataType_t::FLOAT;
    return problem_.is_bfloat16 ? fe::DataType_t::BFLOAT16 : fe::DataType_t::HALF;
  }

  fe::graph::Tensor_attributes& bind(fe::graph::Tensor_attributes& tensor, Slot slot) {
    used_.push_back(slot);
    const auto& [sizes, strides] = problem_.tensors[slot];
    return tensor.set_uid(uid_of(slot))
        .set_dim({sizes.begin(), sizes.end()})
        .set_stride({strides.begin(), strides.end()})
        .set_data_type(type_of(slot));
  }

  GraphTensor given(Slot slot) {
    fe::graph::Tensor_attributes tensor;
    return graph_.tensor(bind(tensor, slot));
  }

  void deliver(const GraphTensor& result, Slot slot) { bind(*result, slot).set_output(true); }

  /// What both passes must agree on.
  template <class Attributes>
  Attributes shared_attributes() {
    Attributes attributes;
    attributes.set_attn_scale(problem_.scale);
    if (problem_.has(bias)) attributes.set_bias(given(bias));
    if (problem_.has(key_lengths)) {
      attributes.set_padding_mask(true).set_seq_len_q(given(query_lengths)).set_seq_len_kv(given(key_lengths));
    }
    if (problem_.has(seed)) attributes.set_dropout(problem_.dropout, given(seed), given(offset));
    // cuDNN's left bound counts the query's own key, and its right bound does not.
    if (problem_.keys_before >= 0) attributes.set_diagonal_band_left_bound(problem_.keys_before + 1);
    if (problem_.keys_after >= 0) attributes.set_diagonal_band_right_bound(problem_.keys_after);
    if (problem_.align_last) attributes.set_diagonal_alignment(fe::DiagonalAlignment_t::BOTTOM_RIGHT);
    return attributes;
  }

  void add_forward() {
    auto attributes = shared_attributes<fe::graph::SDPA_attributes>();
    attributes.set_generate_stats(problem_.has(statistics));
    const auto results = graph_.sdpa(given(query), given(key), given(value), attributes);
    deliver(results[0], out);
    if (problem_.has(statistics)) deliver(results[1], statistics);
  }

  void add_backward() {
    auto attributes = shared_attributes<fe::graph::SDPA_backward_attributes>();
    attributes.set_deterministic_algorithm(problem_.deterministic);
    if (problem_.has(bias_grad)) attributes.set_dbias(given(bias_grad));
    const auto results = graph_.sdpa_backward(given(query), given(key), given(value), given(out), given(out_grad),
                                              given(statistics), attributes);
    deliver(results[0], query_grad);
    deliver(results[1], key_grad);
    deliver(results[2], value_grad);
  }

  AttentionProblem problem_;
  fe::graph::Graph graph_;
  std::vector<Slot> used_;
  int64_t workspace_bytes_ = 0;
};

}  // namespace

std::unique_ptr<AttentionGraph> AttentionGraph::build(const AttentionProblem& problem, AttentionPass pass,
                                                      cudnnHandle_t handle) {
  try {
    auto graph = std::make_unique<FrontendGraph>(problem, pass);
    if (graph->compile(handle)) return graph;
  } catch (const fe::cudnnException&) {  // Its older layers refuse by throwing.
    return nullptr;
  }
  return nullptr;
}

}  // namespace reel::detail::cuda
