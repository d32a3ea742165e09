#pragma once

#include <string>

#include "reel/compiler/ir/node.h"
#include "reel/ops/window/cuda/fused_store.cuh"

namespace reel::detail {

/// The host's side of FusedStore, for a windowed kernel whose result is operand 1.
class WindowStore {
 public:
  /// A Kernel::accepts_stores.
  static bool accepts(const Node& node);

  /// For a lowered node, with or without a store.
  explicit WindowStore(const Node& node);

  /// Defines the type StoreFunction.
  [[nodiscard]] const std::string& definition() const { return definition_; }
  [[nodiscard]] StoreSides sides(const Run& run) const;

 private:
  std::string definition_;
  SmallVector<int, StoreSides::most> side_operands_;
};

}  // namespace reel::detail
