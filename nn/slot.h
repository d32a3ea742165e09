#pragma once

#include <string>
#include <vector>

#include "reel/nn/module.h"

namespace reel::nn {

/// A registered parameter or buffer.
struct Module::Slot {
  [[nodiscard]] DType dtype_for(DType wanted) const { return options.keep_dtype ? tensor.dtype() : wanted; }

  std::string name;
  Tensor tensor;
  bool is_parameter;
  BufferOptions options{};
  bool is_derived = false;  ///< a parametrization computes it, so no walk lists it
};

/// Goes through a module's tree, each module's parameters before its buffers and those before its children.
struct Module::Walker {
  /// Calls `visit(slot)` for each defined tensor, without the cost of building names.
  template <class Visit>
  static void slots(const Module& module, bool recurse, const Visit& visit) {
    for (const bool parameters : {true, false}) {
      for (const auto& slot : module.slots_) {
        if (slot->is_parameter == parameters && slot->tensor.defined() && !slot->is_derived) visit(*slot);
      }
    }
    if (!recurse) return;
    for (const Child& child : module.children_) slots(*child.module, true, visit);
  }

  /// Calls `visit(name, slot)` with the dotted name.
  template <class Visit>
  static void named_slots(const Module& module, bool recurse, const Visit& visit, const std::string& prefix = {}) {
    slots(module, false, [&](Slot& slot) { visit(prefix + slot.name, slot); });
    if (!recurse) return;
    for (const Child& child : module.children_) named_slots(*child.module, true, visit, prefix + child.name + ".");
  }

  static std::vector<Tensor> tensors(const Module& module, bool parameters, const WalkOptions& options);
  static NamedTensors named_tensors(const Module& module, bool parameters, const WalkOptions& options);
  /// Gives each tensor the data that `convert` makes of it.
  static void convert(Module& module, const std::function<Tensor(const Slot&)>& convert);
};

}  // namespace reel::nn
