#include <reel/reel.h>

#include "workloads.h"

namespace reel::bench {
namespace {

template <class Model>
Workload next_token(const Shape& shape, int64_t vocabulary, Rule optimizer, bool uses_bfloat16) {
  const auto model = std::make_shared<Model>();
  return {model, [=] { return std::vector{randint(0, vocabulary, shape), randint(0, vocabulary, shape)}; },
          [model](const std::vector<Tensor>& batch) {
            return cross_entropy(model->forward(batch[0]).flatten(0, 1), batch[1].flatten());
          },
          optimizer, uses_bfloat16};
}

struct WordModel : nn::Module {
  nn::Embedding& embed = child("embed", nn::Embedding(10000, 650));
  nn::Dropout& drop = child("drop", nn::Dropout());
  nn::LSTM& lstm = child("lstm", nn::LSTM(650, 650, {.num_layers = 2, .dropout = 0.5}));
  nn::Linear& head = child("head", nn::Linear(650, 10000));

  Tensor forward(const Tensor& x) { return head(drop(lstm(drop(embed(x))).output)); }
};

struct Transcriber : nn::Module {
  nn::GRU& gru = child("gru", nn::GRU(80, 256, {.num_layers = 3, .bidirectional = true}));
  nn::Linear& head = child("head", nn::Linear(512, 29));

  Tensor forward(const Tensor& x) { return head(gru(x).output).log_softmax(2); }
};

struct Block : nn::Module {
  nn::LayerNorm& ln1 = child("ln1", nn::LayerNorm(768));
  nn::Linear& qkv = child("qkv", nn::Linear(768, 2304));
  nn::Linear& out = child("out", nn::Linear(768, 768));
  nn::LayerNorm& ln2 = child("ln2", nn::LayerNorm(768));
  nn::Linear& up = child("up", nn::Linear(768, 3072));
  nn::Linear& down = child("down", nn::Linear(3072, 768));

  Tensor forward(Tensor x) {
    std::vector<Tensor> parts = qkv(ln1(x)).chunk(3, 2);
    for (Tensor& part : parts) part = part.unflatten(2, {12, 64}).transpose(1, 2);
    const Tensor attended = scaled_dot_product_attention(parts[0], parts[1], parts[2], {.is_causal = true});
    x = x + out(attended.transpose(1, 2).flatten(2));
    return x + down(gelu(up(ln2(x)), {.approximate = "tanh"}));
  }
};

struct Gpt2 : nn::Module {
  nn::Embedding& tokens = child("tokens", nn::Embedding(50304, 768));
  nn::Embedding& positions = child("positions", nn::Embedding(1024, 768));
  nn::Sequential& blocks = child("blocks", nn::Sequential());
  nn::LayerNorm& ln = child("ln", nn::LayerNorm(768));

  Gpt2() {
    for (int i = 0; i < 12; ++i) blocks.append(Block());
    for (const Tensor& table : {tokens.weight, positions.weight}) nn::init::normal_(table, {.std = 0.02});
  }

  Tensor forward(const Tensor& x) { return linear(ln(blocks(tokens(x) + positions.weight)), tokens.weight); }
};

}  // namespace

Workload lstm_lm() { return next_token<WordModel>({35, 64}, 10000, Rule::adam, false); }

Workload gpt2() { return next_token<Gpt2>({8, 1024}, 50304, Rule::adamw, true); }

Workload gru_ctc() {
  const auto model = std::make_shared<Transcriber>();
  return {model,
          [] {
            return std::vector{randn({200, 32, 80}), randint(1, 29, {int64_t{32} * 50}, {.dtype = int32}),
                               full({32}, 200, {.dtype = int32}), full({32}, 50, {.dtype = int32})};
          },
          [model](const std::vector<Tensor>& batch) {
            return ctc_loss(model->forward(batch[0]), batch[1], batch[2], batch[3]);
          },
          Rule::adam,
          false,
          [] {
            return std::vector{randn({200, 32, 80}), randint(1, 29, {32, 50}, {.dtype = int32}),
                               randint(120, 201, {32}, {.dtype = int32}), randint(20, 51, {32}, {.dtype = int32})};
          }};
}

}  // namespace reel::bench
