#pragma once

#include "reel/autograd/node.h"

// What the tape knows of autograd::checkpoint. The ops of a checkpointed function are recorded as usual, so gradients
// flow as usual; only the tensors that they saved are dropped, and recomputed by running the function again.
namespace reel::detail {

/// The entries of one call of a checkpointed function. They own it.
class Checkpoint : public RefCounted {
 public:
  /// Gives every member its saved tensors back.
  virtual void recompute() = 0;

  /// The entries that saved something, in the order of recording. One that is freed leaves a null.
  std::vector<Entry*> members;
  /// Saves the function's inputs. No backward pass reaches it, but it can be a member of an enclosing region.
  Ref<Entry> inputs;
};

/// Tells the checkpointed function that is running, if any, of an entry that saved tensors.
void note_saving(Entry& entry);
/// Tells it that its result depends on `tensor`, though no launch reads that.
void note_dependence(const Tensor& tensor);

}  // namespace reel::detail
