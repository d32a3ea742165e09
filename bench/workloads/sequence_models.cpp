// Two recurrent networks, and GPT-2.
#include <reel/reel.h>

#include "parts.h"

namespace reel::bench {
namespace {

struct WordModel : nn::Module {
  int64_t vocabulary;
  int64_t width;
  nn::Embedding& embed = child("embed", nn::Embedding(vocabulary, width));
  nn::Dropout& drop = child("drop", nn::Dropout());
  nn::LSTM& lstm = child("lstm", nn::LSTM(width, width, {.num_layers = 2, .dropout = 0.5}));
  nn::Linear& head = child("head", nn::Linear(width, vocabulary));

  WordModel(int64_t words, int64_t features) : vocabulary(words), width(features) {}

  Tensor forward(const Tensor& x) { return head(drop(lstm(drop(embed(x))).output)); }
};

struct Transcriber : nn::Module {
  nn::GRU& gru;
  nn::Linear& head;

  explicit Transcriber(int64_t width)
      : gru(child("gru", nn::GRU(80, width, {.num_layers = 3, .bidirectional = true}))),
        head(child("head", nn::Linear(2 * width, 29))) {}

  Tensor forward(const Tensor& x) { return head(gru(x).output).log_softmax(2); }
};

struct Gpt2Config {
  int64_t layers = 12;
  int64_t length = 1024;
  int64_t width = 768;
  int64_t heads = 12;
  int64_t vocabulary = 50304;
};

constexpr Gpt2Config tiny_gpt2{.layers = 2, .length = 16, .width = 64, .heads = 4, .vocabulary = 256};

struct Block : nn::Module {
  Gpt2Config c;
  nn::LayerNorm& ln1 = child("ln1", nn::LayerNorm(c.width));
  nn::Linear& qkv = child("qkv", nn::Linear(c.width, 3 * c.width));
  nn::Linear& out = child("out", nn::Linear(c.width, c.width));
  nn::LayerNorm& ln2 = child("ln2", nn::LayerNorm(c.width));
  nn::Linear& up = child("up", nn::Linear(c.width, 4 * c.width));
  nn::Linear& down = child("down", nn::Linear(4 * c.width, c.width));

  explicit Block(const Gpt2Config& config) : c(config) {}

  Tensor forward(Tensor x) {
    std::vector<Tensor> parts = qkv(ln1(x)).chunk(3, 2);
    for (Tensor& part : parts) part = split_heads(part, c.heads);
    const Tensor attended = scaled_dot_product_attention(parts[0], parts[1], parts[2], {.is_causal = true});
    x = x + out(merge_heads(attended));
    return x + down(gelu(up(ln2(x)), {.approximate = "tanh"}));
  }
};

struct Gpt2 : nn::Module {
  Gpt2Config c;
  nn::Embedding& tokens = child("tokens", nn::Embedding(c.vocabulary, c.width));
  nn::Embedding& positions = child("positions", nn::Embedding(c.length, c.width));
  nn::Sequential& blocks = child("blocks", nn::Sequential());
  nn::LayerNorm& ln = child("ln", nn::LayerNorm(c.width));

  explicit Gpt2(const Gpt2Config& config) : c(config) {
    for (int64_t i = 0; i < c.layers; ++i) blocks.append(Block(c));
    for (const Tensor& table : {tokens.weight, positions.weight}) nn::init::normal_(table, {.std = 0.02});
  }

  Tensor forward(const Tensor& x) { return linear(ln(blocks(tokens(x) + positions.weight)), tokens.weight); }
};

}  // namespace

Workload lstm_lm(bool small) {
  const auto model = small ? std::make_shared<WordModel>(256, 32) : std::make_shared<WordModel>(10000, 650);
  return next_token(model, small ? Shape{8, 4} : Shape{35, 64}, model->vocabulary, Rule::adam, /*autocast=*/false);
}

Workload gpt2(bool small) {
  const Gpt2Config c = small ? tiny_gpt2 : Gpt2Config{};
  return next_token(std::make_shared<Gpt2>(c), {8, c.length}, c.vocabulary, Rule::adamw, /*autocast=*/true);
}

Workload gru_ctc(bool small) {
  const int64_t batch = small ? 4 : 32;
  const int64_t frames = small ? 20 : 200;
  const int64_t letters = frames / 4;
  const auto model = std::make_shared<Transcriber>(small ? 16 : 256);
  const auto draw_batch = [=] {
    return Batch{randn({frames, batch, 80}), randint(1, 29, {batch * letters}, {.dtype = int32}),
                 full({batch}, frames, {.dtype = int32}), full({batch}, letters, {.dtype = int32})};
  };
  const auto draw_varied_batch = [=] {
    return Batch{randn({frames, batch, 80}), randint(1, 29, {batch, letters}, {.dtype = int32}),
                 randint(frames * 3 / 5, frames + 1, {batch}, {.dtype = int32}),
                 randint(letters * 2 / 5, letters + 1, {batch}, {.dtype = int32})};
  };
  return {.model = model,
          .draw_batch = draw_batch,
          .loss = [model](const Batch& b) { return ctc_loss(model->forward(b[0]), b[1], b[2], b[3]); },
          .optimizer = Rule::adam,
          .draw_varied_batch = draw_varied_batch};
}

}  // namespace reel::bench
