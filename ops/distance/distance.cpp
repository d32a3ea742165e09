#include "reel/ops/distance/distance.h"

#include <cmath>

#include "reel/ops/arrange/arrange.h"
#include "reel/ops/composite.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/reduce/reduce.h"
#include "reel/ops/reduce/reduction.h"

namespace reel {
namespace {

using namespace detail;

/// The norm of a − b along a row, which never stores the difference. `pull` gives the difference its gradient.
Formula row_distance(Value (*norm)(Value d, Value p), Value (*pull)(Value d, Value p, Value y, Value grad)) {
  return {"cdist", [=](Value a, Value b, Value p) { return norm(a - b, p); },
          [=](Value a, Value b, Value p, Value y, Value grad) {
            const Value by_a = pull(a - b, p, y, grad);
            return Values{by_a, -by_a};
          }};
}

Value unless_zero(Value y) { return where(y == 0, 1, y); }

const Formula& distance_for(double p) {
  static const Formula count("cdist", [](Value a, Value b, Value) { return sum_of(a != b) * 1.0; });
  static const Formula taxicab = row_distance([](Value d, Value) { return sum_of(abs(d)); },
                                              [](Value d, Value, Value, Value grad) { return grad * sign(d); });
  static const Formula euclidean =
      row_distance([](Value d, Value) { return sqrt(sum_of(d * d)); },
                   [](Value d, Value, Value y, Value grad) { return where(y == 0, 0, grad * (d / unless_zero(y))); });
  static const Formula largest =
      row_distance([](Value d, Value) { return max_of(abs(d)); },
                   [](Value d, Value, Value y, Value grad) { return grad * where(abs(d) == y, sign(d), 0); });
  static const Formula general = row_distance(
      [](Value d, Value order) { return pow(sum_of(pow(abs(d), order)), 1 / order); },
      [](Value d, Value order, Value y, Value grad) {
        return where(y == 0, 0, grad * (sign(d) * pow(where(d == 0, 1, abs(d) / unless_zero(y)), order - 1)));
      });
  return p == 0 ? count : p == 1 ? taxicab : p == 2 ? euclidean : std::isinf(p) ? largest : general;
}

/// ‖a‖² − 2 a·b + ‖b‖², as one product.
Tensor euclidean_by_product(const Tensor& a, const Tensor& b) {
  static const Formula root("cdist", [](Value x) { return where(x <= 0, 0, sqrt(where(x <= 0, 1, x))); });
  const Autocast full_precision(bfloat16, {.enabled = false});
  const Tensor a_squares = a.square().sum(-1, {.keepdim = true});
  const Tensor b_squares = b.square().sum(-1, {.keepdim = true});
  const Tensor left = cat({-2 * a, a_squares, ones_like(a_squares)}, -1);
  return apply(root, {left.matmul(cat({b, ones_like(b_squares), b_squares}, -1).mT())});
}

Tensor all_distances(const char* op, const Tensor& x1, const Tensor& x2, double p, bool by_product) {
  if (!(p >= 0)) fail(op, "p must not be negative, but is {}", p);
  const DType dtype = autocast_dtype(Precision::full, promote_types(x1.dtype(), x2.dtype()));
  if (by_product) return euclidean_by_product(x1.to(math_dtype(dtype)), x2.to(math_dtype(dtype))).to(dtype);
  const Tensor a = x1.unsqueeze(-2);
  const Tensor b = x2.unsqueeze(-3);
  const Reduction reduction(op, broadcast_shapes(op, a.shape(), b.shape()), -1, false);
  return reduction.finish(apply(distance_for(x1.size(-1) == 0 ? 1 : p), {a, b, p}, reduction.rows(dtype)));
}

}  // namespace

Tensor dist(const Tensor& input, const Tensor& other, const DistOptions& options) {
  return composite("dist", {{"input", input}, {"other", other}},
                   [&] { return vector_norm(input - other, {.ord = options.p}); });
}

Tensor pairwise_distance(const Tensor& x1, const Tensor& x2, const PairwiseDistanceOptions& options) {
  return composite("pairwise_distance", {{"x1", x1}, {"x2", x2}}, [&] {
    return vector_norm(x1 - x2 + options.eps, -1, {.ord = options.p, .keepdim = options.keepdim});
  });
}

Tensor cdist(const Tensor& x1, const Tensor& x2, const CdistOptions& options) {
  constexpr const char* op = "cdist";
  return composite(op, {{"x1", x1}, {"x2", x2}}, [&] {
    check_floating(op, "x1", x1);
    check_floating(op, "x2", x2);
    if (x1.dim() < 2 || x2.dim() < 2 || x1.size(-1) != x2.size(-1)) {
      fail(op, "x1 {} and x2 {} must be [..., rows, width] with one width", x1.shape(), x2.shape());
    }
    const int mode =
        choose(op, "compute_mode", options.compute_mode,
               {"use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"});
    const bool by_product = options.p == 2 && (mode == 1 || (mode == 0 && std::max(x1.size(-2), x2.size(-2)) > 25));
    return all_distances(op, x1, x2, options.p, by_product);
  });
}

Tensor pdist(const Tensor& input, const DistOptions& options) {
  constexpr const char* op = "pdist";
  // Pair k lies in row i of the triangle, which follows from solving for the number of pairs before that row.
  static const Formula place(op, [](Value k, Value n) {
    const Value i = floor(n - 0.5 - sqrt(square(n - 0.5) - 2 * k - 1));
    return k + (i + 1) * (i + 2) / 2;
  });
  check_floating(op, "input", input);
  check_rank(op, "input", input, 2);
  const int64_t n = input.size(0);
  const Tensor distances = all_distances(op, input, input, options.p, false);
  const Tensor places =
      evaluate(place, {Input::flat_index(), n},
               {.dtype = float64, .outputs = {{.dtype = int64}}, .shape = {n * (n - 1) / 2}, .device = input.device()});
  return distances.flatten().index_select(0, places);
}

Tensor renorm(const Tensor& input, double p, int64_t dim, double maxnorm) {
  constexpr const char* op = "renorm";
  static const Formula limit(
      op, [](Value x, Value norm, Value most) { return x * where(norm > most, most / (norm + 1e-7), 1); });
  check_floating(op, "input", input);
  if (input.dim() < 2) fail(op, "input must have at least 2 dimensions, but is {}", input.shape());
  if (!(p > 0 && maxnorm >= 0)) fail(op, "p {} must be positive, and maxnorm {} not negative", p, maxnorm);
  Dims others;
  for (int64_t d = 0; d < input.dim(); ++d) {
    if (d != wrap_dim(op, dim, input.dim())) others.push_back(d);
  }
  return composite(op, {}, [&] {
    const Tensor norms = vector_norm(widened(input), others, {.ord = p, .keepdim = true});
    return apply(limit, {input, norms, maxnorm}, {.dtype = norms.dtype(), .outputs = {{.dtype = input.dtype()}}});
  });
}

}  // namespace reel
