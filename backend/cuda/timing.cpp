#include "reel/backend/cuda/timing.h"

#include <algorithm>
#include <cmath>

#include "reel/backend/cuda/function.h"
#include "reel/compiler/expr/copy.h"
#include "reel/compiler/expr/formula.h"

namespace reel::detail::cuda {
namespace {

cudaEvent_t handle_of(const Event& event) { return static_cast<cudaEvent_t>(event.get()); }

}  // namespace

Event record_event(Device device) {
  activate(device);
  cudaEvent_t handle = nullptr;
  check(cudaEventCreate(&handle), "cudaEventCreate");
  Event event(handle, cudaEventDestroy);
  check(cudaEventRecord(handle, compute_stream()), "cudaEventRecord");
  return event;
}

bool has_passed(const Event& event) { return cudaEventQuery(handle_of(event)) == cudaSuccess; }

double milliseconds_between(const Event& start, const Event& end) {
  float elapsed = 0;
  check(cudaEventSynchronize(handle_of(end)), "cudaEventSynchronize");
  check(cudaEventElapsedTime(&elapsed, handle_of(start), handle_of(end)), "cudaEventElapsedTime");
  return elapsed;
}

void stall(Device device, int64_t microseconds) {
  activate(device);
  constexpr int64_t cycles_per_microsecond = 1800;
  Function<int64_t>({"reel/backend/cuda/stall.cuh", "stall_for"})
      .launch({1, 1}, compute_stream(), microseconds * cycles_per_microsecond);
}

Scratch::Scratch(Uses operands) : device_(current_device()) {
  // Zeros would run faster than real data does.
  static const Formula noise("scratch", [](Value index) { return remainder(index * 7919, 257) * 0x1p-10 - 0.125; });
  for (const Use& operand : operands) {
    data_.push_back(nullptr);
    buffers_.emplace_back();
    if (!operand.defined()) continue;
    const Tensor buffer = allocate({extent(operand.layout)}, operand.dtype(), device_);
    if (buffer.is_floating_point()) {
      evaluate_into({buffer}, noise, {Input::flat_index()});
    } else {
      fill_with(buffer, 0);
    }
    data_.back() = buffer.impl().storage->data;
    buffers_.back() = buffer;
  }
}

std::optional<double> Scratch::milliseconds(const Plan& plan) const try {
  const Ref<Storage> workspace = allocate_storage(device_, plan.workspace_bytes);
  const Run run = run_with(*workspace);
  const auto average = [&](int runs) {
    stall(device_, int64_t{15} * runs);  // Hides the launch overhead, so only the kernels are timed.
    const Event start = record_event(device_);
    for (int i = 0; i < runs; ++i) plan.run(run);
    return milliseconds_between(start, record_event(device_)) / runs;
  };
  plan.run(run);  // The first run loads the kernels.
  const double rough = average(1);
  const int runs = std::min(8, static_cast<int>(0.5 / rough));
  return runs > 0 ? std::min(rough, average(runs)) : rough;
} catch (const Error&) {
  return std::nullopt;
}

bool Scratch::keeps_nan(const Plan& plan, size_t result) const {
  for (const Tensor& buffer : buffers_) {
    if (buffer.defined() && buffer.is_floating_point()) fill_with(buffer, NAN);
  }
  const Ref<Storage> workspace = allocate_storage(device_, plan.workspace_bytes);
  plan.run(run_with(*workspace));
  return std::isnan(alias(buffers_[result], {.dtype = buffers_[result].dtype()}).item<double>());
}

Run Scratch::run_with(const Storage& workspace) const {
  static constexpr Argument zeros[32] = {};
  Run run{data_.data(), zeros, workspace.data};
  enter(device_, run);
  return run;
}

}  // namespace reel::detail::cuda
