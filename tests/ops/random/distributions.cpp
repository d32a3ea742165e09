#include "reel/ops/random/distributions.h"

#include <cmath>

#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "support/op_table.h"

using namespace reel;
using namespace reel::testing;

using distributions::Categorical;
using distributions::Normal;

OP_TABLE("distributions") {
  const Sample loc = real({2, 3});
  const Sample scale = real({3}, 0.5, 2);
  return {
      {"Normal::rsample", [](In x) { return Normal(x[0], x[1]).rsample({2}); }, {loc, scale}},
      {"Normal::log_prob", [](In x) { return Normal(x[0], x[1]).log_prob(x[2]); }, {loc, scale, loc}},
      {"Normal::cdf", [](In x) { return Normal(x[0], x[1]).cdf(x[2]); }, {loc, scale, loc}},
      {"KL of Normals", [](In x) { return kl_divergence(Normal(x[0], x[1]), Normal(0, x[2])); }, {loc, scale, scale}},
      {"Categorical::log_prob",
       [](In x) { return Categorical({.logits = x[0]}).log_prob(x[1]); },
       {loc, integers({4, 2}, 0, 3)}},
      {"Categorical::entropy", [](In x) { return Categorical({.probs = x[0]}).entropy(); }, {scale}},
      {"KL of Categoricals",
       [](In x) { return kl_divergence(Categorical({.logits = x[0]}), Categorical({.probs = x[1]})); },
       {loc, scale}},
  };
}

DEVICE_TEST("Normal") {
  const Normal normal(tensor({0.0, 1.0}, {.requires_grad = true}), 2);
  CHECK_VALUES(normal.log_prob(tensor(1.0)), {-1.7370857, -1.6120857});
  CHECK_VALUES(normal.cdf(tensor(1.0)), {0.6914625, 0.5});
  CHECK_VALUES(normal.entropy(), {2.1120857, 2.1120857});
  CHECK_VALUES(kl_divergence(normal, Normal(0, 1)), {0.8068528, 1.3068528});
  CHECK(normal.rsample().requires_grad());

  const Tensor samples = normal.sample({20'000});
  CHECK_FALSE(samples.requires_grad());
  CHECK_VALUES(samples.mean(0), {0, 1}, 0.08);
  CHECK_VALUES(samples.std(0), {2, 2}, 0.03);
  CHECK_REFUSES(Normal(0, -1).sample().cpu(), "Normal", "positive");
}

DEVICE_TEST("Categorical") {
  const Categorical given_probs({.probs = tensor({{1.0, 3.0}, {2.0, 0.0}})});
  CHECK_VALUES(given_probs.probs(), {0.25, 0.75, 1, 0});
  CHECK_VALUES(given_probs.log_prob(tensor({1, 0})), {std::log(0.75), 0});
  CHECK_VALUES(given_probs.entropy(), {0.5623351, 0});
  CHECK_EQ(given_probs.sample().shape(), Shape{2});
  CHECK_VALUES(given_probs.sample({100, 100}).mean({0, 1}, {.dtype = float32}), {0.75, 0}, 0.025);

  // A masked action has no share in the entropy, nor in its gradient.
  const Tensor logits = tensor({0.0, -INFINITY, 0.0}, {.requires_grad = true});
  const Tensor entropy = Categorical({.logits = logits}).entropy();
  entropy.backward();
  CHECK_VALUES(entropy, {std::log(2)});
  CHECK_VALUES(logits.grad(), {0, 0, 0});

  CHECK_REFUSES(Categorical(distributions::CategoricalOptions{}), "Categorical", "either");
  CHECK_REFUSES(Categorical({.probs = tensor({2.0, -1.0})}).probs().cpu(), "Categorical", "negative");
}
