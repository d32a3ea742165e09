#pragma once

#include <random>

#include "capture/replays.h"
#include "reel/compiler/ir/lower.h"
#include "reel/compiler/select/kernel.h"

namespace reel::testing {

struct Random {
  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(engine() % (high - low + 1)); }
  std::mt19937 engine;
};

inline Tensor scaled_noise(const Shape& shape, DType dtype, int64_t depth = 1) {
  return (randn(shape) / std::sqrt(depth)).to(dtype);
}

/// For an emulated kernel. Null if the tensor is undefined.
template <class T = void>
T* address_of(const Tensor& tensor) {
  return tensor.defined() ? reinterpret_cast<T*>(detail::reads(tensor).address()) : nullptr;
}

/// How many of the program's nodes that kernel compiles for.
inline int count_builds(std::string_view kernel, const detail::Program& program) {
  int built = 0;
  for (const detail::Node& node : program.nodes) {
    const detail::NodeLaunch launch(node);
    const detail::Node lowered = lower(*launch.primitive, launch.uses, node.device);
    for (const detail::Kernel* each : kernels_for(lowered))
      built += each->name == kernel && each->build(lowered) ? 1 : 0;
  }
  return built;
}

}  // namespace reel::testing
