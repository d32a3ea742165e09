#pragma once

#include <cstdint>
#include <string>

namespace reel {

/// reel's version, such as "0.1.0".
[[nodiscard]] std::string version();

/// A few lines for a bug report: the versions of reel, CUDA, cuDNN and cuBLAS, the CPU threads, each GPU, and
/// each fall to a much slower kernel so far.
[[nodiscard]] std::string system_report();

namespace gpu {

struct Properties {
  std::string name;
  int major = 0;  ///< of the compute capability
  int minor = 0;
  int multiprocessors = 0;
  int64_t total_bytes = 0;
  int64_t free_bytes = 0;  ///< now; reel's cache counts as used
};

[[nodiscard]] Properties properties(int index = 0);

}  // namespace gpu
}  // namespace reel
