// Differences between neighbours, and the integrals that are made of them.
#include "reel/ops/arrange/arrange.h"
#include "reel/ops/composite.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/scan/scan.h"

namespace reel {
namespace {

using namespace detail;

Tensor earlier(const Tensor& x, int64_t dim) { return x.slice(dim, 0, -1); }
Tensor later(const Tensor& x, int64_t dim) { return x.slice(dim, 1); }

/// The area of each trapezoid, and the dimension that lists them, counted from the end.
std::pair<Tensor, int64_t> areas(const char* op, const Tensor& y, const TrapezoidOptions& options) {
  if (y.dim() == 0) fail(op, "y must have a dimension, but is 0-d");
  if (y.dtype() == bool_) fail(op, "is not defined for bool; convert with to()");
  const int64_t dim = wrap_dim(op, options.dim, y.dim()) - y.dim();
  const Tensor heights = (earlier(y, dim) + later(y, dim)) / 2;
  if (!options.x.defined()) return {heights * options.dx.value_or(1), dim};
  if (options.dx) fail(op, "takes x or dx, but was given both");
  Tensor x = options.x;
  check_same_device(op, {{"y", y}, {"x", x}});
  if (x.dim() == 1) {
    check_shape_is(op, "x", x, {y.size(dim)});
    while (x.dim() < -dim) x = x.unsqueeze(-1);
  }
  return {heights * (later(x, dim) - earlier(x, dim)), dim};
}

}  // namespace

Tensor diff(const Tensor& input, const DiffOptions& options) {
  constexpr const char* op = "diff";
  return composite(op, {{"input", input}}, [&] {
    if (input.dim() == 0) fail(op, "input must have a dimension, but is 0-d");
    if (options.n < 0) fail(op, "n must not be negative, but is {}", options.n);
    const int64_t dim = wrap_dim(op, options.dim, input.dim());
    if (options.n == 0) return input.clone();
    TensorList parts;
    for (const Tensor& part : {options.prepend, input, options.append}) {
      if (part.defined()) parts.push_back(part);
    }
    Tensor x = parts.size() == 1 ? input : cat(parts, dim);
    for (int64_t left = options.n; left > 0; --left) {
      x = x.dtype() == bool_ ? later(x, dim) != earlier(x, dim) : later(x, dim) - earlier(x, dim);
      if (x.size(dim) == 0) break;
    }
    return x;
  });
}

Tensor trapezoid(const Tensor& y, const TrapezoidOptions& options) {
  return composite("trapezoid", {{"y", y}}, [&] {
    const auto [each, dim] = areas("trapezoid", y, options);
    return each.sum(dim);
  });
}

Tensor cumulative_trapezoid(const Tensor& y, const TrapezoidOptions& options) {
  return composite("cumulative_trapezoid", {{"y", y}}, [&] {
    const auto [each, dim] = areas("cumulative_trapezoid", y, options);
    return each.cumsum(dim);
  });
}

}  // namespace reel
