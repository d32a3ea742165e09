#pragma once

#include <string>
#include <vector>

#include "reel/runtime/observer.h"

namespace reel::testing {

/// Runs each launch on copies of its storages that have guard bytes on both sides, and notes every byte that changes
/// without belonging to a written operand. What an operand promises to write is first filled with NaN.
class OverrunCheck : public detail::Observer {
 public:
  std::vector<std::string> faults;

 private:
  void on_launch(const detail::Launch& launch) override;
};

/// Builds each GPU kernel that accepts the launch, but for vendor calls, and returns their number. That needs no GPU.
int compile_for_gpu(const detail::Primitive& primitive, detail::Operands operands);

/// Compiles the GPU kernels of what runs on the CPU, but for vendor calls. That needs no GPU.
class CompileCheck : public detail::Observer {
  void on_launch(const detail::Launch& launch) override;
};

}  // namespace reel::testing
