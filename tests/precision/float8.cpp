#include "reel/ops/linear/float8.h"

#include <cmath>

#include "capture/replays.h"
#include "io/scratch.h"

using namespace reel;
using namespace reel::testing;

namespace {

constexpr AutocastOptions all_float8{.float8 = true, .float8_min_width = 0};

/// The finite values that are not negative, in the order of their codes, from the format's definition.
std::vector<double> values_of(DType dtype) {
  const int mantissas = dtype == float8_e4m3fn ? 8 : 4;
  const int bias = dtype == float8_e4m3fn ? 7 : 15;
  std::vector<double> values;
  for (int code = 0; code < (dtype == float8_e4m3fn ? 127 : 124); ++code) {
    const int exponent = code / mantissas;
    values.push_back(
        std::ldexp((exponent > 0 ? 1 : 0) + 1.0 * (code % mantissas) / mantissas, std::max(exponent, 1) - bias));
  }
  return values;
}

Tensor rounded(const Tensor& x, DType dtype) { return x.to(dtype).to(float32); }

/// What a matrix stands for in a product that sums along its rows, and in one that sums down its columns.
std::pair<Tensor, Tensor> as_multiplied(const Tensor& matrix, DType dtype) {
  const Tensor x = matrix.detach().to(float32);
  const Tensor wanted = x.abs().amax(1, {.keepdim = true}).to(float64) / values_of(dtype).back();
  const Tensor scales = exp2((wanted.log2() - 1e-12).ceil()).to(float32);
  const Tensor rows = rounded(x / scales, dtype) * scales;
  return {rows, rounded(rows / scales.max(), dtype) * scales.max()};
}

Tensor float8_result(const Tensor& x, const Tensor& weight, const Tensor& bias = {}) {
  const Autocast autocast(bfloat16, all_float8);
  return linear(x, weight, bias);
}

int64_t launches_named(const LaunchLog& log, std::string_view name) {
  return std::ranges::count(log.entries, name, &LaunchLog::Entry::name);
}

}  // namespace

DEVICE_TEST("float8 holds each of its values, and rounds halves to even") {
  for (const DType dtype : {float8_e4m3fn, float8_e5m2}) {
    const std::vector<double> values = values_of(dtype);
    std::vector<double> given;
    std::vector<double> wanted;
    for (size_t code = 0; code + 1 < values.size(); ++code) {
      const double middle = (values[code] + values[code + 1]) / 2;
      given.insert(given.end(),
                   {values[code], middle * (1 - 0x1p-20), middle, middle * (1 + 0x1p-20), values[code + 1]});
      wanted.insert(wanted.end(),
                    {values[code], values[code], values[code + code % 2], values[code + 1], values[code + 1]});
    }
    CHECK_VALUES(rounded(tensor(given), dtype), wanted, 0);
    CHECK_VALUES(-rounded(-tensor(given), dtype), wanted, 0);
    CHECK_VALUES(tensor(given, {.dtype = dtype}), wanted, 0);
    (void)replayed([x = tensor(given), dtype] { return Results{rounded(-x, dtype) * 3}; }, 0);
  }
}

DEVICE_TEST("float8 overflows as in PyTorch") {
  const Tensor x = tensor(std::vector<double>{465, 61439, 61440, -1e30, INFINITY, NAN, 1e-40});
  CHECK_VALUES(rounded(x, float8_e4m3fn), {448, 448, 448, -448, 448, NAN, 0}, 0);
  CHECK_VALUES(rounded(x, float8_e5m2), {448, 57344, INFINITY, -INFINITY, INFINITY, NAN, 0}, 0);
}

DEVICE_TEST("float8 tensors move, compare and promote, and layers refuse them") {
  const Tensor x = tensor({{0.3, 2.0}, {-5.0, 96.0}}).to(float8_e4m3fn);
  CHECK_EQ(x.nbytes(), 4);
  CHECK_VALUES(cat({x.t().contiguous(), x[tensor({1})]}), {0.3125, -5, 2, 96, -5, 96}, 0);
  CHECK_VALUES(x == 0.3, {1, 0, 0, 0});
  CHECK_EQ(x[{1, 0}].item<double>(), -5);
  const Tensor large = tensor(std::vector<double>{448, NAN, -448, 288, -320}).to(float8_e4m3fn);
  CHECK_VALUES(sort(large).values, {-448, -320, 288, 448, NAN});
  CHECK_VALUES(full_like(x[0], 448), {448, 448});
  CHECK_EQ((x * x.to(bfloat16)).dtype(), bfloat16);
  CHECK_EQ(promote_types(float8_e4m3fn, float8_e5m2), float16);
  CHECK_EQ(from_dlpack(to_dlpack(x)).dtype(), float8_e4m3fn);
  CHECK_REFUSES(matmul(x, x), "matmul", "float8_e4m3fn", "to(float32)");
  CHECK_REFUSES(max_pool1d(x, 2), "float8_e4m3fn");
  CHECK_REFUSES(softmax(x, 0), "float8_e4m3fn");
  CHECK_REFUSES(Autocast(float8_e4m3fn), "bfloat16 or float16");
}

TEST_CASE("float8 in files") {
  const Scratch scratch;
  const StateDict state{{"a", randn({3, 5}).to(float8_e4m3fn).t()}, {"b", randn({7}).to(float8_e5m2)}};
  for (const char* name : {"safetensors", "torch"}) {
    io::save(scratch.path(name), state, {.format = name});
    const StateDict loaded = io::load(scratch.path(name));
    for (const auto& [key, value] : state) {
      CHECK_EQ(loaded.at(key).dtype(), value.dtype());
      CHECK_CLOSE(loaded.at(key), value, 0);
    }
  }
  CHECK_REFUSES(io::save(scratch.path("x.npz"), state), "NumPy has no float8_e4m3fn");
}

DEVICE_TEST("linear in float8 multiplies the rounded operands, whatever their sizes and ranges") {
  for (const Shape& sizes : {Shape{64, 32, 48}, Shape{150, 65, 275}, Shape{1, 1, 1}}) {
    CAPTURE(sizes);
    const auto spread = [](int64_t rows, int64_t columns, double size) {
      return randn({rows, columns}) * exp(2 * randn({rows, 1})) * size;
    };
    const Tensor x = spread(sizes[0], sizes[1], 1e6).requires_grad_();
    const Tensor weight = spread(sizes[2], sizes[1], 1e-3).requires_grad_();
    const Tensor bias = (randn({sizes[2]}) * 1e4).requires_grad_();
    const Tensor gradient = spread(sizes[0], sizes[2], 1e4).to(bfloat16);
    OverrunCheck overruns;
    const Results got = with_gradients(float8_result(x, weight, bias), {x, weight, bias}, gradient);
    CHECK(overruns.faults.empty());

    const auto [x_rows, x_columns] = as_multiplied(x, float8_e4m3fn);
    const Tensor w = as_multiplied(weight, float8_e4m3fn).second;
    const auto [g_rows, g_columns] = as_multiplied(gradient, float8_e5m2);
    // Rounding the operands in any other way would be off by several percent.
    CHECK_EQ(got[3].dtype(), bfloat16);
    CHECK_CLOSE(got[3], x_rows.mm(w.t()) + bias, 8e-3);
    CHECK_CLOSE(got[0], g_rows.mm(w), 4e-3);
    CHECK_CLOSE(got[1], g_columns.t().mm(x_columns), 1e-3);
    CHECK_CLOSE(got[2], gradient.to(float32).sum(0));
    CHECK_CLOSE(got[3], linear(x, weight, bias), 0.1);
  }
}

DEVICE_TEST("linear in float8 takes any layout, keeps zeros and passes NaN on") {
  const Tensor x = randn({32, 3, 5}).permute({2, 1, 0});
  const Tensor weight = randn({32, 16}).t();
  const Tensor flat = float8_result(x.reshape({15, 32}), weight.contiguous());
  CHECK_CLOSE(float8_result(x, weight).view({15, 16}), flat, 0);
  CHECK_CLOSE(float8_result(x[{0, 1}], weight), flat[1], 0);
  CHECK_CLOSE(float8_result(zeros({2, 32}), weight), zeros({2, 16}), 0);
  CHECK_EQ(float8_result(zeros({0, 32}), weight).shape(), Shape{0, 16});
  for (const double bad : {NAN, INFINITY}) {
    const Tensor spoilt = randn({2, 32});
    spoilt[{1, 7}].fill_(bad);
    CHECK_VALUES(float8_result(spoilt, weight).isnan().sum(1), {0, 16});
  }
  CHECK_REFUSES(float8_result(x, weight.t()), "linear", "32 features");
}

DEVICE_TEST("narrow layers stay in the half type") {
  const Tensor x = randn({4, 32});
  const Tensor weight = randn({16, 32});
  const auto with = [&](const AutocastOptions& options) {
    const Autocast autocast(bfloat16, options);
    return linear(x, weight);
  };
  CHECK(equal(with({.float8 = true}), with({})));
  CHECK(equal(with({.float8 = true, .float8_min_width = 17}), with({})));
  CHECK_FALSE(equal(with({.float8 = true, .float8_min_width = 16}), with({})));
  CHECK_EQ(with({.enabled = false, .float8 = true, .float8_min_width = 0}).dtype(), float32);
  CHECK_REFUSES(with({.float8_min_width = -1}), "float8_min_width");
}

DEVICE_TEST("layers share the float8 copies of an input until it changes") {
  const nn::Linear first(32, 16);
  const nn::Linear second(32, 16);
  const Tensor x = randn({16, 32});
  const Autocast autocast(bfloat16, all_float8);
  const LaunchLog log;
  const Tensor before = first(x) + second(x);
  CHECK_EQ(launches_named(log, "float8_cast"), 3);
  CHECK_EQ(launches_named(log, "float8_scale"), 3);
  x.zero_();
  CHECK_CLOSE(first(x), first.bias.to(bfloat16).expand({16, 16}), 0);
  first.weight.detach().zero_();
  CHECK_CLOSE(first(ones_like(x)), first(x), 0);
}

DEVICE_TEST("checkpoint recomputes in float8") {
  nn::Sequential model{nn::Linear(32, 48), nn::GELU(), nn::Linear(48, 16)};
  const Tensor x = randn({16, 32});
  const auto gradients = [&](bool recomputes) {
    const Autocast autocast(bfloat16, all_float8);
    const Tensor y = recomputes ? autograd::checkpoint([&](const Tensor& input) { return model(input); }, x) : model(x);
    return with_gradients(y, model.parameters(), ones_like(y));
  };
  const Results wanted = gradients(false);
  for (size_t i = 0; const Tensor& got : gradients(true)) CHECK_CLOSE(got, wanted[i++], 0);
}

DEVICE_TEST("capture fuses float8's casts and scales into the maps around them") {
  const nn::RMSNorm norm(64);
  const nn::Linear gate(64, 128, {.bias = false});
  const nn::Linear up(64, 128, {.bias = false});
  const nn::Linear down(128, 64, {.bias = false});
  const Tensor x = randn({2, 16, 64});
  const auto block = [&] {
    const Autocast autocast(bfloat16, all_float8);
    const Tensor h = norm(x);
    return x + down(silu(gate(h)) * up(h));
  };
  (void)replayed([&] { return with_gradients(block(), {gate.weight, down.weight, norm.weight}, x); }, 2e-2);

  const NoGrad no_grad;
  const detail::Program program = program_of([&] { return Results{block()}; });
  INFO(to_text(program));
  // Three for each weight, and the three that bfloat16 has too.
  if (default_device().is_cuda()) CHECK_EQ(count_of<detail::Map>(program), 12);
  const auto only_casts_input = [](const detail::Node& node) {
    return node.ops.size() == 1 && std::string_view(node.ops[0]) == "float8_cast" && node.map.shape.size() == 3;
  };
  CHECK(std::ranges::none_of(program.nodes, only_casts_input));
}

DEVICE_TEST("capture casts the gradient of long rows of logits in the loss's kernel") {
  constexpr int64_t classes = 16'400;
  const nn::Linear head(16, classes, {.bias = false});
  const Tensor x = randn({2, 136, 16}).requires_grad_();
  const Tensor labels = randint(0, classes, {272});
  const auto gradients = [&] {
    const Autocast autocast(bfloat16, all_float8);
    return with_gradients(cross_entropy(head(x).flatten(0, 1), labels), {x, head.weight}, full({}, 272.0));
  };
  const detail::Program program = replayed(gradients, 2e-2);
  const auto casts_in_loss = [](const detail::Node& node) {
    const auto has = [&](std::string_view op) { return std::ranges::count(node.ops, op) > 0; };
    return has("cross_entropy_backward") && has("float8_cast");
  };
  CHECK(std::ranges::any_of(program.nodes, casts_in_loss));
}

#if REEL_WITH_CUDA
TEST_CASE("float8's kernels compile, with or without a GPU") {
  using namespace detail;
  for (const DType dtype : {float8_e4m3fn, float8_e5m2}) {
    const Tensor matrix = zeros({16, 16}, {.dtype = dtype});
    const Tensor scales = ones({16, 1});
    const std::array operands{writes(matrix), reads(matrix), reads(scales), reads(scales), Operand()};
    CHECK_EQ(compile_for_gpu(Float8Transposition(), operands), 1);
  }
  const Tensor x = randn({16, 32}).requires_grad_();
  const CompileCheck compiles;
  float8_result(x, randn({16, 32})).sum().backward();
}
#endif
