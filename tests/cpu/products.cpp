// Products, attention, recurrences and convolutions, at sizes with partial tiles.
#include "capture/replays.h"
#include "reel/backend/cpu/isa.h"
#include "reel/compiler/select/kernel.h"
#include "reel/nn/rnn.h"
#include "reel/ops/attention/attention.h"
#include "reel/ops/conv/conv.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/linear/linear.h"
#include "reel/tensor/memory.h"
#include "wide.h"

using namespace reel;
using testing::check_against_float64;
using testing::Results;
using In = const TensorList&;

namespace {

std::vector<AttentionOptions> attention_cases(int64_t queries, int64_t keys) {
  const Tensor terms = randn({queries, keys});
  terms.select(0, 0).fill_(-INFINITY);
  const Tensor key_lengths = tensor({keys / 2, int64_t{0}});
  return {{},
          {.is_causal = true},
          {.attn_mask = terms, .scale = 0.3},
          {.attn_mask = rand({2, 1, 1, keys}) > 0.3, .is_causal = true},
          {.attn_mask = rand({4, queries, 1}) > 0.3},
          {.window = 40},
          {.key_lengths = key_lengths},
          {.is_causal = true,
           .window = 100,
           .query_lengths = tensor({queries, queries / 3}),
           .key_lengths = keys - key_lengths,
           .align_last = true}};
}

/// The kernel that the call's last node gets.
std::string_view kernel_of(const std::function<Tensor()>& call) {
  const auto kernels = kernels_for(testing::trace_of([&] { return Results{call()}; }).nodes.back());
  const auto sure = std::ranges::find_if(kernels, &detail::Kernel::is_untimed);
  return sure != kernels.end() ? (*sure)->name : "";
}

template <class Make>
void check_recurrence(const Make& make) {
  const auto narrow = make();
  auto wide = make();
  wide.load_state_dict(narrow.state_dict());
  wide.to(float64);
  // Enough rows to pack the weight, and too few.
  for (const int64_t steps : {9, 2}) {
    const Tensor lengths = randint(1, steps + 1, {7});
    check_against_float64({randn({steps, 7, 5})}, [&](In t) {
      return (t[0].dtype() == float64 ? wide : narrow)(t[0], {.lengths = lengths}).output;
    });
  }
}

}  // namespace

TEST_CASE("a product takes every layout and half type") {
  for (const int64_t m : {1, 3, 8, 13, 53}) {
    for (const auto& [n, k] : {std::pair<int64_t, int64_t>{1, 1}, {7, 50}, {115, 33}, {600, 130}, {21, 530}}) {
      INFO(fmt::format("{} x {} x {}", m, n, k));
      for (const Tensor& a : {randn({m, k}), randn({k, m}).t()}) {
        for (const Tensor& b : {randn({k, n}), randn({n, k}).t()}) {
          const Tensor c = randn({m, n});
          CHECK_CLOSE(addmm(c, a, b, {.beta = 0.5, .alpha = 2}), c * 0.5 + 2 * mm(a.to(float64), b.to(float64)));
          for (const DType half : {bfloat16, float16}) {
            const Tensor widened =
                linear(a.to(half).to(float32), b.to(half).to(float32).t(), c[0].to(half).to(float32));
            // Beyond 16 rows, float32 may go to OpenBLAS, which adds in another order.
            const double tolerance = m <= 16 ? 0 : (half == bfloat16 ? 0x1p-7 : 0x1p-10);
            CHECK_CLOSE(linear(a.to(half), b.to(half).t(), c[0].to(half)), widened.to(half), tolerance);
          }
        }
      }
    }
  }
}

TEST_CASE("a product may be deeper than a panel, and wider or taller than a tile") {
  for (const auto& [m, n, k] : {std::array<int64_t, 3>{50, 1301, 790}, {2101, 21, 520}}) {
    INFO(fmt::format("{} x {} x {}", m, n, k));
    check_against_float64({randn({m, k}), randn({n, k}), randn({n})}, [](In t) { return linear(t[0], t[1], t[2]); });
  }
}

TEST_CASE("threads share the terms of a small, deep product") {
  for (const auto& [m, n, k] : {std::array<int64_t, 3>{5, 8, 1024}, {38, 19, 4507}, {140, 67, 1130}}) {
    INFO(fmt::format("{} x {} x {}", m, n, k));
    const Tensor b = randn({k, n});
    for (const Tensor& a : {randn({k, m}).t(), randn({k, m + 3}).slice(1, 3).t()}) {
      CHECK((kernel_of([&] { return mm(a, b); }) == "deep") ==
            (detail::cpu::chosen_isa() != detail::cpu::Isa::baseline));
      for (const Tensor& c : {randn({m, n}), randn({n})})
        CHECK_CLOSE(addmm(c, a, b, {.beta = 0.5, .alpha = 2}), c * 0.5 + 2 * mm(a.to(float64), b.to(float64)));
      CHECK_CLOSE(addmm(b[0], a, b), b[0] + mm(a.to(float64), b.to(float64)));
      const Tensor left = a.to(bfloat16);
      const Tensor right = b.to(bfloat16);
      CHECK_CLOSE(mm(left, right), mm(left.to(float64), right.to(float64)), 0x1p-8);
      (void)testing::replayed([&] { return Results{tanh(mm(a, b))}; }, 0);
    }
  }
}

TEST_CASE("a product makes no copy of a half-precision weight") {
  const Tensor weight = randn({512, 512}, {.dtype = bfloat16});
  for (const int64_t rows : {2, 20}) {
    const Tensor x = randn({rows, 512}, {.dtype = bfloat16});
    reset_peak_memory_stats();
    const int64_t before = memory_stats().peak_allocated;
    (void)linear(x, weight);
    CHECK(memory_stats().peak_allocated - before < weight.nbytes() / (rows == 2 ? 8 : 2));
  }
}

TEST_CASE("a product's store runs on each tile, and changes no bit") {
  // Two tiles each way, the last ones smaller.
  const Tensor x = randn({389, 9});
  const Tensor weight = randn({530, 9});
  const Tensor bias = randn({530});
  const Tensor per_row = randn({389, 1});
  const Tensor by_columns = randn({530, 389}).t();
  const std::vector<std::function<Results(const Tensor&)>> stores{
      [&](const Tensor& y) { return Results{tanh(y) * per_row + bias}; },
      [&](const Tensor& y) { return Results{y, y + by_columns}; },
      [&](const Tensor& y) { return Results{(y * 2).to(bfloat16)}; }};
  for (const auto& store : stores) {
    const detail::Program program = testing::replayed([&] { return store(linear(x, weight, bias)); }, 0);
    REQUIRE(program.nodes.size() == 1);
    // With 128-bit vectors the product is OpenBLAS's, and its store follows as a map.
    CHECK(kernels_for(program.nodes[0]).empty() == (detail::cpu::chosen_isa() == detail::cpu::Isa::baseline));
  }
}

TEST_CASE("attention in blocks agrees with attention that stores its scores") {
  for (const auto& [queries, keys] : {std::pair<int64_t, int64_t>{1, 101}, {3, 20}, {70, 200}, {130, 9}}) {
    int number = 0;
    for (AttentionOptions options : attention_cases(queries, keys)) {
      INFO(fmt::format("{} queries, {} keys, case {}", queries, keys, number++));
      options.enable_gqa = true;
      check_against_float64(
          {randn({2, queries, 4, 20}).transpose(1, 2), randn({2, 2, keys, 20}), randn({1, 2, keys, 7})},
          [&](In t) { return scaled_dot_product_attention(t[0], t[1], t[2], options); });
    }
  }
}

TEST_CASE("attention in many blocks gathers keys that lie between other heads'") {
  for (AttentionOptions options : attention_cases(140, 110)) {
    options.enable_gqa = true;
    const auto heads = [](int64_t length, int64_t count, int64_t size) {
      return randn({2, length, count, size}).transpose(1, 2);
    };
    check_against_float64({heads(140, 4, 12), heads(110, 2, 12), heads(110, 2, 7)},
                          [&](In t) { return scaled_dot_product_attention(t[0], t[1], t[2], options); });
  }
}

TEST_CASE("attention in blocks has a second derivative, and its output may be overwritten") {
  check_against_float64({randn({2, 6, 4})}, [](In t) {
    Tensor y = scaled_dot_product_attention(t[0], t[0], t[0], {.is_causal = true});
    y.mul_(2);
    return autograd::grad({y.square().sum()}, {t[0]}, {.create_graph = true})[0];
  });
}

TEST_CASE("decoding reads only the filled part of a half-precision cache") {
  for (const DType dtype : {bfloat16, float16}) {
    const Tensor query = randn({1, 4, 1, 24}, {.dtype = dtype});
    const Tensor cache = randn({2, 1, 2, 50, 24}, {.dtype = dtype});
    const Tensor filled = cache.slice(3, 0, 21).to(float64);
    cache.slice(3, 21).fill_(NAN);
    CHECK_CLOSE(
        scaled_dot_product_attention(query, cache[0], cache[1], {.enable_gqa = true, .key_lengths = tensor({21})}),
        scaled_dot_product_attention(query.to(float64), filled[0], filled[1], {.enable_gqa = true}), 5e-3);
  }
}

TEST_CASE("a recurrence in one launch agrees with one launch for each step") {
  check_recurrence([] { return nn::LSTM(5, 70, {.bidirectional = true, .cell_min = -0.2, .cell_max = 0.3}); });
  check_recurrence([] { return nn::GRU(5, 70, {.bidirectional = true}); });
  check_recurrence([] { return nn::RNN(5, 19, {.nonlinearity = "relu", .bias = false}); });
  check_recurrence([] { return nn::RNN(5, 19); });
}

TEST_CASE("a pointwise convolution with the channels last is a product") {
  for (const Shape& shape : {Shape{1, 9, 2, 3}, {3, 21, 9, 7}, {2, 10, 30, 19}, {5, 40, 1, 1}}) {
    INFO(fmt::format("{}", shape));
    const TensorList operands{randn(shape).contiguous(channels_last), randn({27, shape[1], 1, 1}), randn({27})};
    CHECK(kernel_of([&] { return conv2d(operands[0], operands[1]); }) == "pointwise");
    check_against_float64(operands, [](In t) { return conv2d(t[0], t[1], t[2]); });
    check_against_float64(operands, [](In t) { return conv2d(t[0].slice(3, 0, {}, {.step = 2}), t[1], t[2]); });
    check_against_float64({operands[0], randn({shape[1], 27, 1, 1}), operands[2]},
                          [](In t) { return conv_transpose2d(t[0], t[1], t[2]); });
  }
}

TEST_CASE("a depthwise convolution with the channels last reads the images in place") {
  // The third has phases without taps, and the fourth positions that see only padding.
  const std::vector<ConvOptions> cases{{.padding = 1},
                                       {.stride = 2, .padding = 1},
                                       {.stride = {4, 3}, .dilation = {1, 3}},
                                       {.stride = {1, 2}, .padding = {4, 9}, .dilation = {1, 2}}};
  for (const Shape& shape : {Shape{2, 8, 5, 7}, {1, 91, 4, 103}, {3, 32, 17, 11}}) {
    const int64_t channels = shape[1];
    for (ConvOptions options : cases) {
      options.groups = channels;
      for (const int64_t height : {3, 2}) {
        INFO(fmt::format("{} with {} rows of taps", shape, height));
        const TensorList operands{randn(shape).contiguous(channels_last), randn({channels, 1, height, height}),
                                  randn({channels})};
        CHECK(kernel_of([&] { return conv2d(operands[0], operands[1], {}, options); }) == "depthwise");
        check_against_float64(operands, [&](In t) { return conv2d(t[0], t[1], t[2], options); });
      }
    }
    check_against_float64({randn(shape).contiguous(channels_last), randn({channels, 1, 3, 4}), randn({channels})},
                          [&](In t) { return conv_transpose2d(t[0], t[1], t[2], {.stride = 2, .groups = channels}); });
  }
  const TensorList volume{randn({2, 5, 4, 6, 12}).permute({0, 4, 1, 2, 3}), randn({12, 1, 3, 2, 3})};
  const auto convolve = [](In t) { return conv3d(t[0], t[1], {}, {.stride = {2, 1, 1}, .padding = 1, .groups = 12}); };
  CHECK(kernel_of([&] { return convolve(volume); }) == "depthwise");
  check_against_float64(volume, convolve);
}

TEST_CASE("Winograd's convolution agrees with the plain sum") {
  for (const Shape& shape : {Shape{11, 32, 7, 7}, {1, 37, 23, 18}, {1, 32, 6, 301}}) {
    for (const int64_t padding : {0, 1, 3}) {
      for (const MemoryFormat format : {contiguous_format, channels_last}) {
        INFO(fmt::format("{} with padding {}", shape, padding));
        check_against_float64(
            {randn(shape).contiguous(format), randn({45, shape[1], 3, 3}), randn({45})},
            [&](In t) { return conv2d(t[0], t[1], t[2], {.padding = padding}); }, 2e-6);
      }
    }
  }
}

TEST_CASE("without Winograd's convolution, a shifted image gives the same bits") {
  const Tensor x = randn({1, 32, 21, 21});
  const Tensor weight = randn({32, 32, 3, 3});
  const auto commutes = [&] { return equal(conv2d(x, weight).slice(3, 1), conv2d(x.slice(3, 1), weight)); };
  CHECK_FALSE(commutes());
  gpu::set_conv_settings({.allow_fft_and_winograd = false});
  CHECK(commutes());
  gpu::set_conv_settings({});
}
