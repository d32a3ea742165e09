#pragma once

#include "reel/compiler/expr/epilogue.h"
#include "reel/ops/lrn/lrn.h"
#include "reel/ops/lrn/lrn.kernel.h"

namespace reel::detail {

/// Its operands, packed in `format` and not empty, are the input and the result. The backward pass also has the
/// output's gradient and, for cuDNN alone, the output.
class Lrn final : public PrimitiveOf<Lrn>, public TakesEpilogue {
 public:
  Lrn(int64_t window_size, const LocalResponseNormOptions& given, MemoryFormat memory_format, bool through_cudnn)
      : size(window_size), options(given), format(memory_format), uses_cudnn(through_cudnn) {}

  [[nodiscard]] const char* name() const override { return "local_response_norm"; }
  void describe(Key& key) const override {
    key << size << options.alpha << options.beta << options.k << format << uses_cudnn;
  }
  [[nodiscard]] PlanPtr prepare_cpu(Operands operands) const override;
  REEL_IF_CUDA([[nodiscard]] PlanPtr prepare_cuda(Operands operands) const override;)
  [[nodiscard]] bool takes(const Epilogue& epilogue) const override { return !uses_cudnn && !epilogue.keeps_result; }
  REEL_IF_CUDA([[nodiscard]] PlanPtr prepare_cuda_with(const Epilogue& epilogue, Operands operands) const override;)

  [[nodiscard]] LrnProblem problem(const Shape& shape) const;

  int64_t size;
  LocalResponseNormOptions options;
  MemoryFormat format;
  bool uses_cudnn;
};

}  // namespace reel::detail
