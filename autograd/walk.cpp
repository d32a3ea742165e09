#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "reel/autograd/anomaly_check.h"
#include "reel/autograd/apply.h"
#include "reel/autograd/backward.h"
#include "reel/autograd/complex.h"
#include "reel/autograd/copy_backward.h"
#include "reel/autograd/listener.h"
#include "reel/autograd/region.h"
#include "reel/autograd/sparse.h"
#include "reel/autograd/views.h"
#include "reel/compiler/expr/copy.h"
#include "reel/runtime/observer.h"
#include "reel/tensor/checks.h"

// The backward pass: visits the reachable nodes in reverse order of recording.
namespace reel {
namespace detail {

constinit thread_local const std::vector<BackwardListener*>* backward_listeners = nullptr;

namespace {

using autograd::Grads;

/// `gradient` in the form that `entry`'s input needs.
Tensor fit(Tensor gradient, const Entry& entry, size_t input) {
  const Form& form = entry.inputs[input].form;
  if (gradient.is_complex() && !is_complex(form.dtype)) gradient = split_complex(gradient)[0];
  if (gradient.shape() != form.shape) {
    if (!broadcasts_to(form.shape, gradient.shape())) {
      fail(entry.name, "its backward function gave a gradient {} for input {}, which has shape {}", gradient.shape(),
           input, form.shape);
    }
    gradient = sum_to(gradient, form.shape, form.dtype);
  }
  if (gradient.dtype() == form.dtype && gradient.device() == form.device) return gradient;
  return converted(gradient, form.dtype, form.device);
}

void add_to(Tensor& total, Tensor addend) {
  if (!total.defined()) {
    total = std::move(addend);
    return;
  }
  const auto can_hold_sum = [dtype = total.dtype()](const Tensor& tensor) {
    return tensor.dtype() == dtype && is_spare(tensor) && is_dense(layout_of(tensor));
  };
  if (!can_hold_sum(total)) std::swap(total, addend);
  if (can_hold_sum(total)) {
    add_into(total, addend);
  } else {
    total = sum_of_two(total, addend);
  }
}

/// Whether `node` casts float32 or float64, as Autocast does to a weight, and so has use for a float32 gradient.
bool casts_full_precision(const TapeNode& node) {
  if (node.is_leaf) return false;
  const auto& entry = static_cast<const Entry&>(node);
  return entry.backward.target<CopyBackward>() != nullptr && !is_half(entry.inputs[0].form.dtype);
}

DType gradient_dtype(const TapeNode& node, size_t output) {
  return node.is_leaf ? static_cast<const Leaf&>(node).form.dtype
                      : static_cast<const Entry&>(node).outputs[output].dtype;
}

/// A node that awaits its visit, with the sum of each output's gradients so far.
struct Pending {
  /// A half-precision sum stops growing, at 256 times an addend in bfloat16, so after this many additions it goes on
  /// in float32. The few that a residual branch takes are not worth the bytes.
  static constexpr uint8_t most_half_additions = 3;

  /// Counts an addition to a sum in half precision. Returns whether the sum must be float32 from now on.
  bool outgrows_half(size_t output) {
    if (half_additions.size() <= output) half_additions.resize(output + 1, 0);
    return ++half_additions[output] > most_half_additions;
  }

  void add(size_t output, Tensor gradient) {
    if (grads.size() <= output) grads.resize(output + 1);
    Tensor& total = grads[output];
    if (total.defined() && is_half(total.dtype()) && (outgrows_half(output) || casts_full_precision(*node))) {
      total = sum_of_two(total, gradient, float32);
    } else {
      add_to(total, std::move(gradient));
    }
  }

  /// Adds the gradient of a part of an output, at the cost of that part. False if that is not possible.
  bool add_part(size_t output, const PartBackward& part, const Tensor& gradient, const ViewBackward* through) {
    if (output >= grads.size() || !grads[output].defined()) return false;
    Tensor& total = grads[output];
    // Parts rarely overlap, so only a sum that would be converted anyway is widened.
    if (is_half(total.dtype()) && casts_full_precision(*node) && outgrows_half(output))
      total = converted(total, float32, total.device());
    return part.add_to(total, gradient, through);
  }

  /// Gives the sums that went on in float32 their own dtypes.
  void round_sums() {
    for (size_t i = 0; i < half_additions.size(); ++i) {
      if (half_additions[i] > 0 && grads[i].dtype() != gradient_dtype(*node, i))
        grads[i] = converted(grads[i], gradient_dtype(*node, i), grads[i].device());
    }
  }

  void clear() {
    grads.clear();
    half_additions.clear();
    node = {};
  }

  Ref<TapeNode> node;
  Grads grads;
  SmallVector<uint8_t, 8> half_additions;
};

/// By the nodes' sequence numbers, the latest first.
using Frontier = std::map<uint64_t, Pending, std::greater<>>;

/// Gives `results` a history that depends on all that `entry` and `grads` do, and that throws if a backward pass
/// reaches it.
void forbid_differentiation(const Entry& entry, const Grads& grads, Grads& results) {
  const auto refusal = make_ref<Entry>(entry.name);
  refusal->inputs = entry.inputs;
  for (const Tensor& grad : grads) {
    if (grad.defined() && edge_of(grad).node) refusal->add_input(grad);
  }
  refusal->backward = [name = entry.name](const autograd::Backward& /*step*/) -> Grads {
    fail(name, "this op has no second derivative");
  };
  for (Tensor& result : results) {
    if (!result.defined()) continue;
    result = result.detach();
    set_edge(result.impl(), {refusal.get(), static_cast<uint32_t>(refusal->outputs.size())});
    refusal->outputs.push_back(Form(result));
  }
}

class Walk {
 public:
  /// With `targets`, their gradients are returned and no leaf's gradient changes.
  Walk(std::string_view op, const TensorList& roots, const TensorList* targets, const autograd::GradOptions& options)
      : op_(op), retains_(options.retain_graph.value_or(options.create_graph)), mode_(options.create_graph) {
    if (roots.empty()) fail(op, "there is no output to start from");
    if (!options.grad_outputs.empty() && options.grad_outputs.size() != roots.size()) {
      fail(op, "there are {} outputs, but {} gradients for them", roots.size(), options.grad_outputs.size());
    }
    for (size_t i = 0; i < roots.size(); ++i)
      seed(roots[i], options.grad_outputs.empty() ? Tensor() : options.grad_outputs[i]);
    if (targets != nullptr) aim_at(*targets);
  }

  std::vector<Tensor> run() {
    if (backward_listeners != nullptr && !has_targets_) attach_listeners();
    while (!frontier_.empty()) {
      Frontier::node_type next = take_next();
      Pending& pending = next.mapped();
      TapeNode& node = *pending.node;
      if (!pending.half_additions.empty() && (is_watched(node) || !casts_full_precision(node))) pending.round_sums();
      if (!node.hooks.empty()) run_hooks(node, pending.grads);
      if (has_targets_) collect(node, pending.grads);
      if (!node.is_leaf) {
        visit(static_cast<Entry&>(node), pending.grads);
      } else if (!has_targets_ && !pending.grads.empty()) {
        static_cast<Leaf&>(node).accumulate(std::move(pending.grads[0]));
      }
      if (node.is_leaf && !followers_.empty()) followers_[0]->on_complete(node);
      pending.clear();
      spare_ = std::move(next);
    }
    for (const auto& follower : followers_) follower->finish();
    return std::move(found_);
  }

  /// Whether the outputs depend on target number `index`.
  [[nodiscard]] bool reaches(size_t index) const { return wanted_.contains(target_nodes_[index]); }

 private:
  void attach_listeners() {
    std::vector<const TapeNode*> unexplored;
    for (const auto& [sequence, pending] : frontier_) unexplored.push_back(pending.node.get());
    std::unordered_set<const TapeNode*> seen(unexplored.begin(), unexplored.end());
    while (!unexplored.empty()) {
      const TapeNode* node = unexplored.back();
      unexplored.pop_back();
      if (node->is_leaf) {
        awaited_.try_emplace(node, 0);
        continue;
      }
      for (const Entry::Input& input : static_cast<const Entry*>(node)->inputs) {
        const TapeNode* source = node_of(input.edge);
        if (source == nullptr) continue;
        if (source->is_leaf) ++awaited_[source];
        if (seen.insert(source).second) unexplored.push_back(source);
      }
    }
    for (BackwardListener* listener : *backward_listeners) {
      if (auto follower = listener->follow(awaited_, retains_)) followers_.push_back(std::move(follower));
    }
  }

  /// The latest node, unless a listener is waiting for a leaf that has all its gradients.
  Frontier::node_type take_next() {
    if (complete_leaves_.empty()) return frontier_.extract(frontier_.begin());
    const uint64_t sequence = complete_leaves_.back();
    complete_leaves_.pop_back();
    return frontier_.extract(sequence);
  }

  Pending& pending_for(TapeNode& node) {
    auto place = frontier_.lower_bound(node.sequence);
    if (place != frontier_.end() && place->first == node.sequence) return place->second;
    if (spare_) spare_.key() = node.sequence;
    place = spare_ ? frontier_.insert(place, std::move(spare_)) : frontier_.try_emplace(place, node.sequence);
    place->second.node = &node;
    return place->second;
  }

  void seed(const Tensor& root, Tensor gradient) {
    check_defined(op_, "an output", root);
    if (!root.requires_grad()) {
      fail(
          op_,
          "the tensor {} does not require a gradient: nothing that it depends on does, or it was computed under NoGrad",
          root.shape());
    }
    if (gradient.defined()) {
      check_shape_is(op_, "the gradient", gradient, root.shape());
      check_same_device(op_, {{"the output", root}, {"its gradient", gradient}});
      if (gradient.dtype() != root.dtype()) gradient = converted(gradient, root.dtype(), root.device());
    } else if (root.is_complex()) {
      fail(op_, "a complex tensor needs a gradient to start from; pass one, or make a real loss with abs() or real()");
    } else if (root.numel() == 1) {
      gradient = allocate_like(root);
      fill_with(gradient, 1);
    } else {
      fail(op_, "a tensor {} with several elements needs a gradient to start from; pass one, or sum() first",
           root.shape());
    }
    send(edge_of(root), std::move(gradient));
  }

  /// Finds the nodes that lie between the roots and `targets`.
  void aim_at(const TensorList& targets) {
    has_targets_ = true;
    found_.resize(targets.size());
    uint64_t earliest = UINT64_MAX;
    for (size_t i = 0; i < targets.size(); ++i) {
      check_defined(op_, "an input", targets[i]);
      if (!targets[i].requires_grad()) fail(op_, "input {} {} does not require a gradient", i, targets[i].shape());
      const Edge& edge = edge_of(targets[i]);
      targets_.emplace(node_of(edge), std::pair(edge.output, i));
      target_nodes_.push_back(node_of(edge));
      earliest = std::min(earliest, node_of(edge)->sequence);
    }

    std::map<uint64_t, const TapeNode*> reached;
    for (const auto& [sequence, pending] : frontier_) reached.emplace(sequence, pending.node.get());
    for (auto next = reached.rbegin(); next != reached.rend() && next->first > earliest; ++next) {
      if (next->second->is_leaf) continue;
      const auto& entry = static_cast<const Entry&>(*next->second);
      check_not_freed(entry);  // A target might lie behind it.
      for (const Entry::Input& input : entry.inputs) {
        if (const TapeNode* node = node_of(input.edge)) reached.emplace(node->sequence, node);
      }
    }
    for (const auto& [sequence, node] : reached) {
      if (targets_.contains(node) || (!node->is_leaf && leads_on(static_cast<const Entry&>(*node))))
        wanted_.insert(node);
    }
  }

  [[nodiscard]] bool is_wanted(const Edge& edge) const {
    return edge.node && (!has_targets_ || wanted_.contains(node_of(edge)));
  }

  [[nodiscard]] bool leads_on(const Entry& entry) const {
    return std::any_of(entry.inputs.begin(), entry.inputs.end(),
                       [&](const Entry::Input& input) { return is_wanted(input.edge); });
  }

  void check_not_freed(const Entry& entry) const {
    if (entry.backward) return;
    fail(op_,
         "an earlier backward pass has freed the tape at {}; pass {{.retain_graph = true}} to that one, or detach() "
         "what is carried from one step to the next",
         entry.name);
  }

  /// An undefined gradient is zero, but the node is still visited, so that it is freed.
  void send(const Edge& edge, Tensor gradient) {
    Pending& pending = pending_for(*node_of(edge));
    if (!followers_.empty() && pending.node->is_leaf && --awaited_[pending.node.get()] == 0)
      complete_leaves_.push_back(pending.node->sequence);
    if (gradient.defined()) pending.add(edge.output, std::move(gradient));
  }

  void run_hooks(const TapeNode& node, Grads& grads) const {
    const std::vector<Hook> hooks = node.hooks;  // A hook may add or remove others.
    const auto gradient_for = [&](const Hook& hook) {
      return hook.output < grads.size() ? grads[hook.output] : Tensor();
    };
    for (const Hook& hook : hooks) {
      const Tensor gradient = gradient_for(hook);
      if (!gradient.defined() || !hook.function || !*hook.function) continue;
      const auto function = *hook.function;
      Tensor replacement = function(gradient);
      if (!replacement.defined()) continue;
      check_shape_is("register_hook", "the hook's result", replacement, gradient.shape());
      check_same_dtype("register_hook", {{"the gradient", gradient}, {"the hook's result", replacement}});
      check_same_device("register_hook", {{"the gradient", gradient}, {"the hook's result", replacement}});
      grads[hook.output] = std::move(replacement);
    }
    for (const Hook& hook : hooks) {
      if (hook.retainer && !has_targets_ && gradient_for(hook).defined()) hook.retainer->accumulate(gradient_for(hook));
    }
  }

  void collect(const TapeNode& node, const Grads& grads) {
    for (auto [target, end] = targets_.equal_range(&node); target != end; ++target) {
      const auto [output, position] = target->second;
      if (output < grads.size()) found_[position] = grads[output];
    }
  }

  /// Whether the user gets to see the node's gradient.
  [[nodiscard]] bool is_watched(const TapeNode& node) const { return !node.hooks.empty() || targets_.contains(&node); }

  /// Whether `entry` is a view whose gradient went straight into the one that its input already has.
  bool adds_in_place(const Entry& entry, const Grads& grads) {
    const auto* part = entry.inputs.size() == 1 ? entry.backward.target<PartBackward>() : nullptr;
    if (part == nullptr) return false;
    const auto add_to_pending = [&](const Edge& edge, const ViewBackward* through) {
      const auto pending = frontier_.find(node_of(edge)->sequence);
      return pending != frontier_.end() && pending->second.add_part(edge.output, *part, grads[0], through);
    };
    if (add_to_pending(entry.inputs[0].edge, nullptr)) return true;

    // A view gets a new entry after each write to its base, so each of those would spread one part over the whole.
    const TapeNode& input = *node_of(entry.inputs[0].edge);
    if (input.is_leaf || is_watched(input)) return false;
    const auto& view = static_cast<const Entry&>(input);
    const auto* through = view.backward.target<ViewBackward>();
    return through != nullptr && add_to_pending(view.inputs[0].edge, through);
  }

  /// The same for an op that reads some of its input's elements.
  bool adds_sparsely(Entry& entry, Grads& grads, const SmallVector<bool, 8>& needed) {
    const auto* sparse = entry.backward.target<SparseBackward>();
    if (sparse == nullptr || is_grad_enabled() || !needed[0]) return false;
    const Edge& edge = entry.inputs[0].edge;
    const auto pending = frontier_.find(node_of(edge)->sequence);
    if (pending == frontier_.end() || edge.output >= pending->second.grads.size()) return false;
    const Tensor& total = pending->second.grads[edge.output];
    if (!total.defined() || total.dtype() != grads[0].dtype() || is_half(total.dtype()) || !is_spare(total) ||
        !total.is_contiguous())
      return false;
    sparse->add_to(total, autograd::Backward(entry, grads, needed));
    return true;
  }

  void visit(Entry& entry, Grads& grads) {
    if (has_targets_ && !leads_on(entry)) return;
    check_not_freed(entry);
    const BackwardOpScope scope(entry.name);
    SmallVector<bool, 8> needed;
    for (const Entry::Input& input : entry.inputs) needed.push_back(is_wanted(input.edge));

    AnomalyCheck anomalies(entry.name);
    anomalies.note_given(grads);
    Grads results;
    if (!grads.empty() && !adds_in_place(entry, grads) && (anomalies.is_on() || !adds_sparsely(entry, grads, needed))) {
      grads.resize(entry.outputs.size());
      const bool forbids = entry.once_differentiable && is_grad_enabled();
      const GradMode mode(is_grad_enabled() && !forbids);
      results = entry.backward(autograd::Backward(entry, grads, needed));
      if (forbids) forbid_differentiation(entry, grads, results);
      grads.clear();  // A gradient that was passed through can now be taken over.
    }
    if (results.size() > needed.size()) {
      fail(entry.name, "its backward function gave {} gradients for {} inputs", results.size(), needed.size());
    }
    results.resize(needed.size());
    for (size_t i = 0; i < needed.size(); ++i) {
      if (!needed[i]) continue;
      Tensor gradient = results[i].defined() ? fit(std::move(results[i]), entry, i) : Tensor();
      anomalies.check_gradient(i, gradient);
      send(entry.inputs[i].edge, std::move(gradient));
    }
    if (!retains_ && !entry.is_reusable) entry.free();
    if (entry.region) entry.drop_saved();
  }

  std::string_view op_;
  bool retains_;
  GradMode mode_;
  Autocast no_autocast_{bfloat16, {.enabled = false}};
  Frontier frontier_;
  Frontier::node_type spare_;  ///< from the last visit, to save an allocation

  std::vector<std::unique_ptr<BackwardListener::Follower>> followers_;
  BackwardListener::Awaited awaited_;
  std::vector<uint64_t> complete_leaves_;  ///< their keys in frontier_

  bool has_targets_ = false;
  std::unordered_multimap<const TapeNode*, std::pair<uint32_t, size_t>> targets_;  ///< output, and position in found_
  std::vector<const TapeNode*> target_nodes_;
  std::unordered_set<const TapeNode*> wanted_;
  std::vector<Tensor> found_;
};

}  // namespace
}  // namespace detail

void autograd::backward(const TensorList& outputs, const GradOptions& options) {
  detail::Walk("backward", outputs, nullptr, options).run();
}

std::vector<Tensor> autograd::grad(const TensorList& outputs, const TensorList& inputs, const GradOptions& options) {
  detail::Walk walk("grad", outputs, &inputs, options);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (options.allow_unused || walk.reaches(i)) continue;
    detail::fail("grad", "the outputs do not depend on input {} {}; pass {{.allow_unused = true}} if that is intended",
                 i, inputs[i].shape());
  }
  std::vector<Tensor> gradients = walk.run();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (gradients[i].defined() || !walk.reaches(i)) continue;
    gradients[i] = detail::allocate_like(inputs[i]);
    detail::fill_with(gradients[i], 0);
  }
  return gradients;
}

void Tensor::backward() const { autograd::backward({*this}); }

void Tensor::backward(const BackwardOptions& options) const {
  autograd::backward({*this}, {{options.gradient}, options.retain_graph, options.create_graph});
}

}  // namespace reel
