#include "reel/ops/random/random.h"

#if REEL_WITH_CUDA
#include <curand.h>
#endif

#include <cmath>
#include <numbers>

#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/random/sampler.h"
#include "support/op_table.h"

using namespace reel;
using namespace reel::testing;

namespace {

/// Synchronizes, so that what a kernel has flagged is thrown.
Tensor waited(const Tensor& result) { return result.cpu(); }

/// One of each kind of draw, from seed 5.
std::vector<Tensor> draws() {
  manual_seed(5);
  const Tensor weights = arange(1.0, 13.0).view({2, 6});
  return {rand({1001}),
          rand({1001}, {.dtype = float64}),
          randn({1002}),
          randn({7}).narrow(0, 1, 5).normal_(),
          randint(-5, 5, {1003}),
          randint(INT64_MIN, INT64_MAX, {7}),
          randperm(300),
          empty({999}).bernoulli_({.p = 0.3}),
          multinomial(weights, 1),
          multinomial(weights, 4),
          multinomial(weights, 9, {.replacement = true})};
}

}  // namespace

OP_TABLE("random") {
  return {{"normal_ of a view",
           [](In x) {
             const Tensor y = x[0] * 2;
             y.select(1, 0).normal_();
             y.select(1, 1).uniform_({.from = -1});
             y.select(1, 2).bernoulli_();
             return y + randint(3, {4});
           },
           {real({3, 4})}}};
}

#if REEL_WITH_CUDA
TEST_CASE("philox() gives cuRAND's words") {
  // cuRAND's host generator takes a block from each of 65,536 subsequences in turn, and then advances them all.
  constexpr size_t subsequences = 65536;
  constexpr uint64_t seed = 0x0123456789abcdef;
  std::vector<unsigned> words(2 * 4 * subsequences);
  curandGenerator_t generator = nullptr;
  REQUIRE_EQ(curandCreateGeneratorHost(&generator, CURAND_RNG_PSEUDO_PHILOX4_32_10), CURAND_STATUS_SUCCESS);
  CHECK_EQ(curandSetPseudoRandomGeneratorSeed(generator, seed), CURAND_STATUS_SUCCESS);
  CHECK_EQ(curandGenerate(generator, words.data(), words.size()), CURAND_STATUS_SUCCESS);
  CHECK_EQ(curandDestroyGenerator(generator), CURAND_STATUS_SUCCESS);

  size_t differences = 0;
  for (size_t i = 0; i < words.size(); ++i) {
    const uint64_t offset = 4 * (i / (4 * subsequences));
    differences += words[i] != detail::random_word(seed, offset, static_cast<int64_t>(i % (4 * subsequences)));
  }
  CHECK_EQ(differences, 0);
}
#endif

DEVICE_TEST("rand is the Philox stream, element by element") {
  const Generator generator(11);
  generator.set_state({.seed = 11, .offset = uint64_t{1} << 40});
  const std::vector<float> values = rand({601}, {.generator = generator}).to_vector<float>();
  int differences = 0;
  for (int64_t i = 0; i < 601; ++i) {
    differences += values[i] != detail::unit_interval(detail::random_word(11, uint64_t{1} << 40, i));
  }
  CHECK_EQ(differences, 0);
  CHECK_EQ(generator.get_state().offset, (uint64_t{1} << 40) + 4);
}

DEVICE_TEST("a float64 rand has 53 random bits, of which the first 24 are float32's") {
  const Tensor fine = rand({4, 1000}, {.generator = Generator(2), .dtype = float64});
  CHECK(equal((fine * 0x1p24).floor().to(float32), rand({4, 1000}, {.generator = Generator(2)}) * 0x1p24));
  const Tensor bits = (fine * 0x1p53).to(int64);
  CHECK(equal(bits.to(float64) * 0x1p-53, fine));
  for (int bit = 0; bit < 53; ++bit)
    CHECK(std::abs(bitwise_and(bits, int64_t{1} << bit).ne(0).sum().item<int>() - 2000) < 150);
  const Tensor turned = empty({1000, 4}, {.dtype = float64}).t();
  CHECK_CLOSE(turned.uniform_({.from = 2, .to = 6, .generator = Generator(2)}), 2 + 4 * fine, 1e-15);
  CHECK_FALSE(bernoulli(fine, {.generator = Generator(2)}).any().item<bool>());
}

GPU_TEST("the GPU draws the CPU's very numbers") {
  const LaunchLog log;
  const std::vector<Tensor> on_gpu = draws();
  CHECK(log.took("curand"));
  const DefaultDevice cpu("cpu");
  const std::vector<Tensor> on_cpu = draws();
  for (size_t i = 0; i < on_gpu.size(); ++i) {
    CAPTURE(i);
    CHECK(equal(on_gpu[i].cpu(), on_cpu[i]));
  }
}

DEVICE_TEST("a draw depends on the generator alone, not on strides or dtype") {
  const Tensor plain = randn({2, 3, 4, 5}, {.generator = Generator(3)});
  CHECK(equal(plain, randn({2, 3, 4, 5}, {.generator = Generator(3), .memory_format = channels_last})));
  CHECK(equal(plain, randn_like(plain, {.generator = Generator(3), .dtype = float64})));
  CHECK_EQ(default_generator().get_state().offset, 0);
  CHECK_FALSE(equal(randn({8}), randn({8})));
}

TEST_CASE("the sampler's polynomials agree with the standard library") {
  double worst = 0;
  for (uint64_t word = 0; word < uint64_t{1} << 32; word += word / 64 + 1) {
    const auto radial = static_cast<uint32_t>(word);
    const uint32_t angular = radial * 2654435761U & ~3U;
    const double radius = std::sqrt(-2 * std::log((static_cast<float>(radial >> 1) + 0.5F) * 0x1p-31));
    const double angle = ((static_cast<int32_t>(angular) >> 8) + 0.5) * 0x1p-25 * std::numbers::pi;
    const auto [first, second] = detail::sampler::normal_pair(radial, angular);
    worst = std::max(worst, std::hypot(first - radius * std::cos(angle), second - radius * std::sin(angle)));
  }
  CHECK_LT(worst, 2e-6);
}

DEVICE_TEST("samples follow their distributions") {
  // The tolerances are about five standard errors.
  constexpr int64_t n = 200'000;
  const Tensor z = randn({n}).to(float64);
  CHECK_VALUES(z.mean(), {0}, 0.012);
  CHECK_VALUES(z.var(), {1}, 0.016);
  CHECK_VALUES(z.pow(4).mean(), {3}, 0.04);
  CHECK_VALUES((z < -1).mean({.dtype = float64}), {0.158655}, 0.004);
  CHECK_VALUES(z.view({-1, 2}).prod(1).mean(), {0}, 0.016);

  const Tensor u = empty({n}).uniform_({.from = 2, .to = 4});
  CHECK_VALUES(u.mean() - 3, {0}, 0.007);
  CHECK_VALUES(u.var(), {1.0 / 3}, 0.004);
  CHECK_VALUES(normal(5, 0.5, {n}).sub(5).square().mean(), {0.25}, 0.004);
  CHECK_VALUES(normal(tensor({0.0, 9.0}).expand({n, 2}), tensor({1.0, 0.0})).std(0), {1, 0}, 0.008);
  CHECK_VALUES(bernoulli(tensor({0.0, 0.2, 1.0}).expand({n, 3})).mean(0), {0, 0.2, 1}, 0.005);
  CHECK_VALUES((randint(-1, 2, {n, 1}) == arange(-2, 3)).mean(0, {.dtype = float32}), {0, 1. / 3, 1. / 3, 1. / 3, 0},
               0.008);
  CHECK_VALUES(randint(int64_t{3} << 30, {n}).mean({.dtype = float64}) * 0x1p-30, {1.5}, 0.007);
}

DEVICE_TEST("a uniform sample never rounds up to the end of its range") {
  CHECK_LT(rand({20'000}, {.dtype = bfloat16}).max().item<float>(), 1);
  CHECK_LT(empty({20'000}, {.dtype = float16}).uniform_({.from = -3, .to = -2}).max().item<float>(), -2);
  CHECK_LT(empty({20'000}).uniform_({.from = 1e6, .to = 1e6 + 1}).max().item<float>(), 1e6 + 1);
  CHECK_VALUES(empty({2}).uniform_({.from = 3, .to = 3}), {3, 3});
}

DEVICE_TEST("randperm is a permutation") {
  const Tensor order = randperm(1000);
  CHECK(equal(order.sort().values, arange(1000)));
  CHECK_LT((order == arange(1000)).sum().item<int64_t>(), 10);
  CHECK_EQ(randperm(0).shape(), Shape{0});
  CHECK_EQ(randperm(256, {.dtype = uint8}).max().item<int64_t>(), 255);
}

DEVICE_TEST("multinomial follows the weights") {
  constexpr int64_t n = 20'000;
  const Tensor weights = tensor({1.0, 0.0, 3.0, 6.0});
  const auto shares = [](const Tensor& picks) {
    return (picks.reshape({-1, 1}) == arange(4)).mean(0, {.dtype = float32});
  };
  CHECK_VALUES(shares(multinomial(weights, n, {.replacement = true})), {0.1, 0, 0.3, 0.6}, 0.02);
  CHECK_VALUES(shares(multinomial(weights.expand({n, 4}), 1)), {0.1, 0, 0.3, 0.6}, 0.02);

  const Tensor all = multinomial(weights.expand({n, 4}), 3);
  CHECK_VALUES(shares(all.select(1, 0)), {0.1, 0, 0.3, 0.6}, 0.02);
  CHECK(equal(all.sort().values, tensor({0, 2, 3}).expand({n, 3})));
}

DEVICE_TEST("bad arguments to sampling are refused") {
  CHECK_REFUSES(rand({2}, {.dtype = int64}), "rand", "int64", "randint");
  CHECK_REFUSES(randint(3, 3, {2}), "randint", "less than");
  CHECK_REFUSES(randint(300, {2}, {.dtype = uint8}), "randint", "uint8");
  CHECK_REFUSES(randperm(-1), "randperm", "negative");
  CHECK_REFUSES(empty({2}).uniform_({.from = 2, .to = 1}), "uniform_", "order");
  CHECK_REFUSES(empty({2}).normal_({.std = -1}), "normal_", "std");
  CHECK_REFUSES(empty({2}).bernoulli_({.p = 1.5}), "bernoulli_", "1.5");
  CHECK_REFUSES(ones({2}, {.requires_grad = true}).normal_(), "normal_", "leaf");
  CHECK_REFUSES(multinomial(ones({3}), 4), "multinomial", "[3]");
  CHECK_REFUSES(waited(bernoulli(tensor({0.5, 1.5}))), "bernoulli", "[0, 1]");
  CHECK_REFUSES(waited(multinomial(tensor({1.0, -1.0}), 1)), "multinomial", "negative");
  CHECK_REFUSES(waited(multinomial(tensor({1.0, NAN}), 1)), "multinomial", "finite");
  CHECK_REFUSES(waited(multinomial(tensor({1.0, 0.0}), 2)), "multinomial", "one for each sample");
}
