#include "reel/ops/random/distributions.h"

#include <cmath>

#include "reel/ops/creation/creation.h"
#include "reel/ops/distributions/gamma.h"
#include "reel/ops/distributions/multivariate.h"
#include "reel/ops/distributions/simple.h"
#include "reel/ops/elementwise/elementwise.h"
#include "support/op_table.h"

using namespace reel;
using namespace reel::testing;

using namespace distributions;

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

OP_TABLE("distributions of the gamma family, Uniform and Bernoulli") {
  const Sample positive = real({3}, 0.5, 3);
  const Sample share = real({3}, 0.1, 0.9);
  return {
      {"Uniform::rsample", [](In x) { return Uniform(x[0], x[1]).rsample({2}); }, {share, real({3}, 1, 2)}},
      {"Uniform::log_prob", [](In x) { return Uniform(-x[0], 1).log_prob(x[1]); }, {positive, share}},
      {"Bernoulli::log_prob", [](In x) { return Bernoulli({.logits = x[0]}).log_prob(x[1]); }, {positive, share}},
      {"KL of Bernoullis",
       [](In x) { return kl_divergence(Bernoulli({.probs = x[0]}), Bernoulli({.logits = x[1]})); },
       {share, positive}},
      {"Gamma::rsample by its rate",
       [](In x) { return Gamma(x[0], x[1]).rsample({2}); },
       {fixed({3}, 0.5, 3), positive}},
      {"Gamma::log_prob", [](In x) { return Gamma(x[0], x[1]).log_prob(x[2]); }, {positive, positive, positive}},
      {"KL of Gammas",
       [](In x) { return kl_divergence(Gamma(x[0], x[1]), Gamma(x[2], 2)); },
       {positive, positive, positive}},
      {"Beta::log_prob", [](In x) { return Beta(x[0], x[1]).log_prob(x[2]); }, {positive, positive, share}},
      {"MultivariateNormal::rsample",
       [](In x) { return MultivariateNormal(x[0], {.scale_tril = x[1]}).rsample({2}); },
       {share, real({3, 3}, 1, 2)}},
      {"MultivariateNormal::log_prob",
       [](In x) { return MultivariateNormal(x[0], {.scale_tril = x[1]}).log_prob(x[2]); },
       {share, real({3, 3}, 1, 2), real({2, 3})}},
      {"Dirichlet::entropy", [](In x) { return Dirichlet(x[0]).entropy(); }, {real({2, 3}, 0.5, 3)}},
      {"KL of Dirichlets",
       [](In x) { return kl_divergence(Dirichlet(x[0]), Dirichlet(x[1])); },
       {real({2, 3}, 0.5, 3), positive}},
  };
}

namespace {

/// The closed forms must agree with averages over samples.
template <class Distribution>
void check_against_samples(const Distribution& p, const Distribution& q) {
  const Tensor samples = p.sample({20000});
  CHECK_CLOSE(samples.mean(0), p.mean(), 0.03);
  CHECK_CLOSE(samples.var(0), p.variance(), 0.05);
  CHECK_CLOSE(-p.log_prob(samples).mean(0), p.entropy(), 0.04);
  CHECK_CLOSE((p.log_prob(samples) - q.log_prob(samples)).mean(0), kl_divergence(p, q), 0.04);
}

}  // namespace

DEVICE_TEST("samples have the moments, entropy and divergence of their distribution") {
  const Tensor shapes = tensor({0.4, 1.0, 6.0});
  check_against_samples(Uniform(-shapes, 1), Uniform(-7, 2));
  check_against_samples(Bernoulli({.logits = shapes}), Bernoulli({.probs = tensor(0.5)}));
  check_against_samples(Gamma(shapes, 2), Gamma(1.5, 1));
  check_against_samples(Beta(shapes, 2), Beta(1, 1.5));
  check_against_samples(Dirichlet(shapes), Dirichlet(ones({3})));
  const Tensor matrix = tensor({{2.0, 0.5, 0.0}, {0.5, 1.0, -0.3}, {0.0, -0.3, 1.5}});
  const MultivariateNormal by_covariance(shapes, {.covariance_matrix = matrix});
  const MultivariateNormal by_precision(shapes + 0.5, {.precision_matrix = matrix.expand({2, 3, 3})});
  check_against_samples(by_precision, by_covariance);
  CHECK_CLOSE(by_covariance.covariance_matrix(), matrix);
  CHECK_CLOSE(by_precision.precision_matrix()[1], matrix);
  CHECK_CLOSE(MultivariateNormal(shapes, {.scale_tril = eye(3)}).log_prob(matrix),
              Normal(shapes, 1).log_prob(matrix).sum(1));
  CHECK_VALUES(Gamma(1, 2).cdf(tensor(0.5)), {1 - std::exp(-1.0)});
  CHECK_VALUES(Uniform(0, 2).cdf(tensor({-1.0, 0.5, 3.0})), {0, 0.25, 1});
}

DEVICE_TEST("the gradient of gamma samples is that of their mean") {
  const Tensor shapes = tensor({0.05, 0.7, 3.0, 200.0}).requires_grad_();
  Gamma(shapes, 2).rsample({20000}).mean(0).sum().backward();
  CHECK_VALUES(shapes.grad(), {0.5, 0.5, 0.5, 0.5}, 0.04);
  const Tensor alpha = tensor(2.0).requires_grad_();
  Beta(alpha, 3).rsample({20000}).mean().backward();
  CHECK_VALUES(alpha.grad(), {3.0 / 25}, 0.003);
}

DEVICE_TEST("tiny concentrations give samples on the simplex, with finite gradients") {
  const Tensor concentration = full({3}, 1e-4).requires_grad_();
  const Tensor samples = Dirichlet(concentration).rsample({50});
  CHECK_CLOSE(samples.sum(1), ones({50}));
  samples.select(1, 0).sum().backward();
  CHECK(concentration.grad().isfinite().all().item<bool>());
  CHECK_REFUSES(Gamma(0, 1).mean().cpu(), "Gamma", "positive");
  CHECK_REFUSES(Beta(1, 1).log_prob(tensor(2.0)).cpu(), "Beta", "[0, 1]");
  CHECK_REFUSES(Dirichlet(ones({2})).log_prob(ones({2})).cpu(), "Dirichlet", "sum to 1");
}
