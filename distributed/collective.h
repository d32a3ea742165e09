#pragma once

#include "reel/runtime/primitive.h"

namespace reel::detail {

/// An exchange between all ranks, in place. For all_gather and reduce_scatter the tensor has one part for each rank.
///
/// Operand 0 is the contiguous tensor. Operand 1 is a token that all collectives of a device update, which keeps them
/// in order in a replayed graph, and keeps one whose result only other ranks need from being dropped.
struct Collective final : PrimitiveOf<Collective> {
  enum class Kind : uint8_t { all_reduce, broadcast, all_gather, reduce_scatter };
  enum class Reduction : uint8_t { sum, prod, min, max };

  explicit Collective(Kind what) : kind(what) {}

  [[nodiscard]] const char* name() const override;
  void describe(Key& key) const override { key << kind << reduction << source << overlaps; }
  [[nodiscard]] PlanPtr prepare_cpu(Operands operands) const override;
  [[nodiscard]] PlanPtr prepare_cuda(Operands operands) const override;

  [[nodiscard]] bool reduces() const { return kind == Kind::all_reduce || kind == Kind::reduce_scatter; }

  Kind kind;
  Reduction reduction = Reduction::sum;
  int source = 0;
  /// On a GPU it runs beside later work. Nothing may use or free the tensor before await().
  bool overlaps = false;
};

/// Launches `collective` on a contiguous tensor. There must be several ranks.
void exchange(Collective collective, const Tensor& tensor);
/// Makes later work wait for the collective that overlaps on `tensor`.
void await(const Tensor& tensor);

// NCCL's side. In a build without NCCL these throw.
void connect_gpu(Device device);
PlanPtr prepare_await();

}  // namespace reel::detail
