#pragma once

#include "reel/runtime/primitive.h"

namespace reel::detail {

/// A second base of a primitive that can write a result straight into a part of a larger tensor.
class WritesStrided {
 public:
  virtual ~WritesStrided() = default;

  /// The primitive that does the same once operand number `result` has `layout`, or null if that would be slower or
  /// impossible. The shape and dtype are the same as before, and the offset is a multiple of 16 bytes.
  [[nodiscard]] virtual std::shared_ptr<const Primitive> writing_to(size_t result, const Layout& layout) const = 0;
};

}  // namespace reel::detail
