// The fixed-function calls are deprecated, but their successor compiles a kernel at run time for each shape.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#include "reel/backend/cuda/cudnn.h"

#include "reel/autograd/apply.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/activation/routes.h"
#include "reel/ops/operands.h"
#include "reel/runtime/allocate.h"
#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

using ActivationDescriptor =
    cuda::Descriptor<cudnnActivationDescriptor_t, cudnnCreateActivationDescriptor, cudnnDestroyActivationDescriptor>;

struct Traits {
  const char* name;
  const char* backward_name;
  cudnnActivationMode_t mode;
  double coefficient;
  /// The others read only the output, so their input may be overwritten before the backward pass.
  bool reads_input;
  /// cuDNN's backward call, from the input, the output and its gradient. It serves under create_graph.
  Formula gradient;
};

const Traits& traits_of(Activation kind) {
  const auto row = [](const char* name, const char* backward_name, cudnnActivationMode_t mode, double coefficient,
                      bool reads_input, Value (*gradient)(Value, Value, Value)) {
    const auto traced = [gradient](Value x, Value y, Value grad) { return gradient(x, y, grad); };
    return Traits{name, backward_name, mode, coefficient, reads_input, Formula(backward_name, traced)};
  };
  static const Traits table[] = {
      row("relu", "relu_backward", CUDNN_ACTIVATION_RELU, 0, false,
          [](Value, Value y, Value grad) { return where(y <= 0, 0, grad); }),
      row("tanh", "tanh_backward", CUDNN_ACTIVATION_TANH, 0, false,
          [](Value, Value y, Value grad) { return grad * (1 - square(y)); }),
      row("sigmoid", "sigmoid_backward", CUDNN_ACTIVATION_SIGMOID, 0, false,
          [](Value, Value y, Value grad) { return grad * y * (1 - y); }),
      row("elu", "elu_backward", CUDNN_ACTIVATION_ELU, 1, true,
          [](Value x, Value, Value grad) { return where(x > 0, grad, grad * exp(where(x > 0, 0, x))); }),
      row("relu6", "relu6_backward", CUDNN_ACTIVATION_CLIPPED_RELU, 6, false,
          [](Value, Value y, Value grad) { return where(y <= 0 || y >= 6, 0, grad); }),
      row("silu", "silu_backward", CUDNN_ACTIVATION_SWISH, 1, true,
          [](Value x, Value, Value grad) { return grad * sigmoid(x) * (1 + x * sigmoid(-x)); })};
  return table[static_cast<size_t>(kind)];
}

/// Forward: x, y. Backward: x, y, the gradient of y, that of x. All are dense and have the same strides.
class CudnnActivation final : public PrimitiveOf<CudnnActivation> {
 public:
  CudnnActivation(Activation kind, bool backward) : kind_(kind), backward_(backward) {}

  [[nodiscard]] const char* name() const override {
    return backward_ ? traits_of(kind_).backward_name : traits_of(kind_).name;
  }
  void describe(Key& key) const override { key << kind_ << backward_; }

  [[nodiscard]] PlanPtr prepare(Uses operands) const {
    (void)cuda::cudnn();
    const Traits& traits = traits_of(kind_);
    ActivationDescriptor activation;
    cuda::check(cudnnSetActivationDescriptor(activation, traits.mode, CUDNN_PROPAGATE_NAN, traits.coefficient),
                "cudnnSetActivationDescriptor");
    if (traits.mode == CUDNN_ACTIVATION_SWISH) {
      cuda::check(cudnnSetActivationDescriptorSwishBeta(activation, 1), "cudnnSetActivationDescriptorSwishBeta");
    }
    const DType dtype = operands[0].dtype();
    const Shape flat{1, 1, 1, operands[0].shape().numel()};
    return make_plan("cudnn", 0,
                     [activation = std::move(activation), all = cuda::describe(flat, contiguous_strides(flat), dtype),
                      one = cuda::one(dtype), zero = cuda::zero(dtype), backward = backward_](const Run& run) {
                       const cudnnHandle_t handle = cuda::cudnn(cuda::stream_of(run));
                       void* const* data = run.data;
                       if (backward) {
                         cuda::check(cudnnActivationBackward(handle, activation, one, all, data[1], all, data[2], all,
                                                             data[0], zero, all, data[3]),
                                     "cudnnActivationBackward");
                       } else {
                         cuda::check(cudnnActivationForward(handle, activation, one, all, data[0], zero, all, data[1]),
                                     "cudnnActivationForward");
                       }
                     });
  }

 private:
  Activation kind_;
  bool backward_;
};

const Register<CudnnActivation> kernel(
    {.name = "cudnn", .platform = Platform::cuda, .calls_vendor = true, .build = prepare_core<CudnnActivation>});

Tensor cudnn_activation(Activation kind, const Tensor& input) {
  const Layout& layout = layout_of(input);
  if (!input.is_floating_point() || !is_dense(layout) || !cuda::fits_descriptor(layout)) return {};
  const Tensor output = allocate_like(input);
  launch(CudnnActivation(kind, false), {reads(input), writes(output)});

  const Traits& traits = traits_of(kind);
  return autograd::record(
      {.name = traits.name, .inputs = {input}, .saved = {traits.reads_input ? input : output, output}}, output,
      [kind](const autograd::Backward& pass) -> autograd::Grads {
        const Tensor x = pass.saved(0);
        const Tensor y = pass.saved(1);
        const Tensor& grad = pass.grad();
        // cuDNN does not say what its clipped ReLU does at the bound, where the gradient must be 0.
        if (is_grad_enabled() || kind == Activation::relu6) return {apply(traits_of(kind).gradient, {x, y, grad})};
        const Tensor result = allocate_like(y);
        launch(CudnnActivation(kind, true), {reads(x), reads(y), reads(laid_out_like(y, grad)), writes(result)});
        return {result};
      });
}

const ActivationRoute::Registration route(activation_route, Tier::on_request, cudnn_activation);

}  // namespace
}  // namespace reel::detail
