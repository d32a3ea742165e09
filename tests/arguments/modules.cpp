#include <reel/reel.h>

#include "arguments/arguments.h"

// A module's errors name it, or what it calls.
#define MODULE(name, op, settings, ...) \
  BUILT_ON(op " Module::empty_parameter", #name, nn::name settings.forward(__VA_ARGS__))
#define INIT(name, needs, ...) \
  BUILT_ON("uniform_ normal_ calculate_gain", #name, nn::init::name(a.fixed({4, 2}, needs) __VA_OPT__(, ) __VA_ARGS__))
#define OPTIMIZER(name, ...) BUILT_ON("Optimizer", #name, stepped(optim::name({a.real({3}, floating)}, __VA_ARGS__)))
#define SCHEDULE(name, ...) \
  BUILT_ON("Optimizer LRScheduler", #name, scheduled([&](optim::SGD& sgd) { return optim::name(sgd, __VA_ARGS__); }))

namespace reel::testing {
namespace {

constexpr Needs features = has_dims | fits | floating;

int stepped(optim::Optimizer&& optimizer) {
  const Tensor& parameter = optimizer.param_groups()[0].params()[0];
  parameter.set_grad(ones_like(parameter));
  optimizer.step();
  return 0;
}

template <class Make>
int scheduled(const Make& make) {
  optim::SGD sgd({zeros({1})}, {.lr = 0.1, .momentum = 0.9});
  auto schedule = make(sgd);
  for (int i = 0; i < 3; ++i) schedule.step();
  return 0;
}

int64_t batches_in(const data::DataLoaderOptions& options) {
  data::DataLoader loader(data::TensorDataset(ones({3})), options);
  return std::ranges::distance(loader.begin(), loader.end()) + loader.size();
}

std::vector<Tensor> with_gradient(const Tensor& parameter) {
  if (parameter.defined() && parameter.requires_grad()) parameter.set_grad(ones_like(parameter));
  return {parameter};
}

}  // namespace

BadArgumentRows module_rows() {
  return {
      MODULE(Linear, "linear", (a.size(3), a.size(2)), a.real({2, 3}, features)),
      MODULE(Embedding, "embedding", (a.size(3), a.size(2), {.padding_idx = a.dim(0)}), a.index({2})),
      MODULE(Conv2d, "conv2d",
             (a.size(2), a.size(2), a.size(2, 1),
              {.stride = a.positive(1), .padding = a.size(1), .dilation = a.positive(1), .groups = a.positive(2)}),
             a.real({1, 2, 3, 3}, ranked | floating)),
      MODULE(ConvTranspose1d, "conv_transpose1d",
             (a.size(2), a.size(2), a.size(2, 1), {.stride = a.positive(1), .groups = a.positive(2)}),
             a.real({1, 2, 3}, ranked | floating)),
      MODULE(MaxPool1d, "max_pool1d", (a.positive(2), {.stride = a.positive(1)}), a.real({1, 2, 3}, ranked)),
      MODULE(BatchNorm1d, "norm batch_norm", (a.size(3), {.eps = a.number(1e-5), .momentum = a.number(0.1)}),
             a.real({4, 3}, features | few_dims)),
      MODULE(GroupNorm, "norm group_norm", (a.size(2, 1), a.size(4)), a.real({2, 4}, features)),
      MODULE(LayerNorm, "norm layer_norm", (a.size(3)), a.real({2, 3}, features)),
      MODULE(RMSNorm, "norm rms_norm", (a.size(3)), a.real({2, 3}, features)),
      MODULE(PReLU, "prelu", ({.num_parameters = a.size(3)}), a.real({2, 3}, fits | floating)),
      MODULE(Dropout, "dropout", ({.p = a.probability(0.5)}), a.real({3}, floating)),
      MODULE(RNN, "rnn_tanh", (a.size(2), a.size(3, 1), {.num_layers = a.size(2, 1), .nonlinearity = a.choice("tanh")}),
             a.real({2, 1, 2}, features | few_dims)),
      MODULE(GRU, "gru", (a.size(2), a.size(3, 1), {.num_layers = a.size(2, 1), .dropout = a.probability(0.5)}),
             a.real({2, 1, 2}, features | few_dims)),
      MODULE(LSTM, "lstm", (a.size(2), a.size(3, 1), {.bidirectional = true, .proj_size = a.size(2)}),
             a.real({2, 1, 2}, features | few_dims)),
      MODULE(GRUCell, "gru_cell", (a.size(2), a.size(3, 1)), a.real({1, 2}, features | few_dims)),
      MODULE(LSTMCell, "lstm_cell", (a.size(2), a.size(3, 1)), a.real({1, 2}, features | few_dims)),
      MODULE(MultiheadAttention, "linear",
             (a.size(4, 1), a.size(2, 1), {.dropout = a.probability(0.5), .kdim = a.size(2)}),
             a.real({3, 1, 4}, features | few_dims), a.real({2, 1, 2}, features | few_dims),
             a.real({2, 1, 4}, features | few_dims)),
      MODULE(TransformerEncoderLayer, "MultiheadAttention Linear linear",
             (a.size(4, 1), a.size(2, 1), {.dim_feedforward = a.size(4), .dropout = a.probability(0.5)}),
             a.real({3, 1, 4}, features | few_dims)),
      MODULE(TransformerEncoder, "Transformer", (nn::TransformerEncoderLayer(4, 2, {.dim_feedforward = 4}), a.size(2)),
             rand({3, 1, 4})),
      INIT(constant_, 0, a.number(1)),
      INIT(eye_, ranked),
      ROW("dirac_", nn::init::dirac_(a.fixed({4, 2, 3}, has_dims), {.groups = a.positive(2)})),
      INIT(trunc_normal_, floating, {.mean = a.number(0), .std = a.number(1), .a = a.number(-2), .b = a.number(2)}),
      INIT(xavier_uniform_, has_dims | floating, {.gain = a.number(1)}),
      INIT(xavier_normal_, has_dims | floating, {.gain = a.number(1)}),
      INIT(kaiming_uniform_, has_dims | floating, {.a = a.number(0), .mode = a.choice("fan_in")}),
      INIT(kaiming_normal_, has_dims | floating, {.nonlinearity = a.choice("relu")}),
      INIT(orthogonal_, has_dims | floating, {.gain = a.number(1)}),
      INIT(sparse_, ranked | floating, a.probability(0.5)),
      ROW("clip_grad_norm_", nn::clip_grad_norm_(with_gradient(a.real({3})), a.number(1), {.norm_type = a.number(2)})),
      ROW("pad_sequence", data::pad_sequence({a.fixed({2, 3}, ranked | fits), a.fixed({1, 3}, ranked | fits)})),
      ROW("sequence_lengths", data::sequence_lengths({a.fixed({2}, has_dims)})),
      OPTIMIZER(SGD, {.lr = a.number(0.1), .momentum = a.number(0.9), .weight_decay = a.number(0.1)}),
      OPTIMIZER(Adam, {.lr = a.number(0.1), .betas = {a.probability(0.9), a.probability(0.9)}, .eps = a.number(1e-8)}),
      OPTIMIZER(RMSprop, {.lr = a.number(0.1), .alpha = a.number(0.9)}),
      OPTIMIZER(Adagrad, {.lr = a.number(0.1), .lr_decay = a.number(0.1)}),
      OPTIMIZER(Adadelta, {.lr = a.number(0.1), .rho = a.probability(0.9)}),
      OPTIMIZER(Adamax, {.lr = a.number(0.1), .betas = {a.probability(0.9), a.probability(0.9)}}),
      OPTIMIZER(RAdam, {.lr = a.number(0.1), .betas = {a.probability(0.9), a.probability(0.9)}}),
      OPTIMIZER(NAdam, {.betas = {a.probability(0.9), a.probability(0.9)}, .momentum_decay = a.number(0.1)}),
      OPTIMIZER(Adafactor, {.beta2_decay = a.number(-0.8), .d = a.number(1)}),
      BUILT_ON("Optimizer", "Muon",
               stepped(optim::Muon({a.real({3, 2}, ranked | floating)},
                                   {.ns_steps = a.size(2), .adjust_lr_fn = a.choice("original")}))),
      SCHEDULE(ConstantLR, {a.probability(0.5), a.count(2)}),
      SCHEDULE(PolynomialLR, {a.count(2), a.number(2)}),
      SCHEDULE(CosineAnnealingWarmRestarts, a.positive(2), {a.positive(2), a.number(0)}),
      SCHEDULE(CyclicLR, a.number(0.1), a.number(1), {a.positive(2), a.count(1), a.choice("triangular2")}),
      SCHEDULE(StepLR, a.positive(2), {.gamma = a.number(0.5)}),
      SCHEDULE(MultiStepLR, {a.integer(1)}, {.gamma = a.number(0.5)}),
      SCHEDULE(ExponentialLR, a.number(0.5)),
      SCHEDULE(LinearLR, {a.number(0.5), a.number(1), a.count(2)}),
      SCHEDULE(CosineAnnealingLR, a.positive(2), {a.number(0)}),
      SCHEDULE(OneCycleLR, a.number(1),
               {.epochs = a.positive(2), .steps_per_epoch = a.positive(4), .pct_start = a.probability(0.5)}),
      ROW("DataLoader",
          batches_in({.batch_size = a.positive(2), .num_workers = a.size(1), .prefetch_factor = a.positive(2)})),
  };
}

}  // namespace reel::testing
