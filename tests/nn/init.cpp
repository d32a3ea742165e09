#include "reel/nn/init.h"

#include <cmath>

#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "support/testing.h"

namespace reel {
namespace {

namespace init = nn::init;

Tensor weight(const Shape& shape) { return empty(shape, {.requires_grad = true}); }

void check_spread(const Tensor& values, double std, bool is_uniform) {
  CHECK(values.is_leaf());
  CHECK(values.std().item<double>() == doctest::Approx(std).epsilon(0.02).scale(0));
  CHECK(std::abs(values.mean().item<double>()) < 0.03 * std);
  CHECK_EQ(values.abs().max().item<double>() <= std::sqrt(3.001) * std, is_uniform);
}

DEVICE_TEST("random initialisers have PyTorch's spread") {
  const Shape shape{100, 40, 3, 2};  // fan in 240, fan out 600
  check_spread(init::xavier_uniform_(weight(shape), {.gain = 2}), 2 * std::sqrt(2.0 / 840), true);
  check_spread(init::xavier_normal_(weight(shape)), std::sqrt(2.0 / 840), false);
  check_spread(init::kaiming_uniform_(weight(shape), {.a = std::sqrt(5)}), std::sqrt(1.0 / 720), true);
  check_spread(init::kaiming_normal_(weight(shape), {.mode = "fan_out", .nonlinearity = "tanh"}),
               5.0 / 3 / std::sqrt(600), false);
  check_spread(init::uniform_(weight(shape), {-3, 3}), std::sqrt(3), true);
  check_spread(init::normal_(weight(shape), {.std = 0.5}), 0.5, false);
}

DEVICE_TEST("trunc_normal_ has the moments of the truncated distribution") {
  const Tensor central = init::trunc_normal_(weight({20000}));
  CHECK(central.abs().max().item<double>() <= 2);
  CHECK(central.std().item<double>() == doctest::Approx(0.8796).epsilon(0.015).scale(0));
  const Tensor tail = init::trunc_normal_(weight({5000}), {.mean = 1, .std = 2, .a = 11, .b = INFINITY});
  CHECK(tail.min().item<double>() >= 11);
  CHECK(std::abs(tail.mean().item<double>() - (1 + 2 * 5.1865)) < 0.02);
}

DEVICE_TEST("orthogonal_ gives orthonormal rows or columns") {
  const Tensor wide = init::orthogonal_(empty({70, 20, 2, 2}, {.dtype = float64, .memory_format = channels_last}));
  CHECK_CLOSE(wide.flatten(1).mm(wide.flatten(1).t()), eye(70), 1e-13);
  const Tensor tall = init::orthogonal_(weight({9, 4}), {.gain = 2});
  CHECK_CLOSE(tall.t().mm(tall), eye(4) * 4);
  CHECK(equal(init::orthogonal_(empty({3, 3}), {.generator = Generator(5)}),
              init::orthogonal_(empty({3, 3}), {.generator = Generator(5)})));
}

DEVICE_TEST("fixed patterns") {
  CHECK_VALUES(init::constant_(weight({2}), 3), {3, 3});
  CHECK_VALUES(init::eye_(weight({2, 3})), {1, 0, 0, 0, 1, 0});
  CHECK_VALUES(init::dirac_(weight({4, 1, 3}), {.groups = 2}), {0, 1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0});
  CHECK_VALUES((init::sparse_(weight({10, 3}), 0.25) == 0).sum(0), {3, 3, 3});
  const Tensor bias = init::zeros_(weight({4}));
  init::ones_(bias.slice(0, 1, 3));
  CHECK_VALUES(bias, {0, 1, 1, 0});
  CHECK_EQ(init::kaiming_uniform_(weight({3, 0})).numel(), 0);
}

TEST_CASE("bad initialisers are refused") {
  CHECK_REFUSES(init::xavier_uniform_(weight({3})), "xavier_uniform_", "[3]");
  CHECK_REFUSES(init::orthogonal_(weight({3})), "orthogonal_", "[3]");
  CHECK_REFUSES(init::kaiming_normal_(weight({3, 3}), {.mode = "in"}), "mode", "fan_in");
  CHECK_REFUSES(init::calculate_gain("gelu"), "gelu", "leaky_relu");
  CHECK_REFUSES(init::trunc_normal_(weight({3}), {.a = 2, .b = 1}), "a < b");
  CHECK_REFUSES(init::trunc_normal_(weight({3}), {.std = 0}), "std > 0");
  CHECK_REFUSES(init::dirac_(weight({3, 1, 3}), {.groups = 2}), "groups = 2");
  CHECK_REFUSES(init::sparse_(weight({3, 3}), 2), "sparsity");
  CHECK_REFUSES(init::zeros_(Tensor()), "undefined");
}

}  // namespace
}  // namespace reel
