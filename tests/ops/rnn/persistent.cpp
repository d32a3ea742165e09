#include <algorithm>

#include "reel/autograd/backward.h"
#include "reel/autograd/grad_mode.h"
#include "reel/nn/rnn.h"
#include "reel/ops/random/random.h"
#include "reel/tensor/settings.h"
#include "support/testing.h"

#if REEL_WITH_CUDA
#include "reel/backend/cuda/function.h"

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
    CHECK_EQ(count("rnn_sweep"), 3);
    CHECK_EQ(count("rnn_sweep_backward"), 2);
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

GPU_TEST("sweeps on the chip agree with float64, and repeat") {
  if (detail::cuda::properties().architecture < 80) return;
  gpu::allow_tf32(true);
  check_against_float64(nn::GRU(24, 256, {.bidirectional = true}), float32, 40, 32, 2e-3);
  check_against_float64(nn::LSTM(19, 330, {.cell_min = -8, .cell_max = 8}), float32, 12, 61, 2e-3);
  check_against_float64(nn::LSTM(8, 37, {.bias = false, .bidirectional = true}), bfloat16, 6, 300, 2e-2);
  check_against_float64(nn::LSTM(8, 650), float32, 5, 100, 2e-3);  // too many sequences for one launch
  check_against_float64(nn::RNN(3, 5, {.bias_mode = "recurrent"}), float16, 4, 1, 3e-3);
}

TEST_CASE("the sweeps on the chip compile") {
  if (detail::cuda::properties().architecture < 80) return;
  CHECK_NOTHROW(detail::cuda::Kernel("both", R"(#include "reel/ops/rnn/cuda/persistent.cuh"
namespace reel::detail::rnn {
extern "C" __global__ void both(StepShape shape, Portion portion, Views views) {
  const auto& v = views.all[0];
  persistent_forward<PersistentProduct<float, Cell::lstm, false, 9, 3, 1>, float>({}, shape, portion, v, v, v, v, v, v, v, v, v, v);
  persistent_backward<PersistentProduct<Float16, Cell::gru, true, 3, 1, 0>, Float16>({}, shape, portion, v, v, v, v, v, v, v, v, v, v);
}
})"));
}
#endif
