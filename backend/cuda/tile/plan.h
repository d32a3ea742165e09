#pragma once

#include <variant>

#include "reel/backend/cuda/epilogue.h"
#include "reel/backend/cuda/tile/tensor_map.h"

namespace reel::detail::tile {

/// A node as the tile kernel sees it. Operands are named by their positions.
struct Job {
  DType dtype;  ///< a half type, or float32 for TF32
  Problem problem;
  size_t a_operand;
  std::variant<Lines, Images> a;
  size_t b_operand;
  Lines b;
  /// b's lines run along the columns, and not along the depth. Only for half types.
  bool is_b_transposed;
  std::optional<size_t> bias_operand;
  cuda::Epilogue epilogue;
};

/// Whether the current GPU has the kernel's instructions, and the user allows reel's own kernels.
bool is_supported();

/// The fastest of the few tile shapes that suit the job's columns. `node` is lowered.
PlanPtr prepare(const Job& job, const Node& node);

}  // namespace reel::detail::tile
