#include "reel/capture/recorder.h"

#include <algorithm>
#include <map>

#include "reel/autograd/cast_cache.h"
#include "reel/compiler/expr/copy.h"
#include "reel/compiler/ir/lower.h"
#include "reel/runtime/cpu_scalar.h"
#include "reel/runtime/observer.h"

namespace reel::detail::capture {
namespace {

using Kind = Buffer::Kind;

Layout bytes_layout(int64_t bytes) { return {{bytes}, {1}, 0, uint8}; }

Node copy_node(const Use& from, const Use& to, Device device) {
  return Node::of(Region::copy(to.shape(), Port::over(from), Port::over(to)), device, {"copy"});
}

class Recorder final : public Observer {
 public:
  explicit Recorder(Trace& trace) : trace_(trace), program_(trace.program), bindings_(trace.bindings) {}

  /// The step gets the arguments' memory under another storage, so that it cannot be taken for one that the step closed
  /// over.
  std::vector<Tensor> stand_ins(const Arguments& arguments) {
    for (const Span& span : arguments.spans) {
      const int64_t bytes = span.end - span.begin;
      const Ref<Storage> original(span.storage);
      stand_ins_.push_back(borrow_storage(original->device, original->data + span.begin, bytes, [original] {}));
      known_[stand_ins_.back().get()] = program_.add_buffer({Kind::argument, original->device, bytes});
    }
    std::vector<Tensor> tensors(arguments.tensors.size());
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (arguments.span_of[i] >= 0)
        tensors[i] = make_tensor(stand_ins_[arguments.span_of[i]], arguments.layout_in_span(i));
    }
    return tensors;
  }

  /// Takes the last references to what the step returned.
  void finish(std::vector<Tensor> returned) {
    for (const Tensor& result : returned) program_.results.push_back(use_of(reads(result)));
    is_finished_ = true;
    for (const Tensor& result : returned) {
      Tensor& copy = trace_.results.emplace_back();
      if (result.defined()) copy_into(copy = allocate_like(result), result);
    }
    returned.clear();
    clear_cast_cache();
    trace_.host.finish();
    keep_gradients();
    check_escapes();
    order_draws();
    program_.slots = static_cast<int>(bindings_.slots.size());
  }

 private:
  struct Allocation {
    std::shared_ptr<int> buffer;  ///< the storage has the other reference
    [[nodiscard]] bool is_alive() const { return buffer.use_count() > 1; }
  };

  /// Null if `storage` is from outside the step.
  const Allocation* allocation_of(const Storage& storage) const {
    const auto found = allocations_.find(&storage);
    return found != allocations_.end() && found->second.is_alive() ? &found->second : nullptr;
  }

  void refuse(std::string reason) {
    if (trace_.refusal.empty()) trace_.refusal = std::move(reason);
  }

  int add_bound_buffer(Kind kind, Storage& storage) {
    const int buffer = program_.add_buffer({kind, storage.device, storage.bytes, is_volatile(storage)});
    bindings_.storages[buffer] = SharedStorage::of(storage);
    return buffer;
  }

  /// A new buffer for a storage that was allocated in the step. If the host has filled it, each replay starts from a
  /// copy.
  int add_temporary(const Operand& operand) {
    const Storage& storage = *operand.storage;
    const int buffer = program_.add_buffer({Kind::temporary, storage.device, storage.bytes});
    if (storage.device.is_cuda() || operand.access == Access::write || storage.bytes == 0) return buffer;
    const Ref<Storage> constant = allocate_storage(storage.device, storage.bytes);
    std::memcpy(constant->data, storage.data, storage.bytes);
    const int source = add_bound_buffer(Kind::constant, *constant);
    program_.nodes.push_back(
        copy_node({source, bytes_layout(storage.bytes)}, {buffer, bytes_layout(storage.bytes)}, storage.device));
    return buffer;
  }

  Use use_of(const Operand& operand) {
    if (!operand.defined()) return {};
    Storage& storage = *operand.storage;
    if (const Allocation* allocation = allocation_of(storage)) {
      const std::shared_ptr<int> buffer = allocation->buffer;
      if (*buffer == no_buffer) *buffer = add_temporary(operand);
      return {*buffer, *operand.layout, operand.access};
    }
    const auto [place, is_new] = known_.try_emplace(&storage);
    if (is_new) place->second = add_bound_buffer(Kind::external, storage);
    const bool is_external = program_.buffers[place->second].kind == Kind::external;
    return {place->second, *operand.layout, operand.access,
            is_external ? alignment_of(reinterpret_cast<intptr_t>(storage.data)) : 16};
  }

  Number number_of(const HostValue& value) {
    if (value.source == nullptr) return {value.bits};
    const auto slot = static_cast<int>(bindings_.slots.size());
    if (const auto* scalar = dynamic_cast<const CpuScalar*>(value.source)) {
      bindings_.slots.emplace_back();
      Node read = node_for(ReadScalar(), {use_of(reads(scalar->tensor))}, {{0, slot}}, Device::cpu());
      program_.nodes.push_back(std::move(read));
      return {0, slot};
    }
    // A backward pass uses its forward pass's draw again.
    const auto [place, is_new] = slots_.try_emplace({value.source, value.bits}, slot);
    if (is_new) bindings_.slots.emplace_back(value.source);
    return {0, place->second};
  }

  void record(const Launch& call) {
    std::vector<Use> uses;
    for (const Operand& operand : call.operands) uses.push_back(use_of(operand));
    std::vector<Number> numbers;
    for (const HostValue& value : call.values) numbers.push_back(number_of(value));
    Node node = node_for(call.primitive, std::move(uses), std::move(numbers), call.device);

    // A replay makes copies from the CPU before it launches the graph, so each goes to a staging buffer first.
    std::vector<Node> afterwards;
    const bool is_host_work = program_.is_host_work(node);
    for (Use& use : node.operands) {
      if (!is_host_work || !use.writes() || program_.buffers[use.buffer].device.is_cpu()) continue;
      const Use target = use;
      use.layout.offset = 0;
      use.buffer = program_.add_buffer({Kind::temporary, call.device, extent(use.layout) * element_size(use.dtype())});
      afterwards.push_back(copy_node(use, target, call.device));
    }
    program_.nodes.push_back(std::move(node));
    program_.nodes.insert(program_.nodes.end(), afterwards.begin(), afterwards.end());
  }

  void on_launch(const Launch& launch) override {
    if (!is_finished_) record(launch);
    proceed(launch);
  }

  void on_host_effect(std::string_view what, std::string_view remedy) override {
    trace_.has_host_effect = true;
    refuse(fmt::format("a replay cannot repeat {}; {}", what, remedy));
  }

  void on_value(ValueSource& source, bool only_if_zero) override {
    if (!is_finished_) trace_.host.note_value(source, only_if_zero);
  }

  void on_switch(Switch& flag, bool is_write) override {
    if (!is_finished_) trace_.host.note_switch(flag, is_write);
  }

  void on_gradient(RefCounted& leaf, bool is_write) override {
    if (!is_finished_) trace_.host.note_gradient(static_cast<Leaf&>(leaf), is_write);
  }

  void on_history(TensorImpl& tensor) override {
    const bool is_argument = std::find(stand_ins_.begin(), stand_ins_.end(), tensor.storage) != stand_ins_.end();
    if (!is_finished_ && !is_argument && allocation_of(*tensor.storage) == nullptr) trace_.host.note_history(tensor);
  }

  void on_allocation(Storage& storage, std::shared_ptr<void>& token) override {
    if (!is_finished_) token = (allocations_[&storage] = {std::make_shared<int>(no_buffer)}).buffer;
  }

  [[nodiscard]] bool is_recording() const override { return !is_finished_; }

  /// A gradient that the step leaves in a leaf keeps its memory, into which each replay writes.
  void keep_gradients() {
    for (HostState::Gradient& gradient : trace_.host.gradients) {
      if (!gradient.after.defined()) continue;
      if (gradient.after.requires_grad())
        refuse("a gradient with a history outlives the step; use autograd::grad with create_graph");
      Storage& storage = *gradient.after.impl().storage;
      const Allocation* allocation = allocation_of(storage);
      if (allocation == nullptr || *allocation->buffer == no_buffer) continue;
      gradient.is_made_by_step = true;
      program_.buffers[*allocation->buffer].kind = Kind::gradient;
      bindings_.storages[*allocation->buffer] = SharedStorage::of(storage);
    }
  }

  void check_escapes() {
    constexpr const char* remedy = "return it, or make a tensor before the step and write into that with copy_ or +=";
    for (const auto& [storage, allocation] : allocations_) {
      if (!allocation.is_alive() || *allocation.buffer == no_buffer ||
          program_.buffers[*allocation.buffer].kind == Kind::gradient)
        continue;
      for (const Node& node : program_.nodes) {
        for (const Use& use : node.uses()) {
          if (use.buffer != *allocation.buffer || !use.writes()) continue;
          refuse(
              fmt::format("a tensor {} that {} made in the step outlives it, and a replay could not hand it over; {}",
                          use.layout.shape, node.ops[0], remedy));
          return;
        }
      }
    }
    for (const Ref<Storage>& stand_in : stand_ins_) {
      if (!stand_in->unique())
        refuse(fmt::format("the step keeps one of its arguments, and a replay could not hand it over; {}", remedy));
    }
  }

  /// A counter's values rise, so sorting by value restores the order in which they were drawn.
  void order_draws() {
    for (const auto& [draw, slot] : slots_) bindings_.draw_order.push_back(slot);
  }

  Trace& trace_;
  Program& program_;
  Bindings& bindings_;
  bool is_finished_ = false;
  std::vector<Ref<Storage>> stand_ins_;
  std::unordered_map<const Storage*, Allocation> allocations_;
  std::unordered_map<const Storage*, int> known_;  ///< the buffers of all other storages
  std::map<std::pair<const ValueSource*, int64_t>, int> slots_;
};

}  // namespace

Trace trace(const CapturedStep::Body& body, const Arguments& arguments) {
  Trace made;
  {
    Recorder recorder(made);
    std::vector<Tensor> returned = body(recorder.stand_ins(arguments));
    recorder.finish(std::move(returned));
  }
  const std::vector<bool> is_written = made.program.written();
  for (size_t i = 0; i < arguments.spans.size(); ++i) {
    if (is_written[i]) ++arguments.spans[i].storage->version;
  }
  return made;
}

}  // namespace reel::detail::capture
