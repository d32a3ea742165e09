#pragma once

#include <string_view>

// Switches that hold for the whole process.
namespace reel {

/// Picks deterministic kernels by rule, never by timing. An op that cannot be deterministic then throws.
void use_deterministic_algorithms(bool enabled);
[[nodiscard]] bool are_deterministic_algorithms_enabled();

/// How many threads CPU ops use. The default is OMP_NUM_THREADS, else what the CPU affinity and cgroup quota allow.
void set_num_threads(int count);
[[nodiscard]] int get_num_threads();

namespace gpu {

/// Whether float32 matrix products and convolutions may round their inputs to TF32. On by default.
void allow_tf32(bool allowed);
[[nodiscard]] bool is_tf32_allowed();

/// "auto" takes the fastest route for each op, "vendor" takes cuDNN or cuBLAS wherever one applies.
/// The default is the REEL_KERNELS environment variable, else "auto".
void set_kernels(std::string_view choice);
[[nodiscard]] std::string_view kernels();

}  // namespace gpu
}  // namespace reel
