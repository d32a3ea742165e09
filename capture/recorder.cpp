#include "reel/capture/recorder.h"

#include <algorithm>
#include <map>

#include "reel/autograd/cast_cache.h"
#include "reel/compiler/expr/copy.h"
#include "reel/compiler/expr/primitive.h"
#include "reel/runtime/cpu_scalar.h"
#include "reel/runtime/observer.h"

namespace reel::detail::capture {
namespace {

using Kind = Buffer::Kind;

Layout bytes_layout(int64_t bytes) { return {{bytes}, {1}, 0, uint8}; }

Instruction copy_instruction(Use from, Use to, Device device) {
  static const Formula copy("copy", [](Value x) { return x; });
  auto primitive = std::make_shared<Expression>();
  primitive->formula = copy.state();
  primitive->parameters = {{Input::Kind::tensor, true, from.layout.dtype, 0}};
  primitive->outputs = {Per::element};
  primitive->dtype = from.layout.dtype;
  primitive->shape = to.layout.shape;
  from.access = Access::read;
  to.access = Access::write;
  return {primitive, {from, to}, {}, device, device.is_cpu(), {"copy"}};
}

class Recorder final : public Observer, public Watcher {
 public:
  explicit Recorder(Trace& trace) : trace_(trace), program_(trace.program) {}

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
    watching_.reset();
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
  }

 private:
  struct Birth {
    std::shared_ptr<int> buffer;  ///< the storage has the other reference
    [[nodiscard]] bool is_alive() const { return buffer.use_count() > 1; }
  };

  /// Null if `storage` is from outside the step.
  const Birth* birth_of(const Storage& storage) const {
    const auto found = births_.find(&storage);
    return found != births_.end() && found->second.is_alive() ? &found->second : nullptr;
  }

  void refuse(std::string reason) {
    if (trace_.refusal.empty()) trace_.refusal = std::move(reason);
  }

  /// A new buffer for a storage that was born in the step. If the host has filled it, each replay starts from a copy.
  int add_temporary(const Operand& operand) {
    const Storage& storage = *operand.storage;
    const int buffer = program_.add_buffer({Kind::temporary, storage.device, storage.bytes});
    if (storage.device.is_cuda() || operand.access == Access::write || storage.bytes == 0) return buffer;
    const Ref<Storage> constant = allocate_storage(storage.device, storage.bytes);
    std::memcpy(constant->data, storage.data, storage.bytes);
    const int source = program_.add_buffer({Kind::owned, storage.device, storage.bytes, Hold::on(*constant)});
    program_.instructions.push_back(
        copy_instruction({source, bytes_layout(storage.bytes)}, {buffer, bytes_layout(storage.bytes)}, storage.device));
    return buffer;
  }

  Use use_of(const Operand& operand) {
    if (!operand.defined()) return {};
    Storage& storage = *operand.storage;
    if (const Birth* birth = birth_of(storage)) {
      const std::shared_ptr<int> buffer = birth->buffer;
      if (*buffer == none) *buffer = add_temporary(operand);
      return {*buffer, *operand.layout, operand.access};
    }
    const auto [place, is_new] = known_.try_emplace(&storage);
    if (is_new) place->second = program_.add_buffer({Kind::external, storage.device, storage.bytes, Hold::on(storage)});
    return {place->second, *operand.layout, operand.access};
  }

  Number number_of(const HostValue& value) {
    if (value.source == nullptr) return {value.bits};
    const auto slot = static_cast<int>(program_.slots.size());
    if (const auto* scalar = dynamic_cast<const CpuScalar*>(value.source)) {
      program_.slots.emplace_back();
      Use use = use_of(reads(scalar->tensor));
      program_.instructions.push_back({nullptr, {std::move(use)}, {{0, slot}}, Device::cpu(), true, {"a CPU scalar"}});
      return {0, slot};
    }
    // A backward pass uses its forward pass's draw again.
    const auto [place, is_new] = slots_.try_emplace({value.source, value.bits}, slot);
    if (is_new) program_.slots.emplace_back(value.source);
    return {0, place->second};
  }

  void record(const Launch& launch) {
    Instruction instruction{launch.primitive.clone(), {}, {}, launch.device, false, {launch.primitive.name()}};
    for (const Operand& operand : launch.operands) {
      instruction.uses.push_back(use_of(operand));
      instruction.is_host_work = instruction.is_host_work || (operand.defined() && operand.device().is_cpu());
    }
    for (const HostValue& value : launch.values) instruction.numbers.push_back(number_of(value));

    // A copy from the CPU will be made ahead of its turn, so it goes to a buffer of its own first.
    std::vector<Instruction> afterwards;
    for (Use& use : instruction.uses) {
      if (!instruction.is_host_work || !use.writes() || program_.buffers[use.buffer].device.is_cpu()) continue;
      const Use target = use;
      use.layout.offset = 0;
      use.buffer =
          program_.add_buffer({Kind::temporary, launch.device, extent(use.layout) * element_size(use.layout.dtype)});
      afterwards.push_back(copy_instruction(use, target, launch.device));
    }
    program_.instructions.push_back(std::move(instruction));
    program_.instructions.insert(program_.instructions.end(), afterwards.begin(), afterwards.end());
  }

  void on_launch(const Launch& launch) override {
    if (watching_) record(launch);
    proceed(launch);
  }

  void on_host_effect(std::string_view what, std::string_view remedy) override {
    trace_.has_host_effect = true;
    refuse(fmt::format("a replay cannot repeat {}; {}", what, remedy));
    Observer::on_host_effect(what, remedy);
  }

  void on_value(ValueSource& source, bool only_if_zero) override { trace_.host.note_value(source, only_if_zero); }
  void on_switch(Switch& flag, bool is_write) override { trace_.host.note_switch(flag, is_write); }
  void on_gradient(RefCounted& leaf, bool is_write) override {
    trace_.host.note_gradient(static_cast<Leaf&>(leaf), is_write);
  }

  void on_history(TensorImpl& tensor) override {
    const bool is_argument = std::find(stand_ins_.begin(), stand_ins_.end(), tensor.storage) != stand_ins_.end();
    if (!is_argument && birth_of(*tensor.storage) == nullptr) trace_.host.note_history(tensor);
  }

  std::shared_ptr<void> on_birth(Storage& storage) override {
    return (births_[&storage] = {std::make_shared<int>(none)}).buffer;
  }

  /// A gradient that the step leaves in a leaf keeps its memory, into which each replay writes.
  void keep_gradients() {
    for (HostState::Gradient& gradient : trace_.host.gradients) {
      if (!gradient.after.defined()) continue;
      if (gradient.after.requires_grad())
        refuse("a gradient with a history outlives the step; use autograd::grad with create_graph");
      Storage& storage = *gradient.after.impl().storage;
      const Birth* birth = birth_of(storage);
      if (birth == nullptr || *birth->buffer == none) continue;
      gradient.is_made_by_step = true;
      program_.buffers[*birth->buffer].kind = Kind::owned;
      program_.buffers[*birth->buffer].hold = Hold::on(storage);
    }
  }

  void check_escapes() {
    constexpr const char* remedy = "return it, or make a tensor before the step and write into that with copy_ or +=";
    for (const auto& [storage, birth] : births_) {
      if (!birth.is_alive() || *birth.buffer == none || program_.buffers[*birth.buffer].kind == Kind::owned) continue;
      for (const Instruction& instruction : program_.instructions) {
        for (const Use& use : instruction.uses) {
          if (use.buffer != *birth.buffer || !use.writes()) continue;
          refuse(
              fmt::format("a tensor {} that {} made in the step outlives it, and a replay could not hand it over; {}",
                          use.layout.shape, instruction.ops[0], remedy));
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
    for (const auto& [draw, slot] : slots_) program_.draw_order.push_back(slot);
  }

  Trace& trace_;
  Program& program_;
  std::optional<WatcherScope> watching_{this};
  std::vector<Ref<Storage>> stand_ins_;
  std::unordered_map<const Storage*, Birth> births_;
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
