// Gradients where a factor of the chain rule is 0 and another is infinite.
#include <cmath>

#include "reel/autograd/backward.h"
#include "reel/ops/activation/activation.h"
#include "reel/ops/arrange/arrange.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/loss/loss.h"
#include "reel/ops/reduce/reduce.h"
#include "reel/ops/softmax/softmax.h"
#include "support/testing.h"

using namespace reel;

namespace {

using Function = std::function<Tensor(const Tensor&)>;
constexpr double inf = INFINITY;

/// The gradient of the sum of the gradient of the sum..., `order` times.
Tensor derivative(const Function& function, const Tensor& at, int order = 1) {
  const Tensor x = at.clone().requires_grad_();
  Tensor y = function(x);
  for (int i = 0; i < order; ++i) {
    if (!y.requires_grad()) return zeros_like(at);
    y = autograd::grad({y.sum()}, {x}, {.create_graph = true})[0];
  }
  return y;
}

}  // namespace

DEVICE_TEST("a branch of a formula that is not taken adds nothing, to any order") {
  const Tensor far = tensor({inf, -inf, 3e38, 0.5});
  const Function huber = [](const Tensor& x) { return huber_loss(x, zeros_like(x), {.reduction = "sum"}); };
  const Function smooth = [](const Tensor& x) { return smooth_l1_loss(x, zeros_like(x), {.reduction = "none"}); };
  for (const Function& loss : {huber, smooth}) {
    CHECK_VALUES(derivative(loss, far), {1, -1, 1, 0.5});
    CHECK_VALUES(derivative(loss, far, 2), {0, 0, 0, 1});
  }
  CHECK_VALUES(derivative([](const Tensor& x) { return elu(x); }, tensor({1e3, inf, -inf}), 2), {0, 0, 0});
}

DEVICE_TEST("every derivative of a whole power is right at 0") {
  for (int power = 0; power <= 4; ++power) {
    const Function of_number = [&](const Tensor& x) { return x.pow(power); };
    const Function of_tensor = [&](const Tensor& x) { return x.pow(full_like(x, power)); };
    for (int order = 1; order <= 5; ++order) {
      INFO("power ", power, ", order ", order);
      for (const Function& function : {of_number, of_tensor})
        CHECK_VALUES(derivative(function, zeros({1}), order), {order == power ? std::tgamma(power + 1) : 0});
    }
  }
  CHECK_VALUES(derivative([](const Tensor& x) { return pow(0.0, x); }, tensor({2.0}), 2), {0});
}

DEVICE_TEST("no intermediate result overflows where the true one is finite") {
  CHECK_VALUES(derivative([](const Tensor& x) { return x.pow(-2); }, tensor({inf, -inf, 0.0})), {0, 0, -inf});
  CHECK_VALUES(derivative([](const Tensor& x) { return 2 * x.pow(-3e38); }, tensor({inf})), {0});
  CHECK_VALUES(acosh(tensor({3e38})), {std::acosh(3e38)});
}

DEVICE_TEST("a zero in a product wins over factors that overflow together") {
  const Function product = [](const Tensor& x) { return x.prod(); };
  const Tensor large = full({40}, 1e13);
  for (const int64_t count : {2, 3}) {
    const Tensor x = cat({large, zeros({count})});
    CHECK_VALUES(x.prod(), {0});
    CHECK_CLOSE(derivative(product, x), zeros_like(x));
    if (count == 3) CHECK_CLOSE(derivative(product, x, 2), zeros_like(x));
  }
  CHECK_CLOSE(derivative(product, cat({large, zeros({1})})), cat({zeros({40}), full({1}, inf)}));
  CHECK(tensor({inf, 0.0}).prod().isnan().item<bool>());
}

DEVICE_TEST("a row of -inf gets zeros if no gradient reaches it, and NaN if one does") {
  const Tensor rows = tensor({{-inf, -inf}, {0.0, 1.0}});
  const Function functions[] = {
      [](const Tensor& x) { return softmax(x, 1).select(1, 0); },
      [](const Tensor& x) { return softmin(-x, 1).select(1, 0); },
      [](const Tensor& x) { return log_softmax(x, 1).select(1, 0); },
      [](const Tensor& x) { return x.logsumexp(1); },
      [](const Tensor& x) { return logaddexp(x.select(1, 0), x.select(1, 1)); },
      [](const Tensor& x) {
        return cross_entropy(x, x.new_zeros({x.size(0)}, {.dtype = int64}), {.reduction = "none"});
      },
      [](const Tensor& x) { return cross_entropy(x, full_like(x, 0.5), {.reduction = "none"}); }};
  for (const Function& function : functions) {
    for (const int order : {1, 2}) {
      INFO("function ", &function - functions, ", order ", order);
      const Tensor alone = derivative(function, rows.narrow(0, 1, 1), order);
      CHECK_CLOSE(derivative([&](const Tensor& x) { return function(x)[1]; }, rows, order),
                  cat({zeros({1, 2}), alone}));
    }
    CHECK(derivative(function, rows)[0].isnan().all().item<bool>());
  }
  for (const double smoothing : {0.0, 0.1}) {
    const Tensor x = rows.clone().requires_grad_();
    cross_entropy(x, tensor({-100, 0}), {.label_smoothing = smoothing}).backward();
    CHECK_VALUES(x.grad()[0], {0, 0});
  }
}
