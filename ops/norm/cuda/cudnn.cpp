// The fixed-function calls are deprecated, but only they take float64 and per-activation statistics.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#include "reel/backend/cuda/cudnn.h"

#include "reel/compiler/select/kernel.h"
#include "reel/ops/norm/normalize.h"
#include "reel/ops/operands.h"

namespace reel::detail {
namespace {

/// The kernels put the batch on a grid dimension that ends here.
constexpr int64_t largest_batch = 65535;

enum class Step : uint8_t { training, inference, backward };

/// Training: x, y, weight, bias, running mean, running variance, mean, scale. Inference: the first six of those.
/// Backward: x, the gradient of y, weight, mean, scale, and the gradients of x, weight and bias.
class CudnnBatchNorm final : public PrimitiveOf<CudnnBatchNorm> {
 public:
  CudnnBatchNorm(Step step, const Normalization& norm, double momentum = 0)
      : step_(step), channels_(norm.parameters.numel()), eps_(norm.eps), momentum_(momentum) {}

  [[nodiscard]] const char* name() const override {
    return step_ == Step::backward ? "batch_norm_backward" : "batch_norm";
  }
  void describe(Key& key) const override { key << step_ << channels_ << eps_ << momentum_; }

  [[nodiscard]] PlanPtr prepare(Uses operands) const {
    (void)cuda::cudnn();
    const Use& x = operands[0];
    const DType dtype = x.dtype();
    const int64_t positions = x.shape().numel() / x.shape()[0] / channels_;
    const Shape shape{x.shape()[0], channels_, positions, 1};
    const bool is_contiguous = same_strides(x.shape(), x.strides(), contiguous_strides(x.shape()));
    auto data =
        cuda::describe(shape, strides_for(name(), shape, is_contiguous ? contiguous_format : channels_last), dtype);
    const cudnnBatchNormMode_t mode = positions == 1 ? CUDNN_BATCHNORM_PER_ACTIVATION : CUDNN_BATCHNORM_SPATIAL;
    cuda::TensorDescriptor parameters;
    cuda::check(cudnnDeriveBNTensorDescriptor(parameters, data, mode), "cudnnDeriveBNTensorDescriptor");

    auto body = [*this, mode, data = std::move(data), parameters = std::move(parameters), one = cuda::one(dtype),
                 zero = cuda::zero(dtype)](const Run& run) {
      const cudnnHandle_t handle = cuda::cudnn(cuda::stream_of(run));
      void* const* at = run.data;
      if (step_ == Step::training) {
        cuda::check(
            cudnnBatchNormalizationForwardTraining(handle, mode, one, zero, data, at[0], data, at[1], parameters, at[2],
                                                   at[3], momentum_, at[4], at[5], eps_, at[6], at[7]),
            "cudnnBatchNormalizationForwardTraining");
      } else if (step_ == Step::inference) {
        cuda::check(cudnnBatchNormalizationForwardInference(handle, mode, one, zero, data, at[0], data, at[1],
                                                            parameters, at[2], at[3], at[4], at[5], eps_),
                    "cudnnBatchNormalizationForwardInference");
      } else {
        cuda::check(cudnnBatchNormalizationBackward(handle, mode, one, zero, one, zero, data, at[0], data, at[1], data,
                                                    at[5], parameters, at[2], at[6], at[7], eps_, at[3], at[4]),
                    "cudnnBatchNormalizationBackward");
      }
    };
    return make_plan("cudnn", 0, std::move(body));
  }

 private:
  Step step_;
  int64_t channels_;
  double eps_;
  double momentum_;
};

const Register<CudnnBatchNorm> kernel(
    {.name = "cudnn", .platform = Platform::cuda, .calls_vendor = true, .build = prepare_core<CudnnBatchNorm>});

Tensor new_parameter(const Normalization& norm, Device device) {
  return allocate(norm.parameters, math_dtype(norm.dtype), device);
}

/// cuDNN has no form without weight and bias.
Tensor required(const Normalization& norm, Device device, const Tensor& parameter, double absent) {
  if (parameter.defined()) return packed(parameter);
  const Tensor filled = new_parameter(norm, device);
  fill_with(filled, absent);
  return filled;
}

bool cudnn_takes_batch_norm(const Normalization& norm, const Tensor& input, const Tensor& weight, const Tensor& bias,
                            const RunningStatistics& running) {
  const Layout& layout = layout_of(input);
  if (!cuda::fits_descriptor(layout) || input.size(0) > largest_batch) return false;
  const bool per_channel = norm.parameters.numel() == input.size(1);
  if (!input.is_contiguous() && !(per_channel && is_dense(layout) && input.stride(1) == 1)) return false;
  for (const Tensor* parameter : {&weight, &bias, &running.mean, &running.variance}) {
    if (parameter->defined() && parameter->dtype() != math_dtype(norm.dtype)) return false;
  }
  if (running.mean.defined() && !(running.mean.is_contiguous() && running.variance.is_contiguous())) return false;
  // cuDNN takes the momentum as a host number, but the cumulative average needs the batch count, which is on the
  // device.
  return !running.batches.defined() && running.momentum >= 0 && running.momentum <= 1;
}

void cudnn_batch_norm(const Normalization& norm, const Tensor& input, const Tensor& weight, const Tensor& bias,
                      const RunningStatistics& running, const TensorList& results) {
  const Tensor factor = required(norm, input.device(), weight, 1);
  const Tensor shift = required(norm, input.device(), bias, 0);
  if (norm.formulas->statistics == Statistics::running) {
    launch(CudnnBatchNorm(Step::inference, norm), {reads(input), writes(results[0]), reads(factor), reads(shift),
                                                   reads(running.mean), reads(running.variance)});
  } else {
    launch(CudnnBatchNorm(Step::training, norm, running.momentum),
           {reads(input), writes(results[0]), reads(factor), reads(shift), updates(running.mean),
            updates(running.variance), writes(results[1]), writes(results[2])});
  }
}

TensorList cudnn_batch_norm_backward(const Normalization& norm, const Tensor& input, const Tensor& grad,
                                     const Tensor& weight, const Tensor& mean, const Tensor& scale) {
  const Device device = input.device();
  TensorList grads{allocate_like(input), new_parameter(norm, device), new_parameter(norm, device)};
  launch(CudnnBatchNorm(Step::backward, norm),
         {reads(input), reads(laid_out_like(input, grad)), reads(required(norm, device, weight, 1)), reads(mean),
          reads(scale), writes(grads[0]), writes(grads[1]), writes(grads[2])});
  return grads;
}

const NormKernels* kernels_if_taken(const Normalization& norm, const Tensor& input, const Tensor& weight,
                                    const Tensor& bias, const RunningStatistics& running) {
  static constexpr NormKernels kernels{cudnn_batch_norm, cudnn_batch_norm_backward};
  return cudnn_takes_batch_norm(norm, input, weight, bias, running) ? &kernels : nullptr;
}

const BatchNormRoute::Registration route(batch_norm_route, Tier::on_request, kernels_if_taken);

}  // namespace
}  // namespace reel::detail
