// reel's own products and convolutions, with generated stores. Without a GPU they are only compiled.
#include "compiler/programs.h"
#include "random.h"
#include "reel/compiler/select/select.h"
#include "reel/ops/linear/rewrites.h"
#include "support/deterministic.h"

using namespace reel;
using namespace reel::testing;

namespace {

/// Elementwise work on `y`, which has its channels in dimension 1.
Results random_region(unsigned choice, const Tensor& y, const Tensor& side, const Tensor& per_column) {
  switch (choice % 6) {
    case 0:
      return {silu(y) * side};
    case 1:
      return {y, gelu(y)};
    case 2:
      return {(y * per_column + 0.5).relu()};
    case 3:
      return {y * side.tanh(), y - side};
    case 4:
      return {cat({side, y.sin()}, 1)};
    default:
      return {y.to(float32) + side};
  }
}

using Core = std::function<Tensor(const Results&)>;

/// `core(operands)` and a region, on `kernel` and against float64.
void check_fused(const char* kernel, unsigned choice, const Core& core, const Results& operands) {
  const Tensor side = randn_like(core(operands));
  Shape columns(side.shape().size(), 1);
  columns[1] = side.size(1);
  const Tensor per_column = randn(columns, {.dtype = side.dtype()});
  const auto body = [&] { return random_region(choice, core(operands), side, per_column); };

  if (!default_device().is_cuda()) {
    CHECK(count_builds(kernel, program_for_gpu(body)) == 1);
    return;
  }
  const detail::PreferredKernel preferred(kernel);
  auto step = capture(body);
  Results got;
  for (int call = 0; call < 5; ++call) got = step();
  CHECK(preferred.choices > 0);
  Results wide;
  for (const Tensor& operand : operands) wide.push_back(operand.defined() ? operand.to(float64) : operand);
  const Results want = random_region(choice, core(wide), side.to(float64), per_column.to(float64));
  for (size_t i = 0; i < want.size(); ++i) {
    CHECK_CLOSE(got[i], want[i], side.dtype() == bfloat16 ? 1e-2 : 2e-3);
    CHECK((got[i] - want[i]).abs().max().item<double>() < 0.25);
  }
}

/// The CPU multiplies half types in float32, so only there the launches of float32 are those of a GPU.
DType dtype_for(unsigned seed) {
  return default_device().is_cuda() ? std::array{bfloat16, float16, float32}[seed % 3] : float32;
}

}  // namespace

DEVICE_TEST("random programs: products with stores run on tiles") {
  if (!REEL_WITH_CUDA || (default_device().is_cuda() && gpu::properties().major != 9)) return;
  gpu::allow_tf32(true);
  for (unsigned seed = 0; seed < (default_device().is_cuda() ? 24U : 2U); ++seed) {
    if (!is_mine(seed)) continue;
    Random random{std::mt19937(seed)};
    const int64_t n = 8 * random.between(3, 70);
    const int64_t m = (1 << 18) / n + random.between(64, seed % 2 == 0 ? 300 : 40'000);
    const int64_t k = 8 * random.between(1, default_device().is_cuda() ? 80 : 2);
    INFO("seed ", seed, ": ", m, " x ", n, " x ", k);
    const DType dtype = dtype_for(seed / 2);
    const Tensor weight = seed % 4 < 2 ? scaled_noise({n, k}, dtype, k) : scaled_noise({k, n}, dtype, k).t();
    check_fused("tiles", seed + seed / 6, [](const Results& x) { return linear(x[0], x[1], x[2]); },
                {scaled_noise({m, k}, dtype), weight, seed % 5 < 3 ? scaled_noise({n}, dtype) : Tensor()});
  }
}

GPU_TEST("random programs: deep products store one tile during the next") {
  const Deterministic untimed;  // That takes the widest tile.
  for (unsigned seed = 0; gpu::properties().major == 9 && seed < 6; ++seed) {
    if (!is_mine(seed)) continue;
    Random random{std::mt19937(seed)};
    const int64_t n = 256 * random.between(1, 10) - 8 * random.between(0, 3);
    const int64_t m = (9 << 20) / n + random.between(0, 300);
    const int64_t k = 8 * random.between(128, 200);
    INFO("seed ", seed, ": ", m, " x ", n, " x ", k);
    const DType dtype = seed % 3 == 0 ? float16 : bfloat16;
    const Tensor weight = seed % 2 == 0 ? scaled_noise({n, k}, dtype, k) : scaled_noise({k, n}, dtype, k).t();
    check_fused("tiles", seed, [](const Results& x) { return linear(x[0], x[1], x[2]); },
                {scaled_noise({m, k}, dtype), weight, seed < 3 ? scaled_noise({n}, dtype) : Tensor()});
  }
}

GPU_TEST("dropout in a product's store draws what it draws alone") {
  if (gpu::properties().major != 9) return;
  const Tensor x = scaled_noise({1100, 64}, bfloat16);
  const Tensor weight = scaled_noise({264, 64}, bfloat16, 64);
  const auto body = [&] { return dropout(linear(x, weight)); };
  const detail::PreferredKernel preferred("tiles");
  auto step = capture(body);
  for (int call = 0; call < 4; ++call) {
    manual_seed(call);
    const Tensor want = body();
    manual_seed(call);
    CHECK_CLOSE(step(), want, 1e-2);
  }
  CHECK(preferred.choices > 0);
}

TEST_CASE("deep products compile") {
  const char* text = R"(
    gemm(write %y:bfloat16[512, 512], read %x:bfloat16[512, 2048], read %w:bfloat16[2048, 512], none, none)
      store 0 { %z:bfloat16 = mul(result, %gate:bfloat16) }
    return)";
  if (REEL_WITH_CUDA) CHECK(count_builds("tiles", parse_program(text, test_cores(), Device::cuda())) == 1);
}

DEVICE_TEST("random programs: products of few rows take stores") {
  for (unsigned seed = 0; REEL_WITH_CUDA && seed < (default_device().is_cuda() ? 12U : 2U); ++seed) {
    if (!is_mine(seed)) continue;
    Random random{std::mt19937(seed)};
    const int64_t k = 8 * random.between(32, seed % 2 == 0 ? 200 : 2000);
    const int64_t n = (1 << 18) / k + random.between(1, 999);
    INFO("seed ", seed, ": ", n, " x ", k);
    const DType dtype = dtype_for(seed);
    check_fused("few rows", seed + seed / 6, [](const Results& x) { return linear(x[0], x[1], x[2]); },
                {scaled_noise({1 + seed % 4, k}, dtype), scaled_noise({n, k}, dtype, k),
                 seed % 5 < 3 ? scaled_noise({n}, dtype) : Tensor()});
  }
}

DEVICE_TEST("random programs: sums of products run on tiles") {
  if (!REEL_WITH_CUDA || (default_device().is_cuda() && gpu::properties().major != 9)) return;
  gpu::allow_tf32(true);
  for (unsigned seed = 0; seed < (default_device().is_cuda() ? 12U : 1U); ++seed) {
    if (!is_mine(seed)) continue;
    Random random{std::mt19937(seed)};
    const int64_t n = 8 * random.between(20, 70);
    const int64_t m = (1 << 18) / n + random.between(64, seed % 2 == 0 ? 300 : 9000);
    const DType dtype = dtype_for(seed / 2);
    const bool has_column_lines = dtype != float32 && seed % 4 >= 2;
    Results operands{scaled_noise({n}, dtype)};
    for (unsigned term = 0; term < 2 + seed % 5; ++term) {
      const int64_t k = 8 * random.between(1, term % 2 == 0 ? 60 : 2);
      operands.push_back(scaled_noise({m, k}, dtype));
      operands.push_back(has_column_lines ? scaled_noise({k, n}, dtype, 6 * k).t()
                                          : scaled_noise({n, k}, dtype, 6 * k));
    }
    INFO("seed ", seed, ": ", m, " x ", n);
    const auto add_up = [](const Results& x) {
      Tensor total = linear(x[1], x[2], x[0]);
      for (size_t i = 3; i < x.size(); i += 2) total = total + linear(x[i], x[i + 1]) * 0.75;
      return total;
    };
    check_fused("tiles", seed, add_up, operands);
  }
}

GPU_TEST("random programs: thin products take stores") {
  for (unsigned seed = 0; gpu::properties().major >= 8 && seed < 16; ++seed) {
    if (!is_mine(seed)) continue;
    Random random{std::mt19937(seed)};
    const bool has_column_lines = seed % 2 == 0;
    const int64_t n = has_column_lines ? random.between(1, 32) : 2 * random.between(1, 16);
    const int64_t k = 8 * random.between(1, seed % 4 < 2 ? 20 : 700);
    const int64_t m = (1 << 19) / k + random.between(256, 999);
    INFO("seed ", seed, ": ", m, " x ", n, " x ", k);
    const DType dtype = seed % 3 == 0 ? float16 : bfloat16;
    check_fused("thin", seed + seed / 6, [](const Results& x) { return linear(x[0], x[1], x[2]); },
                {scaled_noise({m, k}, dtype),
                 has_column_lines ? scaled_noise({n, k}, dtype, k) : scaled_noise({k, n}, dtype, k).t(),
                 seed % 5 < 3 ? scaled_noise({n}, dtype) : Tensor()});
  }
}

GPU_TEST("random programs: narrow networks run as chains") {
  for (unsigned seed = 0; gpu::properties().major >= 8 && seed < 16; ++seed) {
    if (!is_mine(seed)) continue;
    Random random{std::mt19937(seed)};
    const DType dtype = seed % 3 == 0 ? float16 : bfloat16;
    const bool trains = seed % 4 != 3;
    Results operands{scaled_noise({random.between(16'384, 50'000), random.between(2, 100)}, dtype)};
    for (int64_t layer = 0, width = operands[0].size(1); layer < 2 + seed % 3; ++layer) {
      const bool is_ragged = seed >= 12 && layer == 1 + seed % 3;
      const int64_t next =
          is_ragged ? random.between(1, seed % 2 == 0 ? 7 : 60) : 8 * random.between(2, seed % 2 == 0 ? 8 : 16);
      operands.push_back(scaled_noise({next, width}, dtype, width).requires_grad_(trains));
      operands.push_back(scaled_noise({next}, dtype, 16).requires_grad_(trains));
      width = next;
    }
    INFO("seed ", seed);
    const auto network = [&](const Results& x) {
      Tensor y = x[0];
      for (size_t i = 1; i < x.size(); i += 2) {
        y = linear(y, x[i], x[i + 1]);
        y = seed % 3 == 0 ? y.tanh() : (seed % 3 == 1 ? y.relu() : silu(y));
      }
      Results results = trains ? autograd::grad({(y * y).sum() / 64}, Results(x.begin() + 1, x.end())) : Results();
      results.push_back(y.detach());
      return results;
    };
    Results wide;
    for (const Tensor& x : operands) wide.push_back(x.detach().to(float64).requires_grad_(x.requires_grad()));
    // Rounding decides on which side of ReLU's kink some elements fall, so its reference must round alike.
    const Results want = network(seed % 3 == 1 && trains ? operands : wide);
    for (const char* kernel : {"chain", "in turn"}) {
      const detail::PreferredKernel preferred(kernel);
      auto step = capture([&] { return network(operands); });
      Results got;
      for (int call = 0; call < 4; ++call) got = step();
      CHECK(preferred.choices > 0);
      for (size_t i = 0; i < want.size(); ++i) CHECK_CLOSE(got[i], want[i], dtype == bfloat16 ? 2e-2 : 3e-3);
    }
  }
}

GPU_TEST("random programs: messages and adapters are rewritten, at changing sizes") {
  gpu::allow_tf32(false);
  for (unsigned seed = 0; seed < 4; ++seed) {
    if (!is_mine(seed)) continue;
    Random random{std::mt19937(seed)};
    const bool has_adapter = seed >= 2;
    const int64_t width = has_adapter ? 512 : 4 * random.between(8, 20);
    const DType dtype = has_adapter ? bfloat16 : float32;
    const Results weights = has_adapter
                                ? Results{scaled_noise({width, width}, dtype, width),
                                          scaled_noise({16, width}, dtype, width), scaled_noise({width, 16}, dtype, 16)}
                                : Results{scaled_noise({width, 2 * width}, dtype, width),
                                          scaled_noise({width, width}, dtype, width), scaled_noise({width}, dtype)};
    const auto layer = [&](const Results& w, const Tensor& input, const Tensor& from, const Tensor& to) {
      Results leaves{input, w[1], w[2]};
      for (Tensor& leaf : leaves) leaf = leaf.detach().requires_grad_();
      const Tensor& x = leaves[0];
      const Tensor y = has_adapter
                           ? linear(x, w[0]) + linear(linear(x, leaves[1]), leaves[2]) * 0.75
                           : zeros_like(x).index_add_(
                                 0, to,
                                 linear(linear(cat({x.index_select(0, from), x.index_select(0, to)}, 1), w[0]).tanh(),
                                        leaves[1], leaves[2]));
      Results results = autograd::grad({(y * y).sum()}, leaves);
      results.push_back(y.detach());
      return results;
    };
    auto step =
        capture([&](const Tensor& x, const Tensor& from, const Tensor& to) { return layer(weights, x, from, to); });
    Results wide;
    for (const Tensor& weight : weights) wide.push_back(weight.to(float64));
    for (int call = 0; call < 6; ++call) {
      const int64_t rows = random.between(4200, 5800);
      INFO("seed ", seed, ": ", rows, " x ", width);
      const Tensor x = scaled_noise({rows, width}, dtype);
      const Tensor from = randint(0, rows, {random.between(30'000, 40'000)});
      const Tensor to = (rand({from.numel()}).pow(3) * (rows - 1)).to(int64);  // Some rows overflow their lists.
      const Results got = step(x, from, to);
      const Results want = layer(wide, x.to(float64), from, to);
      for (size_t i = 0; i < want.size(); ++i) CHECK_CLOSE(got[i], want[i], has_adapter ? 1e-2 : 1e-4);
    }
    CHECK(step.replays() > 0);
    CHECK(compilations_of(step) == 1);
    CHECK(step.describe().find(has_adapter ? (gpu::properties().major == 9 ? "gemm_sum" : "gemm") : "bias") !=
          std::string::npos);
  }
}

TEST_CASE("chains compile") {
  if (!REEL_WITH_CUDA) return;
  detail::Program program = parse_program(R"(
    gemm(internal bfloat16[20000, 64], read %x:bfloat16[20000, 51]{56, 1}, read %v:bfloat16[51, 64]{1, 51}, read %b:bfloat16[64], none)
      store 0 {
        %h:bfloat16 = relu(result)
        %m:bits = le(result, 0:float32)
      }
    gemm(internal bfloat16[20000, 40], read %h:bfloat16[20000, 64], read %w:bfloat16[64, 40], none, none)
      store 0 reduce [0] {
        t = mul(result, %s:bfloat16)
        %y:bfloat16 = t
        row %z:float32{0, 1} = sum_of(t)
      }
    gemm(write %o:bfloat16[20000, 3], read %y:bfloat16[20000, 40], read %u:bfloat16[40, 3], none, none)
    return)",
                                          test_cores(), Device::cuda());
  chain_products(program);
  CHECK(program.nodes.size() == 1);
  CHECK(count_builds("chain", program) == 1);
}

TEST_CASE("thin products compile") {
  for (const char* b : {"[2048, 20]", "[2048, 20]{1, 2048}"}) {
    if (!REEL_WITH_CUDA) return;
    const std::string text = fmt::format(
        "gemm(write %y:bfloat16[512, 20], read %x:bfloat16[512, 2048], read %w:bfloat16{}, none, none)\nreturn", b);
    CHECK(count_builds("thin", parse_program(text, test_cores(), Device::cuda())) == 1);
  }
}

TEST_CASE("small products compile") {
  if (!REEL_WITH_CUDA) return;
  const detail::Program program = parse_program(R"(
    gemm(internal bfloat16[64, 30], read %x:bfloat16[64, 200], read %v:bfloat16[200, 30], read %b:bfloat16[30], none)
      store 0 { %h:bfloat16 = relu(result) }
    gemm(write %g:float32[301, 200], read %d:bfloat16[301, 64]{1, 301}, read %x:bfloat16[64, 200], none, write %s:float32[301])
    return)",
                                                test_cores(), Device::cuda());
  CHECK(count_builds("small", program) == 2);
}

GPU_TEST("random programs: convolutions and their data gradients run on tiles") {
  gpu::allow_tf32(true);
  for (unsigned seed = 0; gpu::properties().major == 9 && seed < 32; ++seed) {
    if (!is_mine(seed)) continue;
    Random random{std::mt19937(seed)};
    const bool is_wide = seed >= 28;
    const bool has_phases = seed >= 16 && !is_wide;
    const bool is_transposed = seed % 2 == 1 || has_phases;
    const Shape taps{random.between(1, 3), random.between(2, 4)};
    const int64_t in = is_wide ? 512 : 8 * random.between(4, 30);
    const int64_t out = is_wide ? 256 : 8 * random.between(2, 40);
    Shape stride{is_transposed ? 1 : random.between(1, 2), is_transposed ? 1 : random.between(1, 3)};
    const Shape padding{random.between(0, 2), random.between(0, 1)};
    Shape dilation{random.between(1, 2), random.between(1, 2)};
    Shape extra{0, 0};
    if (has_phases) {
      stride = {random.between(1, 3), random.between(2, 3)};
      dilation = {1, 1};
      for (const int d : {0, 1}) extra[d] = (2 * padding[d] + 6 - taps[d]) % stride[d];
    }
    const int64_t products = int64_t{1} << (is_wide ? 33 : 30);
    const int64_t batch = 1 + products / (in * out * taps.numel() * 120 / (has_phases ? 1 : stride.numel()));
    INFO("seed ", seed, ": ", batch, " x ", in, " -> ", out);
    const DType dtype = is_wide ? bfloat16 : dtype_for(seed / 2);
    const Shape filters{is_transposed ? in : out, is_transposed ? out : in, taps[0], taps[1]};
    const auto convolve = [&](const Results& x) {
      return is_transposed ? conv_transpose2d(
                                 x[0], x[1], x[2],
                                 {.stride = stride, .padding = padding, .output_padding = extra, .dilation = dilation})
                           : conv2d(x[0], x[1], x[2], {.stride = stride, .padding = padding, .dilation = dilation});
    };
    check_fused(
        "tiles", seed / 2, convolve,
        {scaled_noise({batch, in, random.between(17, 20), random.between(19, 22)}, dtype).contiguous(channels_last),
         scaled_noise(filters, dtype, in * taps.numel()).contiguous(channels_last),
         seed % 3 == 0 ? Tensor() : scaled_noise({out}, dtype)});
  }
}
