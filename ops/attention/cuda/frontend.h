#pragma once

#include <cudnn.h>

#include <array>
#include <cstdint>
#include <memory>
#include <string>

// cuDNN's fused attention, through NVIDIA's cudnn-frontend. That takes a minute to compile, so frontend.cpp alone
// includes it, and this header includes nothing else of reel's.
namespace reel::detail::cuda {

/// A tensor of four dimensions whose address is a multiple of 16. It is absent while its sizes are 0.
struct AttentionTensor {
  std::array<int64_t, 4> sizes{};
  std::array<int64_t, 4> strides{};
};

struct AttentionProblem {
  /// The forward pass uses those before `out_grad`.
  enum Slot : uint8_t {
    query,
    key,
    value,
    bias,           ///< added to the scaled scores
    query_lengths,  ///< int32 [batch, 1, 1, 1]; both lengths or neither
    key_lengths,
    seed,  ///< int64 [1, 1, 1, 1], for dropout
    offset,
    out,
    statistics,  ///< float32 [batch, heads, queries, 1]: the log of each row's sum, which the backward pass needs
    out_grad,
    query_grad,
    key_grad,
    value_grad,
    bias_grad,
    slots
  };

  [[nodiscard]] bool has(Slot slot) const { return tensors[slot].sizes[0] != 0; }

  std::array<AttentionTensor, slots> tensors{};
  bool is_bfloat16 = false;  ///< else float16
  float scale = 1;
  float dropout = 0;
  int32_t keys_before = -1;  ///< how many keys a query sees on each side of its own; -1 for all
  int32_t keys_after = -1;
  bool align_last = false;
  bool deterministic = false;
  bool is_for_tiles = false;  ///< reel's own kernels take it, and cuDNN never sees it
};

enum class AttentionPass : uint8_t { forward, backward };

/// One pass, compiled for the current GPU.
class AttentionGraph {
 public:
  /// Null if cuDNN cannot do it. CUDNN_FRONTEND_LOG_INFO=1 with CUDNN_FRONTEND_LOG_FILE=stderr shows why.
  static std::unique_ptr<AttentionGraph> build(const AttentionProblem& problem, AttentionPass pass,
                                               cudnnHandle_t handle);
  virtual ~AttentionGraph() = default;

  [[nodiscard]] virtual int64_t workspace_bytes() const = 0;
  /// Enqueues on the handle's stream. `data` has an address for each slot of the pass.
  /// Returns what went wrong, or nothing.
  [[nodiscard]] virtual std::string run(cudnnHandle_t handle, void* const* data, void* workspace) const = 0;
};

}  // namespace reel::detail::cuda
