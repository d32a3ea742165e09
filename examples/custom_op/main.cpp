// An op whose forward and backward are custom CUDA kernels: the Snake activation, with a frequency for each column. The
// program checks it with gradcheck, and against the same function written as a formula.
#include <reel/reel.h>

#include <cstdio>

#include "snake_kernels.h"

using namespace reel;

namespace {

template <class T>
autograd::Grads snake_backward(const autograd::Backward& step) {
  const Tensor x = step.saved(0);
  const Tensor alpha = step.saved(1);
  const Tensor grad_x = empty_like(x);
  const Tensor grad_alpha = empty_like(alpha);
  launch_custom("snake_backward", {.reads = {x, alpha, step.grad().contiguous()}, .writes = {grad_x, grad_alpha}},
                [size = example::Matrix{x.size(0), x.size(1)}](const KernelCall& call) {
                  example::launch_snake_backward(size, call.read<T>(0), call.read<T>(1), call.read<T>(2),
                                                 call.write<T>(0), call.write<T>(1), call.stream());
                });
  return {grad_x, grad_alpha};
}

template <class T>
Tensor snake_of(const Tensor& x, const Tensor& alpha) {
  const Tensor y = empty_like(x);
  launch_custom("snake", {.reads = {x, alpha}, .writes = {y}},
                [size = example::Matrix{x.size(0), x.size(1)}](const KernelCall& call) {
                  example::launch_snake(size, call.read<T>(0), call.read<T>(1), call.write<T>(0), call.stream());
                });
  // The tape cannot see into the backward kernel, so a second derivative has to be an error.
  return autograd::record({.name = "snake", .inputs = {x, alpha}, .saved = {x, alpha}, .once_differentiable = true}, y,
                          snake_backward<T>);
}

Tensor snake(const Tensor& x, const Tensor& alpha) {
  if (!x.is_cuda() || x.dim() != 2 || alpha.shape() != Shape{x.size(1)}) {
    throw Error(fmt::format("snake: takes [rows, columns] and [columns] on a GPU, but is given {} and {} on {}",
                            x.shape(), alpha.shape(), x.device()));
  }
  return (x.dtype() == float64 ? snake_of<double> : snake_of<float>)(x.contiguous(), alpha.contiguous());
}

void compare_with_formula() {
  const Elementwise formula("snake_formula", [](expr::Value x, expr::Value a) { return x + square(sin(a * x)) / a; });
  const Tensor x = randn({300, 70}, {.requires_grad = true});
  const Tensor alpha = linspace(0.5, 2, 70, {.requires_grad = true});
  const std::vector<Tensor> got = autograd::grad({snake(x, alpha).square().mean()}, {x, alpha});
  const std::vector<Tensor> want = autograd::grad({formula(x, alpha).square().mean()}, {x, alpha});
  for (size_t i = 0; i < got.size(); ++i) {
    const auto error = (vector_norm(got[i] - want[i]) / vector_norm(want[i])).item<double>();
    if (!(error < 1e-4)) throw Error(fmt::format("snake: gradient {} is off by a fraction of {}", i, error));
  }
}

}  // namespace

int main() {
  try {
    const DefaultDevice on_gpu("cuda");
    manual_seed(0);
    const TensorOptions exact{.dtype = float64, .requires_grad = true};
    autograd::gradcheck(snake, linspace(-3, 4, 33, exact).view({11, 3}), linspace(0.5, 2, 3, exact));
    fmt::print("gradcheck passed in float64\n");
    compare_with_formula();
    fmt::print("the kernels agree with the formula in float32\n");
    return 0;
  } catch (const Error& error) {
    fmt::print(stderr, "custom_op: {}\n", error.what());
    return 1;
  }
}
