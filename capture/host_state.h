#pragma once

#include <unordered_map>
#include <vector>

#include "reel/autograd/node.h"
#include "reel/runtime/guards.h"

namespace reel::detail::capture {

/// The guarded state that a step read, as it found it, and what the step left in the flags that it wrote.
class HostState {
 public:
  struct Gradient {
    Ref<Leaf> leaf;
    bool was_read = false;
    const Storage* storage_before = nullptr;  ///< null if there was no gradient; it may be gone
    Layout layout_before{};
  };

  // While the step is traced. The first access to each piece of state decides whether it is a guard.
  void note_value(ValueSource& source, bool only_if_zero);
  void note_switch(Switch& flag, bool is_write);
  void note_history(TensorImpl& tensor);
  void note_gradient(Leaf& leaf, bool is_write);
  void watch(Watch& watched) { watches_.emplace_back(&watched, watched.changes()); }
  /// Forgets what did not outlive the step, and notes the state of the rest.
  void finish();

  /// Whether the step has given a history to a tensor from outside.
  [[nodiscard]] bool leaves_history() const;
  /// Whether the step would find the same flags, and gradients in the same leaves.
  [[nodiscard]] bool holds() const;
  /// Whether something that the step closed over has been assigned to or dropped.
  [[nodiscard]] bool is_stale() const;
  void repeat_writes() const;

  std::vector<Gradient> gradients;

 private:
  struct Value {
    Ref<ValueSource> source;
    bool only_if_zero;
    int64_t before;

    [[nodiscard]] int64_t now() const { return only_if_zero ? int64_t{source->next() != 0} : source->next(); }
  };

  /// A tensor from outside the step. All frozen steps share one, so that they can tell when the user has dropped it.
  struct History {
    std::shared_ptr<const Tensor> tensor;
    bool required_before;
    const RefCounted* node_before;
    bool required_after = false;
  };

  std::vector<Value> values_;
  std::vector<std::pair<Ref<Switch>, bool>> switched_;
  std::vector<History> histories_;
  std::vector<std::pair<Ref<Watch>, uint64_t>> watches_;
  uint64_t epoch_ = recordings_epoch();
  /// Positions in those lists, while tracing.
  std::unordered_map<const void*, size_t> seen_;
  std::unordered_map<const void*, size_t> seen_written_;
};

}  // namespace reel::detail::capture
