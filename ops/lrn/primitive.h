#pragma once

#include "reel/ops/lrn/lrn.h"
#include "reel/ops/lrn/lrn.kernel.h"
#include "reel/ops/window/window.h"
#include "reel/runtime/launch.h"
#include "reel/tensor/layout.h"

namespace reel::detail {

/// Its operands, packed in `format` and not empty, are the input and the result. The backward pass also has the
/// output's gradient.
class Lrn final : public PrimitiveOf<Lrn> {
 public:
  Lrn(int64_t window_size, const LocalResponseNormOptions& given, MemoryFormat memory_format)
      : size(window_size), options(given), format(memory_format) {}

  [[nodiscard]] const char* name() const override { return "local_response_norm"; }
  void describe(Key& key) const override { key << size << options.alpha << options.beta << options.k << format; }

  [[nodiscard]] LrnProblem problem(const Shape& shape) const {
    const int64_t inner = format == contiguous_format ? shape.numel() / shape[0] / shape[1] : 1;
    return {extent_of(inner), extent_of(ceil_div(shape[1], lrn_run)),
            shape[1],         options.alpha / static_cast<double>(size),
            options.beta,     options.k};
  }

  int64_t size;
  LocalResponseNormOptions options;
  MemoryFormat format;
};

}  // namespace reel::detail
