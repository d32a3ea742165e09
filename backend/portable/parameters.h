#pragma once

#include "reel/backend/portable/launch.h"

namespace reel::detail {

/// A portable kernel's parameters: the layouts are filled in once, and the addresses for each run.
class KernelParameters {
 public:
  using List = SmallVector<KernelParameter, 12>;

  KernelParameters(const KernelType& type, Operands operands);

  [[nodiscard]] List bind(const Run& run) const;

 private:
  const KernelType* type_;
  List blank_;
};

}  // namespace reel::detail
