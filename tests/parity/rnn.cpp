#include "reel/nn/rnn.h"

#include "parity/parity.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/ctc/ctc.h"

namespace reel::parity {
namespace {

template <class Options>
Options stack_options(Args& init) {
  return {.num_layers = init.integer("num_layers", 1),
          .bias = init.flag("bias", true),
          .batch_first = init.flag("batch_first"),
          .dropout = init.real("dropout", 0),
          .bidirectional = init.flag("bidirectional")};
}

template <class Module, class Options, class Call>
Instance instance(Args& init, const Options& options, Call call) {
  auto module = std::make_shared<Module>(init.integer("input_size"), init.integer("hidden_size"), options);
  return {module, [module, call](Args& a) { return call(*module, a); }};
}

const auto call_stack = [](const auto& module, Args& a) -> TensorList {
  const auto [output, h] = module(a.tensor("input"), {.state = a.tensor("h0"), .lengths = a.tensor("lengths")});
  return {output, h};
};

const auto call_cell = [](const auto& module, Args& a) -> TensorList {
  return {module(a.tensor("input"), a.tensor("h0"))};
};

const Modules recurrent{
    {"RNN",
     [](Args& init) {
       auto options = stack_options<nn::RNNOptions>(init);
       options.nonlinearity = init.text("nonlinearity", "tanh");
       return instance<nn::RNN>(init, options, call_stack);
     }},
    {"GRU", [](Args& init) { return instance<nn::GRU>(init, stack_options<nn::GRUOptions>(init), call_stack); }},
    {"LSTM",
     [](Args& init) {
       auto options = stack_options<nn::LSTMOptions>(init);
       options.proj_size = init.integer("proj_size", 0);
       return instance<nn::LSTM>(init, options, [](const nn::LSTM& module, Args& a) -> TensorList {
         const auto [output, state] =
             module(a.tensor("input"), {.state = {a.tensor("h0"), a.tensor("c0")}, .lengths = a.tensor("lengths")});
         return {output, state.h, state.c};
       });
     }},
    {"RNNCell",
     [](Args& init) {
       const nn::RNNCellOptions options{init.flag("bias", true), init.text("nonlinearity", "tanh")};
       return instance<nn::RNNCell>(init, options, call_cell);
     }},
    {"GRUCell",
     [](Args& init) { return instance<nn::GRUCell>(init, nn::CellOptions{init.flag("bias", true)}, call_cell); }},
    {"LSTMCell",
     [](Args& init) {
       return instance<nn::LSTMCell>(init, nn::CellOptions{init.flag("bias", true)},
                                     [](const nn::LSTMCell& module, Args& a) -> TensorList {
                                       const auto [h, c] = module(a.tensor("input"), {a.tensor("h0"), a.tensor("c0")});
                                       return {h, c};
                                     });
     }},
};

/// PyTorch takes lengths as a tensor or as a list.
Tensor lengths(Args& a, const std::string& name) {
  if (a.is_tensor(name)) return a.tensor(name);
  const Shape values = a.integers(name);
  return tensor(std::vector<int64_t>(values.begin(), values.end()), {.device = "cpu"});
}

const Functions ctc{
    {"ctc_loss",
     [](Args& a) -> TensorList {
       return {ctc_loss(a.tensor("logits").log_softmax(-1), a.tensor("targets"), lengths(a, "input_lengths"),
                        lengths(a, "target_lengths"),
                        {.blank = a.integer("blank", 0),
                         .reduction = a.text("reduction", "mean"),
                         .zero_infinity = a.flag("zero_infinity")})};
     }},
};

}  // namespace
}  // namespace reel::parity
