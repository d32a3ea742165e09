#include "reel/nn/rnn.h"

#include <cmath>

#include "reel/nn/init.h"
#include "reel/ops/rnn/layer.h"
#include "reel/tensor/checks.h"

namespace reel::nn {
namespace {

using detail::fail;

constexpr size_t slots_per_direction = 5;

int64_t checked_size(const char* module, const char* what, int64_t size) {
  if (size <= 0 || size > (int64_t{1} << 40))
    fail(module, "{} is {}, but must be positive and fit in memory", what, size);
  return size;
}

bool is_relu(const char* module, const std::string& nonlinearity) {
  return detail::choose(module, "nonlinearity", nonlinearity, {"tanh", "relu"}) == 1;
}

void draw_uniformly(const Module& module, int64_t hidden_size) {
  const double bound = 1 / std::sqrt(static_cast<double>(hidden_size));
  for (const Tensor& parameter : module.parameters()) init::uniform_(parameter, {.a = -bound, .b = bound});
}

template <class Options>
LSTMOptions as_lstm_options(const Options& options) {
  return {.num_layers = options.num_layers,
          .bias = options.bias,
          .batch_first = options.batch_first,
          .dropout = options.dropout,
          .bidirectional = options.bidirectional,
          .bias_mode = options.bias_mode,
          .skip_input = options.skip_input,
          .algorithm = options.algorithm};
}

}  // namespace

RNNBase::RNNBase(const char* name, int64_t gates, int64_t input_size, int64_t hidden_size, LSTMOptions options)
    : name_(name),
      input_size_(checked_size(name, "input_size", input_size)),
      hidden_size_(checked_size(name, "hidden_size", hidden_size)),
      options_(std::move(options)) {
  const LSTMOptions& o = options_;
  checked_size(name, "num_layers", o.num_layers);
  if (!(o.dropout >= 0 && o.dropout <= 1)) fail(name, "dropout is {}, not in [0, 1]", o.dropout);
  if (!(o.cell_min <= o.cell_max)) fail(name, "cell_min {} is not below cell_max {}", o.cell_min, o.cell_max);
  if (o.proj_size < 0 || o.proj_size >= hidden_size) {
    fail(name, "proj_size is {}, but must be below hidden_size {}, or 0 for none", o.proj_size, hidden_size);
  }
  if (o.skip_input && input_size != hidden_size) {
    fail(name, "skip_input needs input_size {} to equal hidden_size {}", input_size, hidden_size);
  }
  detail::choose(name, "bias_mode", o.bias_mode, {"double", "input", "recurrent"});
  detail::rnn::choose_algorithm(name, o.algorithm);

  const int64_t directions = o.bidirectional ? 2 : 1;
  const int64_t rows = gates * hidden_size;
  const int64_t state = o.proj_size > 0 ? o.proj_size : hidden_size;
  for (int64_t layer = 0; layer < o.num_layers; ++layer) {
    for (int64_t direction = 0; direction < directions; ++direction) {
      const auto add = [&](const char* kind, bool present, const Shape& shape) {
        std::string key = fmt::format("{}_l{}{}", kind, layer, direction == 1 ? "_reverse" : "");
        Tensor* slot = present ? &empty_parameter(key, shape) : &parameter(key, {});
        slots_.emplace_back(std::move(key), slot);
      };
      add("weight_ih", layer > 0 || !o.skip_input, {rows, layer == 0 ? input_size : directions * state});
      add("weight_hh", true, {rows, state});
      add("bias_ih", o.bias && o.bias_mode != "recurrent", {rows});
      add("bias_hh", o.bias && o.bias_mode != "input", {rows});
      add("weight_hr", o.proj_size > 0, {state, hidden_size});
    }
  }
  reset_parameters();
  flatten_parameters();
}

Tensor& RNNBase::weight(std::string_view name) {
  for (const auto& [key, slot] : slots_) {
    if (key == name) return *slot;
  }
  fail(name_, "there is no parameter \"{}\"; names run from \"{}\" to \"{}\"", name, slots_.front().first,
       slots_.back().first);
}

std::vector<RNNWeights> RNNBase::all_weights() const {
  std::vector<RNNWeights> weights;
  for (size_t first = 0; first < slots_.size(); first += slots_per_direction) {
    const auto at = [&](size_t i) { return *slots_[first + i].second; };
    weights.push_back({at(0), at(1), at(2), at(3), at(4)});
  }
  return weights;
}

void RNNBase::reset_parameters() { draw_uniformly(*this, hidden_size_); }

void RNNBase::flatten_parameters() {
  const std::vector<RNNWeights> weights = all_weights();
  const size_t directions = options_.bidirectional ? 2 : 1;
  for (size_t first = 0; first < weights.size(); first += directions) {
    detail::rnn::flatten_weights({&weights[first], directions});
  }
}

std::string RNNBase::extra_repr() const {
  const LSTMOptions defaults;
  std::string text = fmt::format("{}, {}", input_size_, hidden_size_);
  const auto add = [&](const char* name, auto field) {
    if (options_.*field != defaults.*field) text += fmt::format(", {}={}", name, options_.*field);
  };
  add("proj_size", &LSTMOptions::proj_size);
  add("num_layers", &LSTMOptions::num_layers);
  add("bias", &LSTMOptions::bias);
  add("batch_first", &LSTMOptions::batch_first);
  add("dropout", &LSTMOptions::dropout);
  add("bidirectional", &LSTMOptions::bidirectional);
  add("cell_min", &LSTMOptions::cell_min);
  add("cell_max", &LSTMOptions::cell_max);
  add("bias_mode", &LSTMOptions::bias_mode);
  add("skip_input", &LSTMOptions::skip_input);
  add("algorithm", &LSTMOptions::algorithm);
  return text;
}

RecurrenceOptions RNNBase::recurrence(const RNNForwardOptions& given) const {
  return {.state = given.state,
          .lengths = given.lengths,
          .dropout = options_.dropout,
          .training = is_training(),
          .bidirectional = options_.bidirectional,
          .batch_first = options_.batch_first,
          .algorithm = options_.algorithm};
}

RNN::RNN(int64_t input_size, int64_t hidden_size, const RNNOptions& options)
    : RNNBase("RNN", 1, input_size, hidden_size, as_lstm_options(options)),
      relu_(is_relu("RNN", options.nonlinearity)) {}

RNNResult RNN::forward(const Tensor& input, const RNNForwardOptions& options) const {
  return (relu_ ? rnn_relu : rnn_tanh)(input, all_weights(), recurrence(options));
}

std::string RNN::extra_repr() const { return RNNBase::extra_repr() + (relu_ ? ", nonlinearity=relu" : ""); }

GRU::GRU(int64_t input_size, int64_t hidden_size, const GRUOptions& options)
    : RNNBase("GRU", 3, input_size, hidden_size, as_lstm_options(options)) {}

RNNResult GRU::forward(const Tensor& input, const RNNForwardOptions& options) const {
  return gru(input, all_weights(), recurrence(options));
}

LSTM::LSTM(int64_t input_size, int64_t hidden_size, const LSTMOptions& options)
    : RNNBase("LSTM", 4, input_size, hidden_size, options) {}

LSTMResult LSTM::forward(const Tensor& input, const LSTMForwardOptions& options) const {
  return lstm(input, all_weights(),
              {.state = options.state,
               .lengths = options.lengths,
               .dropout = settings().dropout,
               .training = is_training(),
               .bidirectional = settings().bidirectional,
               .batch_first = settings().batch_first,
               .cell_min = settings().cell_min,
               .cell_max = settings().cell_max,
               .algorithm = settings().algorithm});
}

RNNCellBase::RNNCellBase(const char* name, int64_t gates, int64_t input_size, int64_t hidden_size, bool bias)
    : weight_ih(empty_parameter("weight_ih", {gates * checked_size(name, "hidden_size", hidden_size),
                                              checked_size(name, "input_size", input_size)})),
      weight_hh(empty_parameter("weight_hh", {gates * hidden_size, hidden_size})),
      bias_ih(bias ? empty_parameter("bias_ih", {gates * hidden_size}) : parameter("bias_ih", {})),
      bias_hh(bias ? empty_parameter("bias_hh", {gates * hidden_size}) : parameter("bias_hh", {})) {
  reset_parameters();
}

void RNNCellBase::reset_parameters() { draw_uniformly(*this, weight_hh.size(1)); }

std::string RNNCellBase::extra_repr() const {
  return fmt::format("{}, {}{}", weight_ih.size(1), weight_hh.size(1), bias_ih.defined() ? "" : ", bias=False");
}

RNNCell::RNNCell(int64_t input_size, int64_t hidden_size, const RNNCellOptions& options)
    : RNNCellBase("RNNCell", 1, input_size, hidden_size, options.bias),
      relu_(is_relu("RNNCell", options.nonlinearity)) {}

Tensor RNNCell::forward(const Tensor& input, const Tensor& hx) const {
  return (relu_ ? rnn_relu_cell : rnn_tanh_cell)(input, hx, weight_ih, weight_hh, bias_ih, bias_hh);
}

std::string RNNCell::extra_repr() const { return RNNCellBase::extra_repr() + (relu_ ? ", nonlinearity=relu" : ""); }

GRUCell::GRUCell(int64_t input_size, int64_t hidden_size, const CellOptions& options)
    : RNNCellBase("GRUCell", 3, input_size, hidden_size, options.bias) {}

Tensor GRUCell::forward(const Tensor& input, const Tensor& hx) const {
  return gru_cell(input, hx, weight_ih, weight_hh, bias_ih, bias_hh);
}

LSTMCell::LSTMCell(int64_t input_size, int64_t hidden_size, const CellOptions& options)
    : RNNCellBase("LSTMCell", 4, input_size, hidden_size, options.bias) {}

LSTMState LSTMCell::forward(const Tensor& input, const LSTMState& hx) const {
  return lstm_cell(input, hx, weight_ih, weight_hh, bias_ih, bias_hh);
}

}  // namespace reel::nn
