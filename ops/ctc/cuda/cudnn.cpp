#include "reel/backend/cuda/cudnn.h"

#include <algorithm>

#include "reel/autograd/apply.h"
#include "reel/compiler/expr/copy.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/ctc/batch.h"
#include "reel/runtime/observer.h"

namespace reel::detail::ctc {
namespace {

constexpr int longest_target = 255;

/// Operands: logits, labels, their lengths, the inputs' lengths, the costs, and their gradient for the logits.
class CudnnCtc final : public PrimitiveOf<CudnnCtc> {
 public:
  [[nodiscard]] const char* name() const override { return "ctc_loss"; }
  void describe(Key& /*key*/) const override {}

  [[nodiscard]] PlanPtr prepare(Uses operands) const {
    cuda::Descriptor<cudnnCTCLossDescriptor_t, cudnnCreateCTCLossDescriptor, cudnnDestroyCTCLossDescriptor> loss;
    cuda::check(cudnnSetCTCLossDescriptor_v9(loss, CUDNN_DATA_FLOAT, CUDNN_LOSS_NORMALIZATION_SOFTMAX,
                                             CUDNN_CTC_ZERO_OOB_GRADIENTS, longest_target),
                "cudnnSetCTCLossDescriptor_v9");
    cuda::TensorDescriptor logits;
    const Shape& shape = operands[0].shape();
    const int sizes[] = {static_cast<int>(shape[0]), static_cast<int>(shape[1]), static_cast<int>(shape[2])};
    const int strides[] = {sizes[1] * sizes[2], sizes[2], 1};
    cuda::check(cudnnSetTensorNdDescriptor(logits, CUDNN_DATA_FLOAT, 3, sizes, strides), "cudnnSetTensorNdDescriptor");
    size_t bytes = 0;
    cuda::check(
        cudnnGetCTCLossWorkspaceSize_v8(cuda::cudnn(), CUDNN_CTC_LOSS_ALGO_DETERMINISTIC, loss, logits, logits, &bytes),
        "cudnnGetCTCLossWorkspaceSize_v8");

    return make_plan("cudnn", static_cast<int64_t>(bytes),
                     [loss = std::move(loss), logits = std::move(logits), bytes](const Run& run) {
                       cuda::check(
                           cudnnCTCLoss_v8(cuda::cudnn(cuda::stream_of(run)), CUDNN_CTC_LOSS_ALGO_DETERMINISTIC, loss,
                                           logits, run.data[0], run.at<int>(1), run.at<int>(2), run.at<int>(3),
                                           run.data[4], logits, run.data[5], bytes, run.workspace),
                           "cudnnCTCLoss_v8");
                     });
  }
};

const Register<CudnnCtc> kernel(
    {.name = "cudnn", .platform = Platform::cuda, .calls_vendor = true, .build = prepare_core<CudnnCtc>});

/// The targets one after another, or nothing unless cuDNN can take each. It reads out of bounds if a target does not
/// fit its input, which can be ruled out without synchronizing only if the targets are on the host.
std::vector<int> labels_for_cudnn(const Batch& batch) {
  if (batch.targets.is_cuda() || batch.input_lengths.is_cuda() || batch.target_lengths.is_cuda()) return {};
  note_host_effect("cuDNN's CTC loss with targets on the CPU", "put the targets on the GPU");
  const std::vector<int> given = batch.targets.to_vector<int>();
  const std::vector<int> lengths = batch.target_lengths.to_vector<int>();
  const std::vector<int> frames = batch.input_lengths.to_vector<int>();

  std::vector<int> labels;
  for (size_t sample = 0; sample < lengths.size(); ++sample) {
    const int length = lengths[sample];
    if (length == 0 || length > longest_target) return {};
    const size_t start = batch.targets.dim() == 2 ? sample * static_cast<size_t>(batch.targets.size(1)) : labels.size();
    const int* target = &given[start];
    int needed = length;
    for (int i = 1; i < length; ++i) needed += target[i] == target[i - 1] ? 1 : 0;
    if (needed > frames[sample] || std::count(target, target + length, 0) > 0) return {};
    labels.insert(labels.end(), target, target + length);
  }
  return labels;
}

Tensor cudnn_losses(const Batch& batch) {
  const Tensor& log_probs = batch.log_probs;
  if (batch.blank != 0 || log_probs.dtype() != float32 || !cuda::fits_descriptor(layout_of(log_probs))) return {};
  const std::vector<int> labels = labels_for_cudnn(batch);
  if (labels.empty()) return {};

  const Device device = log_probs.device();
  const Tensor logits = packed(log_probs);
  const Tensor targets = from_host(labels.data(), {static_cast<int64_t>(labels.size())}, int32, device);
  const Tensor target_lengths = packed(batch.target_lengths.to(device, int32));
  const Tensor input_lengths = packed(batch.input_lengths.to(device, int32));
  const Tensor costs = allocate({log_probs.size(1)}, float32, device);
  const Tensor d_logits = allocate(log_probs.shape(), float32, device);
  fill_with(d_logits, 0);
  launch(CudnnCtc(), {reads(logits), reads(targets), reads(target_lengths), reads(input_lengths), writes(costs),
                      updates(d_logits)});

  // cuDNN applies a softmax first. Taking it out again gives the loss and the gradient of the input as it is.
  static const Formula undo_softmax("ctc_undo_softmax", [](Value x, Value gradient, Value time, Value frames) {
    const Value largest = max_of(x);
    const Value total = sum_of(exp(x - largest));
    return Values{where(time < frames, gradient - exp(x - largest) / total, 0),
                  where(time < frames, largest + log(total), 0)};
  });
  const Tensor frames = input_lengths.unsqueeze(1);
  const TensorList undone = evaluate_all(undo_softmax, {logits, d_logits, Input::coordinate(0), Input::exact(frames)},
                                         {.over = {2}, .outputs = {{Per::element}, {Per::row}}});
  return autograd::record(
      {.name = "ctc_loss", .inputs = {log_probs}, .saved = {undone[0]}, .once_differentiable = true},
      costs.sub(undone[1].sum({0, 2})), [](const autograd::Backward& context) {
        return autograd::Grads{context.saved(0).mul(context.grad().unsqueeze(1))};
      });
}

const LossRoute::Registration route(loss_route, Tier::on_request, cudnn_losses);

}  // namespace
}  // namespace reel::detail::ctc
