#pragma once

#include "reel/runtime/primitive.h"

namespace reel::detail {

/// A second base of a primitive that updates float32 operands, and can write their new values in a half type as well.
/// Such a mirror has its operand's dense layout. Where the operand stays as it was, the mirror may too.
class WritesMirrors {
 public:
  virtual ~WritesMirrors() = default;

  [[nodiscard]] virtual bool can_mirror(size_t operand) const = 0;
  /// The same primitive with a mirror for each of `operands`. These follow its own operands, in that order.
  [[nodiscard]] virtual std::shared_ptr<const Primitive> with_mirrors(std::span<const size_t> operands) const = 0;
};

}  // namespace reel::detail
