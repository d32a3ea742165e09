#pragma once

#include <map>

#include "reel/capture/arguments.h"
#include "reel/capture/bindings.h"
#include "reel/compiler/ir/lower.h"
#include "reel/runtime/backend.h"

namespace reel::detail::capture {

/// The memory for temporaries that the recordings of one step share, by device index. Only one of them runs at a time.
using Arenas = std::map<int, Ref<Storage>>;

using DeviceCopies = SmallVector<std::pair<Device, ByteCopy>, 8>;

/// Runs an optimised program again and again.
class Replayer {
 public:
  /// Prepares all plans, so it may compile.
  Replayer(Program program, Bindings bindings);

  /// Whether the arenas are large enough for it.
  [[nodiscard]] bool fits(const Arenas& arenas) const;
  /// Replaces those that are not. All replayers that use them must have been unbound.
  void enlarge(Arenas& arenas) const;
  void unbind();
  /// Puts the buffers at their addresses, and makes the CUDA graph.
  void bind(const Arenas& arenas);

  /// False if an argument shares memory with a tensor that the step closed over, and either is written.
  [[nodiscard]] bool accepts(const Arguments& arguments) const;
  /// Whether a tensor that the step closed over has no other owner left.
  [[nodiscard]] bool is_last_owner() const;

  std::vector<Tensor> run(const Arguments& arguments);

  [[nodiscard]] const Program& program() const { return program_; }
  [[nodiscard]] const Bindings& bindings() const { return bindings_; }
  [[nodiscard]] int64_t arena_bytes() const;

 private:
  [[nodiscard]] std::vector<Operand> operands_of(const NodeLaunch& node) const;
  /// Where an offset of the memory plan is.
  [[nodiscard]] std::byte* address_of(Device device, int64_t offset, const Arenas& arenas) const;
  void compile_in_parallel() const;
  void refresh_mirrors();
  [[nodiscard]] PlanPtr graph_for(const Arenas& arenas) const;
  void run_alone(const NodeLaunch& node);
  void launch_graph(const DeviceCopies& inward);

  Program program_;
  Bindings bindings_;
  std::vector<NodeLaunch> launches_;
  std::vector<NodeLaunch> refreshes_;
  std::vector<size_t> host_work_;  ///< positions in `launches_`
  std::vector<bool> is_written_;
  std::map<const Storage*, int> held_;  ///< the buffers that are not in an arena
  /// The one GPU that the program uses. With none or several, nodes are launched one by one.
  std::optional<Device> gpu_;
  std::vector<std::shared_ptr<const Plan>> plans_;
  MemoryPlan memory_;

  std::vector<Ref<Storage>> storages_;  ///< by buffer, while bound
  std::vector<int64_t> slot_values_;
  Ref<Storage> slots_on_gpu_;
  PlanPtr graph_;
};

}  // namespace reel::detail::capture
