#pragma once

#include <functional>
#include <map>
#include <string>
#include <unordered_map>

#include "reel/capture/host_state.h"
#include "reel/capture/trace.h"

namespace reel::detail::capture {

/// Defers this thread's launches, and the memory of the tensors that it makes, while a step's code runs.
class Tracer final : public Observer, private Deferral {
 public:
  /// Runs a trace, and gives memory to what the step left behind.
  using Runner = std::function<void(Trace&)>;

  /// `host`, if not null, is told of the host state that the step reads.
  Tracer(std::span<const Tensor> arguments, Runner runner, HostState* host);
  ~Tracer() override;

  /// Takes the last references to what the step returned. The results have no history, and share memory with nothing.
  TensorList take_results(TensorList returned);
  /// Runs what is deferred, and defers no more. A step that is cut short runs unfused.
  void finish(bool is_cut_short = false);

  /// The last trace that has run.
  [[nodiscard]] Trace& trace() { return trace_; }
  /// Why capture does not allow this step. Empty if it does.
  [[nodiscard]] const std::string& refusal() const { return refusal_; }
  /// What keeps the step from being frozen. It completes "the step ...".
  [[nodiscard]] const std::string& obstacle() const { return obstacle_; }

 private:
  enum class Origin : uint8_t { outside, deferred, host_filled, borrowed };
  struct Known {
    Origin origin = Origin::outside;
    int buffer = no_buffer;
  };

  void on_launch(const Launch& call) override;
  RandomDraw on_draw(const std::optional<Generator>& generator) override;
  void on_host_effect(std::string_view what, std::string_view remedy) override;
  void on_host_write(std::string_view what) override;
  void on_host_access(Storage& storage, bool is_write) override;
  void on_value(ValueSource& source, bool only_if_zero) override;
  void on_switch(Switch& flag, bool is_write) override;
  void on_history(TensorImpl& tensor) override;
  void on_gradient(RefCounted& leaf, bool is_write) override;
  void on_allocation(Storage& storage) override;
  void on_borrowing(Storage& storage) override;
  [[nodiscard]] bool defers_write_to(const Storage& storage) const override;
  [[nodiscard]] bool is_recording() const override { return is_deferring_; }
  void forget(Storage& storage) override;

  int add_buffer(Storage& storage, Origin origin);
  Use use_of(const Operand& operand);
  Use use_of_snapshot(const Operand& operand);
  int slot_of(const HostValue& value);
  void mark_gradients();
  void check_rebinding();
  /// Runs the launches so far.
  void flush(const Runner& runner);
  /// After flush: the storages of its trace are now like any from outside.
  void settle(bool has_failed);
  void start_again();

  std::span<const Tensor> arguments_;
  Runner runner_;
  HostState* host_;
  Trace trace_;
  std::unordered_map<Storage*, Known> known_;
  std::map<std::pair<const ValueSource*, int64_t>, int> slots_;
  std::vector<Ref<Leaf>> leaves_;
  std::vector<Ref<Storage>> made_on_host_;  ///< kept, so that their addresses in `known_` are not reused
  std::vector<const Storage*> earlier_gradients_;
  SmallVector<const Storage*, 4> results_;
  bool is_deferring_ = true;
  bool needs_flush_ = false;
  std::string refusal_;
  std::string obstacle_;
};

}  // namespace reel::detail::capture
