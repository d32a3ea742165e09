#include "reel/ops/attention/attention.h"

#include <cmath>
#include <limits>

#include "reel/autograd/autocast.h"
#include "reel/autograd/backward.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/random/random.h"
#include "support/op_table.h"

using namespace reel;
using namespace reel::testing;

namespace {

/// Which keys each query sees, as a row of 0 and 1 for each: with equal scores and the identity as values, the result
/// is the weights.
std::string seen(int64_t queries, int64_t keys, const AttentionOptions& options, int64_t batch = 1) {
  const Tensor weights = scaled_dot_product_attention(zeros({batch, queries, 2}), zeros({keys, 2}), eye(keys), options);
  std::string text;
  int64_t count = 0;
  for (const double weight : weights.to_vector<double>()) {
    if (count > 0 && count % keys == 0) text += ' ';
    text += weight > 0 ? '1' : (weight == 0 ? '0' : '?');
    ++count;
  }
  return text;
}

}  // namespace

OP_TABLE("attention") {
  const auto with = [](const AttentionOptions& fixed_options) {
    return [fixed_options](In x) {
      AttentionOptions options = fixed_options;
      if (x.size() > 3) options.attn_mask = x[3];
      return scaled_dot_product_attention(x[0], x[1], x[2], options);
    };
  };
  const Sample q = real({2, 2, 3, 2});
  const Sample k = real({2, 2, 4, 2});
  const Sample v = real({2, 2, 4, 3});
  return {
      {"attention", with({}), {q, k, v}, {.route = "cublas"}},
      {"attention, causal window", with({.is_causal = true, .scale = 0.5, .window = 2}), {q, k, v}},
      {"attention, bool mask", with({}), {q, k, v, mask({2, 1, 3, 4})}},
      {"attention, additive mask", with({}), {q, k, v, real({3, 4})}},
      {"attention, additive mask and causal", with({.is_causal = true}), {q, k, v, real({2, 1, 4})}},
      {"attention, dropout", with({.dropout_p = 0.25}), {q, k, v}},
      {"attention, grouped", with({.enable_gqa = true}), {real({4, 3, 2}), real({2, 4, 2}), real({1, 4, 3})}},
      {"attention, lengths",
       [](In x) {
         return scaled_dot_product_attention(
             x[0], x[1], x[2], {.is_causal = true, .query_lengths = x[3], .key_lengths = x[4], .align_last = true});
       },
       {q, k, v, integers({2}, 2, 4), integers({2}, 1, 5)}},
  };
}

DEVICE_TEST("attention weighs values by the softmax of scaled scores") {
  const Tensor query = tensor({{2.0, 0.0, 0.0, 0.0}});
  const Tensor key = tensor({{std::log(3.0), 0.0, 0.0, 0.0}, {0.0, 5.0, 0.0, 0.0}});
  const Tensor value = tensor({{4.0}, {8.0}});
  CHECK_VALUES(scaled_dot_product_attention(query, key, value), {5});
  CHECK_VALUES(scaled_dot_product_attention(query, key, value, {.scale = 1}), {4.4});
  CHECK_VALUES(scaled_dot_product_attention(query, key, value, {.attn_mask = tensor({0.0, std::log(3.0)})}), {6});
  CHECK_VALUES(scaled_dot_product_attention(query, key, value, {.dropout_p = 1}), {0});
  const Autocast autocast(bfloat16);
  CHECK_EQ(scaled_dot_product_attention(query, key, value).dtype(), bfloat16);
}

DEVICE_TEST("which keys a query sees") {
  CHECK_EQ(seen(2, 4, {.is_causal = true}), "1000 1100");
  CHECK_EQ(seen(2, 4, {.is_causal = true, .align_last = true}), "1110 1111");
  CHECK_EQ(seen(3, 2, {.is_causal = true, .align_last = true}), "00 10 11");
  CHECK_EQ(seen(4, 4, {.window = 2}), "1100 1110 0111 0011");
  CHECK_EQ(seen(4, 4, {.is_causal = true, .window = 2}), "1000 1100 0110 0011");
  CHECK_EQ(seen(2, 3, {.query_lengths = tensor({1, 2}), .key_lengths = tensor({3, 2})}, 2), "111 000 110 110");
  CHECK_EQ(seen(1, 4, {.is_causal = true, .key_lengths = tensor({0, 3}).cpu(), .align_last = true}, 2), "0000 1110");
  CHECK_EQ(seen(1, 4, {.is_causal = true, .window = 2, .key_lengths = tensor(3), .align_last = true}), "0110");
  CHECK_EQ(seen(2, 2, {.attn_mask = tensor({false, true}), .is_causal = true}), "00 01");
}

DEVICE_TEST("a query that sees no key gives 0, and so does its gradient") {
  const Tensor allowed = tensor({{true, false}, {false, false}});
  const Tensor additive = zeros({2, 2}).masked_fill(allowed.logical_not(), -std::numeric_limits<double>::infinity());
  for (const Tensor& attn_mask : {allowed, additive}) {
    const TensorList inputs{randn({2, 3}).requires_grad_(), randn({2, 3}).requires_grad_(),
                            ones({2, 1}).requires_grad_()};
    const Tensor output = scaled_dot_product_attention(inputs[0], inputs[1], inputs[2], {.attn_mask = attn_mask});
    CHECK_VALUES(output, {1, 0});
    const auto grads = autograd::grad({output.sum()}, inputs);
    CHECK_CLOSE(grads[0], zeros({2, 3}));
    CHECK_CLOSE(grads[1], zeros({2, 3}));
    CHECK_VALUES(grads[2], {1, 0});
  }
  CHECK_VALUES(scaled_dot_product_attention(ones({2, 3}), ones({0, 3}), ones({0, 1})), {0, 0});
  CHECK_EQ(scaled_dot_product_attention(ones({0, 2, 3}), ones({0, 4, 3}), ones({0, 4, 5})).shape(), Shape{0, 2, 5});
}

DEVICE_TEST("each key head serves a run of query heads") {
  const Tensor query = randn({2, 6, 3, 4});
  const Tensor key = randn({2, 2, 5, 4});
  const Tensor value = randn({2, 3, 5, 4});
  CHECK_CLOSE(scaled_dot_product_attention(query, key, value, {.enable_gqa = true}),
              scaled_dot_product_attention(query, key.repeat_interleave(3, {.dim = 1}),
                                           value.repeat_interleave(2, {.dim = 1})));
}

DEVICE_TEST("attention refuses what does not fit") {
  const Tensor x = ones({2, 4, 3, 8});
  const auto attend = [&x](const AttentionOptions& options) { return scaled_dot_product_attention(x, x, x, options); };
  CHECK_REFUSES(scaled_dot_product_attention(x, ones({3, 4}), x), "scaled_dot_product_attention", "head size");
  CHECK_REFUSES(scaled_dot_product_attention(x, x, ones({2, 8})), "length", "[2, 8]");
  CHECK_REFUSES(scaled_dot_product_attention(x, ones({8}), x), "key is [8]");
  CHECK_REFUSES(scaled_dot_product_attention(x, x.to(float64), x), "float64");
  CHECK_REFUSES(scaled_dot_product_attention(x, x.narrow(1, 0, 2), x), "enable_gqa");
  CHECK_REFUSES(scaled_dot_product_attention(x, x.narrow(1, 0, 3), x, {.enable_gqa = true}), "divide");
  CHECK_REFUSES(attend({.attn_mask = ones({3, 2})}), "attn_mask [3, 2]", "[2, 4, 3, 3]");
  CHECK_REFUSES(attend({.attn_mask = ones({3}).to(int64)}), "attn_mask", "int64");
  CHECK_REFUSES(attend({.dropout_p = 1.5}), "dropout_p");
  CHECK_REFUSES(attend({.window = 0}), "window");
  CHECK_REFUSES(attend({.key_lengths = tensor({1, 2, 3})}), "key_lengths", "[3]");
  CHECK_REFUSES(attend({.query_lengths = ones({2})}), "query_lengths", "integers");
  CHECK_REFUSES(attend({.key_lengths = tensor({1, 4})}).sum().item<double>(), "lengths", "4");
}
