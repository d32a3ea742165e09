#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "reel/runtime/arithmetic.h"
#include "reel/runtime/block_pool.h"
#include "reel/runtime/plan.h"
#include "reel/runtime/primitive.h"
#include "reel/tensor/system.h"

// What the rest of the library needs of a device. backend/ implements it.
namespace reel::detail {

/// Back ends are never destroyed: a user's static tensors may outlive them.
class Backend {
 public:
  /// A plan from the kernels that are registered for the primitive. Null if none serves.
  [[nodiscard]] virtual PlanPtr prepare(const Primitive& primitive, Uses operands, Device device) const = 0;
  /// Where the caching allocator gets its segments.
  [[nodiscard]] virtual BlockPool::System segments(Device device) const = 0;

 protected:
  ~Backend() = default;
};

/// Times plans on scratch tensors in place of one launch's operands.
class Stopwatch {
 public:
  virtual ~Stopwatch() = default;
  /// For one run. Nothing if the plan fails, or its workspace does not fit.
  [[nodiscard]] virtual std::optional<double> milliseconds(const Plan& plan) const = 0;
};

/// A plan with the addresses that it runs on.
struct BoundPlan {
  const char* name;
  std::shared_ptr<const Plan> plan;
  std::vector<void*> data;
  std::vector<Argument> arguments;
  void* workspace;
  std::vector<size_t> dependencies;      ///< earlier ones in the same list
  std::vector<const void*> constants{};  ///< those of `data` that no plan in the list writes
  bool is_background = false;            ///< it gives way to the others
  int64_t bytes = 0;                     ///< of its operands
};

struct ByteCopy {
  void* to;
  const void* from;
  int64_t bytes;
};

/// A device that runs work asynchronously, on streams.
class GpuBackend : public Backend {
 public:
  [[nodiscard]] virtual int device_count() const = 0;
  /// Why device_count() is 0.
  [[nodiscard]] virtual std::string absence_reason() const = 0;
  [[nodiscard]] virtual gpu::Properties properties(Device device) const = 0;
  /// properties().name, without asking the driver.
  [[nodiscard]] virtual std::string model(Device device) const = 0;
  [[nodiscard]] virtual PeakRates peak_rates(Device device) const = 0;
  [[nodiscard]] virtual std::string library_versions() const = 0;
  /// Throws unless `device` can reach the address.
  virtual void check_pointer(std::string_view op, const void* pointer, Device device) const = 0;
  /// Throws if a custom kernel has just failed to launch.
  virtual void check_last_launch(const char* op) const = 0;

  /// Makes `device` current, and gives `run` its compute stream and fault record.
  virtual void enter(Device device, Run& run) const = 0;
  /// Synchronizes with the compute stream, and throws any error that its kernels flagged.
  virtual void synchronize(Device device) const = 0;
  /// What is queued on stream `then` from now on waits for what is queued on `first` so far.
  virtual void order_streams(void* first, void* then) const = 0;

  /// A point in a compute stream.
  using Event = std::shared_ptr<void>;
  [[nodiscard]] virtual Event record_event(Device device) const = 0;
  [[nodiscard]] virtual bool has_passed(const Event& event) const = 0;
  /// Synchronizes with `end`.
  [[nodiscard]] virtual double milliseconds_between(const Event& start, const Event& end) const = 0;
  /// Keeps the GPU busy for about that long, so that the host can queue work ahead of it.
  virtual void stall(Device device, int64_t microseconds) const = 0;
  /// A named range in the vendor's profiler, for as long as the result lives.
  [[nodiscard]] virtual std::shared_ptr<void> annotate(const char* name) const = 0;
  /// Throws OutOfMemory if the scratch tensors do not fit.
  [[nodiscard]] virtual std::unique_ptr<Stopwatch> stopwatch(Uses operands, Device device) const = 0;

  /// One plan that launches all of `plans` as a graph, and keeps them alive.
  [[nodiscard]] virtual PlanPtr make_graph(Device device, std::vector<BoundPlan> plans) const = 0;
  /// Makes all the copies and writes `values` to `slots`, as a rule with a single launch.
  virtual void exchange(const Run& run, std::span<const ByteCopy> copies, std::span<const int64_t> values,
                        int64_t* slots) const = 0;

 protected:
  ~GpuBackend() = default;
};

const Backend& cpu_backend();
/// Null in a build without one, in which no tensor can be on a GPU. It is set as the library loads.
extern constinit const GpuBackend* gpu_backend;

/// Throws unless tensors can live on `device`.
void check_available(Device device);

inline const Backend& backend_of(Device device) {
  if (device.is_cpu()) return cpu_backend();
  if (gpu_backend == nullptr) check_available(device);
  return *gpu_backend;
}

}  // namespace reel::detail
