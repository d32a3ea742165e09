#include "reel/capture/frozen.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "reel/capture/report.h"

namespace reel::detail::capture {

/// Finds the buffer of a storage in the trace.
struct FrozenCall::Locator {
  explicit Locator(const Trace& traced) : trace(traced) {
    for (int b = 0; b < std::ssize(trace.buffers); ++b) buffers[trace.bindings.buffers[b].storage] = b;
    buffers.erase(nullptr);
  }

  [[nodiscard]] int find(const Storage* storage) const {
    const auto found = buffers.find(storage);
    return found != buffers.end() ? found->second : no_buffer;
  }

  [[nodiscard]] Output output_for(const Tensor& tensor) const {
    if (!tensor.defined()) return {};
    const Storage& storage = *tensor.impl().storage;
    return {find(&storage), layout_of(tensor), storage.device, storage.bytes};
  }

  const Trace& trace;
  std::unordered_map<const Storage*, int> buffers;
};

FrozenCall::FrozenCall(const Trace& trace, std::shared_ptr<Replayer> replayer, HostState host,
                       std::span<const Tensor> arguments, const TensorList& results)
    : replayer_(std::move(replayer)),
      host_(std::move(host)),
      bindings_(trace.bindings),
      external_of_(trace.buffers.size(), -1),
      sources_(trace.sources),
      traced_slots_(trace.bindings.slots) {
  for (int b = 0; b < std::ssize(trace.buffers); ++b) {
    if (trace.buffers[b].kind != Buffer::Kind::external) continue;
    const Binding& binding = bindings_.buffers[b];
    const Trace::Usage& usage = trace.usages[b];
    external_of_[b] = static_cast<int>(externals_.size());
    externals_.push_back({b, &binding.storage->watch(), binding.base, trace.buffers[b].bytes, usage.is_written});
    if (usage.is_host_filled) externals_.back().host_filled = binding.storage;
    if (usage.is_host_filled && usage.is_written) obstacle_ = "writes to a tensor that the host has filled in it";
  }
  const Locator locator(trace);
  note_inputs(locator, arguments);
  note_outputs(trace, locator, results);
  if (host_.leaves_history()) obstacle_ = "gives a history to a tensor from outside";
}

void FrozenCall::note_inputs(const Locator& locator, std::span<const Tensor> arguments) {
  const auto note = [&](const Leaf* leaf, size_t argument, const Storage* storage, const Layout& layout) {
    const int buffer = locator.find(storage);
    if (buffer == no_buffer || external_of_[buffer] < 0) return;
    externals_[external_of_[buffer]].is_input = true;
    inputs_.push_back(
        {leaf, argument, buffer, bindings_.buffers[buffer].base - layout.offset * element_size(layout.dtype)});
  };
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].defined()) note(nullptr, i, arguments[i].impl().storage.get(), layout_of(arguments[i]));
  }
  for (const HostState::Gradient& gradient : host_.gradients)
    note(gradient.leaf.get(), 0, gradient.storage_before, gradient.layout_before);
}

void FrozenCall::note_outputs(const Trace& trace, const Locator& locator, const TensorList& results) {
  for (const Tensor& result : results) results_.push_back(locator.output_for(result));
  for (const HostState::Gradient& gradient : host_.gradients) {
    const Tensor& now = gradient.leaf->gradient;
    const Output output = locator.output_for(now);
    const bool is_new = output.buffer != no_buffer && trace.buffers[output.buffer].kind == Buffer::Kind::gradient;
    if (!now.defined() || (is_new && !now.requires_grad())) {
      gradients_.emplace_back(gradient.leaf.get(), output);
    } else if (is_new || now.impl().storage.get() != gradient.storage_before) {
      obstacle_ = "leaves a gradient that has a history, or that it has not computed";
    }
  }
  for (int b = 0; b < std::ssize(trace.buffers); ++b) {
    const bool is_gradient = trace.buffers[b].kind == Buffer::Kind::gradient;
    if (!is_gradient && !trace.is_output(b)) continue;
    const Storage& storage = *bindings_.buffers[b].storage;
    const bool is_handed_over =
        is_gradient ? storage.unique() ||
                          std::ranges::count(gradients_, b, [](const auto& each) { return each.second.buffer; }) ==
                              storage.use_count()
                    : std::ranges::count(results_, b, &Output::buffer) > 0;
    if (!is_handed_over) obstacle_ = "keeps a tensor that it has made";
  }
}

std::string FrozenCall::difference_from(const FrozenCall& earlier) const {
  if (replayer_ != earlier.replayer_) return first_difference(earlier.replayer_->program(), replayer_->program());
  for (size_t slot = 0; slot < sources_.size(); ++slot) {
    if (sources_[slot] != earlier.sources_[slot]) return "uses another generator or optimizer";
    if (!sources_[slot] && traced_slots_[slot] != earlier.traced_slots_[slot] && !replayer_->reads_scalar(slot))
      return changed_number(replayer_->program(), static_cast<int>(slot), earlier.traced_slots_[slot],
                            traced_slots_[slot]);
  }
  for (size_t i = 0; i < externals_.size(); ++i) {
    const External& now = externals_[i];
    const External& before = earlier.externals_[i];
    if (now.host_filled && before.host_filled) {
      if (std::memcmp(now.host_filled->data + now.base, before.host_filled->data + before.base, now.bytes) != 0)
        return "reads other values from the host";
    } else if (!(now.is_input && before.is_input) && (now.identity != before.identity || now.base != before.base)) {
      return "works on another tensor";
    }
  }
  return "";
}

void FrozenCall::confirm(const FrozenCall& earlier) {
  for (size_t i = 0; i < externals_.size(); ++i) {
    External& now = externals_[i];
    const External& before = earlier.externals_[i];
    now.is_free = now.is_input && (before.is_free || now.identity != before.identity || now.base != before.base);
    if (!now.is_free && !now.host_filled) host_.watch(*now.identity);
  }
  is_confirmed_ = true;
}

bool FrozenCall::bind(std::span<const Tensor> arguments) {
  if (!is_confirmed_ || host_.is_stale()) return false;
  for (const Input& input : inputs_) {
    if (externals_[external_of_[input.buffer]].is_free) bindings_.buffers[input.buffer].storage = nullptr;
  }
  for (const Input& input : inputs_) {
    const Operand given = reads(input.leaf != nullptr ? input.leaf->gradient : arguments[input.argument]);
    const int64_t base = given.byte_offset() + input.skew;
    Binding& binding = bindings_.buffers[input.buffer];
    if (binding.storage == nullptr) binding = {given.storage, base};
    // Inputs that shared a buffer must still lie alike in one storage.
    if (binding.storage != given.storage || binding.base != base || given.storage->deferral != nullptr ||
        base + externals_[external_of_[input.buffer]].bytes > given.storage->bytes)
      return false;
    check_computed(given);
  }
  return inputs_.empty() || !replayer_->has_hazard(bindings_);
}

Tensor FrozenCall::make(const Output& output, SmallVector<Ref<Storage>, 8>& made) {
  if (!output.device) return {};
  if (output.buffer == no_buffer) return make_tensor(allocate_storage(*output.device, output.bytes), output.layout);
  Storage*& storage = bindings_.buffers[output.buffer].storage;
  if (storage == nullptr) {
    made.push_back(unallocated_storage(*output.device, output.bytes));
    storage = made.back().get();
  }
  return make_tensor(storage, output.layout);
}

TensorList FrozenCall::replay(StepMemory& memory) {
  SmallVector<Ref<Storage>, 8> held;
  for (const Input& input : inputs_) held.push_back(bindings_.buffers[input.buffer].storage);
  for (size_t b = 0; b < external_of_.size(); ++b) {
    if (external_of_[b] < 0) bindings_.buffers[b].storage = nullptr;
  }
  TensorList results;
  for (const Output& result : results_) results.push_back(make(result, held));
  TensorList gradients;
  for (const auto& [leaf, output] : gradients_) {
    leaf->gradient = Tensor();  // That frees the block for the new ones.
    gradients.push_back(make(output, held));
  }
  replayer_->prepare(bindings_, memory);

  for (const External& external : externals_) {
    Binding& binding = bindings_.buffers[external.buffer];
    binding.version = external.is_written ? binding.storage->version++ : binding.storage->version.load();
  }
  for (size_t slot = 0; slot < sources_.size(); ++slot) {
    if (sources_[slot]) bindings_.slots[slot] = sources_[slot]->next();
  }
  replayer_->run(bindings_);
  for (size_t i = 0; i < gradients.size(); ++i) gradients_[i].first->gradient = std::move(gradients[i]);
  host_.repeat_writes();
  return results;
}

}  // namespace reel::detail::capture
