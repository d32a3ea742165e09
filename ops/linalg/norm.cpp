#include <cmath>

#include "reel/ops/linalg/factor.h"
#include "reel/ops/linalg/linalg.h"
#include "reel/ops/view/view.h"

namespace reel::linalg {

using namespace detail;

namespace {

/// Of the last two dimensions.
Tensor norm_of_matrices(const char* op, const Tensor& a, const Order& order) {
  if (!order.number()) {
    const bool is_nuclear = choose(op, "ord", order.name(), {"", "fro", "nuc"}) == 2;
    return is_nuclear ? svdvals(a).sum(-1) : vector_norm(a, {-2, -1}, {});
  }
  const double size = std::abs(*order.number());
  if (size != 1 && size != 2 && !std::isinf(size)) {
    fail(op, "ord must be ±1, ±2, ±infinity, \"fro\" or \"nuc\" for a matrix, but is {}", *order.number());
  }
  const Tensor candidates = size == 2 ? svdvals(a) : a.abs().sum(size == 1 ? -2 : -1);
  if (*order.number() < 0) return candidates.amin(-1);
  return candidates.size(-1) == 0 ? candidates.sum(-1) : candidates.amax(-1);
}

}  // namespace

Tensor matrix_norm(const Tensor& a, const NormOptions& options) {
  constexpr const char* op = "linalg::matrix_norm";
  return linalg_op(op, {{"a", a}}, [&] {
    check_matrices(op, "a", a);
    const Dims dims = wrap_dims(op, options.dim.empty() ? Dims{-2, -1} : options.dim, a.dim());
    if (dims.size() != 2) fail(op, "dim must name two dimensions, but is {}", options.dim);
    const DType dtype = options.dtype.value_or(a.dtype());
    if (!is_floating_point(dtype)) fail(op, "dtype must be floating-point, but is {}", dtype);
    const Tensor norms = norm_of_matrices(op, widened(movedim(a, dims, {-2, -1}).to(dtype)), options.ord).to(dtype);
    return options.keepdim ? norms.unsqueeze(std::min(dims[0], dims[1])).unsqueeze(std::max(dims[0], dims[1])) : norms;
  });
}

Tensor norm(const Tensor& a, const NormOptions& options) {
  constexpr const char* op = "linalg::norm";
  return composite(op, {{"a", a}}, [&] {
    const bool has_order = options.ord.number() || !options.ord.name().empty();
    const int64_t rank = options.dim.empty() ? a.dim() : std::ssize(options.dim);
    if (has_order && (rank == 2 || !options.ord.number())) {
      if (rank != 2)
        fail(op, "ord \"{}\" is for matrices, but a is {} and dim {}", options.ord.name(), a.shape(), options.dim);
      return matrix_norm(a, options);
    }
    if (rank > 2 && (has_order || !options.dim.empty())) {
      fail(op, "takes one or two dimensions, but a is {} and dim {}; use vector_norm", a.shape(), options.dim);
    }
    return vector_norm(a, options.dim,
                       {.ord = options.ord.number().value_or(2), .keepdim = options.keepdim, .dtype = options.dtype});
  });
}

}  // namespace reel::linalg
