#pragma once

#include "reel/backend/cuda/epilogue.h"
#include "reel/backend/cuda/tile/setup.h"

namespace reel::detail::tile {

/// A class template that is like NoTransform in product.kernel.h.
struct Transform {
  const char* header;
  const char* name;
};

/// A node as the persistent kernel sees it.
struct Job {
  Factors factors;
  std::optional<size_t> bias_operand;
  cuda::Epilogue epilogue;
  std::optional<Transform> transform{};
};

/// The persistent kernel, for a job and one shape of tile.
class PersistentKernel {
 public:
  PersistentKernel(const Job& job, const TileShape& shape, bool is_reversed);

  /// `is_wanted` is that of the Problem.
  void launch(const Run& run, const int32_t* is_wanted = nullptr) const;

  [[nodiscard]] int64_t tiles_across() const { return tiles_across_; }
  /// Of the epilogue's sums.
  [[nodiscard]] int64_t parts() const { return blocks_ / tiles_across_; }

 private:
  Job job_;
  TileKernel kernel_;
  int64_t tiles_across_;
  int64_t blocks_;
  bool is_reversed_;
};

/// The store of operand `result`, if the persistent kernel can do it.
std::optional<cuda::Epilogue> epilogue_of(const Node& node, size_t result, size_t column_dim);

/// Whether the copy engine cannot read b as it lies. A sum of products must not have such a term.
bool needs_repacking(const Factors& factors);

/// The fastest of the few tile shapes that suit the job. `node` is lowered.
PlanPtr prepare(const Job& job, const Node& node);

/// Whether the kernel that splits the depth takes the store of operand `result`, and has use for a split.
bool can_split(const Factors& factors, const Node& node, size_t result);

/// That kernel. The result lies densely as [columns, taps, rows].
PlanPtr prepare_split(const Factors& factors, const Node& node, size_t result);

}  // namespace reel::detail::tile
