#include "reel/ops/conv/fold.h"

#include <reel/reel.h>

#include "reel/compiler/select/kernel.h"
#include "reel/ops/conv/cuda/direct.h"
#include "reel/ops/conv/cuda/folded.h"
#include "reel/runtime/allocate.h"
#include "reel/runtime/backend.h"
#include "support/testing.h"

using namespace reel;
using namespace reel::detail;

namespace {

struct Case {
  Shape input;
  Shape weight;
  int64_t stride;
  int64_t padding;
  size_t foldings;
};

const std::vector<Case>& cases() {
  static const std::vector<Case> all{
      {{2, 3, 23, 27}, {8, 3, 11, 11}, 4, 2, 1}, {{2, 3, 17, 14}, {8, 3, 7, 7}, 2, 3, 2},
      {{3, 1, 9, 9}, {4, 1, 3, 3}, 1, 1, 2},     {{2, 30, 6, 5}, {4, 30, 3, 2}, 1, 0, 2},
      {{2, 5, 9, 8}, {4, 5, 2, 1}, 3, 1, 1},     {{2, 3, 5, 6, 7}, {4, 3, 2, 3, 3}, 2, 1, 3}};
  return all;
}

/// A case's tensors, and the results of its plain convolution.
struct Setup {
  explicit Setup(const Case& given) : sizes(given), format(given.input.size() == 5 ? channels_last_3d : channels_last) {
    const Tensor leaf = weight.detach().requires_grad_();
    const Tensor y = convolve(input, leaf, sizes.stride, sizes.padding);
    gradient = randn_like(y).contiguous(format);
    output = y.detach().contiguous(format);
    weight_gradient = autograd::grad({y}, {leaf}, {.grad_outputs = {gradient}})[0];
  }

  [[nodiscard]] Tensor convolve(const Tensor& x, const Tensor& w, int64_t stride, int64_t padding) const {
    return (x.dim() == 5 ? conv3d : conv2d)(x, w, bias, {.stride = stride, .padding = padding});
  }

  [[nodiscard]] Convolution pass(ConvPass which) const {
    const bool has_depth = input.dim() == 5;
    const ConvGeometry geometry{{has_depth ? sizes.stride : 1, sizes.stride, sizes.stride},
                                {has_depth ? sizes.padding : 0, sizes.padding, sizes.padding},
                                {1, 1, 1},
                                1};
    return {which, geometry, format, conv_rules()};
  }

  [[nodiscard]] std::array<Operand, 4> operands() const {
    return {reads(input), reads(weight), reads(output), reads(bias)};
  }

  Case sizes;
  MemoryFormat format;
  Tensor input = randn(sizes.input).contiguous(format);
  Tensor weight = randn(sizes.weight).contiguous(format);
  Tensor bias = randn({sizes.weight[0]});
  Tensor output;
  Tensor gradient;
  Tensor weight_gradient;
};

Tensor folded(const FoldedArray& array, const Tensor& plain) {
  const Tensor result = allocate(array.layout.shape, array.layout.strides, float32, "cpu");
  for (int32_t item = 0; item < result.numel() / 4; ++item)
    fold<4>(array.fold, array.shape, item, plain.data_ptr<float>(), result.data_ptr<float>());
  return result;
}

}  // namespace

TEST_CASE("a folded convolution gives the output and the weight's gradient of the plain one") {
  for (const Case& sizes : cases()) {
    INFO(fmt::format("{}", sizes.weight));
    const Setup setup(sizes);
    const std::vector<Folding> foldings = foldings_of(setup.pass(ConvPass::forward), uses_of(setup.operands()));
    CHECK_EQ(foldings.size(), sizes.foldings);
    for (const Folding& folding : foldings) {
      const Tensor weight = folded(folding.weight, setup.weight).requires_grad_();
      const Tensor y = setup.convolve(folded(folding.input, setup.input), weight, 1, 0);
      CHECK_CLOSE(y, setup.output, 1e-5);
      const Tensor gradient =
          autograd::grad({y}, {weight}, {.grad_outputs = {setup.gradient}})[0].contiguous(setup.format);
      const Tensor unfolded = full_like(setup.weight, NAN);
      for (int64_t item = 0; item < unfolded.numel(); ++item)
        unfold(folding.weight.fold, folding.weight.shape, item, gradient.data_ptr<float>(), unfolded.data_ptr<float>());
      CHECK_CLOSE(unfolded, setup.weight_gradient, 1e-5);
    }
  }
}

#if REEL_WITH_CUDA
namespace {

/// A convolution that takes one folding, whatever the timing would say.
struct Forced final : PrimitiveOf<Forced> {
  Forced(Convolution pass, size_t number) : convolution(std::move(pass)), index(number) {}

  [[nodiscard]] const char* name() const override { return "folded"; }
  void describe(Key& key) const override { convolution.describe(key << index); }
  [[nodiscard]] PlanPtr prepare(Uses operands) const {
    const auto inner = [](const Convolution& folded, Uses uses) {
      return gpu::is_available() ? gpu_backend->prepare(folded, uses, Device::cuda())
                                 : prepare_direct_convolution(folded, uses);
    };
    return prepare_folded_convolution(convolution, operands, foldings_of(convolution, operands)[index], inner);
  }

  Convolution convolution;
  size_t index;
};

const Register<Forced> kernel({.name = "test", .platform = Platform::cuda, .build = prepare_core<Forced>});

}  // namespace

// With a GPU they run, below.
TEST_CASE("the kernels of a folded convolution compile" * doctest::skip(gpu::is_available())) {
  const Setup setup(cases()[1]);
  for (const ConvPass pass : {ConvPass::forward, ConvPass::backward_filter})
    CHECK(bool(Forced(setup.pass(pass), 0).prepare(uses_of(setup.operands()))));
}

GPU_TEST("each folding gives the output and the weight's gradient of the plain convolution") {
  for (const Case& sizes : cases()) {
    INFO(fmt::format("{}", sizes.weight));
    const Setup setup(sizes);
    for (size_t index = 0; index < sizes.foldings; ++index) {
      const Tensor output = full_like(setup.output, NAN);
      launch(Forced(setup.pass(ConvPass::forward), index),
             {reads(setup.input), reads(setup.weight), writes(output), reads(setup.bias)});
      CHECK_CLOSE(output, setup.output, 1e-5);
      const Tensor gradient = full_like(setup.weight, NAN);
      launch(Forced(setup.pass(ConvPass::backward_filter), index),
             {reads(setup.input), writes(gradient), reads(setup.gradient), {}});
      CHECK_CLOSE(gradient, setup.weight_gradient, 1e-5);
    }
  }
}
#endif
