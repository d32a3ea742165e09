// Products of several matrices or vectors, and the matrix functions that are made of them.
#include <cmath>
#include <limits>

#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/linalg/factor.h"
#include "reel/ops/linalg/linalg.h"
#include "reel/runtime/observer.h"

namespace reel::linalg {

using namespace detail;

namespace {

/// The cheapest way to bracket a product, by dynamic programming.
class Bracketing {
 public:
  explicit Bracketing(const TensorList& matrices) : matrices_(matrices), best_(matrices.size() * matrices.size()) {
    for (size_t span = 1; span < matrices.size(); ++span) {
      for (size_t first = 0, last = span; last < matrices.size(); ++first, ++last) {
        const double outer = static_cast<double>(matrices[first].size(0)) * static_cast<double>(matrices[last].size(1));
        at(first, last).cost = std::numeric_limits<double>::infinity();
        for (size_t cut = first; cut < last; ++cut) {
          const double cost =
              at(first, cut).cost + at(cut + 1, last).cost + outer * static_cast<double>(matrices[cut].size(1));
          if (cost < at(first, last).cost) at(first, last) = {cost, cut};
        }
      }
    }
  }

  Tensor product(size_t first, size_t last) {
    if (first == last) return matrices_[first];
    const Tensor left = product(first, at(first, last).cut);
    return left.mm(product(at(first, last).cut + 1, last));
  }

 private:
  struct Choice {
    double cost = 0;
    size_t cut = 0;  ///< the last matrix of the left factor
  };
  Choice& at(size_t first, size_t last) { return best_[first * matrices_.size() + last]; }

  const TensorList& matrices_;
  std::vector<Choice> best_;
};

}  // namespace

Tensor matrix_power(const Tensor& a, int64_t n) {
  constexpr const char* op = "linalg::matrix_power";
  return composite(op, {{"a", a}}, [&] {
    if (a.dim() < 2 || a.size(-1) != a.size(-2)) fail(op, "a must be [..., n, n], but is {}", a.shape());
    if (n == 0) return a.clone().copy_(eye(a.size(-1), a.options()));
    if (n == 1) return a.clone();
    Tensor square = n < 0 ? inv(a) : a;
    Tensor result;
    for (uint64_t bits = n < 0 ? -static_cast<uint64_t>(n) : n;; square = square.matmul(square)) {
      if ((bits & 1) != 0) result = result.defined() ? result.matmul(square) : square;
      if ((bits >>= 1) == 0) return result;
    }
  });
}

Tensor matrix_exp(const Tensor& a) {
  constexpr const char* op = "linalg::matrix_exp";
  return linalg_op(op, {{"a", a}}, [&] {
    check_square(op, "a", a);
    if (a.numel() == 0) return a.clone();
    if (a.size(-1) == 1) return a.exp();
    note_host_effect(op, "the number of its products depends on the data; compute it outside the captured step");
    // Halve each matrix until its norm is at most 1/4, where 12 terms of the series reach float64's precision, and
    // square the sum as often. Each squaring doubles the relative error, hence float64 for every dtype.
    const Tensor exact = a.to(float64);
    const Tensor norms = exact.detach().abs().sum(-2, {.keepdim = true}).amax(-1, {.keepdim = true});
    const Tensor halvings = where(norms.isfinite(), (norms.log2() + 2).ceil().clamp_min(0), 0);
    const Tensor small = exact * exp2(-halvings);
    const Tensor identity = eye(a.size(-1), exact.options());
    Tensor sum = identity + small / 12;
    for (int term = 11; term > 0; --term) sum = identity.add(small.matmul(sum), {.alpha = 1.0 / term});
    for (auto left = halvings.max().item<int64_t>(); left > 0; --left)
      sum = where(halvings >= left, sum.matmul(sum), sum);
    return sum.to(a.dtype());
  });
}

Tensor multi_dot(const TensorList& tensors) {
  constexpr const char* op = "linalg::multi_dot";
  return composite(op, {}, [&] {
    if (tensors.size() < 2) fail(op, "needs at least two tensors, but has {}", tensors.size());
    TensorList matrices = tensors;
    for (size_t i = 0; i < tensors.size(); ++i) {
      const bool is_end = i == 0 || i + 1 == tensors.size();
      check_rank(op, fmt::format("tensor {}", i), tensors[i], is_end ? 1 : 2, 2);
      if (tensors[i].dim() == 1) matrices[i] = tensors[i].unsqueeze(i == 0 ? 0 : 1);
    }
    Tensor result = Bracketing(matrices).product(0, matrices.size() - 1);
    if (tensors.back().dim() == 1) result = result.squeeze(1);
    return tensors[0].dim() == 1 ? result.squeeze(0) : result;
  });
}

Tensor vecdot(const Tensor& x, const Tensor& y, const VectorDimOptions& options) {
  constexpr const char* op = "linalg::vecdot";
  return composite(op, {{"x", x}, {"y", y}}, [&] {
    check_floating(op, "x", x);
    return (widened(x) * y).sum(options.dim).to(promote_types(x.dtype(), y.dtype()));
  });
}

Tensor cross(const Tensor& input, const Tensor& other, const VectorDimOptions& options) {
  return reel::cross(input, other, {options.dim});
}

}  // namespace reel::linalg
