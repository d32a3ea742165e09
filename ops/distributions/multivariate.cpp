#include "reel/ops/distributions/multivariate.h"

#include "reel/ops/distributions/parameters.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/linalg/factor.h"
#include "reel/ops/linalg/linalg.h"

namespace reel::distributions {

using namespace detail;

namespace {

constexpr double log_tau = 1.83787706640934548356;

Tensor half_log_determinant(const Tensor& factor) { return factor.diagonal({0, -2, -1}).log().sum(-1); }

/// ‖L⁻¹ x‖² for each vector x. One factor serves all of them in a single solve.
Tensor mahalanobis(const Tensor& factor, const Tensor& x) {
  const Shape batch = batch_with(x, 1);
  const Tensor columns = factor.dim() == 2 ? x.reshape({batch.numel(), x.size(-1)}).t() : x.unsqueeze(-1);
  const Tensor squares = linalg::solve_triangular(factor, columns, {.upper = false}).square().sum(-2);
  return factor.dim() == 2 ? squares.view(batch) : squares.squeeze(-1);
}

}  // namespace

MultivariateNormal::MultivariateNormal(const Tensor& loc, const MultivariateNormalOptions& options) {
  constexpr const char* op = "MultivariateNormal";
  const auto& [covariance, precision, factor] = options;
  if (int{covariance.defined()} + int{precision.defined()} + int{factor.defined()} != 1) {
    fail(op, "give one of .covariance_matrix, .precision_matrix and .scale_tril");
  }
  const Tensor& matrix = covariance.defined() ? covariance : precision.defined() ? precision : factor;
  linalg_op(op, {{"loc", loc}, {"the matrix", matrix}}, [&] {
    check_square(op, "the matrix", matrix);
    check_same_dtype(op, {{"loc", loc}, {"the matrix", matrix}});
    if (loc.dim() == 0 || loc.size(-1) != matrix.size(-1)) {
      fail(op, "loc {} does not fit the matrix {}", loc.shape(), matrix.shape());
    }
    loc_ = loc.expand(broadcast_shapes(op, loc.shape(), batch_with(matrix, 1)));
    if (options.scale_tril.defined()) {
      require_of_matrices(op, (matrix.diagonal({0, -2, -1}) > 0).all(-1),
                          "in scale_tril has a diagonal that is not positive");
      scale_tril_ = matrix.tril();
    } else if (options.covariance_matrix.defined()) {
      scale_tril_ = linalg::cholesky(matrix);
    } else {
      // Factoring with rows and columns reversed gives U Uᵀ, and the inverse of Uᵀ is the lower factor that is wanted.
      const Tensor inverse = linalg::cholesky(matrix.flip({-2, -1})).flip({-2, -1}).mT();
      scale_tril_ = linalg::solve_triangular(inverse, eye(loc.size(-1), loc.options()), {.upper = false});
    }
  });
}

Shape MultivariateNormal::batch_shape() const { return batch_with(loc_, 1); }
Tensor MultivariateNormal::covariance_matrix() const { return scale_tril_.matmul(scale_tril_.mT()); }
Tensor MultivariateNormal::precision_matrix() const { return cholesky_inverse(scale_tril_); }
Tensor MultivariateNormal::variance() const { return scale_tril_.square().sum(-1).expand(loc_.shape()); }

Tensor MultivariateNormal::sample(const Shape& sample_shape, const GeneratorOptions& options) const {
  const NoGrad no_grad;
  return rsample(sample_shape, options);
}

Tensor MultivariateNormal::rsample(const Shape& sample_shape, const GeneratorOptions& options) const {
  constexpr const char* op = "MultivariateNormal::sample";
  return linalg_op(op, {}, [&] {
    const Tensor noise =
        randn(shape_of_samples(op, sample_shape, loc_), {options.generator, loc_.dtype(), loc_.device()});
    return loc_ + noise.unsqueeze(-2).matmul(scale_tril_.mT()).squeeze(-2);
  });
}

Tensor MultivariateNormal::log_prob(const Tensor& value) const {
  constexpr const char* op = "MultivariateNormal::log_prob";
  return linalg_op(op, {{"value", value}}, [&] {
    const int64_t n = loc_.size(-1);
    if (value.dim() == 0 || value.size(-1) != n) fail(op, "value {} must end in {}", value.shape(), n);
    const Tensor offsets = value - loc_;
    return -0.5 * (mahalanobis(scale_tril_.to(offsets.dtype()), offsets) + static_cast<double>(n) * log_tau) -
           half_log_determinant(scale_tril_);
  });
}

Tensor MultivariateNormal::entropy() const {
  return (half_log_determinant(scale_tril_) + static_cast<double>(loc_.size(-1)) * (1 + log_tau) / 2)
      .expand(batch_shape());
}

Tensor kl_divergence(const MultivariateNormal& p, const MultivariateNormal& q) {
  return linalg_op("kl_divergence", {}, [&] {
    const Tensor spread =
        linalg::solve_triangular(q.scale_tril(), p.scale_tril(), {.upper = false}).square().sum({-2, -1});
    return half_log_determinant(q.scale_tril()) - half_log_determinant(p.scale_tril()) +
           (spread + mahalanobis(q.scale_tril(), p.loc() - q.loc()) - p.loc().size(-1)) / 2;
  });
}

}  // namespace reel::distributions
