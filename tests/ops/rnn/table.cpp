#include "reel/ops/creation/creation.h"
#include "reel/ops/rnn/rnn.h"
#include "support/op_table.h"

using namespace reel;
using namespace reel::testing;

namespace {

struct Stack {
  int64_t gates;
  int64_t steps = 3;
  int64_t batch = 2;
  int64_t features = 3;
  int64_t hidden = 2;
  int64_t projected = 0;
  int64_t layers = 1;
  int64_t directions = 1;
  double scale = 1;
};

/// The input, h, c, and then the weights of each layer and direction. Unused ones have no gradient.
std::vector<Sample> samples(const Stack& s) {
  const int64_t state = s.projected > 0 ? s.projected : s.hidden;
  const int64_t count = s.layers * s.directions;
  const int64_t rows = s.gates * s.hidden;
  std::vector<Sample> list{real({s.steps, s.batch, s.features}), real({count, s.batch, state}),
                           s.gates == 4 ? real({count, s.batch, s.hidden}) : fixed({1})};
  for (int64_t i = 0; i < count; ++i) {
    const int64_t features = i < s.directions ? s.features : s.directions * state;
    for (const Shape& shape : {Shape{rows, features}, Shape{rows, state}, Shape{rows}, Shape{rows}}) {
      list.push_back(real(shape, -s.scale, s.scale));
    }
    list.push_back(s.projected > 0 ? real({state, s.hidden}, -s.scale, s.scale) : fixed({1}));
  }
  return list;
}

std::vector<RNNWeights> weights(In x, std::initializer_list<Tensor RNNWeights::*> left_out = {}) {
  std::vector<RNNWeights> all;
  for (size_t i = 3; i < x.size(); i += 5) {
    all.push_back({x[i], x[i + 1], x[i + 2], x[i + 3], x[i + 4].dim() == 2 ? x[i + 4] : Tensor()});
    for (const auto field : left_out) all.back().*field = Tensor();
  }
  return all;
}

TensorList listed(const RNNResult& result) { return {result.output, result.state}; }
TensorList listed(const LSTMResult& result) { return {result.output, result.state.h, result.state.c}; }

Tensor on_host(const std::vector<int64_t>& lengths) { return tensor(lengths, {.device = "cpu"}); }

constexpr auto weight_ih = &RNNWeights::weight_ih;
constexpr auto bias_ih = &RNNWeights::bias_ih;
constexpr auto bias_hh = &RNNWeights::bias_hh;
const RowOptions cudnn{.route = "cudnn"};
const RowOptions large{.route = "cudnn", .large = true};

}  // namespace

OP_TABLE("rnn") {
  return {
      {"rnn_tanh", [](In x) { return listed(rnn_tanh(x[0], weights(x), {.state = x[1]})); }, samples({1}), cudnn},
      {"rnn_relu, two layers, batch first",
       [](In x) { return listed(rnn_relu(x[0], weights(x), {.batch_first = true})); },
       samples({.gates = 1, .layers = 2}), cudnn},
      {"gru, bidirectional, lengths on the host",
       [](In x) {
         return listed(gru(x[0], weights(x), {.state = x[1], .lengths = on_host({2, 3}), .bidirectional = true}));
       },
       samples({.gates = 3, .directions = 2}), cudnn},
      {"gru, input bias", [](In x) { return listed(gru(x[0], weights(x, {bias_hh}))); }, samples({3}), cudnn},
      {"gru, recurrent bias", [](In x) { return listed(gru(x[0], weights(x, {bias_ih}))); }, samples({3}), cudnn},
      {"gru, input skipped", [](In x) { return listed(gru(x[0], weights(x, {weight_ih}), {.bidirectional = true})); },
       samples({.gates = 3, .features = 2, .directions = 2}), cudnn},
      {"lstm, dropout", [](In x) { return listed(lstm(x[0], weights(x), {.state = {x[1], x[2]}, .dropout = 0.5})); },
       samples({.gates = 4, .layers = 2}), cudnn},
      {"lstm, no bias, unbatched",
       [](In x) {
         return listed(lstm(x[0].select(1, 0), weights(x, {bias_ih, bias_hh}), {.state = {.c = x[2].select(1, 0)}}));
       },
       samples({4}), cudnn},
      {"lstm, projected, bidirectional, lengths on the host",
       [](In x) {
         return listed(
             lstm(x[0], weights(x), {.state = {x[1], x[2]}, .lengths = on_host({1, 2}), .bidirectional = true}));
       },
       samples({.gates = 4, .features = 1, .projected = 1, .directions = 2}), cudnn},
      {"lstm, lengths on the device",
       [](In x) {
         const Tensor lengths = tensor({2, 0, 3}, {.dtype = int32});
         return listed(lstm(x[0], weights(x), {.state = {x[1], x[2]}, .lengths = lengths, .bidirectional = true}));
       },
       samples({.gates = 4, .batch = 3, .features = 1, .directions = 2})},
      {"lstm, clipped",
       [](In x) { return listed(lstm(x[0], weights(x), {.state = {x[1], x[2]}, .cell_min = -0.2, .cell_max = 0.15})); },
       samples({4}), cudnn},
  };
}

OP_TABLE("rnn, large") {
  const auto run_lstm = [](In x) {
    return listed(lstm(x[0], weights(x), {.state = {x[1], x[2]}, .bidirectional = true}));
  };
  return {
      {"lstm", run_lstm, samples({4, 8, 32, 64, 64, 0, 1, 2, 0.125}), large},
      {"lstm, odd widths, projected", run_lstm, samples({4, 9, 30, 19, 37, 21, 1, 2, 0.125}), large},
      {"gru, odd widths", [](In x) { return listed(gru(x[0], weights(x), {.state = x[1], .bidirectional = true})); },
       samples({3, 9, 30, 19, 37, 0, 2, 2, 0.125}), large},
  };
}

OP_TABLE("rnn cells") {
  const auto cell = [](int64_t gates) {
    return std::vector{real({2, 3}),         real({2, 2}),      real({2 * gates, 3}),
                       real({2 * gates, 2}), real({2 * gates}), real({2 * gates})};
  };
  return {
      {"rnn_tanh_cell", [](In x) { return rnn_tanh_cell(x[0], x[1], x[2], x[3], x[4], x[5]); }, cell(1)},
      {"rnn_relu_cell", [](In x) { return rnn_relu_cell(x[0], x[1], x[2], x[3], x[4], x[5]); }, cell(1)},
      {"gru_cell", [](In x) { return gru_cell(x[0], x[1], x[2], x[3], x[4], x[5]); }, cell(3), {.route = "cublas"}},
      {"lstm_cell",
       [](In x) {
         const auto [h, c] = lstm_cell(x[0], {x[1], x[1].flip(0)}, x[2], x[3], x[4], x[5]);
         return TensorList{h, c};
       },
       cell(4)},
  };
}
