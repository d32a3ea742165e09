#pragma once

#include "reel/backend/portable/view.kernel.h"

namespace reel::detail::rnn {

/// One launch's part of the batch, and its groups' scratch memory, which is all zero at the start.
struct Portion {
  int64_t first_sequence;
  uint32_t* counters;  ///< 128 bytes for each group
  void* operands;      ///< two for each group, used in turn
};

/// A kernel's operands, each of which becomes the view that its parameter asks for.
struct Views {
  struct Untyped {
    View<char> view;

    template <class T>
    operator View<T>() const {
      return {view, reinterpret_cast<T*>(view.data)};
    }
  } all[10];
};

}  // namespace reel::detail::rnn
