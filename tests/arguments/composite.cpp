// Special functions, statistics, and the ops that are made of other ops.
#include "arguments/arguments.h"
#include "reel/ops/alias/alias.h"
#include "reel/ops/complex/complex.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/distance/distance.h"
#include "reel/ops/distributions/gamma.h"
#include "reel/ops/distributions/multivariate.h"
#include "reel/ops/distributions/simple.h"
#include "reel/ops/dropout/dropout.h"
#include "reel/ops/embedding/embedding.h"
#include "reel/ops/fft/fft.h"
#include "reel/ops/grid/grid.h"
#include "reel/ops/linalg/linalg.h"
#include "reel/ops/linear/linear.h"
#include "reel/ops/loss/likelihood.h"
#include "reel/ops/loss/margin.h"
#include "reel/ops/patches/patches.h"
#include "reel/ops/pool/pool.h"
#include "reel/ops/scan/scan.h"
#include "reel/ops/signal/signal.h"
#include "reel/ops/sort/sort.h"
#include "reel/ops/special/special.h"
#include "reel/ops/statistics/statistics.h"

#define UNARY(name) OP(name, a.real({2, 3}))
#define UNARY_AND_IN_PLACE(name) UNARY(name), METHOD(name##_, a.fixed({2, 3}))
#define BINARY(name) OP(name, a.real({2, 3}, fits), a.real({3}, fits))
#define OF_INTEGERS(name) OP(name, a.whole({2, 3}, fits | integral), a.whole({3}, fits | integral))
#define JOIN(name) OP(name, {a.real({2, 3}), a.real({2, 3})})
#define POOLS(n, ...)                                                                                               \
  OP(lp_pool##n##d, a.real(__VA_ARGS__, ranked | floating), a.number(2), a.positive(2), {.stride = a.positive(1)}), \
      OP(max_unpool##n##d, a.real(__VA_ARGS__, ranked | fits),                                                      \
         a.whole(__VA_ARGS__, ranked | fits | integral | in_range), a.positive(2),                                  \
         {.stride = a.positive(2), .padding = a.count(0)})

#define SQUARE a.real({2, 3, 3}, has_dims | floating | fits)
#define TALL a.real({2, 3, 2}, has_dims | floating)
#define LINALG(name, ...) ROW(#name, linalg::name(__VA_ARGS__))
#define FFT(name) ROW(#name, fft::name(a.real({2, 3}, has_dims), {a.positive(4), a.dim(1), a.choice("ortho")}).abs())
#define FFTN(name) ROW(#name, fft::name(a.real({2, 3}, has_dims), {{a.size(2, -1), 4}, {a.dim(0), 1}}).abs())

namespace reel::testing {

BadArgumentRows composite_rows() {
  using namespace special;
  using namespace distributions;
  return {
      UNARY(deg2rad),
      UNARY(rad2deg),
      UNARY(isposinf),
      UNARY(isneginf),
      UNARY(signbit),
      UNARY_AND_IN_PLACE(erfc),
      UNARY_AND_IN_PLACE(erfinv),
      UNARY_AND_IN_PLACE(lgamma),
      UNARY_AND_IN_PLACE(digamma),
      UNARY(i0),
      UNARY(sinc),
      UNARY(entr),
      UNARY(erfcx),
      UNARY(i1),
      UNARY(i0e),
      UNARY(i1e),
      UNARY(ndtr),
      UNARY(log_ndtr),
      UNARY(ndtri),
      OP(polygamma, a.count(1), a.real({2, 3})),
      OP(logit, a.real({2, 3}), {a.number(0.2)}),
      OP(zeta, a.fixed({2, 3}, fits), a.real({3}, fits)),
      BINARY(hypot),
      BINARY(copysign),
      BINARY(fmax),
      BINARY(fmin),
      BINARY(heaviside),
      BINARY(logaddexp2),
      BINARY(igamma),
      BINARY(igammac),
      BINARY(xlog1py),
      OF_INTEGERS(gcd),
      OF_INTEGERS(lcm),
      OF_INTEGERS(bitwise_left_shift),
      OF_INTEGERS(bitwise_right_shift),

      ROW("Uniform::rsample", Uniform(a.real({3}, floating), 2).rsample({a.size(2)})),
      ROW("Uniform::log_prob", Uniform(a.real({3}, fits), 2).log_prob(a.real({3}, fits))),
      ROW("Bernoulli::sample", Bernoulli({.probs = a.real({3}, floating)}).sample({a.size(2)})),
      ROW("Bernoulli::log_prob", Bernoulli({.logits = a.real({3}, fits)}).log_prob(a.real({3}, fits))),
      ROW("Gamma::rsample", Gamma(a.real({3}, floating | fits), a.real({3}, floating | fits)).rsample({a.size(2)})),
      ROW("Gamma::log_prob", Gamma(a.real({3}, fits), 1).log_prob(a.real({3}, fits))),
      ROW("Beta::rsample", Beta(a.real({3}, floating | fits), a.real({3}, floating | fits)).rsample({a.size(2)})),
      ROW("Beta::concentration1", Beta(a.real({3}, floating), 1).concentration1()),
      ROW("Beta::concentration0", Beta(1, a.real({3}, floating)).concentration0()),
      ROW("Beta::log_prob", Beta(a.real({3}, fits), 1).log_prob(a.real({3}, fits))),
      ROW("Dirichlet::rsample", Dirichlet(a.real({2, 3}, has_dims | floating)).rsample({a.size(2)})),
      ROW("Dirichlet::log_prob", Dirichlet(a.real({2, 1}, has_dims | fits)).log_prob(ones({1}))),

      LINALG(solve, SQUARE, TALL),
      LINALG(inv, SQUARE),
      LINALG(det, SQUARE),
      LINALG(slogdet, SQUARE),
      OP(logdet, SQUARE),
      LINALG(solve_triangular, SQUARE, TALL, {.upper = true}),
      LINALG(lu_factor, TALL),
      LINALG(lu, TALL),
      LINALG(lu_solve, SQUARE, ones({2, 3}, {.dtype = int32}), TALL),
      LINALG(cholesky, a.real({2, 1, 1}, has_dims | floating | fits)),
      OP(cholesky_solve, TALL, SQUARE),
      OP(cholesky_inverse, SQUARE),
      LINALG(qr, TALL, {a.choice("reduced")}),
      LINALG(eigh, SQUARE, {a.choice("U")}),
      LINALG(eigvalsh, SQUARE),
      LINALG(svd, TALL),
      LINALG(svdvals, TALL),
      LINALG(matrix_rank, TALL, {.atol = a.fixed({2}, fits | optional)}),
      LINALG(pinv, TALL, {.rtol = a.number(0.1)}),
      LINALG(lstsq, TALL, TALL, {a.number(0.1)}),
      LINALG(matrix_norm, TALL, {.ord = a.number(2), .dim = {a.dim(0), a.dim(1)}}),
      LINALG(norm, a.real({3, 2}, floating), {.ord = a.choice("nuc")}),
      LINALG(matrix_power, a.real({3, 3}, has_dims | fits), a.integer(-2)),
      LINALG(matrix_exp, SQUARE),
      LINALG(multi_dot, {a.real({3}, ranked | fits), a.real({3, 2}, ranked | fits), a.real({2, 2}, ranked)}),
      LINALG(vecdot, a.real({2, 3}, floating | fits), a.real({3}, fits), {a.dim(1)}),
      ROW("MultivariateNormal::rsample",
          MultivariateNormal(a.real({3}, has_dims | floating | fits), {.scale_tril = SQUARE}).rsample({a.size(2)})),
      ROW("MultivariateNormal::covariance_matrix",
          MultivariateNormal(ones({3}), {.scale_tril = SQUARE}).covariance_matrix()),
      ROW("MultivariateNormal::precision_matrix",
          MultivariateNormal(ones({3}), {.scale_tril = SQUARE}).precision_matrix()),

      ROW("complex", complex(a.real({2, 3}, floating | fits), a.real({3}, floating | fits)).abs()),
      ROW("polar", polar(a.real({2, 3}, floating | fits), a.real({3}, floating | fits)).abs()),
      ROW("view_as_complex", view_as_complex(a.real({3, 2}, has_dims | floating | fits)).abs()),
      OP(imag, zeros({2}, {.dtype = a.dim(0) == 0 ? complex64 : float32})),
      OP(view_as_real, zeros({2}, {.dtype = a.dim(0) == 0 ? complex64 : float32})),
      UNARY(real),
      UNARY(conj),
      UNARY(angle),
      UNARY(sgn),
      METHOD(mH, a.real({2, 3})),
      FFT(fft),
      FFT(ifft),
      FFT(rfft),
      FFT(irfft),
      FFT(hfft),
      FFT(ihfft),
      FFTN(fft2),
      FFTN(ifft2),
      FFTN(rfft2),
      FFTN(irfft2),
      FFTN(fftn),
      FFTN(ifftn),
      FFTN(rfftn),
      FFTN(irfftn),
      ROW("fftshift", fft::fftshift(a.real({2, 3}), {a.dim(1)})),
      ROW("ifftshift", fft::ifftshift(a.real({2, 3}), {a.dim(1)})),
      ROW("fftfreq", fft::fftfreq(a.size(4), {a.number(1)})),
      ROW("rfftfreq", fft::rfftfreq(a.size(4), {a.number(1)})),
      ROW("stft", stft(a.real({2, 9}, ranked | floating), a.positive(4),
                       {a.positive(2), a.positive(3), a.real({3}, ranked | fits | optional), true, a.choice("reflect")})
                      .abs()),
      OP(istft, ones({3, 4}, {.dtype = complex64}), a.positive(4),
         {.hop_length = a.positive(2), .window = a.real({4}, ranked | fits | optional), .length = a.positive(9)}),
      OP(hann_window, a.size(4)),
      OP(bartlett_window, a.size(4)),
      OP(blackman_window, a.size(4)),
      OP(hamming_window, a.size(4), {.alpha = a.number(0.5)}),
      OP(kaiser_window, a.size(4), {.beta = a.number(2)}),
      OP(melscale_fbanks, a.positive(4), a.number(1), a.number(50), a.size(2), a.positive(100),
         {a.choice("slaney"), a.choice("htk")}),

      OP(nansum, a.real({2, 3}), a.dim(1)),
      OP(nanmean, a.real({2, 3}, floating), a.dim(1)),
      OP(aminmax, a.real({2, 3}), a.dim(1)),
      OP(std_mean, a.real({2, 3}, floating), a.dim(1), {.correction = a.number(1)}),
      OP(quantile, a.real({2, 3}, floating), a.probability(0.5),
         {.dim = a.dim(1), .interpolation = a.choice("linear")}),
      OP(nanquantile, a.real({2, 3}, floating), a.real({2}, few_dims), {.dim = a.dim(1)}),
      OP(histc, a.real({2, 3}), {a.positive(4), a.number(0), a.number(1)}),
      OP(cov, a.real({2, 3}, few_dims | fits),
         {a.number(1), a.whole({3}, ranked | fits | integral | optional),
          a.real({3}, ranked | fits | floating | optional)}),
      OP(corrcoef, a.real({2, 3}, few_dims)),
      OP(dist, a.real({2, 3}, fits), a.real({3}, fits), {a.number(2)}),
      OP(pairwise_distance, a.real({2, 3}, fits), a.real({3}, fits), {a.number(2), a.number(0.1)}),
      OP(cdist, a.real({2, 3}, has_dims | fits | floating), a.real({4, 3}, has_dims | fits | floating),
         {a.number(2), a.choice("use_mm_for_euclid_dist")}),
      OP(pdist, a.real({4, 3}, ranked | floating), {a.number(2)}),
      OP(renorm, a.real({2, 3}, has_dims | floating), a.number(2), a.dim(0), a.number(0.5)),

      OP(logcumsumexp, a.real({2, 3}, floating), a.dim(1)),
      OP(cummax, a.real({2, 3}), a.dim(1)),
      OP(cummin, a.real({2, 3}), a.dim(1)),
      OP(diff, a.real({2, 3}, has_dims), {a.count(1), a.dim(1), a.real({2, 1}, ranked | optional)}),
      OP(trapezoid, a.real({2, 3}, has_dims | fits), {.x = a.real({3}, fits | optional), .dim = a.dim(1)}),
      OP(cumulative_trapezoid, a.real({2, 3}, has_dims), {.dx = a.number(2), .dim = a.dim(1)}),
      OP(nanmedian, a.real({2, 3}), a.dim(1)),
      OP(mode, a.real({2, 3}), a.dim(1)),
      OP(unique_consecutive, a.real({2, 3}), {a.dim(0)}),
      OP(unique_consecutive_all, a.real({2, 3})),
      OP(bucketize, a.real({2, 3}), a.real({4}, ranked)),
      OP(isin, a.real({2, 3}), a.real({4})),

      JOIN(hstack),
      JOIN(vstack),
      JOIN(dstack),
      JOIN(column_stack),
      UNARY(atleast_1d),
      UNARY(atleast_2d),
      UNARY(atleast_3d),
      OP(fliplr, a.real({2, 3}, has_dims)),
      OP(flipud, a.real({2, 3}, has_dims)),
      OP(rot90, a.real({2, 3}, has_dims), {a.integer(1), {a.dim(0), a.dim(1)}}),
      OP(select_scatter, a.real({2, 3}, ranked | fits), a.real({3}, ranked | fits), a.dim(0), a.dim(1)),
      OP(slice_scatter, a.real({2, 3}, ranked | fits), a.real({1, 3}, ranked | fits),
         {a.dim(0), a.integer(1), a.integer(2), a.positive(1)}),
      OP(diagonal_scatter, a.real({2, 3}, ranked), a.real({2}, ranked | fits), {a.integer(0), a.dim(0), a.dim(1)}),
      OP(pixel_shuffle, a.real({4, 2, 2}, has_dims), a.positive(2)),
      OP(pixel_unshuffle, a.real({1, 2, 2}, has_dims), a.positive(2)),
      OP(channel_shuffle, a.real({1, 4, 2}, has_dims), a.positive(2)),
      OP(tensor_split, a.real({2, 3}, has_dims), a.positive(2), a.dim(1)),
      OP(tensor_split, a.real({2, 3}, has_dims), {a.integer(1), a.integer(2)}, a.dim(1)),
      OP(as_strided, a.real({2, 3}), {a.size(2), a.size(2)}, {a.count(1), a.count(2)}, {a.count(1)}),
      METHOD(resize_, a.fixed({2, 3}), {a.size(4), 2}),

      OP(index_fill, a.real({2, 3}), a.dim(0), a.index({1}), a.real({}, few_dims)),
      OP(scatter_reduce, a.real({2, 3}), a.dim(0), a.index({2, 3}), a.real({2, 3}), a.choice("amax")),
      METHOD(scatter_reduce_, a.fixed({2, 3}), a.dim(0), a.index({2, 3}), a.real({2, 3}), "prod"),
      OP(index_reduce, a.real({2, 3}, fits), a.dim(0), a.index({2}), a.real({2, 3}, fits), a.choice("mean")),
      OP(masked_scatter, a.real({2, 3}, fits), a.mask({3}, fits), a.real({6})),
      METHOD(masked_scatter_, a.fixed({2, 3}, fits), a.mask({3}, fits), a.real({6})),

      OP(addbmm, a.real({2, 4}, fits), a.real({2, 2, 3}, ranked | fits), a.real({2, 3, 4}, ranked | fits)),
      OP(addmv, a.real({2}, fits), a.real({2, 3}, ranked | fits), a.real({3}, ranked | fits),
         {a.number(2), a.number(3)}),
      OP(addr, a.real({2, 3}, fits), a.real({2}, ranked | fits), a.real({3}, ranked | fits)),
      OP(tensordot, a.real({2, 3}, has_dims | fits), a.real({3, 4}, has_dims), a.count(1)),
      OP(tensordot, a.real({2, 3}), a.real({4, 2}), a.dim(0), a.dim(1)),
      OP(inner, a.real({2, 3}, fits), a.real({4, 3}, fits)),
      OP(kron, a.real({2, 3}), a.real({2})),
      OP(cross, a.real({2, 3}, ranked | fits), a.real({2, 3}, ranked | fits), {a.dim(1)}),
      OP(bilinear, a.real({2, 3}, ranked | fits), a.real({2, 4}, ranked | fits), a.real({5, 3, 4}, ranked | fits),
         a.real({5}, ranked | fits | optional)),

      OP(unfold, a.real({1, 2, 4, 4}, ranked), a.positive(2), {a.positive(1), a.count(0), a.positive(1)}),
      OP(fold, a.real({1, 8, 9}, ranked | fits), a.positive(4), a.positive(2),
         {a.positive(1), a.count(0), a.positive(1)}),
      OP(grid_sample, a.real({2, 2, 3, 3}, ranked | floating), a.real({2, 2, 2, 2}, ranked | floating | fits),
         {a.choice("bicubic"), a.choice("border")}),
      OP(affine_grid, a.real({2, 2, 3}, ranked | floating | fits), {a.size(2), 1, a.size(3), 2}),
      POOLS(1, Shape({2, 2, 4})),
      POOLS(2, Shape({2, 2, 4, 4})),
      POOLS(3, Shape({1, 2, 2, 2, 2})),
      OP(embedding_bag, a.index({2, 3}, ranked), a.real({4, 2}, ranked | floating),
         {.mode = a.choice("sum"),
          .per_sample_weights = a.real({2, 3}, ranked | fits | optional),
          .padding_idx = a.dim(0)}),
      OP(alpha_dropout, a.real({2, 3}, floating), {a.probability(0.5)}),
      OP(feature_alpha_dropout, a.real({2, 3}, has_dims | floating), {a.probability(0.5)}),

      OP(margin_ranking_loss, a.real({3}, floating | fits), a.real({3}, fits), a.fixed({3}, fits),
         {a.number(1), a.choice("sum")}),
      OP(hinge_embedding_loss, a.real({3}, floating | fits), a.fixed({3}, fits), {a.number(1), a.choice("sum")}),
      OP(cosine_embedding_loss, a.real({2, 3}, ranked | floating | fits), a.real({2, 3}, ranked | fits),
         a.whole({2}, ranked | fits), {a.number(0), a.choice("sum")}),
      OP(triplet_margin_loss, a.real({2, 3}, fits), a.real({2, 3}, fits), a.real({2, 3}, fits),
         {.margin = a.number(1), .p = a.number(2), .swap = true, .reduction = a.choice("sum")}),
      OP(soft_margin_loss, a.real({3}, floating | fits), a.fixed({3}, fits), {a.choice("sum")}),
      OP(multi_margin_loss, a.real({2, 3}, few_dims | floating | fits),
         a.whole({2}, ranked | fits | integral | in_range),
         {a.positive(2), a.number(1), a.fixed({3}, ranked | fits | optional), a.choice("sum")}),
      OP(multilabel_margin_loss, a.real({2, 3}, ranked | floating | fits),
         a.whole({2, 3}, ranked | fits | integral | in_range), {a.choice("sum")}),
      OP(multilabel_soft_margin_loss, a.real({2, 3}, has_dims | floating | fits), a.fixed({2, 3}, fits),
         {a.fixed({3}, fits | optional), a.choice("sum")}),
      OP(poisson_nll_loss, a.real({3}, floating | fits), a.fixed({3}, fits),
         {.full = true, .reduction = a.choice("sum")}),
      OP(gaussian_nll_loss, a.real({2, 3}, floating | fits), a.real({2, 3}, fits), a.real({2}, fits),
         {.eps = a.number(0.1), .reduction = a.choice("sum")}),
  };
}

}  // namespace reel::testing
