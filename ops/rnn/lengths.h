#pragma once

#include <string_view>
#include <vector>

#include "reel/tensor/tensor.h"

// The lengths of a batch of sequences, for the recurrent layers and CTC.
namespace reel::detail {

/// Refuses all but integers that are on the CPU or on `device`.
void check_integers(std::string_view op, std::string_view what, const Tensor& tensor, Device device);

/// `lengths` as [batch], from that shape or, for one sequence, from []. On the CPU each is checked to be in
/// [0, longest]. On the GPU that would synchronize, so the kernel that reads them has to check.
Tensor checked_lengths(std::string_view op, std::string_view what, const Tensor& lengths, int64_t batch,
                       int64_t longest, Device device);

/// Whether the host can read the tensor without waiting for a launch.
bool may_peek(const Tensor& tensor);
/// The integers of a CPU tensor with one dimension. Unlike to_vector() this is no host effect, so it is only for
/// checks.
std::vector<int64_t> peek_integers(const Tensor& tensor);

}  // namespace reel::detail
