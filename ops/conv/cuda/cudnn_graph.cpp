#include "reel/ops/conv/cuda/cudnn_graph.h"

#include <algorithm>

namespace reel::detail::cuda {
namespace {

/// Whether a call succeeded. A problem that cuDNN does not support is no error, but any other failure is.
bool accepted(cudnnStatus_t status, const char* call) {
  const auto category = CUDNN_STATUS_CATEGORY(status);
  if (category == CUDNN_STATUS_NOT_SUPPORTED || category == CUDNN_STATUS_BAD_PARAM) return false;
  check(status, call);
  return true;
}

}  // namespace

struct GraphDescriptor::State {
  State() = default;
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    if (handle != nullptr) cudnnBackendDestroyDescriptor(handle);
  }

  cudnnBackendDescriptor_t handle = nullptr;
  bool accepted = true;
  std::vector<GraphDescriptor> parts;
};

GraphDescriptor::GraphDescriptor(cudnnBackendDescriptorType_t type) : state_(std::make_shared<State>()) {
  check(cudnnBackendCreateDescriptor(type, &state_->handle), "cudnnBackendCreateDescriptor");
}

bool GraphDescriptor::is_accepted() const { return state_->accepted; }
cudnnBackendDescriptor_t GraphDescriptor::handle() const { return state_->handle; }

GraphDescriptor& GraphDescriptor::set_array(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                                            size_t count, const void* values) {
  state_->accepted =
      is_accepted() && accepted(cudnnBackendSetAttribute(handle(), name, type, static_cast<int64_t>(count), values),
                                "cudnnBackendSetAttribute");
  return *this;
}

GraphDescriptor& GraphDescriptor::set(cudnnBackendAttributeName_t name, const Shape& values) {
  return set_array(name, CUDNN_TYPE_INT64, values.size(), values.data());
}

GraphDescriptor& GraphDescriptor::set(cudnnBackendAttributeName_t name, std::span<const GraphDescriptor> parts) {
  std::vector<cudnnBackendDescriptor_t> handles;
  for (const GraphDescriptor& part : parts) {
    state_->accepted = is_accepted() && part.is_accepted();
    state_->parts.push_back(part);
    handles.push_back(part.handle());
  }
  return set_array(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles.size(), handles.data());
}

// An engine that cannot be built says so with all kinds of statuses, and the next one may still serve.
GraphDescriptor& GraphDescriptor::finalize() {
  if (!is_accepted()) return *this;
  const cudnnStatus_t status = cudnnBackendFinalize(handle());
  // A broken installation fails every engine, which would end in the slow direct convolution.
  if (status == CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH || status == CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED)
    check(status, "loading its libraries, which must all be of one release and in one folder");
  state_->accepted = status == CUDNN_STATUS_SUCCESS;
  return *this;
}

size_t GraphDescriptor::get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, size_t capacity,
                            void* values) const {
  int64_t count = 0;
  const cudnnStatus_t status =
      cudnnBackendGetAttribute(handle(), name, type, static_cast<int64_t>(capacity), &count, values);
  return accepted(status, "cudnnBackendGetAttribute") ? static_cast<size_t>(count) : 0;
}

int64_t GraphDescriptor::get_integer(cudnnBackendAttributeName_t name) const {
  int64_t count = 0;
  int64_t value = 0;
  check(cudnnBackendGetAttribute(handle(), name, CUDNN_TYPE_INT64, 1, &count, &value), "cudnnBackendGetAttribute");
  return value;
}

std::vector<GraphDescriptor> GraphDescriptor::get_parts(cudnnBackendAttributeName_t name,
                                                        cudnnBackendDescriptorType_t type, size_t capacity) const {
  std::vector<GraphDescriptor> parts;
  std::vector<cudnnBackendDescriptor_t> handles;
  for (size_t i = 0; i < capacity; ++i) {
    parts.emplace_back(type).state_->parts.push_back(*this);
    handles.push_back(parts.back().handle());
  }
  const size_t count = capacity == 0 ? 0 : get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, capacity, handles.data());
  while (parts.size() > count) parts.pop_back();
  return parts;
}

EngineConfig::EngineConfig(GraphDescriptor descriptor) : config(std::move(descriptor)) {
  for (const GraphDescriptor& found :
       config.get_parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)) {
    engine = found.get_integer(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
    const auto notes = [&](cudnnBackendAttributeName_t attribute, cudnnBackendAttributeType_t type, size_t known) {
      int32_t listed[32] = {};
      const size_t count = std::min(found.get(attribute, type, known, listed), known);
      uint64_t bits = 0;
      for (size_t i = 0; i < count; ++i) bits |= uint64_t{1} << (listed[i] & 63);
      return bits;
    };
    numerical_notes =
        notes(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
    const uint64_t behavior =
        notes(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
    compiles_at_run_time = (behavior >> CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION & 1U) != 0;
  }
}

std::string EngineConfig::name() const {
  std::string knobs;
  for (const GraphDescriptor& knob : config.get_parts(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                                                      CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, CUDNN_KNOB_TYPE_COUNTS)) {
    int32_t type = 0;
    knob.get(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, 1, &type);
    knobs += fmt::format(" {}={}", type, knob.get_integer(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE));
  }
  return fmt::format("engine {}{}{}", engine, knobs.empty() ? "" : ", knobs", knobs);
}

std::vector<EngineConfig> engine_configs(const GraphDescriptor& graph, cudnnBackendHeurMode_t mode) {
  GraphDescriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  if (!heuristic.finalize().is_accepted()) return {};
  const size_t count = heuristic.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
  std::vector<EngineConfig> configs;
  for (const GraphDescriptor& config :
       heuristic.get_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count)) {
    configs.emplace_back(config);
  }
  return configs;
}

void execute_plan(const GraphDescriptor& plan, std::span<const int64_t> ids, void* const* addresses, const Run& run) {
  GraphDescriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.set_array(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids.size(), ids.data())
      .set_array(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, ids.size(), addresses)
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, run.workspace);
  check(cudnnBackendFinalize(pack.handle()), "cudnnBackendFinalize");
  check(cudnnBackendExecute(cudnn(stream_of(run)), plan.handle(), pack.handle()), "cudnnBackendExecute");
}

}  // namespace reel::detail::cuda
