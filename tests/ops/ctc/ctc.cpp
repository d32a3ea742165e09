#include "reel/nn/ctc.h"

#include <cmath>
#include <limits>
#include <map>

#include "reel/autograd/autocast.h"
#include "reel/autograd/backward.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/random/random.h"
#include "reel/tensor/settings.h"
#include "support/op_table.h"

using namespace reel;
using namespace reel::testing;

namespace {

using Labels = std::vector<int64_t>;
constexpr double infinity = std::numeric_limits<double>::infinity();

Tensor on_host(const TensorLiteral& values) { return tensor(values, {.device = "cpu"}); }

/// The probability of every label sequence, from all alignments of `log_probs` [steps, classes].
std::map<Labels, double> enumerate(const Tensor& log_probs, int64_t blank) {
  const std::vector<double> values = log_probs.to_vector<double>();
  const int64_t classes = log_probs.size(1);
  std::map<Labels, double> probabilities;
  for (int64_t path = 0; path < std::lround(std::pow(classes, log_probs.size(0))); ++path) {
    Labels labels;
    double total = 0;
    for (int64_t time = 0, rest = path, previous = blank; time < log_probs.size(0); ++time, rest /= classes) {
      const int64_t label = rest % classes;
      if (label != blank && label != previous) labels.push_back(label);
      total += values[time * classes + label];
      previous = label;
    }
    probabilities[labels] += std::exp(total);
  }
  return probabilities;
}

}  // namespace

OP_TABLE("ctc") {
  return {
      {"ctc_loss, padded targets on the host",
       [](In x) { return ctc_loss(x[0], on_host({{1, 1, 2}, {3, -7, 99}}), on_host({5, 3}), on_host({3, 1})); },
       {real({5, 2, 4}, -2, 0)},
       {.once_differentiable = true, .route = "cudnn"}},
      {"ctc_loss, concatenated int32 targets on the device",
       [](In x) {
         const TensorOptions narrow{.dtype = int32};
         return ctc_loss(x[0].log_softmax(2), tensor({0, 1, 0, 0, 0, 0}, narrow), tensor({4, 2, 3}, narrow),
                         tensor({3, 0, 3}, narrow), {.blank = 2, .reduction = "none", .zero_infinity = true});
       },
       {real({4, 3, 3})},
       {.once_differentiable = true}},
      {"ctc_loss, large",
       [](In x) {
         return ctc_loss(x[0], x[1].cpu(), on_host({90, 80, 60}), on_host({30, 25, 1}), {.reduction = "sum"});
       },
       {real({90, 3, 29}, -4, -2), integers({3, 30}, 1, 29)},
       {.once_differentiable = true, .route = "cudnn", .large = true}},
  };
}

DEVICE_TEST("the loss is the sum over all alignments") {
  const Tensor log_probs = randn({5, 3}, {.dtype = float64}).log_softmax(1);
  for (const auto& [labels, probability] : enumerate(log_probs, 1)) {
    const Tensor loss =
        ctc_loss(log_probs, tensor(labels), tensor(5), tensor(std::ssize(labels)), {.blank = 1, .reduction = "none"});
    CHECK_EQ(loss.dim(), 0);
    CHECK_VALUES(loss, {-std::log(probability)}, 1e-12);
  }
}

DEVICE_TEST("one impossible sample does not poison the batch") {
  for (const char* kernels : {"auto", "vendor"}) {
    gpu::set_kernels(kernels);
    const Tensor logits = randn({3, 2, 4}, {.requires_grad = true});
    const Tensor targets = on_host({{1, 2, 0, 0}, {1, 2, 3, 1}});
    const auto losses = [&](bool zero_infinity) {
      const nn::CTCLoss loss({.reduction = "none", .zero_infinity = zero_infinity});
      return loss(logits.log_softmax(2), targets, on_host({3, 3}), on_host({2, 4}));
    };
    const Tensor alone =
        ctc_loss(logits.select(1, 0).log_softmax(1), on_host({1, 2}), on_host(3), on_host(2), {.reduction = "sum"});
    CHECK_VALUES(losses(true), {alone.item<double>(), 0});
    CHECK_VALUES(losses(false), {alone.item<double>(), infinity});
    CHECK_CLOSE(autograd::grad({losses(true).sum()}, {logits})[0], autograd::grad({alone}, {logits})[0]);
  }
}

DEVICE_TEST("inputs without frames, and classes that cannot occur") {
  const Tensor none = ctc_loss(zeros({2, 2, 3}), tensor({1}), tensor({0, 0}), tensor({0, 1}), {.reduction = "none"});
  CHECK_VALUES(none, {0, infinity});

  const Tensor certain = tensor({{-infinity, 0.0}, {0.0, -infinity}}, {.requires_grad = true});
  const Tensor loss = ctc_loss(certain, tensor({1}), tensor(2), tensor(1));
  loss.backward();
  CHECK_VALUES(loss, {0});
  CHECK_VALUES(certain.grad(), {0, -1, -1, 0});
}

DEVICE_TEST("a long target has the loss of its one alignment, and a repeatable gradient") {
  const int64_t length = 700;
  const Tensor log_probs = randn({length, 3}, {.dtype = float64, .requires_grad = true});
  const Tensor targets = arange(length).remainder(2).add(1);
  const auto loss = [&] { return ctc_loss(log_probs, targets, tensor(length), tensor(length), {.reduction = "sum"}); };
  const Tensor path = log_probs.gather(1, targets.unsqueeze(1)).sum().neg();
  CHECK_CLOSE(loss(), path, 1e-10);
  const Tensor gradient = autograd::grad({loss()}, {log_probs})[0];
  CHECK_CLOSE(gradient, autograd::grad({path}, {log_probs})[0], 1e-10);
  CHECK_CLOSE(autograd::grad({loss()}, {log_probs})[0], gradient, 0);
}

DEVICE_TEST("Autocast gives a float32 loss") {
  const Tensor log_probs = zeros({2, 3}, {.dtype = bfloat16});
  CHECK(ctc_loss(log_probs, tensor({1}), tensor(2), tensor(1)).dtype() == bfloat16);
  const Autocast autocast;
  CHECK(ctc_loss(log_probs, tensor({1}), tensor(2), tensor(1)).dtype() == float32);
}

DEVICE_TEST("greedy decoding merges repeats and drops blanks") {
  const Tensor best = tensor({{1, 1, 0, 1, 2, 2}, {2, 0, 0, 2, 1, 1}}).t();
  const Tensor log_probs = best.unsqueeze(2).eq(arange(3)).to(float32);
  CHECK(ctc_greedy_decode(log_probs) == std::vector<Labels>{{1, 1, 2}, {2, 2, 1}});
  CHECK(ctc_greedy_decode(log_probs, {.lengths = tensor({0, 4}), .blank = 2}) == std::vector<Labels>{{}, {0}});
}

DEVICE_TEST("a wide beam finds every sequence with its probability, and a narrow one beats greedy decoding") {
  const Tensor log_probs = randn({6, 2, 3}, {.dtype = float64}).log_softmax(2);
  const auto found =
      ctc_beam_search(log_probs, {.lengths = tensor({6, 4}), .blank = 2, .beam_size = 200, .nbest = 200});
  for (const int64_t sample : {0, 1}) {
    const std::map<Labels, double> all = enumerate(log_probs.select(1, sample).narrow(0, 0, 6 - 2 * sample), 2);
    REQUIRE_EQ(found[sample].size(), all.size());
    double previous = 0;
    for (const auto& [tokens, log_prob] : found[sample]) {
      CHECK_EQ(std::exp(log_prob), doctest::Approx(all.at(tokens)));
      CHECK_LE(log_prob, previous);
      previous = log_prob;
    }
  }

  const Tensor mostly_blank = tensor({{0.5, 0.4, 0.04, 0.03, 0.03}, {0.5, 0.4, 0.04, 0.03, 0.03}}).log();
  CHECK(ctc_greedy_decode(mostly_blank)[0].empty());
  const CTCHypothesis best = ctc_beam_search(mostly_blank, {.beam_size = 2})[0].at(0);
  CHECK(best.tokens == Labels{1});
  CHECK_EQ(std::exp(best.log_prob), doctest::Approx(0.56));
}

DEVICE_TEST("CTC refuses bad arguments") {
  const Tensor log_probs = zeros({4, 2, 3});
  const Tensor targets = on_host({{1, 2}, {2, 1}});
  const Tensor frames = on_host({4, 4});
  const Tensor counts = on_host({2, 2});
  CHECK_REFUSES(ctc_loss(zeros({4}), targets, frames, counts), "ctc_loss", "log_probs", "[4]");
  CHECK_REFUSES(ctc_loss(log_probs, targets, frames, counts, {.blank = 3}), "blank is 3");
  CHECK_REFUSES(ctc_loss(log_probs, targets, frames, counts, {.reduction = "max"}), "reduction");
  CHECK_REFUSES(ctc_loss(log_probs, targets.to(float32), frames, counts), "targets", "integers");
  CHECK_REFUSES(ctc_loss(log_probs.transpose(0, 1), targets, frames, counts), "[steps, batch, classes]");
  CHECK_REFUSES(ctc_loss(log_probs, targets, on_host({4, 5}), counts), "input_lengths[1] is 5");
  CHECK_REFUSES(ctc_loss(log_probs, targets, frames, on_host({3, 2})), "target_lengths[0] is 3");
  CHECK_REFUSES(ctc_loss(log_probs, on_host({1, 2, 1}), frames, counts), "add up to 4", "3 labels");
  CHECK_REFUSES(ctc_loss(log_probs, on_host({1, 2, 1, 3}), frames, counts), "holds 3", "3 classes");
  CHECK_REFUSES(ctc_loss(log_probs, targets, {}, counts), "input_lengths");
  CHECK_REFUSES(ctc_beam_search(log_probs, {.beam_size = 0}), "beam_size");
  CHECK_REFUSES(ctc_beam_search(log_probs.div(0)), "NaN");
  CHECK_REFUSES(ctc_greedy_decode(log_probs, {.lengths = tensor({5, 1})}), "lengths[0] is 5");

  // On the GPU these are flagged by the kernel.
  CHECK_REFUSES(ctc_loss(log_probs, tensor({1, 2, 1, 30}), frames, counts).item<float>(), "ctc_loss", "30");
  CHECK_REFUSES(ctc_loss(log_probs, targets, tensor({4, 50}), counts).item<float>(), "ctc_loss", "50");
  CHECK_REFUSES(ctc_loss(log_probs, targets, frames, tensor({-20, 2})).item<float>(), "ctc_loss", "-20");
}
