#include "reel/ops/pool/pool.h"

#include <cmath>

#include "reel/autograd/backward.h"
#include "reel/nn/pool.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/lrn/primitive.h"
#include "reel/ops/pool/primitive.h"
#include "reel/ops/random/random.h"
#include "reel/ops/window/window.h"
#include "reel/tensor/settings.h"
#include "support/launch_checks.h"
#include "support/op_table.h"

using namespace reel;
using namespace reel::testing;

OP_TABLE("pool") {
  const RowOptions cudnn{.route = "cudnn"};
  const RowOptions large{.route = "cudnn", .large = true};
  const auto halving = [](In x) { return max_pool2d(x[0], 2); };
  const auto overlapping = [](In x) { return max_pool2d(x[0], 3, {.stride = 2, .padding = 1}); };
  const auto mean = [](In x) {
    return avg_pool2d(x[0], 3, {.stride = {2, 1}, .padding = 1, .count_include_pad = false});
  };
  const auto with_indices = [](In x) {
    const auto [values, indices] =
        max_pool2d_with_indices(x[0], {2, 3}, {.stride = 2, .dilation = {2, 1}, .ceil_mode = true});
    return TensorList{values, indices};
  };
  return {
      {"max_pool1d", [](In x) { return max_pool1d(x[0], 3, {.stride = 2}); }, {real({3, 9})}, cudnn},
      {"max_pool2d", halving, {real({1, 2, 5, 11})}, cudnn},
      {"max_pool2d channels_last", overlapping, {real({1, 8, 3, 4}, channels_last)}, cudnn},
      {"max_pool2d_with_indices", with_indices, {real({2, 2, 6, 6}, channels_last)}},
      {"max_pool3d", [](In x) { return max_pool3d(x[0], 2, {.stride = {1, 2, 1}}); }, {real({1, 2, 3, 4, 3})}, cudnn},
      {"avg_pool1d",
       [](In x) { return avg_pool1d(x[0], 3, {.stride = 2, .padding = 1, .ceil_mode = true}); },
       {real({2, 2, 8})}},
      {"avg_pool2d", mean, {real({2, 2, 5, 4})}, cudnn},
      {"avg_pool2d divisor", [](In x) { return avg_pool2d(x[0], 2, {.divisor_override = 3}); }, {real({2, 4, 5})}},
      {"avg_pool3d",
       [](In x) { return avg_pool3d(x[0], 2, {.padding = 1}); },
       {real({1, 2, 3, 4, 3}, channels_last_3d)},
       cudnn},
      {"adaptive_avg_pool1d", [](In x) { return adaptive_avg_pool1d(x[0], 7); }, {real({2, 3})}},
      {"adaptive_avg_pool2d",
       [](In x) { return adaptive_avg_pool2d(x[0], {3, std::nullopt}); },
       {real({1, 4, 5, 3}, channels_last)}},
      {"adaptive_avg_pool3d global", [](In x) { return adaptive_avg_pool3d(x[0], 1); }, {real({2, 2, 2, 3, 3})}},
      {"adaptive_max_pool1d", [](In x) { return adaptive_max_pool1d(x[0], 4); }, {real({2, 2, 8})}},
      {"adaptive_max_pool2d", [](In x) { return adaptive_max_pool2d(x[0], {3, 2}); }, {real({1, 2, 5, 7})}},
      {"adaptive_max_pool3d",
       [](In x) { return adaptive_max_pool3d(x[0], 2); },
       {real({1, 2, 3, 3, 3}, channels_last_3d)}},
      {"max_pool2d large", halving, {real({4, 32, 28, 28})}, large},
      {"max_pool2d large channels_last", halving, {real({4, 32, 15, 15}, channels_last)}, large},
      {"max_pool2d large overlapping", overlapping, {real({2, 64, 27, 27}, channels_last)}, large},
      {"avg_pool2d large channels_last", mean, {real({2, 24, 17, 17}, channels_last)}, large},
  };
}

OP_TABLE("local_response_norm") {
  const auto odd = [](In x) { return local_response_norm(x[0], 5, {.alpha = 2, .k = 2}); };
  const auto sized = [](int64_t size) {
    return [size](In x) { return local_response_norm(x[0], size, {.alpha = 3, .beta = 0.5}); };
  };
  return {
      {"local_response_norm", odd, {real({2, 11, 2})}, {.route = "cudnn"}},
      {"local_response_norm channels_last", odd, {real({1, 16, 2, 2}, channels_last)}, {.route = "cudnn"}},
      {"local_response_norm even", sized(8), {real({1, 19, 1, 2}, channels_last)}},
      {"local_response_norm wide", sized(12), {real({1, 14, 2})}},
      {"local_response_norm large", odd, {real({2, 96, 9, 9}, channels_last)}, {.route = "cudnn", .large = true}},
  };
}

namespace {

Tensor row(const std::vector<double>& values) {
  return tensor(values).to(float32).view({1, 1, -1}).detach().requires_grad_();
}

Tensor gradient_of_sum(const Tensor& y, const Tensor& x) { return autograd::grad({y.sum()}, {x})[0]; }

}  // namespace

DEVICE_TEST("overlapping windows add their gradients") {
  const Tensor x = row({1, 9, 2});
  CHECK_VALUES(gradient_of_sum(max_pool1d(x, 2, {.stride = 1}), x), {0, 2, 0});
}

DEVICE_TEST("a partial window is divided by its own size") {
  const Tensor x = row({2, 4, 6});
  const Tensor y = avg_pool1d(x, 2, {.ceil_mode = true});
  CHECK_VALUES(y, {3, 6});
  CHECK_VALUES(gradient_of_sum(y, x), {0.5, 0.5, 1});
}

DEVICE_TEST("the first of equal maxima wins, and NaN beats all") {
  const auto [values, indices] = max_pool1d_with_indices(row({3, 3, 1, NAN, -INFINITY, -INFINITY}), 2);
  CHECK_VALUES(values, {3, NAN, -INFINITY});
  CHECK_VALUES(indices, {0, 3, 4});
}

DEVICE_TEST("every route of max_pool2d agrees with the indexed one on ties, NaN and infinity") {
  const Tensor numbers = randint(0, 3, {2, 8, 11, 13}).to(float32);
  const Tensor infinite = numbers.masked_fill(rand_like(numbers).lt(0.7), -INFINITY);
  const Tensor with_nan = numbers.masked_fill(rand_like(numbers).lt(0.2), NAN);
  for (const char* kernels : {"auto", "vendor"}) {
    gpu::set_kernels(kernels);
    int sample = 0;
    for (const Tensor& values : {numbers, infinite, with_nan, infinite.to(float16), infinite.to(float64)}) {
      ++sample;
      for (const MemoryFormat format : {contiguous_format, channels_last}) {
        for (const int64_t size : {2, 3}) {
          INFO(std::string(kernels), " sample ", sample, " format ", format, " size ", size);
          const Tensor x = values.to(format).detach().requires_grad_();
          const Tensor got = max_pool2d(x, size, {.stride = 2});
          const Tensor want = max_pool2d_with_indices(x, size, {.stride = 2}).values;
          CHECK(got.is_contiguous(format));
          CHECK_CLOSE(got, want, 0);
          CHECK_CLOSE(gradient_of_sum(got, x), gradient_of_sum(want, x), 0);
        }
      }
    }
  }
}

DEVICE_TEST("a window of more taps than a byte can number finds its last one") {
  const Tensor x = arange(600).to(float32).view({1, 2, 300}).detach().requires_grad_();
  CHECK_CLOSE(gradient_of_sum(max_pool1d(x, 300), x), x.remainder(300).eq(299).to(float32), 0);
}

DEVICE_TEST("a dilated window that holds only padding gives minus infinity and no gradient") {
  const Tensor x = row({5});
  const Tensor y = max_pool1d(x, 2, {.padding = 1, .dilation = 2});
  CHECK_VALUES(y, {-INFINITY});
  CHECK_VALUES(gradient_of_sum(y, x), {0});
}

DEVICE_TEST("pools take integers for a maximum, and empty batches") {
  const Tensor y = max_pool1d(row({1, -7, 4, 9}).detach().to(int16), 2);
  CHECK(y.dtype() == int16);
  CHECK_VALUES(y, {1, 9});
  const Tensor empty = zeros({0, 3, 4, 4}).requires_grad_();
  CHECK_EQ(max_pool2d(empty, 2).shape(), Shape{0, 3, 2, 2});
  CHECK_EQ(gradient_of_sum(avg_pool2d(empty, 2), empty).shape(), empty.shape());
}

DEVICE_TEST("local_response_norm puts an even window's extra channel before the centre") {
  const Tensor x = tensor({1.0, 2.0, 3.0}).view({1, 3, 1});
  CHECK_VALUES(local_response_norm(x, 2, {.alpha = 2, .beta = 1}), {1.0 / 2, 2.0 / 6, 3.0 / 14});
}

TEST_CASE("an Extent's reciprocal divides exactly") {
  for (const int32_t size : {1, 2, 3, 7, 28, 641, 65535, 65537, (1 << 30) - 1, 1 << 30, INT32_MAX}) {
    for (const int32_t whole : {0, size - 1, size, 123456789, INT32_MAX / size * size - 1, INT32_MAX}) {
      int32_t quotient = whole;
      CHECK_EQ(detail::extent_of(size).peel(quotient), whole % size);
      CHECK_EQ(quotient, whole / size);
    }
  }
}

#if REEL_WITH_CUDA
TEST_CASE("the GPU kernels of pooling and LRN compile") {
  using namespace detail;
  for (const MemoryFormat format : {contiguous_format, channels_last}) {
    const bool narrow = format == channels_last;
    const Tensor t = zeros({2, 16, 4, 4}, {.dtype = narrow ? bfloat16 : float64, .memory_format = format});
    const Tensor codes = zeros_like(t, {.dtype = narrow ? uint8 : int64});
    const PoolWindow window{2, {1, 3, 3}, {1, 2, 2}, {0, 1, 1}, {1, 1, 1}, 0, false, !narrow};
    const Operand operands[] = {reads(t), reads(t), reads(codes)};
    for (int pass = 0; pass <= static_cast<int>(PoolPass::average_backward); ++pass) {
      CHECK_EQ(testing::compile_for_gpu(Pool(static_cast<PoolPass>(pass), window, format), operands), 1);
    }
    for (const Tensor& gradient : {Tensor(), t}) {
      const Operand arrays[] = {reads(t), reads(t), reads(gradient)};
      CHECK_EQ(testing::compile_for_gpu(Lrn(5, {}, format), arrays), 1);
    }
  }
}
#endif

DEVICE_TEST("local_response_norm of integers rounds the mean square down, as PyTorch does") {
  const Tensor y = local_response_norm(tensor({1, 2, 3}).view({1, 3, 1}), 3, {.alpha = 1, .beta = 1});
  CHECK(y.dtype() == float32);
  CHECK_VALUES(y, {1.0 / 2, 2.0 / 5, 3.0 / 5});
}

DEVICE_TEST("pools refuse bad arguments") {
  const Tensor x = zeros({2, 3, 4, 4});
  CHECK_REFUSES(max_pool2d(Tensor(), 2), "max_pool2d", "input");
  CHECK_REFUSES(max_pool1d(x, 2), "max_pool1d", "[2, 3, 4, 4]");
  CHECK_REFUSES(max_pool2d(x, 0), "kernel_size", "at least 1");
  CHECK_REFUSES(max_pool2d(x, 5), "spans 5", "only 4");
  CHECK_REFUSES(max_pool2d(x, 2, {.padding = 2}), "padding", "half");
  CHECK_REFUSES(max_pool2d(zeros({2, 0, 4, 4}), 2), "empty");
  CHECK_REFUSES(avg_pool2d(x, 2, {.divisor_override = 0}), "divisor_override");
  CHECK_REFUSES(avg_pool2d(x.to(int32), 2), "avg_pool2d", "int32");
  CHECK_REFUSES(adaptive_avg_pool2d(x, {1, 2, 3}), "output_size", "[1, 2, 3]");
  CHECK_REFUSES(adaptive_max_pool2d(x, -1), "output_size");
  CHECK_REFUSES(local_response_norm(x, 0), "size");
  CHECK_REFUSES(local_response_norm(zeros({2, 3}), 2), "[2, 3]");
}

DEVICE_TEST("pooling modules call their ops") {
  const Tensor x = randn({2, 3, 6, 6});
  const nn::MaxPool2d pool({3, 2}, {.stride = 1});
  CHECK_CLOSE(pool(x), max_pool2d(x, {3, 2}, {.stride = 1}));
  CHECK_CLOSE(nn::AvgPool3d(2)(x), avg_pool3d(x, 2));
  CHECK_CLOSE(nn::AdaptiveAvgPool2d({1, 1})(x), x.mean({2, 3}, {.keepdim = true}));
  CHECK_CLOSE(nn::AdaptiveMaxPool1d(1)(x[0]), x[0].amax(2, {.keepdim = true}));
  CHECK_CLOSE(nn::LocalResponseNorm(3, {.alpha = 1})(x), local_response_norm(x, 3, {.alpha = 1}));
  CHECK_EQ(to_string(pool), "MaxPool2d(kernel_size=(3, 2), stride=1, padding=0, dilation=1, ceil_mode=False)");
}
