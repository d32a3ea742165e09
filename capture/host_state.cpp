#include "reel/capture/host_state.h"

#include <algorithm>
#include <mutex>

#include "reel/runtime/allocate.h"

namespace reel::detail::capture {
namespace {

std::shared_ptr<const Tensor> shared_handle(TensorImpl& impl) {
  static std::mutex mutex;
  static auto* handles = new std::unordered_map<const TensorImpl*, std::weak_ptr<const Tensor>>;
  static size_t next_cleanup = 1024;
  const std::scoped_lock lock(mutex);
  if (handles->size() >= next_cleanup) {
    std::erase_if(*handles, [](const auto& entry) { return entry.second.expired(); });
    next_cleanup = 1024 + 2 * handles->size();
  }
  std::shared_ptr<const Tensor> handle = (*handles)[&impl].lock();
  if (!handle) (*handles)[&impl] = handle = std::make_shared<const Tensor>(&impl);
  return handle;
}

bool has_history(const Tensor& tensor) { return static_cast<bool>(tensor.impl().edge.node); }

}  // namespace

void HostState::note_value(ValueSource& source, bool only_if_zero) {
  const auto [place, is_new] = seen_.try_emplace(&source, values_.size());
  if (is_new) values_.push_back({&source, only_if_zero, 0});
  Value& value = values_[place->second];
  value.only_if_zero = value.only_if_zero && only_if_zero;
  value.before = value.now();
}

void HostState::note_switch(Switch& flag, bool is_write) {
  if (is_write && seen_written_.try_emplace(&flag).second) switched_.emplace_back(&flag, false);
  if (!seen_written_.contains(&flag)) note_value(flag, false);
}

void HostState::note_history(TensorImpl& tensor) {
  if (seen_.try_emplace(&tensor).second)
    histories_.push_back({shared_handle(tensor), static_cast<bool>(tensor.edge.node)});
}

void HostState::note_gradient(Leaf& leaf, bool is_write) {
  const auto [place, is_new] = seen_.try_emplace(&leaf, gradients.size());
  if (!is_new) return;
  Gradient& gradient = gradients.emplace_back(Gradient{&leaf, !is_write});
  if (is_write || !leaf.gradient.defined()) return;
  seen_.try_emplace(&leaf.gradient.impl());  // It is guarded here, not as a tensor that the step closed over.
  gradient.storage_before = leaf.gradient.impl().storage.get();
  gradient.layout_before = layout_of(leaf.gradient);
}

void HostState::finish() {
  // Dropping a view can leave its base without an owner too.
  while (std::erase_if(histories_, [](const History& history) { return history.tensor->impl().unique(); }) > 0) {
  }
  std::erase_if(gradients, [](const Gradient& gradient) { return gradient.leaf->unique(); });
  std::erase_if(values_, [](const Value& value) { return value.source->unique(); });
  for (History& history : histories_) history.required_after = has_history(*history.tensor);
  for (auto& [flag, is_on] : switched_) is_on = flag->next() != 0;
  for (Gradient& gradient : gradients) {
    const Tensor& now = gradient.leaf->gradient;
    gradient.is_replaced =
        !gradient.was_read || gradient.storage_before != (now.defined() ? now.impl().storage.get() : nullptr);
    if (gradient.is_replaced) gradient.after = now;
  }
  seen_ = {};
  seen_written_ = {};
}

uint64_t HostState::signature() const {
  uint64_t hash = 0;
  const auto mix = [&](int64_t value) { hash = (hash ^ static_cast<uint64_t>(value + 1)) * 0x100000001B3U; };
  for (const Value& value : values_) mix(value.before);
  // Constants may come and go without changing what a step does.
  for (const History& history : histories_) {
    if (history.required_before) mix(2);
  }
  for (const Gradient& gradient : gradients) mix(gradient.storage_before != nullptr ? 3 : 4);
  return hash;
}

bool HostState::holds() const {
  const auto same_gradient = [](const Gradient& gradient) {
    const Tensor& now = gradient.leaf->gradient;
    if (!gradient.was_read || !now.defined()) return !gradient.was_read || gradient.storage_before == nullptr;
    return now.impl().storage.get() == gradient.storage_before && now.strides() == gradient.layout_before.strides &&
           now.storage_offset() == gradient.layout_before.offset;
  };
  return std::all_of(values_.begin(), values_.end(), [](const Value& value) { return value.now() == value.before; }) &&
         std::all_of(histories_.begin(), histories_.end(),
                     [](const History& history) { return has_history(*history.tensor) == history.required_before; }) &&
         std::all_of(gradients.begin(), gradients.end(), same_gradient);
}

bool HostState::is_spoiled() const {
  const auto is_kept_elsewhere = [&](const Gradient& gradient) {
    if (!gradient.is_made_by_step) return false;
    const TensorImpl& impl = gradient.after.impl();
    if (impl.use_count() > (gradient.after.is_same(gradient.leaf->gradient) ? 2 : 1)) return true;
    if (impl.storage->use_count() == 2) return false;  // the SharedStorage, and this tensor
    const auto sharers = std::count_if(gradients.begin(), gradients.end(), [&](const Gradient& other) {
      return other.after.defined() && share_storage(other.after, gradient.after);
    });
    return impl.storage->use_count() > 1 + sharers;
  };
  return std::any_of(histories_.begin(), histories_.end(),
                     [](const History& history) { return history.tensor->impl().unique(); }) ||
         std::any_of(gradients.begin(), gradients.end(), is_kept_elsewhere);
}

void HostState::repeat_writes() const {
  for (const auto& [flag, is_on] : switched_) flag->set(is_on);
  for (const History& history : histories_) {
    if (history.required_after != history.required_before) history.tensor->requires_grad_(history.required_after);
  }
  for (const Gradient& gradient : gradients) {
    if (gradient.is_replaced && !gradient.after.is_same(gradient.leaf->gradient))
      gradient.leaf->gradient = gradient.after;
  }
}

}  // namespace reel::detail::capture
