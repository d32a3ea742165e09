#pragma once

#include <array>
#include <string>

#include "reel/compiler/expr/epilogue.h"

namespace reel::detail {

/// The host's side of finish.cuh: how a windowed kernel stores its result. Only in a build with CUDA.
class FinishParameter {
 public:
  explicit FinishParameter(const Epilogue& epilogue) : epilogue_(epilogue) {}

  /// Defines the parameter's type, `Store`, after `T` and within namespace reel::detail or a use of it.
  [[nodiscard]] std::string source() const;
  /// The least alignment of the sides.
  [[nodiscard]] int64_t alignment(Operands operands) const;
  [[nodiscard]] std::array<void*, Epilogue::most_sides> argument(const Run& run) const;

 private:
  Epilogue epilogue_;
};

}  // namespace reel::detail
