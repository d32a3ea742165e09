#include "reel/capture/tracer.h"

#include <algorithm>

#include "reel/autograd/cast_cache.h"
#include "reel/compiler/expr/copy.h"
#include "reel/runtime/cpu_scalar.h"

namespace reel::detail::capture {
namespace {

using Kind = Buffer::Kind;

/// A larger read of the host program's own memory runs at once, and is not copied.
constexpr int64_t largest_snapshot = 16 << 20;

int64_t bytes_spanned(const Layout& layout) { return extent(layout) * element_size(layout.dtype); }

}  // namespace

Tracer::Tracer(std::span<const Tensor> arguments, Runner runner, HostState* host)
    : arguments_(arguments), runner_(std::move(runner)), host_(host) {}

Tracer::~Tracer() {
  for (const auto& [storage, known] : known_) {
    if (known.origin == Origin::deferred) storage->deferral = never_computed();
  }
}

int Tracer::add_buffer(Storage& storage, Origin origin) {
  const bool is_external = origin != Origin::deferred;
  if (is_external) trace_.externals.emplace_back(&storage);
  trace_.buffers.push_back(
      {is_external ? Kind::external : Kind::temporary, storage.device, storage.bytes, is_volatile(storage)});
  trace_.usages.push_back({.is_host_filled = origin == Origin::host_filled});
  trace_.bindings.buffers.push_back({&storage, 0, storage.version});
  return static_cast<int>(trace_.buffers.size()) - 1;
}

Use Tracer::use_of(const Operand& operand) {
  if (!operand.defined()) return {};
  Storage& storage = *operand.storage;
  Known& known = known_[&storage];
  if (known.origin == Origin::borrowed && storage.device.is_cpu()) {
    // The host program may change or free its memory as soon as this op returns.
    if (operand.access == Access::read && bytes_spanned(*operand.layout) <= largest_snapshot &&
        known.buffer == no_buffer)
      return use_of_snapshot(operand);
    needs_flush_ = true;
  }
  if (known.buffer == no_buffer) known.buffer = add_buffer(storage, known.origin);

  Trace::Usage& usage = trace_.usages[known.buffer];
  usage.is_written = usage.is_written || operand.access != Access::read;
  if (const int64_t bytes = operand.shape().numel() * element_size(operand.dtype());
      bytes > 0 && known.origin != Origin::deferred) {
    usage.begin = std::min(usage.begin, operand.byte_offset());
    usage.end = std::max(usage.end, operand.byte_offset() + bytes_spanned(*operand.layout));
    usage.largest = std::max(usage.largest, bytes);
    if (bytes > usage.largest_dense && is_dense(*operand.layout)) usage.largest_dense = bytes;
  }
  return {known.buffer, *operand.layout, operand.access, alignment_of(reinterpret_cast<intptr_t>(storage.data))};
}

Use Tracer::use_of_snapshot(const Operand& operand) {
  Layout layout = *operand.layout;
  layout.offset = 0;
  const Tensor snapshot = make_tensor(allocate_storage(Device::cpu(), bytes_spanned(layout)), layout);
  std::copy_n(operand.address(), bytes_spanned(layout), writes(snapshot).address());
  return use_of(reads(snapshot));
}

int Tracer::slot_of(const HostValue& value) {
  const auto slot = static_cast<int>(trace_.sources.size());
  const auto* scalar = dynamic_cast<const CpuScalar*>(value.source);
  if (scalar != nullptr) {
    static const auto& read = *new std::shared_ptr<const Primitive>(std::make_shared<ReadScalar>());
    trace_.uses.push_back(use_of(reads(scalar->tensor)));
    trace_.launches.push_back({read, {slot}, trace_.uses.size() - 1, 1, Device::cpu(), false});
  } else if (const auto [place, is_new] = slots_.try_emplace({value.source, value.bits}, slot); !is_new) {
    return place->second;  // Fusion can then see that two expressions are equal, as of a draw and its backward pass.
  }
  trace_.sources.emplace_back(scalar != nullptr ? nullptr : value.source);
  trace_.bindings.slots.push_back(value.bits);
  if (host_ != nullptr && trace_.sources.back()) host_->watch(*value.source);
  return slot;
}

void Tracer::on_launch(const Launch& call) {
  if (!is_deferring_) return proceed(call);
  for (const Operand& operand : call.operands) {
    if (operand.defined() && operand.storage->deferral != this) check_computed(operand);
  }
  const ObserverScope seen(this);
  SmallVector<int, 6> slots;
  for (const HostValue& value : call.values) slots.push_back(slot_of(value));
  const size_t first_use = trace_.uses.size();
  for (const Operand& operand : call.operands) trace_.uses.push_back(use_of(operand));
  for (const Operand& operand : call.operands) {
    if (operand.defined() && operand.access != Access::read) ++operand.storage->version;
  }
  trace_.launches.push_back({call.primitive.clone(), std::move(slots), first_use, call.operands.size(), call.device,
                             !op_in_backward.empty()});
  if (std::exchange(needs_flush_, false)) start_again();
}

RandomDraw Tracer::on_draw(const std::optional<Generator>& generator) {
  const RandomDraw drawn = draw(generator);
  // It gets slots even if no launch takes it, so that a frozen step moves the stream on as far.
  if (is_deferring_) {
    slot_of(drawn.seed);
    slot_of(drawn.offset);
  }
  return drawn;
}

void Tracer::on_host_effect(std::string_view what, std::string_view remedy) {
  if (!is_deferring_) return;
  refusal_ = fmt::format("a replay cannot repeat {}; {}", what, remedy);
  on_host_write(fmt::format("uses {}", what));
  finish(true);
}

void Tracer::on_host_write(std::string_view what) {
  if (obstacle_.empty()) obstacle_ = what;
}

void Tracer::on_host_access(Storage& storage, bool is_write) {
  const auto found = known_.find(&storage);
  if (found == known_.end()) return;
  Known& known = found->second;
  if (known.buffer != no_buffer) {
    if (is_write || known.origin == Origin::deferred || trace_.usages[known.buffer].is_written) start_again();
  } else if (known.origin == Origin::deferred) {
    give_memory(storage);
    storage.deferral = nullptr;
    known.origin = Origin::host_filled;
    made_on_host_.emplace_back(&storage);
  }
}

void Tracer::on_value(ValueSource& source, bool only_if_zero) {
  if (host_ != nullptr && is_deferring_) host_->note_value(source, only_if_zero);
}

void Tracer::on_switch(Switch& flag, bool is_write) {
  if (host_ != nullptr && is_deferring_) host_->note_switch(flag, is_write);
}

void Tracer::on_history(TensorImpl& tensor) {
  if (host_ == nullptr || !is_deferring_ || tensor.storage->deferral != nullptr) return;
  const auto is_this = [&](const Tensor& argument) { return argument.defined() && &argument.impl() == &tensor; };
  if (std::ranges::none_of(arguments_, is_this)) host_->note_history(tensor);
}

void Tracer::on_gradient(RefCounted& leaf, bool is_write) {
  if (!is_deferring_) return;
  if (leaves_.empty() || leaves_.back().get() != &leaf) leaves_.emplace_back(&static_cast<Leaf&>(leaf));
  if (const Tensor& gradient = leaves_.back()->gradient; gradient.defined())
    earlier_gradients_.push_back(gradient.impl().storage.get());
  if (host_ != nullptr) host_->note_gradient(static_cast<Leaf&>(leaf), is_write);
}

void Tracer::on_allocation(Storage& storage) {
  if (!is_deferring_) return;
  known_[&storage] = {Origin::deferred};
  storage.deferral = this;
}

void Tracer::on_borrowing(Storage& storage) {
  if (!is_deferring_) return;
  on_host_write("calls from_blob");
  known_[&storage] = {Origin::borrowed};
  made_on_host_.emplace_back(&storage);
}

bool Tracer::defers_write_to(const Storage& storage) const {
  const auto found = known_.find(const_cast<Storage*>(&storage));
  return found != known_.end() && found->second.buffer != no_buffer && trace_.usages[found->second.buffer].is_written;
}

void Tracer::forget(Storage& storage) {
  const int buffer = known_.extract(&storage).mapped().buffer;
  if (buffer != no_buffer) trace_.bindings.buffers[buffer].storage = nullptr;
}

TensorList Tracer::take_results(TensorList returned) {
  TensorList results;
  for (const Tensor& tensor : returned) results.push_back(tensor.defined() ? alias(tensor, layout_of(tensor)) : tensor);
  returned.clear();
  clear_cast_cache();
  for (Tensor& result : results) {
    if (!result.defined()) continue;
    const Storage& storage = *result.impl().storage;
    if (storage.deferral == this && storage.unique() && is_dense(layout_of(result)) && result.nbytes() == storage.bytes)
      continue;
    const Tensor source = std::move(result);
    copy_into(result = allocate_like(source), source);
  }
  for (const Tensor& result : results) results_.push_back(result.defined() ? result.impl().storage.get() : nullptr);
  return results;
}

void Tracer::mark_gradients() {
  std::ranges::sort(leaves_, {}, &Ref<Leaf>::get);
  leaves_.erase(std::unique(leaves_.begin(), leaves_.end()), leaves_.end());
  std::erase_if(leaves_, [](const Ref<Leaf>& leaf) { return leaf->unique(); });
  for (const Ref<Leaf>& leaf : leaves_) {
    if (!leaf->gradient.defined() || leaf->gradient.impl().storage->deferral != this) continue;
    const int buffer = known_[leaf->gradient.impl().storage.get()].buffer;
    if (buffer != no_buffer) trace_.buffers[buffer].kind = Kind::gradient;
  }
}

/// `total = total + x` would work, but its tensor has a new address in each call.
void Tracer::check_rebinding() {
  const auto is_result = [&](int buffer) {
    return std::ranges::count(results_, trace_.bindings.buffers[buffer].storage) > 0;
  };
  std::ranges::sort(earlier_gradients_);
  SmallVector<int64_t, 4> dropped;
  for (const Ref<Storage>& storage : trace_.externals) {
    if (storage->unique() && !storage->is_borrowed && !std::ranges::binary_search(earlier_gradients_, storage.get()))
      dropped.push_back(storage->bytes);
  }
  for (const Trace::Launch& launch : dropped.empty() ? std::span<const Trace::Launch>() : trace_.launches) {
    for (const Use& use : trace_.uses_of(launch)) {
      if (!use.writes() || !trace_.is_output(use.buffer) || is_result(use.buffer) ||
          std::ranges::count(dropped, trace_.buffers[use.buffer].bytes) == 0)
        continue;
      refusal_ = fmt::format(
          "a tensor {} that {} made in the step replaces one that the step closed over; write into that one with copy_ "
          "or "
          "+=, or return the new one",
          use.shape(), launch.primitive->name());
      return;
    }
  }
}

void Tracer::flush(const Runner& runner) {
  const ObserverScope unseen(outer());
  for (const Tensor& argument : arguments_) {
    const auto found = argument.defined() ? known_.find(argument.impl().storage.get()) : known_.end();
    if (found != known_.end() && found->second.buffer != no_buffer)
      trace_.usages[found->second.buffer].is_argument = true;
  }
  trace_.trim_buffers();
  try {
    if (!trace_.launches.empty()) runner(trace_);
  } catch (...) {
    settle(true);
    trace_ = {};
    throw;
  }
  settle(false);
}

void Tracer::settle(bool has_failed) {
  for (const Ref<Leaf>& leaf : has_failed ? std::span<const Ref<Leaf>>(leaves_) : std::span<const Ref<Leaf>>()) {
    if (leaf->gradient.defined() && leaf->gradient.impl().storage->deferral == this) leaf->gradient = Tensor();
  }
  for (auto next = known_.begin(); next != known_.end();) {
    auto& [storage, known] = *next;
    const bool was_used = std::exchange(known.buffer, no_buffer) != no_buffer;
    if (was_used && known.origin == Origin::deferred) {
      storage->deferral = storage->data == nullptr && storage->bytes > 0 ? never_computed() : nullptr;
      known.origin = Origin::outside;
    }
    next = known.origin == Origin::outside ? known_.erase(next) : std::next(next);
  }
  slots_.clear();
}

void Tracer::start_again() {
  on_host_write("needs some of its results on the host before it ends");
  flush(runner_);
  trace_ = {};
}

void Tracer::finish(bool is_cut_short) {
  if (!std::exchange(is_deferring_, false)) return;
  if (host_ != nullptr) host_->finish();
  if (!is_cut_short) {
    mark_gradients();
    check_rebinding();
  }
  flush(is_cut_short ? Runner(run_unfused) : runner_);
  for (auto& [storage, known] : known_) {
    if (known.origin != Origin::deferred) continue;
    give_memory(*storage);  // no launch has touched it
    storage->deferral = nullptr;
    known.origin = Origin::outside;
  }
  known_.clear();
}

}  // namespace reel::detail::capture
