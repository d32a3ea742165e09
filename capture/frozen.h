#pragma once

#include <string>

#include "reel/capture/host_state.h"
#include "reel/capture/replayer.h"

namespace reel::detail::capture {

/// One traced call of a step, kept so that later calls can bind its program without running the step's code.
class FrozenCall {
 public:
  /// Right after `replayer` has run `trace`.
  FrozenCall(const Trace& trace, std::shared_ptr<Replayer> replayer, HostState host, std::span<const Tensor> arguments,
             const TensorList& results);

  /// What keeps it from being repeated, completing "the step ...". Empty if nothing does.
  [[nodiscard]] const std::string& obstacle() const { return obstacle_; }
  [[nodiscard]] const HostState& host() const { return host_; }

  /// Empty if both did the same, on the same closed-over tensors. Else it completes "this call ...".
  [[nodiscard]] std::string difference_from(const FrozenCall& earlier) const;
  /// A call is repeated only once the one before it has done the same. That also shows which arguments may be
  /// exchanged: one that has not been seen to move may be a tensor that the step also closes over.
  void confirm(const FrozenCall& earlier);

  /// False if the step's code has to run for these arguments, whose layouts must be those of the traced ones.
  [[nodiscard]] bool bind(std::span<const Tensor> arguments);
  /// After bind().
  TensorList replay(StepMemory& memory);

 private:
  /// An argument, or a gradient that the step found in a leaf.
  struct Input {
    const Leaf* leaf;  ///< null for an argument
    size_t argument;
    int buffer;
    int64_t skew;  ///< from the tensor's first element to the start of the buffer, in bytes
  };

  struct External {
    int buffer;
    Ref<Watch> identity;
    int64_t base;
    int64_t bytes;
    bool is_written;
    bool is_input = false;
    bool is_free = false;        ///< only inputs stand for it, so it follows them
    Ref<Storage> host_filled{};  ///< a constant, which nothing else keeps
  };

  /// A tensor that each replay makes anew. It is undefined if it has no device.
  struct Output {
    int buffer = no_buffer;
    Layout layout{};
    std::optional<Device> device{};
    int64_t bytes = 0;
  };

  struct Locator;
  void note_inputs(const Locator& locator, std::span<const Tensor> arguments);
  void note_outputs(const Trace& trace, const Locator& locator, const TensorList& results);
  Tensor make(const Output& output, SmallVector<Ref<Storage>, 8>& made);

  std::shared_ptr<Replayer> replayer_;
  HostState host_;
  Bindings bindings_;
  std::vector<External> externals_;
  std::vector<Input> inputs_;
  std::vector<int> external_of_;  ///< by buffer
  std::vector<Output> results_;
  std::vector<std::pair<Leaf*, Output>> gradients_;  ///< those that the step replaces
  std::vector<Ref<ValueSource>> sources_;            ///< by slot
  std::vector<int64_t> traced_slots_;
  std::string obstacle_;
  bool is_confirmed_ = false;
};

}  // namespace reel::detail::capture
