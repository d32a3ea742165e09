// The fused kernels in half precision, against the composition in float64.
#include <algorithm>
#include <random>

#include "reel/autograd/backward.h"
#include "reel/autograd/grad_mode.h"
#include "reel/ops/arrange/arrange.h"
#include "reel/ops/attention/attention.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/linear/linear.h"
#include "reel/ops/random/random.h"
#include "reel/tensor/settings.h"
#include "reel/tensor/system.h"
#include "support/testing.h"

using namespace reel;
using testing::LaunchLog;

namespace {

struct Case {
  std::string name;
  Shape query;
  Shape key;  ///< and value
  AttentionOptions options{};
  DType dtype = bfloat16;
  bool trains = true;
};

/// As it comes out of a projection: the heads of one position lie side by side.
Tensor heads(const Shape& shape, DType dtype) {
  const Tensor values = randn(shape).to(dtype);
  return shape.size() == 4 ? values.transpose(1, 2).contiguous().transpose(1, 2) : values;
}

/// The output, then the gradients if there is one to start from.
std::vector<Tensor> results(const TensorList& given, AttentionOptions options, DType dtype, const Tensor& grad) {
  TensorList inputs;
  for (const Tensor& tensor : given) inputs.push_back(tensor.to(dtype).detach().requires_grad_(grad.defined()));
  if (inputs.size() > 3) options.attn_mask = inputs[3];
  std::vector<Tensor> all{scaled_dot_product_attention(inputs[0], inputs[1], inputs[2], options)};
  if (!grad.defined()) return all;
  for (const Tensor& one : autograd::grad({all[0]}, inputs, {.grad_outputs = {grad.to(dtype)}})) all.push_back(one);
  return all;
}

void check(const std::vector<Case>& cases) {
  for (const Case& one : cases) {
    CAPTURE(one.name);
    TensorList inputs{heads(one.query, one.dtype), heads(one.key, one.dtype), heads(one.key, one.dtype)};
    if (const Tensor& mask = one.options.attn_mask; mask.defined() && mask.requires_grad()) {
      inputs.push_back(mask.to(one.dtype));
    }
    const Tensor grad = one.trains ? randn(one.query).to(one.dtype) : Tensor();
    const auto want = results(inputs, one.options, float64, grad);
    const LaunchLog log;
    const auto got = results(inputs, one.options, one.dtype, grad);
    const auto is_fused = [&](const LaunchLog::Entry& entry) {
      if (!one.trains) return entry.name == "attention of one query";
      return entry.name == "attention_backward" &&
             (entry.route == "cudnn" || (entry.route == "nvrtc" && gpu::kernels() != "vendor"));
    };
    CHECK_EQ(std::ranges::any_of(log.entries, is_fused), default_device().is_cuda());
    for (size_t i = 0; i < want.size(); ++i) {
      CAPTURE(i);
      CHECK_CLOSE(got[i], want[i], one.dtype == bfloat16 ? 1e-2 : 2e-3);
    }
  }
}

/// Hopper has kernels of reel's own for many of the cases that train, and other GPUs give them to cuDNN.
void check_both_routes(std::vector<Case> cases) {
  check(cases);
  if (!default_device().is_cuda()) return;
  std::erase_if(cases, [](const Case& one) { return !one.trains; });
  const std::string before(gpu::kernels());
  gpu::set_kernels("vendor");
  check(cases);
  gpu::set_kernels(before);
}

}  // namespace

DEVICE_TEST("half-precision attention: bands and shapes") {
  const Shape square{2, 2, 256, 64};
  check_both_routes({{"plain", square, square, {}, float16},
                     {"causal", square, square, {.is_causal = true}},
                     {"partial tiles", {2, 2, 77, 32}, {2, 2, 141, 32}, {.scale = 0.1}},
                     {"causal window", square, square, {.is_causal = true, .window = 3}},
                     {"window on both sides", square, square, {.window = 3}},
                     {"aligned at the end", {2, 2, 40, 64}, square, {.is_causal = true, .align_last = true}},
                     {"grouped", {2, 4, 128, 128}, {2, 2, 128, 128}, {.is_causal = true, .enable_gqa = true}},
                     {"no heads", {3, 16, 8}, {3, 16, 8}, {.is_causal = true}},
                     {"five dimensions, shared keys", {2, 2, 2, 16, 16}, {2, 1, 2, 24, 16}}});
}

DEVICE_TEST("half-precision attention: lengths") {
  const Shape shape{3, 2, 200, 64};
  const Tensor lengths = tensor({200, 0, 67});
  const AttentionOptions cached{.is_causal = true, .key_lengths = lengths, .align_last = true};
  check_both_routes(
      {{"both", shape, shape, {.query_lengths = tensor({5, 200, 0}), .key_lengths = tensor({131, 0, 67})}},
       {"causal", shape, shape, {.is_causal = true, .query_lengths = lengths, .key_lengths = lengths}},
       {"window past the end", shape, shape, {.is_causal = true, .window = 9, .key_lengths = lengths}},
       {"one query against a cache", {3, 2, 1, 64}, shape, cached, bfloat16, false},
       {"several queries against a cache", {3, 2, 70, 64}, shape, cached}});
}

DEVICE_TEST("half-precision attention: one query") {
  const AttentionOptions grouped{.enable_gqa = true, .key_lengths = tensor({2500, 1, 0})};
  check({{"a long cache", {3, 4, 1, 128}, {3, 2, 2500, 128}, grouped, float16, false},
         {"no lengths", {1, 3, 1, 8}, {1, 3, 77, 8}, {}, bfloat16, false},
         {"wide heads", {2, 1, 1, 256}, {2, 1, 1100, 256}, {.scale = 0.2}, bfloat16, false}});
}

GPU_TEST("half-precision attention: random sizes and bands, with narrow heads") {
  std::mt19937 engine(0);
  const auto between = [&](int64_t low, int64_t high) { return std::uniform_int_distribution(low, high)(engine); };
  std::vector<Case> cases;
  for (int number = 0; gpu::properties().major == 9 && number < 24; ++number) {
    const int64_t batch = between(1, 5);
    const int64_t key_heads = between(1, 12);
    const int64_t width = 8 * between(1, 8);
    const int64_t keys = between(2, 700);
    const int64_t queries = number % 3 == 0 ? keys : between(2, keys);
    AttentionOptions options{.is_causal = number % 2 == 0, .enable_gqa = true};
    if (number % 5 == 0) options.window = between(2, 200);
    if (number % 4 == 1) options.key_lengths = randint(queries, keys + 1, {batch});
    options.align_last = number % 3 == 1 && (options.is_causal || number % 5 == 0);
    cases.push_back({fmt::format("number {}", number),
                     {batch, key_heads * between(1, 3), queries, width},
                     {batch, key_heads, keys, width},
                     options,
                     number % 7 == 0 ? float16 : bfloat16});
  }
  check(cases);
}

GPU_TEST("half-precision attention: lengths that keep changing") {
  std::vector<Case> cases;
  for (const int64_t length : {63, 62, 61, 60, 40, 101, 15}) {
    const Shape shape{2, 3, length, 32};
    cases.push_back(
        {fmt::format("masked, {}", length), shape, shape, {.attn_mask = rand({shape[0], 1, 1, length}).lt(0.8)}});
    cases.push_back({fmt::format("causal, {}", length), shape, shape, {.is_causal = true}});
    cases.push_back(
        {fmt::format("learned, {}", length), shape, shape, {.attn_mask = randn({3, length, length}).requires_grad_()}});
    cases.push_back({fmt::format("lengths, {}", length), shape, shape, {.key_lengths = tensor({length, length / 2})}});
  }
  check_both_routes(cases);
}

DEVICE_TEST("half-precision attention: masks") {
  const Shape shape{2, 2, 192, 64};
  const Tensor allowed = rand({2, 1, 192, 192}).lt(0.7);
  allowed.select(2, 5).fill_(false);
  const Tensor left_padding = arange(192).ge(tensor({150, 192}).view({2, 1, 1, 1}));
  const auto learned = [](const Shape& sizes) { return AttentionOptions{.attn_mask = randn(sizes).requires_grad_()}; };
  check_both_routes(
      {{"bool, with a fully masked query", shape, shape, {.attn_mask = allowed}},
       {"causal, padded on the left", shape, shape, {.attn_mask = left_padding, .is_causal = true}},
       {"padded, and expanded", shape, shape, {.attn_mask = left_padding.expand({2, 2, 192, 192})}},
       {"a term for each key", {2, 2, 19, 16}, {2, 2, 135, 16}, {.attn_mask = randn({2, 1, 135})}, float16},
       {"one term for all keys", shape, shape, {.attn_mask = randn({2, 1, 1, 1}), .window = 70}},
       {"the lowest number for -infinity", shape, shape, {.attn_mask = randn({192, 192}).gt(0).mul(-3e38)}},
       {"odd sizes", {2, 2, 19, 16}, {2, 2, 35, 16}, {.attn_mask = randn({19, 35})}},
       {"learned for each head", shape, shape, learned({2, 192, 192})},
       {"learned for each item and head", shape, shape, learned({2, 2, 192, 192})},
       {"learned for each item", shape, shape, learned({2, 1, 192, 192})},
       {"learned in windows", {70, 3, 49, 32}, {70, 3, 49, 32}, learned({3, 49, 49})},
       {"learned for all", shape, shape, learned({192, 192})}});
}

DEVICE_TEST("attention's dropout follows the seed, and the backward pass uses the same mask") {
  // With equal scores and the identity as values, the output shows the mask.
  const Tensor zero = zeros({2, 2, 128, 128}, {.dtype = bfloat16});
  const Tensor value = eye(128, {.dtype = bfloat16}).expand({2, 2, 128, 128}).contiguous().requires_grad_();
  const auto attend = [&] { return scaled_dot_product_attention(zero, zero, value, {.dropout_p = 0.25}); };
  const LaunchLog log;
  manual_seed(1);
  const Tensor first = attend();
  const Tensor second = attend();
  manual_seed(1);
  CHECK_CLOSE(attend(), first, 0);
  CHECK_EQ(log.took("cudnn"), zero.is_cuda());
  CHECK_VALUES(first.eq(0).to(float32).mean(), {0.25}, 0.01);
  CHECK_VALUES(first.eq(0).logical_and(second.eq(0)).to(float32).mean(), {0.0625}, 0.01);
  CHECK_VALUES(first.to(float32).sum(-1).mean(), {1}, 0.02);

  const Tensor grad = randn(first.shape()).to(bfloat16);
  first.backward({.gradient = grad});
  CHECK_CLOSE(value.grad(), first.to(float32).mT().matmul(grad.to(float32)), 1e-2);
}

DEVICE_TEST("attention with dropout and narrow heads agrees with float64 under the same mask") {
  if (default_device().is_cuda() && gpu::properties().major != 9) return;  // cuDNN's mask depends on its buckets.
  constexpr int64_t width = 64;
  constexpr double p = 0.3;
  const Shape shape{2, 4, 3 * width, width};
  const Tensor is_token = arange(shape[2]).lt(tensor({192, 101}).view({2, 1, 1, 1}));
  const Tensor identity = eye(shape[2]).expand({2, 4, -1, -1});
  for (const AttentionOptions& plain : {AttentionOptions{},
                                        {.attn_mask = is_token},
                                        {.is_causal = true},
                                        {.attn_mask = randn({4, 192, 192}).to(bfloat16).requires_grad_()}}) {
    TensorList inputs{heads(shape, bfloat16), heads(shape, bfloat16), heads(shape, bfloat16)};
    if (plain.attn_mask.defined() && plain.attn_mask.requires_grad()) inputs.push_back(plain.attn_mask);
    const Tensor grad = randn(shape).to(bfloat16);
    AttentionOptions dropping = plain;
    dropping.dropout_p = p;
    const auto with_one_seed = [&](const Tensor& values) {
      manual_seed(5);
      TensorList operands = inputs;
      operands[2] = values.to(bfloat16);
      return results(operands, dropping, bfloat16, grad);
    };
    // With columns of the identity for values, the output is the weights.
    TensorList columns;
    for (const Tensor& part : identity.chunk(3, -1)) columns.push_back(with_one_seed(part)[0]);
    const Tensor is_kept = cat(columns, -1).ne(0);
    const LaunchLog log;
    const auto got = with_one_seed(inputs[2]);
    CHECK(!log.took("cudnn"));

    TensorList exact;
    for (const Tensor& input : inputs) exact.push_back(input.detach().to(float64).requires_grad_());
    AttentionOptions options = plain;
    if (exact.size() > 3) options.attn_mask = exact[3];
    const Tensor weights = scaled_dot_product_attention(exact[0], exact[1], identity.to(float64), options);
    const Tensor output = matmul(weights * is_kept / (1 - p), exact[2]);
    CHECK_CLOSE(got[0], output, 1e-2);
    const TensorList want = autograd::grad({output}, exact, {.grad_outputs = {grad.to(float64)}});
    for (size_t i = 0; i < want.size(); ++i) CHECK_CLOSE(got[1 + i], want[i], 1e-2);

    CHECK_VALUES(is_kept.sum().to(float64) / weights.ne(0).sum(), {1 - p}, 0.01);
    if (plain.attn_mask.defined() || plain.is_causal) continue;
    for (const auto& [dim, distance] : {std::pair{0, 1}, {1, 1}, {2, 1}, {2, 8}, {2, 16}, {3, 1}, {3, 8}, {3, 16}}) {
      const Tensor both = is_kept.logical_and(is_kept.roll({distance}, {dim}));
      CHECK_VALUES(both.to(float64).mean(), {(1 - p) * (1 - p)}, 0.01);
    }
  }
}

GPU_TEST("fused attention repeats in deterministic mode, and has no second derivative") {
  use_deterministic_algorithms(true);
  const Shape shape{2, 4, 1024, 64};
  const TensorList inputs{heads(shape, bfloat16), heads(shape, bfloat16), heads(shape, bfloat16)};
  const Tensor grad = randn(shape);
  const std::string before(gpu::kernels());
  for (const std::string& kernels : {std::string("vendor"), before}) {
    gpu::set_kernels(kernels);
    const LaunchLog log;
    const auto first = results(inputs, {.is_causal = true}, bfloat16, grad);
    const auto second = results(inputs, {.is_causal = true}, bfloat16, grad);
    CHECK_EQ(log.took("cudnn"), kernels == "vendor" || gpu::properties().major != 9);
    for (size_t i = 0; i < first.size(); ++i) CHECK_CLOSE(first[i], second[i], 0);
  }

  const Tensor query = inputs[0].detach().requires_grad_();
  const Tensor output = scaled_dot_product_attention(query, inputs[1], inputs[2], {.is_causal = true});
  const Tensor slope = autograd::grad({output.sum()}, {query}, {.create_graph = true})[0];
  CHECK_REFUSES(slope.sum().backward(), "scaled_dot_product_attention");
  use_deterministic_algorithms(false);
}
