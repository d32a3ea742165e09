#pragma once

#include <string>
#include <vector>

#include "reel/tensor/tensor.h"

// Connectionist temporal classification (Graves et al., 2006): the loss and its decoders.
// `log_probs` is [steps, batch, classes] or, unbatched, [steps, classes]: the output of a log_softmax.
namespace reel {

struct CTCLossOptions {
  int64_t blank = 0;
  std::string reduction = "mean";  ///< "none", "sum", or "mean": each loss over its target's length, then the average
  bool zero_infinity = false;      ///< a target that its input is too short for gets loss 0 and gradient 0
};

/// The negative log of the probability of each target, summed over all its alignments.
///
/// `targets` is [batch, longest], padded with anything, or the targets one after another. It and the lengths, which
/// are [batch], hold integers and may be on the CPU or on the device of `log_probs`. It does not synchronize, and the
/// gradient is deterministic. Under Autocast it runs in float32. It has no second derivative.
[[nodiscard]] Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                              const Tensor& target_lengths, const CTCLossOptions& options = {});

struct CTCGreedyOptions {
  Tensor lengths{};  ///< [batch]; all steps by default
  int64_t blank = 0;
};

/// For each sequence, the likeliest class of every step, with repeats merged and blanks removed. It synchronizes.
[[nodiscard]] std::vector<std::vector<int64_t>> ctc_greedy_decode(const Tensor& log_probs,
                                                                  const CTCGreedyOptions& options = {});

struct CTCBeamOptions {
  Tensor lengths{};
  int64_t blank = 0;
  int64_t beam_size = 16;  ///< how many prefixes survive each step
  int64_t nbest = 1;       ///< how many of them to return, at most
};

struct CTCHypothesis {
  std::vector<int64_t> tokens;
  double log_prob = 0;  ///< summed over the alignments that stayed in the beam
};

/// For each sequence, the likeliest label sequences that a prefix beam search finds, best first.
/// The search runs on the host, so it synchronizes.
[[nodiscard]] std::vector<std::vector<CTCHypothesis>> ctc_beam_search(const Tensor& log_probs,
                                                                      const CTCBeamOptions& options = {});

}  // namespace reel
