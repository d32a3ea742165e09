#include "reel/backend/cuda/cudnn.h"

#include <algorithm>

#include "reel/autograd/apply.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/operands.h"
#include "reel/ops/softmax/routes.h"

namespace reel::detail {
namespace {

/// The memory as a contiguous [outer, row, inner, 1], if it is dense and `dims` are neighbours in it.
std::optional<Shape> folded(const Layout& layout, const Dims& dims) {
  if (!is_dense(layout) || !cuda::fits_descriptor(layout)) return {};
  const int64_t elements = layout.shape.numel();
  int64_t row = 1;
  int64_t inner = elements;
  int64_t span = 0;
  for (const int64_t dim : dims) {
    const int64_t size = layout.shape[static_cast<size_t>(dim)];
    const int64_t stride = layout.strides[static_cast<size_t>(dim)];
    if (size == 1) continue;
    row *= size;
    inner = std::min(inner, stride);
    span = std::max(span, size * stride);
  }
  if (span != row * inner) return {};
  return Shape{elements / span, row, inner, 1};
}

/// Forward: x, y. Backward: y, its gradient, that of x. All have the same strides.
class CudnnSoftmax final : public PrimitiveOf<CudnnSoftmax> {
 public:
  CudnnSoftmax(Shape shape, bool logarithm, bool backward)
      : shape_(std::move(shape)), logarithm_(logarithm), backward_(backward) {}

  [[nodiscard]] const char* name() const override {
    if (backward_) return logarithm_ ? "log_softmax_backward" : "softmax_backward";
    return logarithm_ ? "log_softmax" : "softmax";
  }
  void describe(Key& key) const override { key << shape_ << logarithm_ << backward_; }

  [[nodiscard]] PlanPtr prepare(Uses operands) const {
    (void)cuda::cudnn();
    const DType dtype = operands[0].dtype();
    const cudnnSoftmaxAlgorithm_t algorithm = logarithm_ ? CUDNN_SOFTMAX_LOG : CUDNN_SOFTMAX_ACCURATE;
    auto body = [algorithm, all = cuda::describe(shape_, contiguous_strides(shape_), dtype), one = cuda::one(dtype),
                 zero = cuda::zero(dtype), backward = backward_](const Run& run) {
      const cudnnHandle_t handle = cuda::cudnn(cuda::stream_of(run));
      constexpr cudnnSoftmaxMode_t mode = CUDNN_SOFTMAX_MODE_CHANNEL;
      void* const* data = run.data;
      if (backward) {
        cuda::check(cudnnSoftmaxBackward(handle, algorithm, mode, one, all, data[0], all, data[1], zero, all, data[2]),
                    "cudnnSoftmaxBackward");
      } else {
        cuda::check(cudnnSoftmaxForward(handle, algorithm, mode, one, all, data[0], zero, all, data[1]),
                    "cudnnSoftmaxForward");
      }
    };
    return make_plan("cudnn", 0, std::move(body));
  }

 private:
  Shape shape_;
  bool logarithm_;
  bool backward_;
};

const Register<CudnnSoftmax> kernel(
    {.name = "cudnn", .platform = Platform::cuda, .calls_vendor = true, .build = prepare_core<CudnnSoftmax>});

Tensor cudnn_softmax(const Tensor& given, DType dtype, const Dims& dims, bool logarithm, const Formula& gradient) {
  const Tensor input = given.to(dtype);
  const std::optional<Shape> shape = folded(layout_of(input), dims);
  if (!shape) return {};
  const Tensor output = allocate_like(input);
  const CudnnSoftmax forward(*shape, logarithm, false);
  launch(forward, {reads(input), writes(output)});

  return autograd::record({.name = forward.name(), .inputs = {input}, .saved = {output}}, output,
                          [backward = CudnnSoftmax(*shape, logarithm, true), dims,
                           &gradient](const autograd::Backward& pass) -> autograd::Grads {
                            const Tensor y = pass.saved(0);
                            if (is_grad_enabled()) return {apply(gradient, {y, pass.grad()}, {.over = dims})};
                            const Tensor result = allocate_like(y);
                            launch(backward, {reads(y), reads(laid_out_like(y, pass.grad())), writes(result)});
                            return {result};
                          });
}

const SoftmaxRoute::Registration route(softmax_route, Tier::on_request, cudnn_softmax);

}  // namespace
}  // namespace reel::detail
