#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "reel/autograd/node.h"

namespace reel::detail {

/// Follows the backward passes that accumulate into leaves, on a thread whose `backward_listeners` has it. It is not an
/// Observer, since it belongs to an object such as a DataParallel, and not to a scope.
class BackwardListener {
 public:
  /// The leaves that a pass will reach, each with the number of gradients that it still awaits.
  using Awaited = std::unordered_map<const TapeNode*, int64_t>;

  /// Follows one backward pass. If that throws, this is destroyed without finish().
  class Follower {
   public:
    virtual ~Follower() = default;
    /// The pass will add nothing more to `leaf`. Only the first listener to follow a pass is told, so that the
    /// launches of two listeners never interleave.
    virtual void on_complete(const TapeNode& leaf) = 0;
    virtual void finish() = 0;
  };

  virtual ~BackwardListener() = default;
  /// Null if the pass is of no interest.
  virtual std::unique_ptr<Follower> follow(const Awaited& leaves, bool retains_graph) = 0;
};

/// Null if this thread has none.
extern constinit thread_local const std::vector<BackwardListener*>* backward_listeners;

}  // namespace reel::detail
