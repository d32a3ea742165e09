#include "capture/replays.h"
#include "io/scratch.h"
#include "reel/ops/linear/quantized.h"

using namespace reel;
using namespace reel::testing;

namespace {

nn::Sequential network() { return {nn::Linear(64, 96), nn::ReLU(), nn::Linear(96, 40)}; }

/// The weight, decoded as the manual describes its buffers.
Tensor decoded(const nn::Linear& layer, const nn::QuantizeOptions& options) {
  const StateDict state = layer.state_dict();
  Tensor codes = state.at("weight_codes").to(float32);
  if (options.bits == 4) {
    const Tensor blocks = codes.view({layer.out_features, -1, 16});
    codes = cat({remainder(blocks, 16), (blocks / 16).floor()}, 2);
  }
  const Tensor steps = codes.view({layer.out_features, -1, options.group_size}) - (1 << (options.bits - 1));
  return (steps * state.at("weight_scales").unsqueeze(2)).flatten(1).narrow(1, 0, layer.in_features);
}

}  // namespace

DEVICE_TEST("each quantized weight is within a step of its value") {
  for (const nn::QuantizeOptions& options : {nn::QuantizeOptions{8, 32}, {4, 32}, {4, 64}}) {
    nn::Linear layer(100, 7, {.fan_in_fan_out = options.group_size == 64});
    const Tensor given = randn({7, 100}) * logspace(-12, 12, 7).unsqueeze(1);
    given[3].zero_();
    layer.weight.detach().copy_(layer.fan_in_fan_out ? given.t() : given);
    nn::quantize(layer, options);
    CHECK_FALSE(layer.weight.defined());
    CHECK_EQ(layer.state_dict().at("weight_codes").shape(), Shape{7, 16 * options.bits});

    const Tensor weight = decoded(layer, options);
    const Tensor step = given.abs().amax(1, {.keepdim = true}) / (1 << (options.bits - 1));
    CHECK(((weight - given).abs() <= 1.5 * step).all().item<bool>());
    CHECK(((weight - given).abs().mean(1, {.keepdim = true}) <= 0.3 * step).all().item<bool>());
    nn::dequantize(layer);
    CHECK(equal(layer.fan_in_fan_out ? layer.weight.t() : layer.weight, weight));
    CHECK_EQ(layer.state_dict().size(), 2);
  }
}

DEVICE_TEST("a quantized layer computes with the decoded weight") {
  struct Case {
    Shape input;
    int64_t outputs;
    nn::QuantizeOptions options;
    DType dtype;
  };
  for (const auto& [shape, outputs, options, dtype] : {Case{{1, 2048}, 67, {4, 32}, bfloat16},
                                                       {{2, 9000}, 19, {4, 128}, float16},
                                                       {{7, 1100}, 40, {4, 64}, bfloat16},
                                                       {{3, 70}, 16, {8, 32}, bfloat16},
                                                       {{7, 70}, 33, {4, 64}, float32},
                                                       {{2, 8, 1056}, 5, {8, 96}, float16},
                                                       {{8352}, 1, {8, 32}, float32},
                                                       {{3, 9000}, 10, {4, 128}, float32},
                                                       {{17, 70}, 33, {4, 32}, bfloat16},
                                                       {{2, 64}, 8, {8, 32}, float64}}) {
    CAPTURE(shape);
    nn::Linear layer(shape.back(), outputs);
    layer.to(dtype);
    nn::quantize(layer, options);
    const Tensor x = randn(shape, {.dtype = dtype}).requires_grad_();
    const Tensor wanted = linear(x.to(float64), decoded(layer, options).to(float64), layer.bias.to(float64));
    const Tensor gradient = randn_like(wanted).to(dtype);
    const Results exact = with_gradients(wanted, {x, layer.bias}, gradient.to(float64));
    OverrunCheck overruns;
    const Results got = with_gradients(layer(x), {x, layer.bias}, gradient);
    CHECK(overruns.faults.empty());
    CHECK_EQ(got[2].dtype(), dtype);
    for (size_t i = 0; i < 3; ++i) CHECK_CLOSE(got[i], exact[i], element_size(dtype) == 2 ? 8e-3 : 1e-5);
  }
}

DEVICE_TEST("a few rows read the packed weight, and capture fuses what follows") {
  nn::Sequential model = network();
  nn::quantize(model, {.bits = 4});
  const Tensor x = randn({2, 64});
  const NoGrad no_grad;
  const detail::Program program = replayed([&] { return Results{model(x) + x.narrow(1, 0, 40)}; }, 1e-5);
  CHECK_EQ(program.nodes.size(), 2);
  CHECK_EQ(stores_of<detail::QuantizedProduct>(program), 2);
  CHECK_EQ(model(zeros({0, 64})).shape(), Shape{0, 40});
  CHECK_CLOSE(model(cat({x, x}, 1).narrow(1, 1, 64)), model(x.roll({-1}, {1})));
}

DEVICE_TEST("a quantized model saves, loads and converts") {
  const Scratch scratch;
  nn::Sequential model = network();
  nn::quantize(model, {.bits = 4, .targets = {"2"}});
  CHECK_FALSE(nn::quantize_options(*model.get_submodule("0").as<nn::Linear>()));
  CHECK_NE(to_string(model).find("bits=4, group_size=32"), std::string::npos);
  io::save(scratch.path("model.safetensors"), model.state_dict());

  nn::Sequential other = network();
  CHECK_REFUSES(io::load_into(scratch.path("model.safetensors"), other), "2.weight_codes");
  nn::quantize(other, {.bits = 8, .targets = {"2"}});
  CHECK_REFUSES(io::load_into(scratch.path("model.safetensors"), other), "2.weight_codes");
  nn::dequantize(other);
  nn::quantize(other, {.bits = 4, .targets = {"2"}});
  io::load_into(scratch.path("model.safetensors"), other);
  const Tensor x = randn({3, 64});
  CHECK_CLOSE(other(x), model(x), 0);

  other.to(float16);
  CHECK_EQ(other.state_dict().at("2.weight_scales").dtype(), bfloat16);
  nn::dequantize(other);
  CHECK_CLOSE(other(x.to(float16)), model(x), 2e-3);
}

DEVICE_TEST("adapters train on a quantized model, and merge once it is dequantized") {
  nn::Sequential model = network();
  nn::quantize(model, {.bits = 4});
  nn::add_lora(model, {.rank = 16, .alpha = 16});
  optim::Adam optimizer(model.parameters(), {.lr = 1e-2});
  const Tensor x = randn({24, 64});
  const Tensor y = randn({24, 40});
  auto step = capture([&] {
    optimizer.zero_grad();
    const Tensor loss = mse_loss(model(x), y);
    loss.backward();
    optimizer.step();
    return loss;
  });
  const auto first = step().item<double>();
  for (int i = 0; i < 60; ++i) (void)step();
  CHECK_LT(step().item<double>(), first / 4);

  const Tensor adapted = model(x);
  CHECK_REFUSES(nn::merge_lora(model), "dequantize");
  nn::dequantize(model);
  nn::merge_lora(model);
  CHECK_CLOSE(model(x), adapted);
}

TEST_CASE("quantize refuses bad arguments, and then changes nothing") {
  nn::Sequential model = network();
  CHECK_REFUSES(nn::quantize(model, {.bits = 3}), "8 or 4");
  CHECK_REFUSES(nn::quantize(model, {.group_size = 48}), "multiple of 32");
  CHECK_REFUSES(nn::quantize(model, {.group_size = 0}), "multiple of 32");
  CHECK_REFUSES(nn::quantize(model, {.targets = {"0", "1"}}), "quantize", "\"1\" names no Linear");
  CHECK_REFUSES(nn::dequantize(model), "no quantized layer");
  nn::quantize(model, {.targets = {"2"}});
  CHECK_REFUSES(nn::quantize(model), "\"2\" is quantized already");
  CHECK(model.state_dict().contains("0.weight"));
  auto& layer = *model.get_submodule("2").as<nn::Linear>();
  CHECK_REFUSES(layer(ones({2, 95})), "[2, 95]", "96");
  CHECK_REFUSES(layer(ones({96}, {.dtype = int64})), "int64");
  CHECK_REFUSES(layer.reset_parameters(), "dequantize");
}

#if REEL_WITH_CUDA
TEST_CASE("the quantized kernels compile, with or without a GPU") {
  using namespace detail;
  for (const auto& [bits, rows, outputs] : {std::array<int64_t, 3>{4, 1, 1}, {8, 7, 9}}) {
    const QuantizedWeight weight = quantized(ones({outputs, 2048 * rows}), bits, 64);
    const Tensor x = ones({rows, weight.columns}, {.dtype = bfloat16});
    const Tensor y = ones({rows, outputs}, {.dtype = bfloat16});
    const std::array operands{writes(y), reads(x), reads(weight.codes), reads(weight.scales), Operand()};
    CHECK_EQ(compile_for_gpu(QuantizedProduct(), operands), 1);
  }
  nn::Linear layer(64, 8);
  const CompileCheck compiles;
  nn::quantize(layer, {.bits = 4});
  layer(ones({2, 64}).requires_grad_()).sum().backward();
}
#endif
