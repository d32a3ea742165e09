#pragma once

#include <memory>
#include <span>
#include <string>

#include "reel/autograd/record.h"
#include "reel/runtime/recycled.h"

// The tape: entries point to the nodes that made their inputs, and tensors to the node that made them.
namespace reel::detail {

/// The shape, dtype and device that a tensor's gradient must have.
struct Form {
  Form() = default;
  /// That of an undefined tensor is the default.
  explicit Form(const Tensor& tensor) {
    if (!tensor.defined()) return;
    shape = tensor.shape();
    dtype = tensor.dtype();
    device = tensor.device();
  }

  Shape shape;
  DType dtype = float32;
  Device device;

  friend bool operator==(const Form&, const Form&) = default;
};

class Leaf;
class Checkpoint;

/// A callback for the gradient of one output of a node.
struct Hook {
  uint32_t output = 0;
  std::shared_ptr<std::function<Tensor(const Tensor&)>> function{};  ///< emptied by HookHandle::remove
  Ref<Leaf> retainer{};                                              ///< instead of a function, for retain_grad
};

class TapeNode : public RefCounted {
 public:
  explicit TapeNode(bool leaf);
  ~TapeNode() override;

  /// Rises with the time of recording, so a node comes after all that it depends on.
  const uint64_t sequence;
  const bool is_leaf;
  std::vector<Hook> hooks;
};

inline TapeNode* node_of(const Edge& edge) { return static_cast<TapeNode*>(edge.node.get()); }

/// Where a leaf's gradient adds up. It does not refer to the tensor.
class Leaf final : public TapeNode {
 public:
  Leaf() : TapeNode(true) {}

  /// Adds `addend`, or takes over its memory if nothing else refers to it and it has the leaf's layout.
  void accumulate(Tensor addend);

  Tensor gradient;
  Form form;
  Strides strides;  ///< the tensor's own if it is dense, so that optimizers can walk both alike
  bool is_collecting = true;
};

/// One recorded op.
class Entry final : public TapeNode, public Recycled<Entry> {
 public:
  struct Input {
    explicit Input(const Tensor& tensor) : edge(tensor.defined() ? tensor.impl().edge : Edge()), form(tensor) {}

    Edge edge;  ///< empty if the input needs no gradient
    Form form;
  };

  struct Saved {
    Tensor data{};  ///< without history
    uint64_t version = 0;
    Edge edge{};      ///< the history that it had
    int output = -1;  ///< or which of this entry's results it is
  };

  explicit Entry(std::string_view op);
  ~Entry() override;

  /// The tensor's edge must be up to date.
  void add_input(const Tensor& tensor) { inputs.append(&tensor, &tensor + 1); }
  /// `results` are this entry's.
  void save(const Tensor& tensor, std::span<const Tensor> results);

  /// A saved tensor without history, recomputed if need be. Throws if it has been written to.
  Tensor saved_data(size_t index);
  /// Frees the saved tensors, which `region` can recompute.
  void drop_saved();

  /// Frees all but the name. Entries that lose their last owner are freed in a loop, not by recursion.
  void free();

  std::string name;
  SmallVector<Input, 2> inputs;
  SmallVector<Form, 1> outputs;
  SmallVector<Saved, 2> saved;
  autograd::BackwardFunction backward;  ///< empty once freed
  bool once_differentiable = false;
  /// A view or a cached cast: it saves nothing, and its result often outlives one backward pass.
  bool is_reusable = false;

  /// Set for an op of a checkpointed function, with its place among the region's members.
  Ref<Checkpoint> region;
  size_t member = 0;
  bool is_dropped = false;
};

/// The tensor's place on the tape. A view whose base has been written to gets a new one first.
const Edge& edge_of(const Tensor& tensor);
const Edge& edge_of(TensorImpl& impl);
void set_edge(TensorImpl& impl, Edge edge);

/// The node behind grad(), or null if the tensor has never had a gradient.
Leaf* gradient_holder(const TensorImpl& impl);

/// Puts `op` on the tape with these results, but gives them no edge. Null if there is nothing to record.
Ref<Entry> make_entry(const autograd::Op& op, std::span<const Tensor> results, autograd::BackwardFunction&& backward);

/// Whether a backward pass may write to `gradient` or keep it: nothing else can see its memory, and grad mode is off.
bool is_spare(const Tensor& gradient);

/// A new edge for a view, which leads to its base's present one.
void renew_view_history(TensorImpl& view);

}  // namespace reel::detail
