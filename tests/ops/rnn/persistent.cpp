#include <algorithm>

#include "reel/autograd/backward.h"
#include "reel/autograd/grad_mode.h"
#include "reel/nn/rnn.h"
#include "reel/ops/random/random.h"
#include "reel/tensor/settings.h"
#include "support/testing.h"

#if REEL_WITH_CUDA
#include "reel/backend/cuda/function.h"
#include "reel/ops/rnn/cuda/persistent_parameters.kernel.h"
#include "reel/ops/rnn/step.kernel.h"

using namespace reel;

namespace {

TensorList listed(const RNNResult& result) { return {result.output, result.state}; }
TensorList listed(const LSTMResult& result) { return {result.output, result.state.h, result.state.c}; }

/// The results, the gradients of the input and of every parameter, and the output without a tape.
template <class Layer>
TensorList everything(Layer& layer, DType dtype, const Tensor& given, const Tensor& lengths) {
  layer.to(dtype);
  const Tensor input = given.to(dtype).detach().requires_grad_();
  // The state of a first call makes the second one need the gradient of its initial state.
  const auto first = layer(input);
  TensorList all = listed(layer(input, {.state = first.state, .lengths = lengths}));
  manual_seed(1);
  TensorList cotangents;
  for (const Tensor& result : all) cotangents.push_back(randn(result.shape()).to(dtype));
  TensorList inputs = layer.parameters();
  inputs.push_back(input);
  for (const Tensor& gradient : autograd::grad(all, inputs, {.grad_outputs = cotangents})) all.push_back(gradient);
  const NoGrad no_grad;
  all.push_back(layer(input).output);
  return all;
}

template <class Layer>
void check_against_float64(Layer layer, DType dtype, int64_t steps, int64_t batch, double tolerance) {
  INFO(to_string(layer), " in ", to_string(dtype));
  const Tensor input = randn({steps, batch, layer.input_size()}, {.dtype = dtype});
  const Tensor lengths = randint(steps + 1, {batch});
  TensorList got;
  {
    const testing::LaunchLog log;
    got = everything(layer, dtype, input, lengths);
    const auto count = [&](const char* name) {
      return std::ranges::count(log.entries, name, &testing::LaunchLog::Entry::name);
    };
    CHECK_EQ(count("rnn_persistent"), 3);
    CHECK_EQ(count("rnn_persistent_backward"), 2);
  }
  const TensorList again = everything(layer, dtype, input, lengths);
  const TensorList want = everything(layer, float64, input, lengths);
  for (size_t i = 0; i < want.size(); ++i) {
    INFO("tensor ", i);
    CHECK_CLOSE(got[i], want[i], tolerance);
    CHECK_CLOSE(again[i], got[i], 0);
  }
}

}  // namespace

GPU_TEST("persistent kernels agree with float64, and repeat") {
  if (detail::cuda::properties().architecture < 80) return;
  gpu::allow_tf32(true);
  check_against_float64(nn::GRU(24, 256, {.bidirectional = true}), float32, 40, 32, 2e-3);
  check_against_float64(nn::LSTM(19, 330, {.cell_min = -8, .cell_max = 8}), float32, 12, 61, 2e-3);
  check_against_float64(nn::LSTM(8, 37, {.bias = false, .bidirectional = true}), bfloat16, 6, 300, 2e-2);
  check_against_float64(nn::LSTM(8, 650), float32, 5, 100, 2e-3);  // too many sequences for one launch
  check_against_float64(nn::RNN(3, 5, {.bias_mode = "recurrent"}), float16, 4, 1, 3e-3);
}

TEST_CASE("the persistent kernels compile") {
  if (detail::cuda::properties().architecture < 80) return;
  using namespace detail::rnn;
  using Persistent = detail::cuda::Function<Clip, StepShape, Portion, Views>;
  for (const std::string& instance : {fmt::format("float, {}, false, 9, 3, 1", static_cast<int>(Cell::lstm)),
                                      fmt::format("Float16, {}, true, 3, 1, 0", static_cast<int>(Cell::gru))}) {
    CHECK_NOTHROW(Persistent({"reel/ops/rnn/cuda/persistent.cuh", "rnn::persistent<" + instance + ">"}));
  }
}
#endif
