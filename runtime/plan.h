#pragma once

#include <memory>
#include <string_view>
#include <utility>

#include "reel/runtime/argument.kernel.h"

namespace reel::detail {

/// What a plan gets each time it runs.
struct Run {
  void* const* data = nullptr;  ///< each operand's first element; null if the operand is absent
  const Argument* arguments = nullptr;
  void* workspace = nullptr;  ///< uninitialised, 256-byte aligned on the GPU
  void* stream = nullptr;     ///< a cudaStream_t
  IndexGuard guard{};

  template <class T>
  [[nodiscard]] T* at(size_t operand) const {
    return static_cast<T*>(data[operand]);
  }
};

/// A primitive made ready for operands of certain layouts. It keeps no address of theirs.
class Plan {
 public:
  explicit Plan(std::string_view route_name, int64_t workspace = 0) : route(route_name), workspace_bytes(workspace) {}
  virtual ~Plan() = default;

  /// On the GPU this only enqueues, on `run.stream`: no synchronization, no allocation, no copy from host memory.
  virtual void run(const Run& run) const = 0;

  std::string_view route;  ///< "cpu", "nvrtc", "cudnn", "cublas", "curand" or "cuda"
  int64_t workspace_bytes;
};
using PlanPtr = std::unique_ptr<Plan>;

/// A plan that calls `body(run)`.
template <class Body>
PlanPtr make_plan(std::string_view route, int64_t workspace_bytes, Body body) {
  struct Closure final : Plan {
    Closure(std::string_view name, int64_t bytes, Body&& function) : Plan(name, bytes), body(std::move(function)) {}
    void run(const Run& run) const override { body(run); }
    Body body;
  };
  return std::make_unique<Closure>(route, workspace_bytes, std::move(body));
}

/// Clears the record and throws, if a kernel has filled it.
void throw_if_flagged(volatile IndexFault& fault);

}  // namespace reel::detail
