#include <algorithm>

#include "reel/autograd/anomaly_check.h"
#include "reel/autograd/region.h"
#include "reel/compiler/expr/copy.h"
#include "reel/runtime/guards.h"

namespace reel {
namespace detail {
namespace {

std::atomic<uint64_t> next_sequence = 0;

TensorImpl& root_of(const Tensor& tensor) { return tensor.impl().base ? *tensor.impl().base : tensor.impl(); }

/// Makes `result` ready to get a history. Returns whether it is a view of an input.
bool adopt(Tensor& result, const TensorList& inputs) {
  bool is_input = false;
  bool shares_memory = false;
  for (const Tensor& input : inputs) {
    if (!input.defined()) continue;
    if (input.is_same(result)) is_input = true;
    if (share_storage(input, result)) shares_memory = true;
  }
  // An input that is returned as a result must keep its own history.
  if (is_input) result = alias(result, layout_of(result));
  TensorImpl& impl = result.impl();
  const auto is_viewed = [&](const Tensor& input) { return input.defined() && &root_of(input) == impl.base.get(); };
  if (impl.base && std::ranges::any_of(inputs, is_viewed)) return true;
  impl.base = {};
  impl.untracked = shares_memory;
  return false;
}

/// It also renews the edges of views. That makes entries, which must come before the op's.
bool needs_entry(const autograd::Op& op) {
  if (!is_grad_enabled()) return false;
  bool is_needed = false;
  for (const Tensor& input : op.inputs) is_needed = (input.defined() && edge_of(input).node) || is_needed;
  return is_needed;
}

/// For an op that needs_entry().
Ref<Entry> new_entry(const autograd::Op& op, std::span<const Tensor> results, autograd::BackwardFunction&& backward) {
  if (!backward) fail(op.name, "the op was recorded without a backward function");
  auto entry = make_ref<Entry>(op.name);
  entry->inputs.append(op.inputs.begin(), op.inputs.end());
  entry->outputs.append(results.begin(), results.end());
  for (const Tensor& tensor : op.saved) entry->save(tensor, results);
  entry->backward = std::move(backward);
  entry->once_differentiable = op.once_differentiable;
  if (!op.saved.empty()) note_saving(*entry);
  return entry;
}

void record_results(const autograd::Op& op, std::span<Tensor> results, autograd::BackwardFunction&& backward) {
  check_for_anomaly(op, results);
  if (!needs_entry(op)) return;
  bool are_views = true;
  for (Tensor& result : results) are_views = result.defined() && adopt(result, op.inputs) && are_views;
  const Ref<Entry> entry = new_entry(op, results, std::move(backward));
  entry->is_reusable = are_views && op.saved.empty();
  for (uint32_t i = 0; i < results.size(); ++i) {
    if (results[i].defined() && is_differentiable(results[i].dtype())) set_edge(results[i].impl(), {entry.get(), i});
  }
}

}  // namespace

TapeNode::TapeNode(bool leaf) : sequence(next_sequence.fetch_add(1, std::memory_order_relaxed)), is_leaf(leaf) {}
TapeNode::~TapeNode() = default;

Entry::Entry(std::string_view op) : TapeNode(false), name(op) {}
Entry::~Entry() { free(); }

void Entry::save(const Tensor& tensor, std::span<const Tensor> results) {
  if (!tensor.defined()) return saved.push_back({});
  Ref<TensorImpl> data(new TensorImpl(tensor.impl().storage, {}));
  data->layout = layout_of(tensor);  // Filling the layout where it stays saves moving it.
  saved.push_back({Tensor(std::move(data)), tensor.impl().storage->version});
  Saved& value = saved.back();
  const auto result = std::ranges::find_if(results, [&](const Tensor& other) { return other.is_same(tensor); });
  if (result == results.end()) {
    value.edge = edge_of(tensor);
  } else if (is_differentiable(tensor.dtype())) {
    value.output = static_cast<int>(result - results.begin());
  }
}

Tensor Entry::saved_data(size_t index) {
  if (is_dropped) region->recompute();
  const Saved& value = saved[index];
  if (value.data.defined() && value.data.impl().storage->version != value.version) {
    fail(name,
         "a tensor {} that it saved for the backward pass has been overwritten in place; "
         "write to a clone() of that tensor, or use the op without the underscore",
         value.data.shape());
  }
  return value.data;
}

void Entry::drop_saved() {
  for (Saved& value : saved) value.data = Tensor();
  is_dropped = true;
}

void Entry::free() {
  using Worklist = SmallVector<Ref<RefCounted>, 16>;
  thread_local Worklist* outermost = nullptr;
  Worklist own;
  Worklist& dying = outermost != nullptr ? *outermost : own;
  for (Input& input : inputs) {
    if (input.edge.node) dying.push_back(std::move(input.edge.node));
  }
  for (Saved& value : saved) {
    if (value.edge.node) dying.push_back(std::move(value.edge.node));
  }
  if (region) {
    region->members[member] = nullptr;
    dying.push_back(region.get());
    region = {};
    is_dropped = false;
  }
  inputs.clear();
  saved.clear();
  backward = nullptr;
  if (outermost != nullptr) return;

  outermost = &own;
  while (!own.empty()) {
    const Ref<RefCounted> node = std::move(own.back());  // If this is its last owner, it adds its own inputs.
    own.pop_back();
  }
  outermost = nullptr;
}

const Edge& edge_of(TensorImpl& impl) {
  notify(&Observer::on_history, impl);
  if (impl.base && impl.history != impl.base->history) renew_view_history(impl);
  return impl.edge;
}

const Edge& edge_of(const Tensor& tensor) { return edge_of(tensor.impl()); }

void set_edge(TensorImpl& impl, Edge edge) {
  // retain_grad follows the tensor to its new value.
  if (Leaf* holder = gradient_holder(impl); holder != nullptr && impl.edge.node) {
    const bool retained =
        std::erase_if(node_of(impl.edge)->hooks, [&](const Hook& hook) { return hook.retainer.get() == holder; }) > 0;
    if (retained && edge.node) node_of(edge)->hooks.push_back({.output = edge.output, .retainer = holder});
  }
  impl.edge = std::move(edge);
  impl.history = impl.base ? impl.base->history : impl.history + 1;
}

Ref<Entry> make_entry(const autograd::Op& op, std::span<const Tensor> results, autograd::BackwardFunction&& backward) {
  return needs_entry(op) ? new_entry(op, results, std::move(backward)) : Ref<Entry>();
}

bool is_spare(const Tensor& gradient) {
  const TensorImpl& impl = gradient.impl();
  return !is_grad_enabled() && impl.unique() &&
         impl.storage->use_count() == (impl.base && impl.base->unique() ? 2 : 1) && !impl.storage->is_borrowed;
}

}  // namespace detail

namespace autograd {

Tensor record(const Op& op, Tensor result, BackwardFunction backward) {
  detail::record_results(op, std::span(&result, 1), std::move(backward));
  return result;
}

TensorList record(const Op& op, TensorList results, BackwardFunction backward) {
  detail::record_results(op, results, std::move(backward));
  return results;
}

namespace {

void check_position(const detail::Entry& entry, std::string_view what, size_t position, size_t count) {
  if (position >= count)
    detail::fail(entry.name, "its backward function asked for {} {}, but there are {}", what, position, count);
}

}  // namespace

const Tensor& Backward::grad(size_t output) const {
  if (!has_grad(output)) {
    const detail::Form& form = entry_.outputs[output];
    grads_[output] = detail::allocate(form.shape, form.dtype, form.device);
    detail::fill_with(grads_[output], 0);
  }
  return grads_[output];
}

bool Backward::has_grad(size_t output) const {
  check_position(entry_, "result", output, grads_.size());
  return grads_[output].defined();
}

bool Backward::needs_grad(size_t input) const {
  check_position(entry_, "input", input, needed_.size());
  return needed_[input];
}

Tensor Backward::saved(size_t index) const {
  check_position(entry_, "saved tensor", index, entry_.saved.size());
  Tensor data = entry_.saved_data(index);
  if (!data.defined() || !is_grad_enabled()) return data;
  const detail::Entry::Saved& saved = entry_.saved[index];
  Tensor tensor = data.detach();
  tensor.impl().edge = saved.output < 0 ? saved.edge : detail::Edge{&entry_, static_cast<uint32_t>(saved.output)};
  return tensor;
}

const Shape& Backward::input_shape(size_t input) const {
  check_position(entry_, "input", input, entry_.inputs.size());
  return entry_.inputs[input].form.shape;
}

DType Backward::input_dtype(size_t input) const {
  check_position(entry_, "input", input, entry_.inputs.size());
  return entry_.inputs[input].form.dtype;
}

}  // namespace autograd
}  // namespace reel
