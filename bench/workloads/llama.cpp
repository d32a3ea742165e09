// One Llama: trained, fine-tuned with LoRA, and decoding.
#include <reel/reel.h>

#include <cmath>

#include "parts.h"

namespace reel::bench {
namespace {

struct LlamaConfig {
  int64_t layers;
  int64_t length;
  int64_t width = 2048;
  int64_t heads = 32;
  int64_t kv_heads = 8;
  int64_t hidden = 8192;
  int64_t vocabulary = 32000;

  [[nodiscard]] int64_t head_size() const { return width / heads; }
};

constexpr LlamaConfig tiny_llama{
    .layers = 2, .length = 16, .width = 64, .heads = 4, .kv_heads = 2, .hidden = 128, .vocabulary = 256};

/// A linear layer without a bias, which can take a LoRA adapter.
struct Projection : nn::Callable<Projection> {
  nn::Linear& base;
  nn::Sequential* adapter = nullptr;

  Projection(int64_t in, int64_t out) : base(child("base", nn::Linear(in, out, {.bias = false}))) {}

  void add_adapter(int64_t rank) {
    adapter = &child("adapter", nn::Sequential{nn::Linear(base.in_features, rank, {.bias = false})});
    nn::init::zeros_(adapter->append(nn::Linear(rank, base.out_features, {.bias = false})).weight);
  }

  Tensor forward(const Tensor& x) {
    const Tensor y = base(x);
    return adapter == nullptr ? y : y + adapter->forward(x) * 2.0;
  }
};

/// The rotary embedding of a call's tokens and, only when decoding, their slot in the cache and its filled length.
struct Positions {
  Tensor cos;
  Tensor sin;
  Tensor slot{};
  Tensor filled{};
};

Tensor rotate(const Tensor& x, const Positions& positions) {
  const std::vector<Tensor> halves = x.chunk(2, -1);
  return x * positions.cos + cat({-halves[1], halves[0]}, -1) * positions.sin;
}

struct LlamaBlock : nn::Module {
  LlamaConfig c;
  nn::RMSNorm& norm1 = child("norm1", nn::RMSNorm(c.width, {.eps = 1e-5}));
  nn::RMSNorm& norm2 = child("norm2", nn::RMSNorm(c.width, {.eps = 1e-5}));
  Projection& q = child("q", Projection(c.width, c.width));
  Projection& out = child("out", Projection(c.width, c.width));
  Projection& k = child("k", Projection(c.width, c.kv_heads* c.head_size()));
  Projection& v = child("v", Projection(c.width, c.kv_heads* c.head_size()));
  Projection& gate = child("gate", Projection(c.width, c.hidden));
  Projection& up = child("up", Projection(c.width, c.hidden));
  Projection& down = child("down", Projection(c.hidden, c.width));
  Tensor* keys = nullptr;
  Tensor* values = nullptr;

  explicit LlamaBlock(const LlamaConfig& config) : c(config) {}

  void add_full_cache() {
    const Shape shape{1, c.kv_heads, c.length, c.head_size()};
    keys = &buffer("keys", randn(shape));
    values = &buffer("values", randn(shape));
  }

  Tensor forward(Tensor x, const Positions& positions) {
    Tensor h = norm1(x);
    const Tensor query = rotate(split_heads(q(h), c.heads), positions);
    const Tensor key = rotate(split_heads(k(h), c.kv_heads), positions);
    const Tensor value = split_heads(v(h), c.kv_heads);
    Tensor attended;
    if (!positions.slot.defined()) {
      attended = scaled_dot_product_attention(query, key, value, {.is_causal = true, .enable_gqa = true});
    } else {
      keys->index_copy_(2, positions.slot, key);
      values->index_copy_(2, positions.slot, value);
      attended =
          scaled_dot_product_attention(query, *keys, *values, {.enable_gqa = true, .key_lengths = positions.filled});
    }
    x = x + out(merge_heads(attended));
    h = norm2(x);
    const Tensor gated = silu(gate(h));
    return x + down(gated * up(h));
  }
};

Tensor rotary_angles(const LlamaConfig& c) {
  const Tensor frequencies = exp(arange(0, c.head_size(), 2) * (-std::log(500000.0) / c.head_size()));
  return (arange(c.length).unsqueeze(1) * frequencies).repeat({1, 2});
}

struct Llama : nn::Module {
  LlamaConfig c;
  nn::Embedding& tokens = child("tokens", nn::Embedding(c.vocabulary, c.width));
  nn::RMSNorm& norm = child("norm", nn::RMSNorm(c.width, {.eps = 1e-5}));
  nn::ModuleList<LlamaBlock>& blocks = child("blocks", nn::ModuleList<LlamaBlock>());
  Tensor& cos = buffer("cos", rotary_angles(c).cos());
  Tensor& sin = buffer("sin", rotary_angles(c).sin());

  explicit Llama(const LlamaConfig& config) : c(config) {
    for (int64_t i = 0; i < c.layers; ++i) blocks.append(LlamaBlock(c));
    nn::init::normal_(tokens.weight, {.std = 0.02});
  }

  /// Whole sequences, or one token at `position` of the cache.
  Tensor forward(const Tensor& ids, const Tensor& position = {}) {
    Positions positions{cos, sin};
    if (position.defined())
      positions = {cos.index_select(0, position), sin.index_select(0, position), position, position + 1};
    Tensor x = tokens(ids);
    for (LlamaBlock& block : blocks) x = block.forward(x, positions);
    return linear(norm(x), tokens.weight);
  }
};

Workload language_model(const std::shared_ptr<Llama>& model) {
  Workload work = next_token(model, {4, model->c.length}, model->c.vocabulary, Rule::adamw, /*autocast=*/true);
  work.max_grad_norm = 1.0;
  return work;
}

}  // namespace

Workload llama(bool small) {
  return language_model(std::make_shared<Llama>(small ? tiny_llama : LlamaConfig{.layers = 4, .length = 2048}));
}

Workload lora(bool small) {
  const auto model = std::make_shared<Llama>(small ? tiny_llama : LlamaConfig{.layers = 4, .length = 512});
  model->to(bfloat16).requires_grad_(false);
  for (nn::Module* module : model->modules()) {
    if (auto* projection = module->as<Projection>()) projection->add_adapter(16);  // in float32
  }
  return language_model(model);
}

Workload decode(bool small) {
  const auto model = std::make_shared<Llama>(small ? tiny_llama : LlamaConfig{.layers = 8, .length = 1024});
  for (LlamaBlock& block : model->blocks) block.add_full_cache();
  model->to(bfloat16).eval();
  const auto greedy = [model](const Batch& b) {
    const auto [logit, chosen] = model->forward(b[0], b[1]).max(2);
    b[0].copy_(chosen);
    return logit;
  };
  const LlamaConfig c = model->c;
  return {.model = model,
          // The position stays at the last slot, so that every step attends to the whole cache.
          .draw_batch = [c] { return Batch{randint(0, c.vocabulary, {1, 1}), full({1}, c.length - 1)}; },
          .loss = greedy,
          .optimizer = Rule::inference,
          .draw_varied_batch = [c] { return Batch{randint(0, c.vocabulary, {1, 1}), randint(0, c.length, {1})}; }};
}

}  // namespace reel::bench
