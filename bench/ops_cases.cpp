#include "ops_cases.h"

#include <memory>

#include "reel/nn/rnn.h"
#include "reel/ops/activation/activation.h"
#include "reel/ops/arrange/arrange.h"
#include "reel/ops/attention/attention.h"
#include "reel/ops/conv/conv.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/ctc/ctc.h"
#include "reel/ops/distance/distance.h"
#include "reel/ops/dropout/dropout.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/embedding/embedding.h"
#include "reel/ops/grid/grid.h"
#include "reel/ops/index/index.h"
#include "reel/ops/interpolate/interpolate.h"
#include "reel/ops/linalg/linalg.h"
#include "reel/ops/linear/linear.h"
#include "reel/ops/loss/loss.h"
#include "reel/ops/lrn/lrn.h"
#include "reel/ops/norm/norm.h"
#include "reel/ops/pad/pad.h"
#include "reel/ops/pool/pool.h"
#include "reel/ops/random/random.h"
#include "reel/ops/signal/signal.h"
#include "reel/ops/softmax/softmax.h"

namespace reel::bench {
namespace {

using In = const TensorList&;
using Operands = TensorList (*)(const Tensor&);

Tensor noise(const Tensor& x, const Shape& shape) { return randn(shape, {.dtype = x.dtype()}); }

TensorList one(const Tensor& x) { return {x}; }
TensorList two(const Tensor& x) { return {x, randn_like(x)}; }
TensorList three(const Tensor& x) { return {x, randn_like(x), randn_like(x)}; }
/// [N · C, H · W]
TensorList matrix(const Tensor& x) { return {x.reshape({x.size(0) * x.size(1), -1})}; }
TensorList per_channel(const Tensor& x) { return {x, noise(x, {x.size(1)}), noise(x, {x.size(1)})}; }
TensorList filters(const Tensor& x) { return {x, noise(x, {x.size(1), x.size(1), 3, 3})}; }

TensorList per_column(const Tensor& x) {
  const Tensor rows = matrix(x)[0];
  return {rows, noise(x, {rows.size(1)}), noise(x, {rows.size(1)})};
}

TensorList with_mask(const Tensor& x) { return {x, randn_like(x), x > 0}; }

template <int dim>
TensorList with_indices(const Tensor& x) {
  const Tensor rows = matrix(x)[0];
  return {rows, randint(rows.size(dim), rows.shape())};
}

TensorList with_labels(const Tensor& x) {
  const Tensor rows = matrix(x)[0];
  return {rows, randint(rows.size(1), {rows.size(0)})};
}

TensorList with_row_numbers(const Tensor& x) {
  const Tensor rows = matrix(x)[0];
  return {rows, randint(rows.size(0), {rows.size(0)})};
}

/// A table of that many rows of H · W, and N · C ids.
template <int64_t vocabulary>
TensorList with_vocabulary(const Tensor& x) {
  return {noise(x, {vocabulary, x.size(2) * x.size(3)}), randint(vocabulary, {x.size(0), x.size(1)})};
}

TensorList with_matrix(const Tensor& x) {
  const TensorList operands = per_column(x);
  return {operands[0], noise(x, {operands[1].numel(), operands[1].numel()}), operands[1]};
}

/// C steps of N samples in H · W classes, with targets a quarter as long.
TensorList ctc_operands(const Tensor& x) {
  const Tensor scores = x.flatten(2).transpose(0, 1).to(float32).contiguous().log_softmax(2);
  const int64_t length = scores.size(0) / 4 + 1;
  return {scores, randint(1, scores.size(2), {x.size(0), length}), full({x.size(0)}, scores.size(0), {.device = "cpu"}),
          full({x.size(0)}, length, {.device = "cpu"})};
}

/// That many of the channels, and a grid that moves each pixel a little.
template <int64_t channels>
TensorList with_grid(const Tensor& x) {
  const Tensor images = x.slice(1, 0, channels).clone();
  const Tensor identity = eye(2, 3, x.options()).expand({x.size(0), 2, 3});
  return {images, affine_grid(identity, images.shape()) + 0.05 * noise(x, {x.size(0), x.size(2), x.size(3), 2})};
}

/// A table of 100,000 rows of 128, and N · C bags of 32 ids with their offsets.
TensorList with_bags(const Tensor& x) {
  const int64_t bags = x.size(0) * x.size(1);
  return {noise(x, {100'000, 128}), randint(100'000, {32 * bags}), 32 * arange(bags)};
}

/// N · C · H rows of W, to be reduced to N · C rows.
TensorList with_destinations(const Tensor& x) {
  const Tensor rows = x.reshape({-1, x.size(3)});
  const int64_t count = x.size(0) * x.size(1);
  return {noise(x, {count, x.size(3)}), randint(count, {rows.size(0), 1}).expand(rows.shape()), rows};
}

/// Two sets of `factor` · C points with W coordinates.
template <int64_t factor>
TensorList point_sets(const Tensor& x) {
  return two(noise(x, {factor * x.size(1), x.size(3)}));
}

/// N signals of C · H · W / 4 samples, and a window.
TensorList with_window(const Tensor& x) {
  return {noise(x, {x.size(0), x[0].numel() / 4}), hann_window(512).to(x.dtype())};
}

/// Positive definite matrices, and four right-hand sides for each.
TensorList systems(const Tensor& x, int64_t count, int64_t n) {
  const Tensor a = noise(x, {count, n, n}) / n;
  return {a + a.mT() + 8 * eye(n, x.options()), noise(x, {count, n, 4})};
}

TensorList as_leaves(TensorList operands) {
  for (Tensor& operand : operands) operand = operand.detach().requires_grad_(operand.is_floating_point());
  return operands;
}

/// H steps of N samples, with C features and as many hidden units.
template <class Layer>
Trial recurrent(const Tensor& x) {
  const auto layer = std::make_shared<Layer>(x.size(1), x.size(1));
  layer->to(x.dtype());
  TensorList operands = as_leaves({noise(x, {x.size(2), x.size(0), x.size(1)})});
  for (const Tensor& parameter : layer->parameters()) operands.push_back(parameter);
  return {operands, [layer](In t) { return (*layer)(t[0]).output; }};
}

class CaseList {
 public:
  void start(const char* group) { group_ = group; }

  void add(std::string name, const std::function<TensorList(const Tensor&)>& operands, std::function<Tensor(In)> call) {
    const bool has_gradients = group_ == "layer" || group_ == "science";
    cases.push_back({group_, std::move(name), [=](const Tensor& x) {
                       return Trial{has_gradients ? as_leaves(operands(x)) : operands(x), call};
                     }});
  }

  /// One case for each of the four dimensions.
  void add_per_dim(const char* name, Operands operands, Tensor (*call)(In, int64_t)) {
    for (int64_t dim = 0; dim < 4; ++dim)
      add(fmt::format("{}_{}", name, dim), operands, [=](In t) { return call(t, dim); });
  }

  std::vector<OpCase> cases;

 private:
  std::string group_;
};

void add_tensor_ops(CaseList& list) {
  list.start("elementwise");
  list.add("add", two, [](In t) { return t[0] + t[1]; });
  list.add("scale", one, [](In t) { return t[0] * 1.5; });
  list.add(
      "add_channel", [](const Tensor& x) { return TensorList{x, noise(x, {x.size(1), 1, 1})}; },
      [](In t) { return t[0] + t[1]; });
  list.add("exp", one, [](In t) { return t[0].exp(); });
  list.add("pow", one, [](In t) { return t[0].pow(2.5); });
  list.add("greater", two, [](In t) { return t[0] > t[1]; });
  list.add("where", with_mask, [](In t) { return where(t[2], t[0], t[1]); });
  list.add("to_float16", one, [](In t) { return t[0].to(float16); });

  list.start("reduce");
  list.add("sum", one, [](In t) { return t[0].sum(); });
  list.add("argmax", one, [](In t) { return t[0].argmax(); });
  list.add("var", one, [](In t) { return t[0].var(); });
  list.add("mean_per_channel", one, [](In t) { return t[0].mean({0, 2, 3}); });
  list.add("sum_of_rows", matrix, [](In t) { return t[0].sum(1); });
  list.add("sum_of_columns", matrix, [](In t) { return t[0].sum(0); });
  list.add_per_dim("sum", one, [](In t, int64_t dim) { return t[0].sum(dim); });
  list.add_per_dim("max", one, [](In t, int64_t dim) { return t[0].max(dim).values; });
  list.add_per_dim("var", one, [](In t, int64_t dim) { return t[0].var(dim); });

  list.start("copy");
  list.add("clone", one, [](In t) { return t[0].clone(); });
  list.add("transpose", matrix, [](In t) { return t[0].t().contiguous(); });
  list.add(
      "to_nhwc", [](const Tensor& x) { return one(x.contiguous()); },
      [](In t) { return t[0].contiguous(channels_last); });
  list.add(
      "to_nchw", [](const Tensor& x) { return one(x.contiguous(channels_last)); },
      [](In t) { return t[0].contiguous(); });
  list.add("swap_heads", one, [](In t) { return t[0].transpose(1, 2).contiguous(); });
  list.add("flip", one, [](In t) { return t[0].flip(3); });
  list.add_per_dim("cat", two, [](In t, int64_t dim) { return cat(t, dim); });

  list.start("index");
  list.add("gather_0", with_indices<0>, [](In t) { return t[0].gather(0, t[1]); });
  list.add("gather_1", with_indices<1>, [](In t) { return t[0].gather(1, t[1]); });
  list.add("index_select", with_row_numbers, [](In t) { return t[0].index_select(0, t[1]); });

  list.start("sort");
  list.add("sort_all", one, [](In t) { return t[0].flatten().sort().values; });
  list.add("sort_rows", matrix, [](In t) { return t[0].sort().values; });
  list.add("sort_3", one, [](In t) { return t[0].sort().values; });
  list.add("sort_samples", one, [](In t) { return t[0].flatten(1).sort().values; });
  list.add("sort_columns", matrix, [](In t) { return t[0].sort({.dim = 0}).values; });
  list.add("topk", one, [](In t) { return t[0].flatten(1).topk(std::min<int64_t>(50, t[0][0].numel())).values; });

  list.start("random");
  list.add("rand", [](const Tensor& x) { return one(empty_like(x)); }, [](In t) { return t[0].uniform_(); });
  list.add("randn", [](const Tensor& x) { return one(empty_like(x)); }, [](In t) { return t[0].normal_(); });
}

void add_layer_ops(CaseList& list) {
  list.start("layer");
  list.add("relu", one, [](In t) { return relu(t[0]); });
  list.add("sigmoid", one, [](In t) { return sigmoid(t[0]); });
  list.add("tanh", one, [](In t) { return tanh(t[0]); });
  list.add("elu", one, [](In t) { return elu(t[0]); });
  list.add("gelu", one, [](In t) { return gelu(t[0]); });
  list.add("silu", one, [](In t) { return silu(t[0]); });
  list.add("dropout", one, [](In t) { return dropout(t[0]); });
  list.add("softmax", matrix, [](In t) { return softmax(t[0], 1); });
  list.add("softmax_channels", one, [](In t) { return softmax(t[0], 1); });
  list.add("log_softmax", matrix, [](In t) { return log_softmax(t[0], 1); });
  list.add("cross_entropy", with_labels, [](In t) { return cross_entropy(t[0], t[1]); });
  list.add("mse_loss", two, [](In t) { return mse_loss(t[0], t[1]); });
  list.add("batch_norm", per_channel, [](In t) { return batch_norm(t[0], {}, {}, t[1], t[2], {.training = true}); });
  list.add("instance_norm", per_channel, [](In t) { return instance_norm(t[0], {}, {}, t[1], t[2]); });
  list.add("group_norm", per_channel,
           [](In t) { return group_norm(t[0], t[0].size(1) % 32 == 0 ? 32 : 1, t[1], t[2]); });
  list.add("layer_norm", per_column, [](In t) { return layer_norm(t[0], t[1].shape(), t[1], t[2]); });
  list.add("rms_norm", per_column, [](In t) { return rms_norm(t[0], t[1].shape(), t[1]); });
  list.add("local_response_norm", one, [](In t) { return local_response_norm(t[0], 5); });
  list.add("max_pool2d", one, [](In t) { return max_pool2d(t[0], 3, {.stride = 2, .padding = 1}); });
  list.add("avg_pool2d", one, [](In t) { return avg_pool2d(t[0], 2); });
  list.add("adaptive_avg_pool2d", one, [](In t) { return adaptive_avg_pool2d(t[0], 1); });
  list.add("interpolate", one, [](In t) { return interpolate(t[0], {.scale_factor = 2, .mode = "bilinear"}); });
  list.add("pad", one, [](In t) { return pad(t[0], {1, 1, 1, 1}, {.mode = "reflect"}); });
  list.add("embedding", with_row_numbers, [](In t) { return embedding(t[1], t[0]); });
  list.add("embedding_65", with_vocabulary<65>, [](In t) { return embedding(t[1], t[0]); });
  list.add("embedding_50304", with_vocabulary<50304>, [](In t) { return embedding(t[1], t[0]); });
  list.add("linear", with_matrix, [](In t) { return linear(t[0], t[1], t[2]); });
  list.add("conv2d", filters, [](In t) { return conv2d(t[0], t[1], {}, {.padding = 1}); });
  list.add("conv_transpose2d", filters, [](In t) { return conv_transpose2d(t[0], t[1], {}, {.padding = 1}); });
  list.add("attention", three,
           [](In t) { return scaled_dot_product_attention(t[0], t[1], t[2], {.is_causal = true}); });
  list.add("attention_dropout", three,
           [](In t) { return scaled_dot_product_attention(t[0], t[1], t[2], {.dropout_p = 0.1, .is_causal = true}); });
  const auto with_padding = [](const Tensor& x) {
    auto operands = three(x);
    operands.push_back(arange(x.size(2)) < randint(x.size(2) / 2, x.size(2) + 1, {x.size(0), 1, 1, 1}));
    return operands;
  };
  list.add("attention_padded", with_padding,
           [](In t) { return scaled_dot_product_attention(t[0], t[1], t[2], {.attn_mask = t[3]}); });
  list.add("ctc_loss", ctc_operands, [](In t) { return ctc_loss(t[0], t[1], t[2], t[3]); });
  list.cases.push_back({"layer", "lstm", recurrent<nn::LSTM>});
  list.cases.push_back({"layer", "gru", recurrent<nn::GRU>});
}

void add_science_ops(CaseList& list) {
  list.start("science");
  const auto sample = [](In t) { return grid_sample(t[0], t[1]); };
  list.add("grid_sample_3", with_grid<3>, sample);
  list.add("grid_sample_64", with_grid<64>, sample);
  for (const char* mode : {"mean", "max"}) {
    list.add(fmt::format("embedding_bag_{}", mode), with_bags,
             [=](In t) { return embedding_bag(t[1], t[0], {.offsets = t[2], .mode = mode}); });
  }
  for (const char* reduce : {"sum", "mean", "amax"}) {
    list.add(fmt::format("scatter_reduce_{}", reduce), with_destinations,
             [=](In t) { return scatter_reduce(t[0], 0, t[1], t[2], reduce); });
  }
  list.add("cdist", point_sets<32>, [](In t) { return cdist(t[0], t[1]); });
  list.add("cdist_taxicab", point_sets<4>, [](In t) { return cdist(t[0], t[1], {.p = 1}); });
  list.add("stft", with_window, [](In t) { return stft(t[0], 512, {.window = t[1].detach()}); });

  const auto add_linalg = [&](const char* name, int64_t count, int64_t n, Tensor (*call)(In)) {
    list.add(fmt::format("{}_{}", name, n), [=](const Tensor& x) { return systems(x, count, n); }, call);
  };
  for (const auto& [count, n] : {std::pair<int64_t, int64_t>{1 << 20, 3}, {4096, 32}, {2, 1024}}) {
    add_linalg("inv", count, n, [](In t) { return linalg::inv(t[0]); });
    add_linalg("solve", count, n, [](In t) { return linalg::solve(t[0], t[1]); });
    add_linalg("cholesky", count, n, [](In t) { return linalg::cholesky(t[0]); });
    // PyTorch's workspace for a million spectra would not fit.
    add_linalg("eigh", std::min<int64_t>(count, 8192), n, [](In t) { return linalg::eigh(t[0]).eigenvalues; });
  }
}

}  // namespace

std::vector<OpCase> op_cases() {
  CaseList list;
  add_tensor_ops(list);
  add_layer_ops(list);
  add_science_ops(list);
  return std::move(list.cases);
}

}  // namespace reel::bench
