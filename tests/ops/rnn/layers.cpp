#include <limits>

#include "reel/autograd/autocast.h"
#include "reel/autograd/backward.h"
#include "reel/autograd/grad_mode.h"
#include "reel/nn/rnn.h"
#include "reel/ops/arrange/arrange.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/random/random.h"
#include "reel/runtime/allocate.h"
#include "reel/tensor/settings.h"
#include "support/testing.h"

using namespace reel;

namespace {

void with_each_route(const std::function<void()>& body) {
  for (const char* kernels : {"auto", "vendor"}) {
    INFO(std::string(kernels));
    gpu::set_kernels(kernels);
    body();
  }
}

/// A launch that cuDNN refuses is in the log too, but the native route's products then follow it.
bool ran_on_cudnn_alone(const testing::LaunchLog& log) { return log.took("cudnn") && !log.took("cublas"); }

std::string names(const nn::Module& module) {
  std::string text;
  for (const auto& [name, parameter] : module.named_parameters()) text += name + to_string(parameter.shape()) + " ";
  return text;
}

}  // namespace

DEVICE_TEST("a GRU without an initial state keeps the hidden bias of its new gate") {
  with_each_route([] {
    const RNNWeights weights{zeros({3, 1}), zeros({3, 1}), zeros({3}), tensor({0.0, 0.0, 2.0})};
    CHECK_VALUES(gru(zeros({2, 1}), {weights}).output, {0.3808, 0.5712}, 1e-4);
  });
}

DEVICE_TEST("a second backward pass with retain_graph doubles the gradient exactly") {
  with_each_route([] {
    const nn::LSTM layer(3, 4, {.num_layers = 2, .bidirectional = true});
    const Tensor loss = layer(randn({5, 2, 3})).output.sum();
    loss.backward({.retain_graph = true});
    std::vector<Tensor> once;
    for (const Tensor& parameter : layer.parameters()) once.push_back(parameter.grad().clone());
    loss.backward();
    for (size_t i = 0; i < once.size(); ++i) CHECK_CLOSE(layer.parameters()[i].grad(), once[i] * 2, 0);
  });
}

DEVICE_TEST("dropout between layers follows the seed and the mode") {
  with_each_route([] {
    nn::LSTM layer(3, 8, {.num_layers = 2, .dropout = 0.5});
    const Tensor input = randn({5, 2, 3}, {.requires_grad = true});
    manual_seed(1);
    const Tensor first = layer(input).output;
    CHECK_NE(testing::mismatch(layer(input).output, first), "");
    manual_seed(1);
    CHECK_CLOSE(layer(input).output, first, 0);

    layer.eval();
    const Tensor plain = lstm(input, layer.all_weights()).output;
    CHECK_CLOSE(layer(input).output, plain, 0);
    CHECK_CLOSE(autograd::grad({layer(input).output.sum()}, {input})[0], autograd::grad({plain.sum()}, {input})[0]);
  });
}

DEVICE_TEST("with lengths each sequence runs as if alone, whatever its padding holds") {
  with_each_route([] {
    for (const Device place : {Device::cpu(), default_device()}) {
      nn::LSTM layer(3, 4, {.num_layers = 2, .batch_first = true, .bidirectional = true});
      const std::vector<int64_t> lengths{2, 5, 1};
      const Tensor input = randn({3, 6, 3});
      for (int64_t i = 0; i < 3; ++i) input[i].slice(0, lengths[i]).fill_(std::numeric_limits<double>::quiet_NaN());
      const auto [output, state] = layer(input, {.lengths = tensor(lengths, {.device = place})});
      const Tensor weight = layer.weight("weight_ih_l0_reverse");
      const Tensor gradient = autograd::grad({output.sum() + state.c.sum()}, {weight})[0];

      for (int64_t i = 0; i < 3; ++i) {
        const auto [alone, end] = layer(input[i].narrow(0, 0, lengths[i]));
        CHECK_CLOSE(output[i], cat({alone, zeros({6 - lengths[i], 8})}));
        CHECK_CLOSE(state.h.select(1, i), end.h);
        CHECK_CLOSE(state.c.select(1, i), end.c);
        (alone.sum() + end.c.sum()).backward();
      }
      CHECK_CLOSE(gradient, weight.grad());
    }
  });
}

DEVICE_TEST("a sequence of length 0 keeps its state, and an empty batch has zero gradients") {
  with_each_route([] {
    nn::GRU layer(2, 3);
    const Tensor start = randn({1, 2, 3});
    const auto [output, end] = layer(randn({4, 2, 2}), {.state = start, .lengths = tensor({0, 4}, {.device = "cpu"})});
    CHECK_CLOSE(end.select(1, 0), start.select(1, 0), 0);
    CHECK_CLOSE(output.select(1, 0), zeros({4, 3}), 0);

    const Tensor nothing = layer(zeros({4, 0, 2})).output;
    CHECK_EQ(nothing.shape(), Shape{4, 0, 3});
    nothing.sum().backward();
    CHECK_CLOSE(layer.weight("weight_hh_l0").grad(), zeros({9, 3}), 0);
  });
}

DEVICE_TEST("layers equal loops over their cells, with and without a tape") {
  with_each_route([] {
    const nn::LSTM layer(3, 4);
    const RNNWeights w = layer.all_weights()[0];
    const Tensor input = randn({5, 2, 3});
    LSTMState state;
    for (const Tensor& x : input.unbind()) state = lstm_cell(x, state, w.weight_ih, w.weight_hh, w.bias_ih, w.bias_hh);
    for (const bool recorded : {true, false}) {
      const GradMode mode(recorded);
      const auto [output, end] = layer(input);
      CHECK_EQ(output.requires_grad(), recorded);
      CHECK_CLOSE(output[-1], state.h);
      CHECK_CLOSE(end.c[0], state.c);
    }
  });
}

DEVICE_TEST("the cell state is clipped, and a skipped transform is the identity") {
  with_each_route([] {
    const RNNWeights open{full({4, 1}, 30.0), zeros({4, 1})};
    const auto [output, state] = lstm(ones({3, 1}), {open}, {.cell_max = 1.5});
    CHECK_VALUES(output, {0.761594, 0.905148, 0.905148});
    CHECK_VALUES(state.c, {1.5});
    CHECK_VALUES(lstm(ones({1, 1}), {open}, {.state = {.c = tensor({{-9.0}})}, .cell_min = -0.5}).state.c, {0.5});

    const nn::LSTM skipping(3, 3, {.skip_input = true});
    RNNWeights spelled_out = skipping.all_weights()[0];
    spelled_out.weight_ih = eye(3).repeat({4, 1});
    const Tensor input = randn({4, 2, 3});
    CHECK_CLOSE(skipping(input).output, lstm(input, {spelled_out}).output);
  });
}

DEVICE_TEST("tiny activations keep their relative accuracy") {
  const RNNWeights identity{ones({1, 1}), zeros({1, 1})};
  CHECK_VALUES(rnn_tanh(tensor({{1e-6}}), {identity}).output * 1e6, {1}, 1e-6);
}

DEVICE_TEST("Autocast runs layers and cells in the lower precision") {
  with_each_route([] {
    nn::GRU layer(8, 8);
    const nn::LSTMCell cell(8, 8);
    const Tensor input = randn({4, 2, 8});
    const Tensor exact = layer(input).output;
    const Autocast autocast(bfloat16);
    const auto [output, state] = layer(input, {.state = zeros({1, 2, 8})});
    CHECK(output.dtype() == bfloat16);
    CHECK(state.dtype() == bfloat16);
    CHECK(cell(input[0]).c.dtype() == bfloat16);
    CHECK_CLOSE(output, exact, 2e-2);
    output.sum().backward();
    CHECK(layer.weight("bias_hh_l0").grad().dtype() == float32);
  });
}

DEVICE_TEST("parameters have PyTorch's names and order") {
  CHECK_EQ(names(nn::LSTM(3, 4, {.proj_size = 2})),
           "weight_ih_l0[16, 3] weight_hh_l0[16, 2] bias_ih_l0[16] bias_hh_l0[16] weight_hr_l0[2, 4] ");
  CHECK_EQ(names(nn::RNN(2, 2, {.bidirectional = true, .bias_mode = "recurrent", .skip_input = true})),
           "weight_hh_l0[2, 2] bias_hh_l0[2] weight_hh_l0_reverse[2, 2] bias_hh_l0_reverse[2] ");
  CHECK_EQ(names(nn::GRUCell(2, 3, {.bias = false})), "weight_ih[9, 2] weight_hh[9, 3] ");
  CHECK_EQ(to_string(nn::GRU(2, 3, {.num_layers = 2, .dropout = 0.5})), "GRU(2, 3, num_layers=2, dropout=0.5)");
}

DEVICE_TEST("weights stay in one buffer, so that a step copies none of them") {
  struct CopiesOf : detail::Observer {
    explicit CopiesOf(const Tensor& weight) : storage(weight.impl().storage.get()) {}
    void on_launch(const detail::Launch& launch) override {
      const bool is_copy = launch.operands.size() == 2;
      for (const detail::Operand& operand : launch.operands) count += is_copy && operand.storage == storage ? 1 : 0;
      proceed(launch);
    }
    const detail::Storage* storage;
    int count = 0;
  };
  with_each_route([] {
    nn::LSTM layer(8, 16, {.bidirectional = true, .proj_size = 4});
    const Tensor weight = layer.weight("weight_hh_l0");
    layer.to(float64);
    layer.load_state_dict(nn::LSTM(8, 16, {.bidirectional = true, .proj_size = 4}).state_dict());
    for (const Tensor& parameter : layer.parameters()) CHECK(detail::share_storage(parameter, weight));

    const Tensor input = randn({3, 2, 8}, {.dtype = float64});
    const CopiesOf copies(weight);
    layer(input).output.sum().backward();
    CHECK_EQ(copies.count, 0);
    layer.weight("weight_hh_l0_reverse") = weight.detach().clone();
    const int before = copies.count;
    (void)layer(input);
    CHECK_GT(copies.count, before);
  });
}

GPU_TEST("each of cuDNN's algorithms gives the same results") {
  const nn::LSTM layer(32, 32);
  const Tensor input = randn({6, 8, 32}, {.requires_grad = true});
  const Tensor want = layer(input).output;
  const Tensor want_gradient = autograd::grad({want.square().sum()}, {input})[0];
  for (const std::string algorithm : {"standard", "persist_static", "persist_dynamic", "persist_static_small_h"}) {
    INFO(algorithm);
    const testing::LaunchLog log;
    const Tensor got = lstm(input, layer.all_weights(), {.algorithm = algorithm}).output;
    CHECK_CLOSE(got, want, 1e-4);
    CHECK_CLOSE(autograd::grad({got.square().sum()}, {input})[0], want_gradient, 1e-4);
    CHECK(ran_on_cudnn_alone(log));
  }
}

GPU_TEST("cuDNN takes every option in every dtype") {
  gpu::set_kernels("vendor");
  const Tensor lengths = tensor({2, 3}, {.device = "cpu"});
  for (const nn::LSTMOptions& options : {nn::LSTMOptions{.bias = false},
                                         {.bidirectional = true, .proj_size = 8},
                                         {.cell_min = -1, .cell_max = 1},
                                         {.bias_mode = "input"},
                                         {.bias_mode = "recurrent"},
                                         {.skip_input = true}}) {
    for (const DType dtype : {float64, float32, bfloat16, float16}) {
      nn::LSTM layer(16, 16, options);
      layer.to(dtype);
      INFO(to_string(layer), " in ", to_string(dtype));
      const testing::LaunchLog log;
      layer(ones({3, 2, 16}, {.dtype = dtype}), {.lengths = lengths}).output.sum().backward();
      CHECK(ran_on_cudnn_alone(log));
    }
  }
}

GPU_TEST("a length out of range on the device is thrown at the next synchronization") {
  CHECK_REFUSES(nn::GRU(2, 3)(zeros({4, 2, 2}), {.lengths = tensor({1, 5})}).output.sum().item<float>(),
                "gru's lengths");
}

DEVICE_TEST("recurrent layers refuse bad arguments") {
  nn::LSTM layer(3, 4);
  const Tensor input = zeros({5, 2, 3});
  const auto on_host = [](const TensorLiteral& values) { return tensor(values, {.device = "cpu"}); };
  CHECK_REFUSES(layer(zeros({5, 2, 7})), "lstm", "[5, 2, 7]", "expects 3");
  CHECK_REFUSES(layer(zeros({3})), "lstm", "[3]");
  CHECK_REFUSES(layer(zeros({0, 2, 3})), "lstm", "no steps");
  CHECK_REFUSES(layer(Tensor()), "lstm", "input");
  CHECK_REFUSES(layer(input.to(float64)), "lstm", "float64", "float32");
  CHECK_REFUSES(layer(input, {.state = {.c = zeros({2, 4})}}), "cell state", "[2, 4]", "[1, 2, 4]");
  CHECK_REFUSES(layer(input, {.lengths = on_host({6, 1})}), "lengths[0] is 6", "5");
  CHECK_REFUSES(layer(input, {.lengths = on_host({1, -1})}), "lengths[1] is -1");
  CHECK_REFUSES(layer(input, {.lengths = on_host({1})}), "lengths", "[2]");
  CHECK_REFUSES(layer(input, {.lengths = on_host({1.0, 2.0})}), "lengths", "integers");
  CHECK_REFUSES(layer.weight("weight_hh_l1"), "weight_hh_l1");
  CHECK_REFUSES(lstm(input, {}), "lstm", "0 entries");
  CHECK_REFUSES(lstm(input, layer.all_weights(), {.bidirectional = true}), "needs 2");
  CHECK_REFUSES(gru(input, layer.all_weights()), "gru", "weight_hh", "[16, 4]");
  CHECK_REFUSES(nn::LSTM(3, 0), "LSTM", "hidden_size");
  CHECK_REFUSES(nn::LSTM(3, 4, {.num_layers = 0}), "num_layers");
  CHECK_REFUSES(nn::LSTM(3, 4, {.dropout = 1.5}), "dropout");
  CHECK_REFUSES(nn::LSTM(3, 4, {.proj_size = 4}), "proj_size");
  CHECK_REFUSES(nn::LSTM(3, 4, {.cell_min = 1, .cell_max = 0}), "cell_min");
  CHECK_REFUSES(nn::GRU(3, 4, {.skip_input = true}), "skip_input");
  CHECK_REFUSES(nn::GRU(3, 4, {.bias_mode = "single"}), "bias_mode", "recurrent");
  CHECK_REFUSES(nn::GRU(3, 4, {.algorithm = "fast"}), "algorithm", "persist_static");
  CHECK_REFUSES(nn::RNN(3, 4, {.nonlinearity = "gelu"}), "nonlinearity");
  CHECK_REFUSES(nn::GRUCell(3, 4)(zeros({2, 3}), zeros({1, 4})), "gru_cell", "[1, 4]", "[2, 4]");
  CHECK_REFUSES(nn::LSTMCell(3, 4)(input), "lstm_cell", "[5, 2, 3]");
}
