#pragma once

#include "reel/runtime/launch.h"
#include "reel/runtime/route.h"

namespace reel::detail {

/// A collective operation, in place. For all_gather and reduce_scatter the tensor has one part for each rank.
/// Its one operand is contiguous.
struct Collective final : PrimitiveOf<Collective> {
  enum class Kind : uint8_t { all_reduce, broadcast, all_gather, reduce_scatter };
  enum class Reduction : uint8_t { sum, prod, min, max };

  explicit Collective(Kind what) : kind(what) {}

  [[nodiscard]] const char* name() const override;
  void describe(Key& key) const override { key << kind << reduction << source << overlaps; }

  [[nodiscard]] Effects effects() const override { return {.communicates = true}; }

  [[nodiscard]] bool reduces() const { return kind == Kind::all_reduce || kind == Kind::reduce_scatter; }

  Kind kind;
  Reduction reduction = Reduction::sum;
  int source = 0;
  /// On a GPU it overlaps with later work. Nothing may use or free the tensor before await().
  bool overlaps = false;
};

/// Launches `collective` on a contiguous tensor. There must be several ranks.
void launch_collective(Collective collective, const Tensor& tensor);
/// Makes later work wait for the collective that overlaps on `tensor`.
void await(const Tensor& tensor);

/// What await() launches on a GPU.
struct Await final : PrimitiveOf<Await> {
  [[nodiscard]] const char* name() const override { return "await"; }
  void describe(Key& /*key*/) const override {}
};

/// Joins this rank's GPU to those of the others, and returns true.
using ConnectionRoute = Route<bool(Device)>;
inline constinit ConnectionRoute connect_gpu;

}  // namespace reel::detail
