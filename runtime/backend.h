#pragma once

#include <string>

#include "reel/runtime/primitive.h"

// What the rest of tensor/ needs of the GPU. No CUDA header is included, so call these under `if constexpr
// (with_cuda)`.
namespace reel::detail {

struct KernelType;
struct LoopNest;

namespace cuda {

int count_devices();
/// Why count_devices() is 0.
std::string absence_reason();

/// Null if the GPU has no room.
std::byte* allocate_segment(Device device, int64_t bytes);
void free_segment(Device device, std::byte* data);
int64_t free_bytes(Device device);

/// Makes `device` current, and gives `run` its compute stream and fault record.
void enter(Device device, Run& run);
/// Waits for the compute stream, and throws what its kernels flagged.
void wait(Device device);

/// Copies the dense bytes of operand 0 to operand 1, on another device.
PlanPtr prepare_transfer(Operands operands);
PlanPtr prepare_expression(const char* name, const LoopNest& whole);
PlanPtr prepare_portable(const KernelType& type, std::span<const int64_t> attributes, int64_t items, int team_size,
                         Operands operands);

}  // namespace cuda

/// Clears the record and throws, if a kernel has filled it.
void throw_if_flagged(volatile IndexFault& fault);

/// Throws unless tensors can live on `device`.
void check_available(Device device);

}  // namespace reel::detail
