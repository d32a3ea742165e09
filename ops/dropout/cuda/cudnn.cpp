#include "reel/backend/cuda/cudnn.h"

#include <map>
#include <mutex>

#include "reel/autograd/recompute.h"
#include "reel/autograd/record.h"
#include "reel/backend/portable/philox.kernel.h"
#include "reel/compiler/expr/copy.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/dropout/routes.h"

namespace reel::detail {
namespace {

using DropoutDescriptor =
    cuda::Descriptor<cudnnDropoutDescriptor_t, cudnnCreateDropoutDescriptor, cudnnDestroyDropoutDescriptor>;

cuda::TensorDescriptor describe_flat(int64_t elements, DType dtype) {
  const Shape flat{1, 1, 1, elements};
  return cuda::describe(flat, contiguous_strides(flat), dtype);
}

enum class Step : uint8_t { seed, forward, backward };

/// The generator's state, then for the other two steps the source, the result and the mask. All are contiguous.
class CudnnDropout final : public PrimitiveOf<CudnnDropout> {
 public:
  CudnnDropout(Step step, double p) : step_(step), p_(static_cast<float>(p)) {}

  [[nodiscard]] const char* name() const override { return "cudnn_dropout"; }
  void describe(Key& key) const override { key << step_ << p_; }

  [[nodiscard]] PlanPtr prepare(Uses operands) const {
    (void)cuda::cudnn();
    const auto bytes = [&](size_t i) { return static_cast<size_t>(operands[i].shape().numel()); };
    if (step_ == Step::seed) {
      return make_plan("cudnn", 0, [p = p_, state_bytes = bytes(0)](const Run& run) {
        cuda::check(cudnnSetDropoutDescriptor(DropoutDescriptor(), cuda::cudnn(cuda::stream_of(run)), p, run.data[0],
                                              state_bytes, static_cast<uint64_t>(run.arguments[0].bits)),
                    "cudnnSetDropoutDescriptor");
      });
    }
    auto body = [*this, all = describe_flat(operands[1].shape().numel(), operands[1].dtype()), state_bytes = bytes(0),
                 mask_bytes = bytes(3)](const Run& run) {
      const cudnnHandle_t handle = cuda::cudnn(cuda::stream_of(run));
      // The descriptor holds the state's address, which a plan must not keep.
      const DropoutDescriptor dropout;
      cuda::check(cudnnRestoreDropoutDescriptor(dropout, handle, p_, run.data[0], state_bytes, 0),
                  "cudnnRestoreDropoutDescriptor");
      const auto call = step_ == Step::forward ? cudnnDropoutForward : cudnnDropoutBackward;
      cuda::check(call(handle, dropout, all, run.data[1], all, run.data[2], run.data[3], mask_bytes),
                  "cuDNN's dropout");
    };
    return make_plan("cudnn", 0, std::move(body));
  }

 private:
  Step step_;
  float p_;
};

const Register<CudnnDropout> kernel(
    {.name = "cudnn", .platform = Platform::cuda, .calls_vendor = true, .build = prepare_core<CudnnDropout>});

/// The state of cuDNN's generator on one GPU, and the draw that last used it.
struct VendorGenerator {
  Tensor state;
  int64_t seed = 0;
  int64_t offset = 0;
};

/// Seeding is slow, so it happens only when the Philox stream has another seed or an earlier offset.
Tensor generator_state(Device device, double p, const RandomDraw& random) {
  static std::mutex mutex;
  static auto& generators = *new std::map<int, VendorGenerator>;  // outlives the CUDA runtime's own exit
  const std::lock_guard lock(mutex);
  VendorGenerator& generator = generators[device.index()];
  if (!generator.state.defined() || generator.seed != random.seed.bits || generator.offset >= random.offset.bits) {
    cuda::activate(device);
    size_t bytes = 0;
    cuda::check(cudnnDropoutGetStatesSize(cuda::cudnn(), &bytes), "cudnnDropoutGetStatesSize");
    generator.state = allocate({static_cast<int64_t>(bytes)}, uint8, device);
    const PhiloxBlock words =
        philox(static_cast<uint64_t>(random.seed.bits), static_cast<uint64_t>(random.offset.bits), 0);
    launch(CudnnDropout(Step::seed, p), {writes(generator.state)},
           {HostValue::integer(static_cast<int64_t>(uint64_t{words.x} << 32 | words.y))});
  }
  generator.seed = random.seed.bits;
  generator.offset = random.offset.bits;
  return generator.state;
}

/// With Step::backward this applies a mask that exists. That is linear, so it is its own derivative.
Tensor run_dropout(Step step, const Tensor& source, double p, const Tensor& state, const Tensor& mask) {
  const Tensor result = allocate(source.shape(), source.dtype(), source.device());
  const bool draws = step == Step::forward;
  launch(CudnnDropout(step, p), {draws ? updates(state) : reads(state), reads(packed(source)), writes(result),
                                 draws ? writes(mask) : reads(mask)});
  // Every later draw changes the state, which the backward call does not look at: so it bypasses the version check.
  return autograd::record(
      {.name = "cudnn_dropout", .inputs = {source}, .saved = {mask}}, result,
      [p, storage = state.impl().storage,
       layout = layout_of(state)](const autograd::Backward& pass) -> autograd::Grads {
        return {run_dropout(Step::backward, pass.grad(), p, make_tensor(storage, layout), pass.saved(0))};
      });
}

Tensor dropout_by_cudnn(const Tensor& given, const DropoutOptions& options) {
  // cuDNN's dropout has no bfloat16.
  const Tensor input = given.dtype() == bfloat16 ? given.to(float32) : given;
  const double p = options.p;
  const RandomDraw random = draw(options.generator);
  if (is_recomputing()) fail("cudnn_dropout", "cuDNN cannot draw a mask again for autograd::checkpoint; use dropout");
  if (input.numel() >= int64_t{1} << 31) {
    fail("cudnn_dropout", "input {} has 2^31 elements or more, which cuDNN cannot take; use dropout", input.shape());
  }
  const Tensor state = generator_state(input.device(), p, random);
  size_t bytes = 0;
  cuda::check(cudnnDropoutGetReserveSpaceSize(describe_flat(input.numel(), input.dtype()), &bytes),
              "cudnnDropoutGetReserveSpaceSize");
  return run_dropout(Step::forward, input, p, state, allocate({static_cast<int64_t>(bytes)}, uint8, input.device()))
      .to(given.dtype());
}

const StatefulDropoutRoute::Registration route(stateful_dropout_route, Tier::preferred, dropout_by_cudnn);

}  // namespace
}  // namespace reel::detail
