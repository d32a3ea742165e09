#pragma once

#include "reel/compiler/expr/epilogue.h"
#include "reel/ops/pool/pool.kernel.h"
#include "reel/ops/window/window.h"

namespace reel::detail {

/// One pass of a pool. Its operands are the source, the target and, for the passes of a max pool, the codes. All are
/// packed in `format` and none is empty. The CPU takes float32 and float64.
class Pool final : public PrimitiveOf<Pool>, public TakesEpilogue {
 public:
  Pool(PoolPass pool_pass, const PoolWindow& pool_window, MemoryFormat memory_format)
      : pass(pool_pass), window(pool_window), format(memory_format) {}

  [[nodiscard]] const char* name() const override;
  void describe(Key& key) const override;
  [[nodiscard]] PlanPtr prepare_cpu(Operands operands) const override;
  REEL_IF_CUDA([[nodiscard]] PlanPtr prepare_cuda(Operands operands)
                   const override { return prepare_cuda_with({}, operands); })
  [[nodiscard]] bool takes(const Epilogue& epilogue) const override {
    return epilogue.result == 1 && !epilogue.keeps_result;
  }
  REEL_IF_CUDA([[nodiscard]] PlanPtr prepare_cuda_with(const Epilogue& epilogue, Operands operands) const override;)

  /// The operand that has the shape of the pool's input, and the one that has its output's.
  [[nodiscard]] Volumes input(Operands operands) const {
    return {operands[is_backward(pass) ? 1 : 0].shape(), window.rank, format};
  }
  [[nodiscard]] Volumes output(Operands operands) const {
    return {operands[is_backward(pass) ? 0 : 1].shape(), window.rank, format};
  }
  [[nodiscard]] PoolShape shape(Operands operands, int64_t lanes) const;

  PoolPass pass;
  PoolWindow window;
  MemoryFormat format;
};

// The CPU's fast routes, for float32. Each returns null for a pool that it does not take.

/// The commonest pool, the maximum of 2 × 2, whose rows are often too short for the compiler's vector loops.
PlanPtr prepare_halving_max_pool(const Pool& pool, Operands operands);
PlanPtr prepare_pool_by_rows(const Pool& pool, Operands operands);

// The rest exists only in a build with CUDA.

/// Whether cuDNN's pooling computes exactly this window between these shapes.
bool cudnn_can_pool(const PoolWindow& window, const Shape& input, const Shape& output);

/// Runs `max`, `average` or `average_backward` through cuDNN, on tensors that are packed in the pool's format.
void pool_with_cudnn(const Pool& pool, const Tensor& source, const Tensor& target);

}  // namespace reel::detail
