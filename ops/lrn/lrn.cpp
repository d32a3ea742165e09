#include "reel/ops/lrn/lrn.h"

#include "reel/autograd/record.h"
#include "reel/ops/lrn/primitive.h"
#include "reel/ops/pad/pad.h"
#include "reel/ops/pool/pool.h"
#include "reel/ops/window/window.h"
#include "reel/runtime/allocate.h"
#include "reel/tensor/checks.h"

namespace reel {
namespace {

using namespace detail;

constexpr std::string_view op = "local_response_norm";

/// The mean over `size` channels, of which `before` precede the centre.
Tensor window_mean(const Tensor& x, int64_t size, int64_t before) {
  const Tensor columns = pad(x.flatten(2).unsqueeze(1), {0, 0, before, size - 1 - before});
  return avg_pool2d(columns, {size, 1}, {.stride = 1}).reshape(x.shape());
}

Tensor denominator(const Tensor& x, int64_t size, const LocalResponseNormOptions& options) {
  return window_mean(x.square(), size, size / 2).mul(options.alpha).add(options.k);
}

/// PyTorch takes the mean of the squares in integers, so it is rounded down.
Tensor of_integers(const Tensor& input, int64_t size, const LocalResponseNormOptions& options) {
  const Tensor x = input.to(float64);
  const Tensor sums = window_mean(x.square(), size, size / 2).mul(size).round();
  const Tensor means = sums.div(size, {.rounding_mode = "floor"});
  return x.div(means.mul(options.alpha).add(options.k).pow(options.beta)).to(float32);
}

/// The backward pass in differentiable ops, for a second derivative.
Tensor composed_gradient(const Tensor& input, const Tensor& gradient, const Lrn& lrn) {
  const Tensor x = input.to(math_dtype(input.dtype()));
  const Tensor s = denominator(x, lrn.size, lrn.options);
  const Tensor direct = gradient.mul(s.pow(-lrn.options.beta));
  const Tensor shared = window_mean(direct.mul(x).div(s), lrn.size, (lrn.size - 1) / 2);
  return direct.addcmul(x, shared, {.value = -2 * lrn.options.alpha * lrn.options.beta});
}

Tensor compute(const Lrn& lrn, const Tensor& input, const Tensor& gradient = {}) {
  const DType working = input.is_cuda() ? input.dtype() : math_dtype(input.dtype());
  const Tensor x = packed_as(input, working, lrn.format);
  const Tensor dy = gradient.defined() ? packed_as(gradient, working, lrn.format) : gradient;
  const Tensor result = allocate(input.shape(), working, input.device(), lrn.format);
  launch(lrn, {reads(x), writes(result), reads(dy)});
  return packed_as(result, input.dtype(), lrn.format);
}

}  // namespace

Tensor local_response_norm(const Tensor& input, int64_t size, const LocalResponseNormOptions& options) {
  check_defined(op, "input", input);
  if (input.dtype() == bool_) fail(op, "input is bool; convert it with to()");
  if (input.dim() < 3) fail(op, "input {} needs a batch, a channel and at least one more dimension", input.shape());
  if (size < 1 || size > INT32_MAX) fail(op, "size is {}, but must be at least 1 and below 2^31", size);
  if (input.numel() == 0) return input.is_floating_point() ? input.clone() : input.to(float32);
  if (!input.is_floating_point()) return of_integers(input, size, options);

  // The kernels hold a window in registers, and take the logarithm of the denominator.
  if (size > lrn_max_size || !(options.k > 0) || !(options.alpha >= 0)) {
    const Tensor x = input.to(math_dtype(input.dtype()));
    return x.div(denominator(x, size, options).pow(options.beta)).to(input.dtype());
  }

  const Lrn lrn(size, options, suggested_format(layout_of(input)));
  const Tensor output = compute(lrn, input);
  return autograd::record({.name = op, .inputs = {input}, .saved = {input}}, output,
                          [lrn](const autograd::Backward& backward) -> autograd::Grads {
                            if (is_grad_enabled()) return {composed_gradient(backward.saved(0), backward.grad(), lrn)};
                            return {compute(lrn, backward.saved(0), backward.grad())};
                          });
}

}  // namespace reel
