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
    histories_.push_back({shared_handle(tensor), static_cast<bool>(tensor.edge.node), tensor.edge.node.get()});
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
  seen_ = {};
  seen_written_ = {};
}

bool HostState::leaves_history() const {
  return std::ranges::any_of(histories_, [](const History& history) {
    return !history.tensor->is_leaf() && history.tensor->impl().edge.node.get() != history.node_before;
  });
}

bool HostState::holds() const {
  const auto same_gradient = [](const Gradient& gradient) {
    const Tensor& now = gradient.leaf->gradient;
    if (!gradient.was_read || !now.defined()) return !gradient.was_read || gradient.storage_before == nullptr;
    const Layout& before = gradient.layout_before;
    return gradient.storage_before != nullptr && now.strides() == before.strides && !now.requires_grad() &&
           (now.storage_offset() - before.offset) % 16 == 0 && !now.impl().storage->is_borrowed;
  };
  return std::all_of(values_.begin(), values_.end(), [](const Value& value) { return value.now() == value.before; }) &&
         std::all_of(histories_.begin(), histories_.end(),
                     [](const History& history) { return has_history(*history.tensor) == history.required_before; }) &&
         std::all_of(gradients.begin(), gradients.end(), same_gradient);
}

bool HostState::is_stale() const {
  return epoch_ != recordings_epoch() ||
         std::ranges::any_of(watches_, [](const auto& watch) { return watch.first->changes() != watch.second; }) ||
         std::ranges::any_of(histories_, [](const History& history) { return history.tensor->impl().unique(); });
}

void HostState::repeat_writes() const {
  for (const auto& [flag, is_on] : switched_) flag->set(is_on);
  for (const History& history : histories_) {
    if (history.required_after != history.required_before) history.tensor->requires_grad_(history.required_after);
  }
}

}  // namespace reel::detail::capture
