// Running sums and products are two cases of one linear recurrence, whose derivative is the same recurrence backwards.
// So all derivatives exist, and none divides by an element that might be zero.
#include "reel/ops/scan/scan.h"

#include "reel/autograd/apply.h"
#include "reel/autograd/complex.h"
#include "reel/autograd/views.h"
#include "reel/backend/portable/launch.h"
#include "reel/compiler/expr/copy.h"
#include "reel/ops/arrange/arrange.h"
#include "reel/ops/composite.h"
#include "reel/ops/scan/scan.kernel.h"
#include "reel/tensor/checks.h"

namespace reel {
namespace {

using namespace detail;

struct Lines {
  const char* op;
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
};

/// Solves Recur's recurrence for contiguous `a` and `b`, one of which may be undefined.
Tensor solve(const Lines& lines, const Tensor& a, const Tensor& b, bool reversed, bool are_carries = false) {
  const Tensor& model = a.defined() ? a : b;
  Tensor h = allocate(model.shape(), model.dtype(), model.device());
  if (h.numel() == 0) return h;

  // A chunk's product can overflow although no running product does, so products are split into chunks only on a GPU,
  // which needs the parallelism.
  // The CPU adds its chunks' sums one after another and in float64. So a sum of non-negative terms never falls.
  const bool whole = lines.length <= 64 || (!h.is_cuda() && (a.defined() || are_carries));
  const bool widens = !h.is_cuda() && !a.defined() && h.dtype() == float32;
  const int64_t chunk = whole ? lines.length : 16;
  const int64_t chunks = ceil_div(lines.length, chunk);
  const auto run = [&](const Tensor& carries, const Tensor& result, const Tensor& chunk_a, const Tensor& chunk_b) {
    const auto run_as = [&]<class T, class Wide = T>() {
      launch_kernel({lines.op, lines.outer * chunks * lines.inner, 2 * chunk},
                    Recur<T, Wide>{lines.length, lines.inner, chunk, chunks, reversed}, a, b, carries, result, chunk_a,
                    chunk_b);
    };
    if (h.dtype() == int64) return run_as.template operator()<uint64_t>();  // unsigned, so that it may wrap
    if (widens) return run_as.template operator()<float, double>();
    dispatch_full_precision(h.dtype(), run_as);
  };

  Tensor carries;
  if (!whole) {
    const Shape shape{lines.outer, chunks, lines.inner};
    const DType wide = widens ? float64 : h.dtype();
    const Tensor chunk_a = a.defined() ? allocate(shape, wide, h.device()) : Tensor();
    const Tensor chunk_b = b.defined() ? allocate(shape, wide, h.device()) : Tensor();
    run({}, {}, chunk_a, chunk_b);
    carries = solve({lines.op, lines.outer, chunks, lines.inner}, chunk_a, chunk_b, false, true);
  }
  run(carries, h, {}, {});
  return h;
}

/// Each element's predecessor in the direction of the recurrence, and `first` where there is none.
Tensor predecessors(const Tensor& x, int64_t dim, bool reversed, Scalar first) {
  if (x.numel() == 0) return x;
  const Tensor edge = x.new_full(x.narrow(dim, 0, 1).shape(), first);
  const Tensor rest = x.narrow(dim, reversed ? 1 : 0, x.size(dim) - 1);
  return reversed ? cat({rest, edge}, dim) : cat({edge, rest}, dim);
}

Lines lines_of(const char* op, const Shape& shape, int64_t dim) {
  Lines lines{.op = op, .length = shape[dim]};
  for (int64_t d = 0; d < dim; ++d) lines.outer *= shape[d];
  for (size_t d = dim + 1; d < shape.size(); ++d) lines.inner *= shape[d];
  return lines;
}

Tensor recurrence(const char* op, const Tensor& a, const Tensor& b, int64_t dim, bool reversed) {
  const Lines lines = lines_of(op, (a.defined() ? a : b).shape(), dim);
  const Tensor h = solve(lines, a.defined() ? packed(a) : a, b.defined() ? packed(b) : b, reversed);
  if (!is_recorded({a, b})) return h;

  return autograd::record(
      {.name = op, .inputs = {a, b}, .saved = a.defined() ? TensorList{a, h} : TensorList{}}, h,
      [op, dim, reversed, has_a = a.defined(), has_b = b.defined()](const autograd::Backward& step) -> autograd::Grads {
        const Tensor next_a = has_a ? predecessors(step.saved(0), dim, !reversed, 0) : Tensor();
        const Tensor grad_b = recurrence(op, next_a, step.grad(), dim, !reversed);
        if (!step.needs_grad(0)) return {Tensor(), grad_b};
        return {grad_b.mul(predecessors(step.saved(1), dim, reversed, has_b ? 0 : 1)), has_b ? grad_b : Tensor()};
      });
}

Tensor scan(const char* op, const Tensor& input, int64_t dim, const DTypeOptions& options, bool multiplies) {
  check_defined(op, "input", input);
  dim = wrap_dim(op, dim, input.dim());
  if (input.dim() == 0) return scan(op, input.unsqueeze(0), 0, options, multiplies).select(0, 0);
  if (input.is_complex() && !multiplies && !options.dtype) return as_complex(scan(op, as_real(input), dim, {}, false));
  const DType dtype =
      options.dtype.value_or(input.is_floating_point() ? autocast_dtype(Precision::full, input.dtype()) : int64);
  const Tensor terms = input.to(dtype).to(is_floating_point(dtype) ? math_dtype(dtype) : int64);
  return recurrence(op, multiplies ? terms : Tensor(), multiplies ? Tensor() : terms, dim, false).to(dtype);
}

ValuesAndIndices running_extreme(const char* op, const Tensor& input, int64_t dim, bool largest) {
  check_defined(op, "input", input);
  dim = wrap_dim(op, dim, input.dim());
  if (input.dim() == 0 || input.numel() == 0) return {input.clone(), input.new_zeros(input.shape(), {.dtype = int64})};
  const Lines lines = lines_of(op, input.shape(), dim);
  const Tensor terms = packed(input.detach().to(input.is_floating_point() ? math_dtype(input.dtype()) : int64));
  const Tensor positions = allocate({input.numel()}, int64, input.device());
  const auto run_as = [&]<class T>() {
    launch_kernel({op, lines.outer * lines.inner, lines.length}, RunningExtreme<T>{lines.length, lines.inner, largest},
                  terms.flatten(), positions);
  };
  if (terms.dtype() == int64) {
    run_as.template operator()<int64_t>();
  } else {
    dispatch_full_precision(terms.dtype(), run_as);
  }
  const Tensor indices = alias(positions, {input.shape(), contiguous_strides(input.shape()), 0, int64});
  return {composite(op, {}, [&] { return input.gather(dim, indices); }), indices};
}

}  // namespace

Tensor cumsum(const Tensor& input, int64_t dim, const DTypeOptions& options) {
  return scan("cumsum", input, dim, options, false);
}

Tensor cumprod(const Tensor& input, int64_t dim, const DTypeOptions& options) {
  return scan("cumprod", input, dim, options, true);
}

Tensor logcumsumexp(const Tensor& input, int64_t dim) {
  constexpr const char* op = "logcumsumexp";
  // The sum is kept relative to the running maximum, and rescaled whenever that rises.
  static const Formula relative(op, [](Value x, Value peak) { return exp(where(isinf(x) && x == peak, 0, x - peak)); });
  static const Formula absolute(op, [](Value sum, Value peak) { return log(sum) + peak; });
  check_floating(op, "input", input);
  dim = wrap_dim(op, dim, input.dim());
  if (input.dim() == 0 || input.numel() == 0) return input.clone();
  const Lines lines = lines_of(op, input.shape(), dim);
  const Tensor x = input.to(math_dtype(input.dtype())).reshape({lines.outer, lines.length, lines.inner});
  const Tensor peak = running_extreme(op, x.detach(), 1, true).values;
  const Tensor rescale = apply(relative, {predecessors(peak, 1, false, -INFINITY), peak});
  const Tensor sum = recurrence(op, rescale, apply(relative, {x, peak}), 1, false);
  return apply(absolute, {sum.reshape(input.shape()), peak.reshape(input.shape())},
               {.outputs = {{.dtype = input.dtype()}}});
}

ValuesAndIndices cummax(const Tensor& input, int64_t dim) { return running_extreme("cummax", input, dim, true); }
ValuesAndIndices cummin(const Tensor& input, int64_t dim) { return running_extreme("cummin", input, dim, false); }

ValuesAndIndices Tensor::cummax(int64_t dim) const { return reel::cummax(*this, dim); }
ValuesAndIndices Tensor::cummin(int64_t dim) const { return reel::cummin(*this, dim); }
Tensor Tensor::cumsum(int64_t dim, const DTypeOptions& options) const { return reel::cumsum(*this, dim, options); }
Tensor Tensor::cumprod(int64_t dim, const DTypeOptions& options) const { return reel::cumprod(*this, dim, options); }

}  // namespace reel
