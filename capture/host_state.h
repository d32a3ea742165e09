#pragma once

#include <unordered_map>
#include <vector>

#include "reel/autograd/node.h"
#include "reel/runtime/guards.h"

namespace reel::detail::capture {

/// The guarded state that a step read, as it found it, and what the step left in the state that it wrote.
class HostState {
 public:
  struct Gradient {
    Ref<Leaf> leaf;
    bool was_read = false;
    const Storage* storage_before = nullptr;  ///< null if there was no gradient
    Layout layout_before{};
    bool is_replaced = false;
    Tensor after{};
    bool is_made_by_step = false;  ///< `after` is then in memory that each replay overwrites
  };

  // While the step is traced. The first access to each piece of state decides whether it is a guard.
  void note_value(ValueSource& source, bool only_if_zero);
  void note_switch(Switch& flag, bool is_write);
  void note_history(TensorImpl& tensor);
  void note_gradient(Leaf& leaf, bool is_write);
  /// Forgets what did not outlive the step, and notes the state of the rest.
  void finish();

  /// Equal for two traces that met the same values, whichever tensors held them.
  [[nodiscard]] uint64_t signature() const;
  /// Whether the step would find the same state now.
  [[nodiscard]] bool holds() const;
  /// Whether no replay could be right any more: a tensor that the step closed over is gone, or someone keeps a gradient
  /// that the replay would overwrite.
  [[nodiscard]] bool is_spoiled() const;
  void repeat_writes() const;

  std::vector<Gradient> gradients;

 private:
  struct Value {
    Ref<ValueSource> source;
    bool only_if_zero;
    int64_t before;

    [[nodiscard]] int64_t now() const { return only_if_zero ? int64_t{source->next() != 0} : source->next(); }
  };

  /// A tensor from outside the step. All recordings share one, so that they can tell when the user has dropped it.
  struct History {
    std::shared_ptr<const Tensor> tensor;
    bool required_before;
    bool required_after = false;
  };

  std::vector<Value> values_;
  std::vector<std::pair<Ref<Switch>, bool>> switched_;
  std::vector<History> histories_;
  /// Positions in those lists, while tracing.
  std::unordered_map<const void*, size_t> seen_;
  std::unordered_map<const void*, size_t> seen_written_;
};

}  // namespace reel::detail::capture
