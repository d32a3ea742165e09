#include "reel/ops/ctc/ctc.h"

#include <algorithm>

#include "reel/autograd/apply.h"
#include "reel/autograd/views.h"
#include "reel/backend/portable/launch.h"
#include "reel/compiler/expr/copy.h"
#include "reel/ops/ctc/batch.h"
#include "reel/ops/ctc/ctc.kernel.h"
#include "reel/ops/rnn/lengths.h"
#include "reel/tensor/checks.h"

namespace reel {
namespace detail::ctc {
namespace {

constexpr const char* op = "ctc_loss";

/// What the kernels would find out later, with a better message, for the arguments that are on the host.
void check_targets_on_host(const Batch& batch) {
  if (!may_peek(batch.target_lengths)) return;
  const std::vector<int64_t> lengths = peek_integers(batch.target_lengths);
  const Tensor& targets = batch.targets;
  int64_t total = 0;
  for (const int64_t length : lengths) total += length;
  if (targets.dim() == 1 && total != targets.numel()) {
    fail(op, "target_lengths add up to {}, but the concatenated targets have {} labels", total, targets.numel());
  }
  if (!may_peek(targets)) return;

  const int64_t classes = batch.log_probs.size(2);
  const auto check_labels = [&](const Tensor& labels) {
    for (const int64_t label : peek_integers(labels)) {
      if (label < 0 || label >= classes) fail(op, "targets holds {}, but log_probs has {} classes", label, classes);
    }
  };
  if (targets.dim() == 1) check_labels(targets);
  for (size_t i = 0; targets.dim() == 2 && i < lengths.size(); ++i) {
    check_labels(targets.select(0, static_cast<int64_t>(i)).narrow(0, 0, lengths[i]));
  }
}

/// Each sample's loss, on the tape.
Tensor native_losses(const Batch& batch, bool zero_infinity) {
  const Tensor& log_probs = batch.log_probs;
  const Device device = log_probs.device();
  const int64_t steps = log_probs.size(0);
  const int64_t samples = log_probs.size(1);
  const Tensor targets = packed(batch.targets.to(device, int64));
  const Tensor ends = batch.target_lengths.to(device).cumsum(0, {.dtype = int64});
  const Tensor input_lengths = batch.input_lengths.to(device, int64);

  const bool training = is_recorded({log_probs});
  const int64_t walks = training ? 2 : 1;
  const int64_t states = 2 * targets.numel() + samples;
  const int64_t typical = states / std::max<int64_t>(samples, 1);
  const Tensor paths = allocate({walks, training ? steps : 2, states}, log_probs.dtype(), device);
  const Tensor losses = allocate({samples}, log_probs.dtype(), device);
  dispatch_full_precision(log_probs.dtype(), [&]<class T>() {
    launch_kernel({.name = op,
                   .items = walks * samples,
                   .cost = 32 * steps * typical,
                   .team_size = typical <= 128 ? 128 : (typical <= 256 ? 256 : 512),
                   .partial = true},
                  LatticeWalk<T>{batch.blank}, log_probs, targets, ends, input_lengths, paths, losses, IndexGuard{});
  });

  return autograd::record({.name = op,
                           .inputs = {log_probs},
                           .saved = {log_probs, targets, ends, input_lengths, paths, losses},
                           .once_differentiable = true},
                          losses, [blank = batch.blank, zero_infinity, typical](const autograd::Backward& context) {
                            const Tensor input = context.saved(0);
                            const Tensor gradient = input.new_zeros(input.shape());
                            dispatch_full_precision(input.dtype(), [&]<class T>() {
                              launch_kernel({.name = "ctc_loss_backward",
                                             .items = input.size(0) * input.size(1),
                                             .cost = 16 * typical,
                                             .team_size = 64,
                                             .partial = true},
                                            Gradient<T>{blank, zero_infinity}, input, context.saved(1),
                                            context.saved(2), context.saved(3), context.saved(4), context.saved(5),
                                            context.grad(), gradient, IndexGuard{});
                            });
                            return autograd::Grads{gradient};
                          });
}

}  // namespace

Tensor checked_log_probs(std::string_view name, const Tensor& log_probs, int64_t blank) {
  check_floating(name, "log_probs", log_probs);
  check_rank(name, "log_probs", log_probs, 2, 3);
  if (blank < 0 || blank >= log_probs.size(-1)) {
    fail(name, "blank is {}, but log_probs {} has {} classes", blank, log_probs.shape(), log_probs.size(-1));
  }
  return log_probs.dim() == 3 ? log_probs : log_probs.unsqueeze(1);
}

}  // namespace detail::ctc

Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CTCLossOptions& options) {
  using namespace detail;
  using ctc::op;
  const Tensor input = ctc::checked_log_probs(op, log_probs, options.blank);
  const Device device = input.device();
  const int64_t samples = input.size(1);
  choose(op, "reduction", options.reduction, {"none", "mean", "sum"});
  check_integers(op, "targets", targets, device);
  check_rank(op, "targets", targets, 1, 2);
  if (targets.dim() == 2 && targets.size(0) != samples) {
    fail(op, "targets {} must have a row for each of the {} samples in log_probs {}, which is [steps, batch, classes]",
         targets.shape(), samples, log_probs.shape());
  }
  const ctc::Batch batch{input.to(math_dtype(input.dtype())), targets,
                         checked_lengths(op, "input_lengths", input_lengths, samples, input.size(0), device),
                         checked_lengths(op, "target_lengths", target_lengths, samples, targets.size(-1), device),
                         options.blank};
  ctc::check_targets_on_host(batch);

  Tensor losses = ctc::loss_route(device, batch);
  if (!losses.defined()) losses = ctc::native_losses(batch, options.zero_infinity);

  static const Formula finite("ctc_zero_infinity", [](Value loss) { return where(isinf(loss) && loss > 0, 0, loss); });
  static const Formula per_label("ctc_per_label", [](Value loss, Value length) { return loss / maximum(length, 1); });
  if (options.zero_infinity) losses = apply(finite, {losses});
  if (options.reduction == "mean") {
    const Tensor lengths = batch.target_lengths.to(device);
    losses = apply(per_label, {losses, lengths}).mean();
  } else if (options.reduction == "sum" || log_probs.dim() == 2) {
    losses = losses.sum();
  }
  return losses.to(autocast_dtype(Precision::full, input.dtype()));
}

}  // namespace reel
