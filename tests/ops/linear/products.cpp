#include <cmath>
#include <limits>

#include "reel/autograd/autocast.h"
#include "reel/autograd/backward.h"
#include "reel/nn/linear.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/linear/gemm.h"
#include "reel/ops/linear/linear.h"
#include "reel/ops/random/random.h"
#include "reel/tensor/settings.h"
#include "support/testing.h"

using namespace reel;
using testing::LaunchLog;

namespace {

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// a @ b without a matrix product.
Tensor by_sums(const Tensor& a, const Tensor& b) {
  return a.to("cpu", float64).unsqueeze(-1).mul(b.to("cpu", float64).unsqueeze(-3)).sum(-2);
}

/// The same values by rows, by columns, with gaps between the rows, and with gaps everywhere.
std::vector<Tensor> layouts_of(const Tensor& matrix) {
  const int64_t rows = matrix.size(0);
  const int64_t columns = matrix.size(1);
  std::vector<Tensor> result{matrix.new_zeros({rows, columns}), matrix.new_zeros({columns, rows}).t(),
                             matrix.new_zeros({rows, columns + 3}).narrow(1, 1, columns),
                             matrix.new_zeros({rows, columns, 2}).select(2, 1)};
  for (const Tensor& place : result) place.copy_(matrix);
  return result;
}

Tensor leaf(const Shape& shape, DType dtype = float32) { return randn(shape).to(dtype).requires_grad_(); }

}  // namespace

DEVICE_TEST("gemm takes every layout of every operand") {
  for (const Shape& sizes : {Shape{3, 4, 5}, Shape{1, 4, 5}, Shape{3, 1, 5}, Shape{3, 4, 1}, Shape{3, 4, 0}}) {
    CAPTURE(sizes);
    const Tensor a = randn({sizes[0], sizes[2]});
    const Tensor b = randn({sizes[2], sizes[1]});
    const Tensor start = randn({sizes[0], sizes[1]});
    const Tensor bias = randn({sizes[1]});
    const Tensor want = by_sums(a, b).mul(2).add(start.cpu(), {.alpha = -0.5});
    for (const Tensor& left : layouts_of(a)) {
      for (const Tensor& right : layouts_of(b)) {
        for (const Tensor& out : layouts_of(start)) {
          detail::gemm_into(out, left, right, {.alpha = 2, .beta = -0.5});
          CHECK_CLOSE(out, want);
        }
      }
      for (const Tensor& out : layouts_of(start)) {
        const Tensor sums = full({sizes[0]}, not_a_number);
        detail::gemm_into(out, left, b, {.alpha = 2, .beta = -0.5, .bias = bias, .row_sums = sums});
        CHECK_CLOSE(out, want.add(bias.cpu()));
        CHECK_CLOSE(sums, a.sum(1));
      }
    }
  }
}

TEST_CASE("threads split a product without gaps") {
  const int threads = get_num_threads();
  for (const Shape& sizes :
       {Shape{1, 203, 97, 61}, Shape{1, 1, 1001, 300}, Shape{1, 1001, 1, 300}, Shape{7, 67, 90, 70}}) {
    const Tensor a = randn({sizes[0], sizes[1], sizes[3]});
    const Tensor b = randn({sizes[0], sizes[2], sizes[3]}).mT();
    const Tensor want = by_sums(a, b);
    for (const int count : {1, 4, 6}) {
      set_num_threads(count);
      CHECK_CLOSE(bmm(a, b), want);
    }
    set_num_threads(threads);
  }
}

DEVICE_TEST("empty products") {
  CHECK_VALUES(matmul(ones({2, 0}), ones({0, 2})), {0, 0, 0, 0});
  CHECK_VALUES(dot(ones({0}), ones({0})), {0});
  CHECK_EQ(matmul(ones({0, 2, 3}), ones({3, 4})).shape(), Shape{0, 2, 4});
  CHECK_EQ(matmul(ones({1, 2, 3}), ones({0, 3, 4})).shape(), Shape{0, 2, 4});
  CHECK_VALUES(linear(ones({2, 0}), ones({2, 0}), tensor({1.0, 2.0})), {1, 2, 1, 2});

  const Tensor weight = leaf({2, 1});
  const Tensor bias = leaf({2});
  linear(ones({3, 0, 1}), weight, bias).sum().backward();
  CHECK_VALUES(weight.grad(), {0, 0});
  CHECK_VALUES(bias.grad(), {0, 0});
}

DEVICE_TEST("integer products are exact, and wrap") {
  const int64_t large = (int64_t{1} << 53) + 1;
  CHECK_EQ(dot(tensor({large, int64_t{1}}), tensor({3, 2})).item<int64_t>(), 3 * large + 2);
  const Tensor a = tensor({{100, 2}, {3, -4}}).to(int8);
  CHECK_EQ(mm(a, a.t()).dtype(), int8);
  CHECK_VALUES(mm(a, a.t()), {20, 36, 36, 25});
  const Tensor b = arange(8).view({2, 2, 2}).to(int32);
  CHECK_VALUES(baddbmm(b, b, b, {.beta = 2, .alpha = -1}), {-2, -1, -2, -5, -38, -45, -54, -65});
  CHECK_VALUES(linear(b[0], b[1], b[0][1]), {7, 10, 25, 36});
}

DEVICE_TEST("half types accumulate in float32") {
  for (const DType dtype : {float16, bfloat16}) {
    const Tensor row = ones({8, 8192}, {.dtype = dtype});
    CHECK_CLOSE(mm(row, row.t()), full({8, 8}, 8192.0), 0);
  }
}

DEVICE_TEST("beta = 0 ignores what the addend holds") {
  CHECK_VALUES(addmm(full({1, 1}, not_a_number), ones({1, 2}), ones({2, 1}), {.beta = 0}), {2});
  CHECK(std::isnan(mm(full({2, 2}, not_a_number), zeros({2, 2})).sum().item<double>()));
}

DEVICE_TEST("linear launches little, and its weight's gradient has the weight's layout") {
  const Tensor input = leaf({4, 8, 16});
  const Tensor bias = leaf({32});
  const Tensor grad = randn({4, 8, 32});
  const Tensor weight = leaf({32, 16});
  {
    const LaunchLog log;
    (void)autograd::grad({linear(input, weight, bias)}, {input, weight, bias}, {.grad_outputs = {grad}});
    CHECK_EQ(log.entries.size(), input.is_cuda() ? 3 : 4);
  }
  const Tensor by_columns = randn({16, 32}).t().detach().requires_grad_();
  for (const Tensor& given : {weight, by_columns}) {
    const Tensor got = autograd::grad({linear(input, given, bias)}, {given, bias}, {.grad_outputs = {grad}})[0];
    CHECK_EQ(got.strides(), given.strides());
    CHECK_CLOSE(got, by_sums(grad.flatten(0, 1).t(), input.detach().flatten(0, 1)));
  }
}

DEVICE_TEST("under Autocast the parameters' gradients are not rounded") {
  const Tensor input = randn({64, 32}).to(bfloat16).to(float32).requires_grad_();
  const Tensor weight = leaf({48, 32});
  const Tensor bias = leaf({48});
  const Tensor grad = randn({64, 48}).to(bfloat16);
  const Autocast autocast(bfloat16);
  const Tensor output = linear(input, weight, bias);
  CHECK_EQ(output.dtype(), bfloat16);
  output.backward({.gradient = grad});
  CHECK_EQ(weight.grad().dtype(), float32);
  CHECK_CLOSE(weight.grad(), by_sums(grad.t(), input.detach()));
  CHECK_CLOSE(bias.grad(), grad.to(float64).sum(0));

  // The input's gradient is 1 @ weight, so the gradient of its sum counts the rows.
  const Tensor slope = autograd::grad({linear(input, weight, bias).sum()}, {input}, {.create_graph = true})[0];
  CHECK_CLOSE(autograd::grad({slope.sum()}, {weight})[0], full({48, 32}, 64.0));
}

GPU_TEST("large products of unaligned sizes, where padded copies compete") {
  for (const auto& [dtype, tolerance] : {std::pair{bfloat16, 5e-3}, {float16, 1e-3}, {float32, 1e-3}}) {
    CAPTURE(dtype);
    gpu::allow_tf32(true);
    const TensorList given{leaf({2051, 1027}, dtype), leaf({1541, 1027}, dtype), leaf({1541}, dtype)};
    const Tensor grad = randn({2051, 1541}).to(dtype);
    TensorList exact;
    for (const Tensor& tensor : given) exact.push_back(tensor.detach().to(float64).requires_grad_());
    const Tensor got = linear(given[0], given[1], given[2]);
    const Tensor want = matmul(exact[0], exact[1].t()).add(exact[2]);
    CHECK_CLOSE(got, want, tolerance);
    CHECK_CLOSE(addmm(grad, given[0], given[1].t(), {.beta = 30}), want.sub(exact[2]).add(grad, {.alpha = 30}),
                tolerance);
    got.backward({.gradient = grad});
    want.backward({.gradient = grad.to(float64)});
    for (size_t i = 0; i < given.size(); ++i) CHECK_CLOSE(given[i].grad(), exact[i].grad(), tolerance);
  }
}

GPU_TEST("TF32 is used only when it is allowed") {
  const Tensor a = randn({1024, 1024});
  const Tensor want = mm(a.to(float64), a.to(float64));
  CHECK_CLOSE(mm(a, a), want, 1e-5);
  gpu::allow_tf32(true);
  CHECK_CLOSE(mm(a, a), want, 1e-3);
  CHECK_NE(testing::mismatch(mm(a, a), want, 1e-5), "");
}

DEVICE_TEST("einsum") {
  const Tensor a = arange(1.0, 5.0).view({2, 2});
  CHECK_VALUES(einsum("ii", {a}), {5});
  CHECK_VALUES(einsum("ii->i", {a}), {1, 4});
  CHECK_VALUES(einsum("ba", {a}), {1, 3, 2, 4});
  CHECK_VALUES(einsum("aB", {a}), {1, 3, 2, 4});
  CHECK_VALUES(einsum("ij, jk, kl", {a, a, a}), {37, 54, 81, 118});
  CHECK_VALUES(einsum("ij,ij->", {a, a}), {30});
  CHECK_VALUES(einsum("ij,ij->i", {a, tensor({{10.0}, {1.0}})}), {30, 7});
  CHECK_VALUES(einsum("...i,...i->...", {a, a[0]}), {5, 11});
  CHECK_VALUES(einsum("...->", {a}), {10});
  CHECK_VALUES(einsum(",i", {tensor(2.0), a[1]}), {6, 8});
  CHECK_VALUES(einsum("iii->i", {arange(8).view({2, 2, 2})}), {0, 7});
  CHECK_VALUES(einsum("ij,jk", {ones({1, 0}), ones({0, 2})}), {0, 0});

  CHECK_REFUSES(einsum("ij,jk", {a}), "einsum", "2 operands", "1 were");
  CHECK_REFUSES(einsum("ijk", {a}), "einsum", "3 dimensions", "[2, 2]");
  CHECK_REFUSES(einsum("i1", {a}), "einsum", "letters");
  CHECK_REFUSES(einsum("...i...", {a}), "einsum", "one \"...\"");
  CHECK_REFUSES(einsum("ij->k", {a}), "einsum", "'k'");
  CHECK_REFUSES(einsum("ij->ii", {a}), "einsum", "twice");
  CHECK_REFUSES(einsum("ii", {ones({2, 3})}), "einsum", "2 and 3");
  CHECK_REFUSES(einsum("ij,jk", {a, ones({3, 2})}), "einsum", "'j'", "2", "3");
  CHECK_REFUSES(einsum("ij,jk", {a, a.to(float64)}), "einsum", "float64");
}

TEST_CASE("products refuse what does not fit") {
  CHECK_REFUSES(matmul(ones({2, 3}), ones({4, 5})), "matmul", "[2, 3]", "[4, 5]");
  CHECK_REFUSES(matmul(ones({2, 1, 3}), ones({4, 3, 1})), "matmul", "broadcast");
  CHECK_REFUSES(matmul(ones({}), ones({1})), "matmul", "no dimensions");
  CHECK_REFUSES(matmul(ones({1}), Tensor()), "matmul", "other");
  CHECK_REFUSES(matmul(ones({1}), ones({1}).to(float64)), "matmul", "float32", "float64");
  CHECK_REFUSES(dot(ones({1}).to(bool_), ones({1}).to(bool_)), "dot", "bool");
  CHECK_REFUSES(mm(ones({2}), ones({2, 2})), "mm", "[2]");
  CHECK_REFUSES(bmm(ones({1, 2, 2}), ones({3, 2, 2})), "bmm", "batch size");
  CHECK_REFUSES(addmm(ones({3}), ones({2, 2}), ones({2, 2})), "addmm", "[3]", "[2, 2]");
  const Tensor whole = ones({1, 1}).to(int64);
  CHECK_REFUSES(addmm(whole, whole, whole, {.alpha = 0.5}), "addmm", "whole numbers");
  CHECK_REFUSES(linear(ones({8, 3}), ones({4, 5})), "linear", "3 features", "[4, 5]");
  CHECK_REFUSES(linear(ones({8, 3}), ones({4, 3}), ones({5})), "linear", "bias [5]");
  CHECK_REFUSES(nn::Linear(-1, 2), "Linear", "in_features");
}

GPU_TEST("products refuse mixed devices") {
  CHECK_REFUSES(mm(ones({1, 1}), ones({1, 1}).cpu()), "mm", "cuda", "cpu");
  CHECK_REFUSES(linear(ones({1}), ones({1, 1}), ones({1}).cpu()), "linear", "bias", "cpu");
}

DEVICE_TEST("nn::Linear") {
  const nn::Linear layer(100, 50);
  CHECK(layer.state_dict().keys() == std::vector<std::string>{"weight", "bias"});
  CHECK_VALUES(layer.weight.abs().max(), {0.1}, 1e-3);
  const Tensor input = randn({3, 100});
  CHECK_CLOSE(layer(input), by_sums(input, layer.weight.detach().t()).add(layer.bias.cpu()));
  CHECK_EQ(nn::Linear(2, 3, {.bias = false}).parameters().size(), 1);
}
