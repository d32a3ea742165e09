#pragma once

#include <memory>
#include <string>
#include <vector>

#include "reel/nn/module.h"

namespace reel::detail {

/// What runs around a module's calls.
struct ModuleHooks {
  struct Parametrized {
    std::string name;
    Tensor* place;
    nn::Module* source;  ///< a descendant, which owns the real parameters
    Tensor (*compute)(const nn::Module& source);
    /// What `place` holds between calls: a copy of the last value, since a captured step may leave no tensor behind.
    Tensor resting{};
  };

  // Shared, so that a hook may remove itself while it runs.
  std::vector<std::shared_ptr<nn::ForwardPreHook>> before;
  std::vector<std::shared_ptr<nn::ForwardHook>> after;
  std::vector<Parametrized> parametrized;
  bool is_fresh = false;  ///< a call is under way, and has computed the parametrized tensors
};

/// Computes the parametrized tensors of the whole tree anew, without advancing any state such as a power iteration.
void refresh_parametrizations(nn::Module& module);

}  // namespace reel::detail
