#pragma once

#include "reel/autograd/apply.h"

namespace reel::detail {

/// The shapes of one reduction. A formula gives its results the shape `kept`, and the user gets `result`.
struct Reduction {
  /// No `dims` stands for all of them.
  Reduction(const char* name, const Tensor& input, const Dims& dims, bool keepdim);
  Reduction(const char* name, const Shape& input, const Dims& dims, bool keepdim);

  /// For a formula with one output for each row.
  [[nodiscard]] Evaluation rows(DType dtype, std::optional<DType> output = {}) const {
    return {.dtype = dtype, .over = over, .outputs = {{Per::row, output}}};
  }
  /// Gives a formula's new result its final shape. Unlike a view, it leaves a tensor of its own.
  [[nodiscard]] Tensor finish(Tensor reduced) const;
  /// For a reduction that has no value over nothing.
  void check_not_empty() const;

  const char* op;
  Shape source;
  Dims over;
  Shape kept;
  Shape result;
  int64_t count = 1;  ///< elements in each row
};

}  // namespace reel::detail
