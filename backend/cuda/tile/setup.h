#pragma once

#include <string>
#include <variant>
#include <vector>

#include "reel/backend/cuda/function.h"
#include "reel/backend/cuda/tile/tensor_map.h"
#include "reel/runtime/plan.h"

// What the plans of both tile kernels share.
namespace reel::detail::tile {

/// A further product that is added to the first. Its b lies as that of the first does.
struct LaterTerm {
  size_t a_operand;
  Lines a;
  size_t b_operand;
  Lines b;
};

/// The factors of a node, which are named by their positions among its operands.
struct Factors {
  DType dtype;  ///< a half type, or float32 for TF32
  Problem problem;
  size_t a_operand;
  std::variant<Lines, Images> a;
  size_t b_operand;
  Lines b;
  /// b's lines run along the columns, and not along the depth. The kernels take that only in half types.
  bool is_b_transposed;
  std::vector<LaterTerm> later_terms{};

  [[nodiscard]] int64_t phases() const { return int64_t{problem.phases_down.stride} * problem.phases_across.stride; }
};

/// How inline assembly names an array `sums`, as the first operands of a wgmma.
struct SumsOperands {
  std::string registers;
  std::string constraints;
};

SumsOperands sums_operands(int columns);

/// Whether the current GPU has the kernels' instructions, and the user allows reel's own kernels.
bool is_supported();

/// One of the kernels in products.cuh, compiled for these factors and that shape.
class TileKernel {
 public:
  /// `members` go into the generated Setup, and `definitions` follow it.
  TileKernel(const Factors& factors, const TileShape& shape, const std::string& name, std::string_view members = "",
             std::string_view definitions = "");

  void launch(const Run& run, int64_t blocks, const Problem& problem) const;

 private:
  Factors factors_;
  TileShape shape_;
  cuda::Function<ArrayArgument<TensorMap>, Problem> function_;
};

}  // namespace reel::detail::tile
