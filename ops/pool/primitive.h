#pragma once

#include "reel/ops/pool/pool.kernel.h"
#include "reel/ops/window/window.h"
#include "reel/runtime/launch.h"

namespace reel::detail {

/// One pass of a pool. Its operands are the source, the target and, for the passes of a max pool, the codes. All are
/// packed in `format` and none is empty. The CPU takes float32 and float64.
class Pool final : public PrimitiveOf<Pool> {
 public:
  Pool(PoolPass pool_pass, const PoolWindow& pool_window, MemoryFormat memory_format)
      : pass(pool_pass), window(pool_window), format(memory_format) {}

  [[nodiscard]] const char* name() const override;
  void describe(Key& key) const override;

  /// The operand that has the shape of the pool's input, and the one that has its output's.
  [[nodiscard]] Volumes input(Uses operands) const {
    return {operands[is_backward(pass) ? 1 : 0].shape(), window.rank, format};
  }
  [[nodiscard]] Volumes output(Uses operands) const {
    return {operands[is_backward(pass) ? 0 : 1].shape(), window.rank, format};
  }
  [[nodiscard]] PoolShape shape(Uses operands, int64_t lanes) const;

  PoolPass pass;
  PoolWindow window;
  MemoryFormat format;
};

}  // namespace reel::detail
