// BERT on batches of many lengths.
#include <reel/reel.h>

#include "parts.h"

namespace reel::bench {
namespace {

struct BertBlock : nn::Module {
  SelfAttention& attention;
  nn::LayerNorm& norm1;
  nn::Sequential& feed;
  nn::LayerNorm& norm2;
  nn::Dropout& drop;

  BertBlock(int64_t width, int64_t heads)
      : attention(child("attention", SelfAttention(width, heads, 0.1))),
        norm1(child("norm1", nn::LayerNorm(width))),
        feed(child("feed", perceptron<nn::GELU>({width, 4 * width, width}))),
        norm2(child("norm2", nn::LayerNorm(width))),
        drop(child("drop", nn::Dropout({.p = 0.1}))) {}

  Tensor forward(Tensor x, const Tensor& mask) {
    x = norm1(x + drop(attention(x, mask)));
    return norm2(x + drop(feed(x)));
  }
};

/// With a head that classifies the sequence.
struct Bert : nn::Module {
  nn::Embedding& tokens;
  nn::Embedding& positions;
  nn::LayerNorm& norm;
  nn::Dropout& drop;
  nn::ModuleList<BertBlock>& blocks;
  nn::Sequential& head;

  Bert(int64_t width, int64_t heads, int64_t vocabulary)
      : tokens(child("tokens", nn::Embedding(vocabulary, width))),
        positions(child("positions", nn::Embedding(512, width))),
        norm(child("norm", nn::LayerNorm(width))),
        drop(child("drop", nn::Dropout({.p = 0.1}))),
        blocks(child("blocks", nn::ModuleList<BertBlock>())),
        head(child("head", perceptron<nn::Tanh>({width, width, 2}))) {
    for (int i = 0; i < 4; ++i) blocks.append(BertBlock(width, heads));
  }

  Tensor forward(const Tensor& ids, const Tensor& is_token) {
    Tensor x = drop(norm(tokens(ids) + positions.weight.slice(0, 0, ids.size(1))));
    const Tensor mask = is_token[{Slice{}, newaxis, newaxis}];
    for (BertBlock& block : blocks) x = block.forward(x, mask);
    return head(x.select(1, 0));
  }
};

struct BertConfig {
  int64_t width = 768;
  int64_t heads = 12;
  int64_t vocabulary = 30522;
  int64_t batch = 32;
  int64_t lengths = 40;
  int64_t shortest = 32;
  int64_t longest = 256;
};

constexpr BertConfig tiny_bert{
    .width = 32, .heads = 2, .vocabulary = 256, .batch = 4, .lengths = 6, .shortest = 8, .longest = 24};

/// The lengths are evenly spaced, and come in a shuffled order that starts with the median.
Batch padded_batch(const BertConfig& c, int64_t step) {
  const int64_t length =
      c.shortest + (7 * step + c.lengths / 2) % c.lengths * (c.longest - c.shortest) / (c.lengths - 1);
  const Tensor is_token = arange(length) < randint(length / 2, length + 1, {c.batch, 1});
  return {randint(0, c.vocabulary, {c.batch, length}), is_token, randint(0, 2, {c.batch})};
}

}  // namespace

Workload bert_ragged(bool small) {
  const BertConfig c = small ? tiny_bert : BertConfig{};
  const auto model = std::make_shared<Bert>(c.width, c.heads, c.vocabulary);
  return {.model = model,
          .draw_batch = [c, step = int64_t{0}]() mutable { return padded_batch(c, step++); },
          .loss = [model](const Batch& b) { return cross_entropy(model->forward(b[0], b[1]), b[2]); },
          .optimizer = Rule::adamw,
          .autocast = true,
          .cycle_length = c.lengths};
}

}  // namespace reel::bench
