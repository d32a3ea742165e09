#include "reel/nn/activation.h"

#include <limits>

#include "reel/autograd/autocast.h"
#include "reel/autograd/backward.h"
#include "reel/ops/arrange/arrange.h"
#include "reel/ops/creation/creation.h"
#include "reel/tensor/settings.h"
#include "support/op_table.h"

using namespace reel;
using namespace reel::testing;

namespace {

using Activation = Tensor (*)(const Tensor&);

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

Tensor slope_at(const std::vector<double>& points, Activation function) {
  const Tensor x = tensor(points, {.requires_grad = true});
  function(x).sum().backward();
  return x.grad();
}

}  // namespace

OP_TABLE("activation") {
  const Sample wide = real({3, 8}, -4, 4);
  // Between the kinks at which finite differences mean nothing.
  const Sample negative = real({6}, -0.4, -0.1);
  const Sample positive = real({6}, 0.6, 2.9);
  const RowOptions cudnn{.route = "cudnn"};
  const auto both = [](In x) { return x[0] * tensor({1.0, -1.0, 1.0, -1.0, 4.0, -4.0}).type_as(x[0]); };
  const Sample inner = real({6}, 0.8, 0.95);
  return {{"relu", [=](In x) { return relu(both(x)); }, {inner}, cudnn},
          {"tanh", [](In x) { return tanh(x[0]); }, {wide}, cudnn},
          {"sigmoid", [](In x) { return sigmoid(x[0]); }, {real({2, 3, 2, 2}, channels_last)}, cudnn},
          {"elu", [=](In x) { return elu(both(x)); }, {inner}, cudnn},
          {"elu with alpha", [](In x) { return elu(x[0], {.alpha = 0.5}); }, {negative}},
          {"celu", [=](In x) { return celu(both(x), {.alpha = 2}); }, {inner}},
          {"selu", [=](In x) { return selu(both(x)); }, {inner}},
          {"gelu", [](In x) { return gelu(x[0]); }, {wide}},
          {"gelu tanh", [](In x) { return gelu(x[0], {.approximate = "tanh"}); }, {wide}},
          {"gelu large",
           [](In x) { return gelu(x[0], {.approximate = "tanh"}); },
           {real({67, 1024}, -4, 4)},
           {.large = true}},
          {"silu", [](In x) { return silu(x[0]); }, {wide}, cudnn},
          {"silu in place", [](In x) { return silu(x[0].clone(), {.inplace = true}); }, {wide}},
          {"mish", [](In x) { return mish(x[0]); }, {wide}},
          {"glu", [](In x) { return glu(x[0], {.dim = 1}); }, {real({2, 4, 3})}},
          {"hardtanh", [=](In x) { return hardtanh(both(x), {.min_val = -2, .max_val = 0.5}); }, {inner}},
          {"relu6", [=](In x) { return relu6(both(x) * 2); }, {inner}, cudnn},
          {"hardsigmoid", [=](In x) { return hardsigmoid(both(x)); }, {inner}},
          {"hardswish", [=](In x) { return hardswish(both(x)); }, {inner}},
          {"leaky_relu", [=](In x) { return leaky_relu(both(x), {.negative_slope = 0.2}); }, {inner}},
          {"leaky_relu in place",
           [=](In x) { return leaky_relu(both(x), {.negative_slope = 0.2, .inplace = true}); },
           {inner}},
          {"prelu", [=](In x) { return prelu(both(x).view({1, 3, 2}), x[1]); }, {inner, real({3})}},
          {"threshold", [=](In x) { return threshold(both(x), 2, -7); }, {inner}},
          {"logsigmoid", [](In x) { return logsigmoid(x[0]); }, {wide}},
          {"softplus", [](In x) { return softplus(x[0], {.beta = 2}); }, {wide}},
          {"softsign", [=](In x) { return softsign(both(x)); }, {inner}},
          {"hardshrink", [=](In x) { return hardshrink(both(x), {.lambd = 1}); }, {inner}},
          {"softshrink", [=](In x) { return softshrink(both(x), {.lambd = 1}); }, {inner}},
          {"tanhshrink", [](In x) { return tanhshrink(x[0]); }, {positive}}};
}

DEVICE_TEST("activations have PyTorch's values") {
  const Tensor x = tensor({-2.0, 0.25, 4.0});
  CHECK_VALUES(elu(x, {.alpha = 2}), {-1.729329, 0.25, 4});
  CHECK_VALUES(celu(x, {.alpha = 2}), {-1.264241, 0.25, 4});
  CHECK_VALUES(selu(x), {-1.520166, 0.262675, 4.202804});
  CHECK_VALUES(gelu(x), {-0.045500, 0.149677, 3.999873});
  CHECK_VALUES(gelu(x, {.approximate = "tanh"}), {-0.045402, 0.149675, 3.999930});
  CHECK_VALUES(silu(x), {-0.238406, 0.140544, 3.928055});
  CHECK_VALUES(mish(x), {-0.252501, 0.169572, 3.997413});
  CHECK_VALUES(hardswish(x), {-1.0 / 3, 0.135417, 4});
  CHECK_VALUES(softplus(x, {.beta = 2, .threshold = 1}), {0.009075, 0.487038, 4});
  CHECK_VALUES(softsign(x), {-2.0 / 3, 0.2, 0.8});
  CHECK_VALUES(hardshrink(x), {-2, 0, 4});
  CHECK_VALUES(softshrink(x), {-1.5, 0, 3.5});
  CHECK_VALUES(tanhshrink(x), {-1.035972, 0.005081, 3.000671});
  CHECK_VALUES(threshold(x, 0.25, 9), {9, 9, 4});
  CHECK_VALUES(glu(tensor({3.0, 0.0})), {1.5});
}

DEVICE_TEST("gradients at kinks are PyTorch's, on every route") {
  for (const char* kernels : {"auto", "vendor"}) {
    INFO(std::string(kernels));
    gpu::set_kernels(kernels);
    CHECK_VALUES(slope_at({0}, relu), {0});
    CHECK_VALUES(slope_at({0, 6}, [](const Tensor& x) { return relu6(x); }), {0, 0});
    CHECK_VALUES(slope_at({0}, [](const Tensor& x) { return elu(x); }), {1});
    CHECK_VALUES(slope_at({0}, [](const Tensor& x) { return elu(x, {.alpha = 3}); }), {3});
    CHECK_VALUES(slope_at({0}, [](const Tensor& x) { return leaky_relu(x); }), {0.01});
    CHECK_VALUES(slope_at({-1, 1}, [](const Tensor& x) { return hardtanh(x); }), {0, 0});
    CHECK_VALUES(slope_at({-3, 3}, [](const Tensor& x) { return hardsigmoid(x); }), {0, 0});
    CHECK_VALUES(slope_at({-3, 3}, [](const Tensor& x) { return hardswish(x); }), {0, 1});
    CHECK_VALUES(slope_at({0}, logsigmoid), {0.5});
  }
}

DEVICE_TEST("erf and gelu in float16 are within a rounding of the exact ones") {
  const Tensor sizes = exp2(linspace(-14, 15, 20'000));
  const Tensor x = cat({sizes, -sizes}).to(float16);
  const auto is_near = [](const Tensor& got, const Tensor& want) {
    return ((got - want).abs() <= want.abs() * 0x1.2p-11 + 5e-7).all().item<bool>();
  };
  CHECK(is_near(erf(x), erf(x.to(float64))));
  CHECK(is_near(gelu(x), gelu(x.to(float64))));
  CHECK_VALUES(erf(tensor({INFINITY, -INFINITY, NAN}).to(float16)), {1, -1, NAN});
}

DEVICE_TEST("activations do not overflow, and pass NaN on") {
  const Activation ramps[] = {relu,
                              [](const Tensor& x) { return elu(x); },
                              [](const Tensor& x) { return gelu(x); },
                              [](const Tensor& x) { return gelu(x, {.approximate = "tanh"}); },
                              [](const Tensor& x) { return silu(x); },
                              [](const Tensor& x) { return mish(x); },
                              [](const Tensor& x) { return hardswish(x); },
                              [](const Tensor& x) { return softplus(x, {.threshold = 1e9}); },
                              [](const Tensor& x) { return -logsigmoid(-x); }};
  for (const char* kernels : {"auto", "vendor"}) {
    gpu::set_kernels(kernels);
    for (const Activation& ramp : ramps) {
      INFO(std::string(kernels), " ", &ramp - ramps);
      CHECK_VALUES(ramp(tensor({1000.0, not_a_number})), {1000, not_a_number});
      CHECK_VALUES(slope_at({-1000, 1000}, ramp), {0, 1});
    }
  }
}

DEVICE_TEST("logsigmoid has its second derivative at 0") {
  const Tensor x = tensor({0.0}, {.requires_grad = true});
  const Tensor slope = autograd::grad({logsigmoid(x)}, {x}, {.create_graph = true})[0];
  CHECK_VALUES(autograd::grad({slope}, {x})[0], {-0.25});
}

DEVICE_TEST("inplace writes into the input") {
  const Tensor x = tensor({-1.0, 7.0});
  CHECK(relu6(x, {.inplace = true}).is_same(x));
  CHECK_VALUES(x, {0, 6});
  CHECK_REFUSES(elu(x.requires_grad_(), {.inplace = true}), "elu", "leaf");
}

DEVICE_TEST("activations under Autocast") {
  const Tensor x = ones({2}, {.dtype = bfloat16});
  const Autocast autocast;
  CHECK(gelu(x).dtype() == bfloat16);
  CHECK(softplus(x).dtype() == float32);
  CHECK(prelu(x, ones({1})).dtype() == bfloat16);
}

DEVICE_TEST("activations refuse bad arguments") {
  const Tensor x = ones({2, 3});
  CHECK_REFUSES(elu(x.to(int64)), "elu", "int64");
  CHECK_REFUSES(silu(Tensor()), "silu", "input");
  CHECK_REFUSES(celu(x, {.alpha = 0}), "celu", "alpha");
  CHECK_REFUSES(gelu(x, {.approximate = "fast"}), "gelu", "fast", "tanh");
  CHECK_REFUSES(glu(x), "glu", "[2, 3]", "even");
  CHECK_REFUSES(hardtanh(x, {.min_val = 2}), "hardtanh", "min_val");
  CHECK_REFUSES(softshrink(x, {.lambd = -1}), "softshrink", "lambd");
  CHECK_REFUSES(prelu(x, ones({2})), "prelu", "[2]", "3 channels");
  CHECK_REFUSES(prelu(x, ones({3}, {.dtype = float64})), "prelu", "float64");
  CHECK_REFUSES(nn::PReLU({.num_parameters = 0}), "PReLU", "num_parameters");
}

DEVICE_TEST("the activations that PyTorch defines for integers take them") {
  for (const DType dtype : {int8, int32, int64}) {
    const Tensor x = tensor({-3, 0, 2, 9}, {.dtype = dtype});
    CHECK((relu6(x).dtype() == dtype && hardtanh(x).dtype() == dtype && threshold(x, 1, 5).dtype() == dtype));
    CHECK_VALUES(relu6(x), {0, 0, 2, 6}, 0);
    CHECK_VALUES(hardtanh(x.clone(), {.min_val = -1.5, .max_val = 1e30, .inplace = true}), {-1, 0, 2, 9}, 0);
    CHECK_VALUES(threshold(x, 2.5, -7), {-7, -7, -7, 9}, 0);
    CHECK((softsign(x).dtype() == float32 && tanhshrink(x).dtype() == float32));
    CHECK_VALUES(softsign(x), {-0.75, 0, 2.0 / 3, 0.9});
    CHECK_CLOSE(tanhshrink(x), tanhshrink(x.to(float32)));
  }
  const Tensor large = tensor({(int64_t{1} << 60) + 1});
  CHECK(equal(threshold(large, 0x1p60, 0), large));
  CHECK_REFUSES(threshold(ones({1}, {.dtype = uint8}), 0, 300), "threshold", "uint8");
  CHECK_REFUSES(hardtanh(ones({1}, {.dtype = int8}), {.min_val = 200, .max_val = 300}), "hardtanh", "int8");
  CHECK_REFUSES(relu6(tensor({true})), "relu6", "bool");
}

DEVICE_TEST("activation modules call their functions and print their settings") {
  const Tensor x = tensor({{-2.0, 1.0}});
  CHECK_VALUES(nn::ReLU()(x), {0, 1});
  CHECK_VALUES(nn::LeakyReLU({.negative_slope = 0.5})(x), {-1, 1});
  CHECK_VALUES(nn::Threshold(0, 3)(x), {3, 1});
  CHECK_CLOSE(nn::Tanh()(x), tanh(x));
  CHECK_CLOSE(nn::GELU({.approximate = "tanh"})(x), gelu(x, {.approximate = "tanh"}), 0);
  CHECK_CLOSE(nn::LogSoftmax(1)(x), log_softmax(x, 1));
  CHECK_CLOSE(nn::Softmax({0, 1})(x), softmax(x, 1));

  const nn::PReLU learned({.num_parameters = 2});
  learned(x).sum().backward();
  CHECK_VALUES(learned.state_dict().at("weight"), {0.25, 0.25});
  CHECK_VALUES(learned.weight.grad(), {-2, 0});

  CHECK_EQ(to_string(nn::ReLU({.inplace = true})), "ReLU(inplace=True)");
  CHECK_EQ(to_string(nn::ELU()), "ELU(alpha=1.0)");
  CHECK_EQ(to_string(nn::Softmax(-1)), "Softmax(dim=-1)");
}
