#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "reel/backend/cuda/cudnn.h"

// A thin layer over cuDNN's graph API, as much as convolutions need.
namespace reel::detail::cuda {

/// A backend descriptor. Copies share it, and it keeps alive those that were set as its attributes.
/// When cuDNN refuses an attribute or the whole, that is remembered and passed on to whatever is built from it.
class GraphDescriptor {
 public:
  explicit GraphDescriptor(cudnnBackendDescriptorType_t type);

  template <class T>
  GraphDescriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const T& value) {
    return set_array(name, type, 1, &value);
  }
  GraphDescriptor& set(cudnnBackendAttributeName_t name, const Shape& values);
  GraphDescriptor& set(cudnnBackendAttributeName_t name, std::span<const GraphDescriptor> parts);
  GraphDescriptor& set(cudnnBackendAttributeName_t name, const GraphDescriptor& part) {
    return set(name, std::span(&part, 1));
  }
  GraphDescriptor& set_array(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, size_t count,
                             const void* values);
  GraphDescriptor& finalize();

  /// Up to `capacity` values of an attribute. Returns how many there are.
  size_t get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, size_t capacity, void* values) const;
  [[nodiscard]] int64_t get_integer(cudnnBackendAttributeName_t name) const;
  /// An attribute that holds up to `capacity` descriptors of `type`.
  [[nodiscard]] std::vector<GraphDescriptor> get_parts(cudnnBackendAttributeName_t name,
                                                       cudnnBackendDescriptorType_t type, size_t capacity) const;

  [[nodiscard]] bool is_accepted() const;
  [[nodiscard]] cudnnBackendDescriptor_t handle() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// One way to run a graph, with cuDNN's notes on it.
struct EngineConfig {
  explicit EngineConfig(GraphDescriptor descriptor);

  /// Such as "engine 28, knobs 2=1 3=0". Equal names mean equal configs.
  [[nodiscard]] std::string name() const;
  [[nodiscard]] bool has(cudnnBackendNumericalNote_t note) const { return (numerical_notes >> note & 1U) != 0; }

  GraphDescriptor config;
  int64_t engine = 0;
  uint64_t numerical_notes = 0;
  bool compiles_at_run_time = false;
};

/// What that heuristic proposes for a finalized operation graph, best first.
std::vector<EngineConfig> engine_configs(const GraphDescriptor& graph, cudnnBackendHeurMode_t mode);

/// Runs an execution plan. `addresses` go with the tensors' unique `ids`.
void execute_plan(const GraphDescriptor& plan, std::span<const int64_t> ids, void* const* addresses, const Run& run);

}  // namespace reel::detail::cuda
