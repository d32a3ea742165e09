#include <reel/reel.h>

#include <cmath>

#include "support/testing.h"

// Tensors of more than 2^31 elements. Each is constant but for its last row, which 32-bit arithmetic would not reach.
namespace reel::testing {
namespace {

constexpr int64_t width = 1024;
constexpr int64_t rows = (int64_t{1} << 31) / width + 8;

Tensor marked(DType dtype) {
  const Tensor x = ones({rows, width}, {.dtype = dtype});
  x[-1].fill_(3);
  return x;
}

/// The rows before the last all hold `usual`.
void check_rows(const Tensor& y, double usual, double last) {
  const Tensor body = y.narrow(0, 0, y.size(0) - 1);
  CHECK_VALUES(stack({body.amin(), body.amax(), y[-1].amin(), y[-1].amax()}), {usual, usual, last, last});
}

}  // namespace

DEVICE_TEST("large: elementwise ops and reductions") {
  const Tensor x = marked(uint8);
  check_rows(x * 2, 2, 6);
  check_rows(x + x.narrow(1, 0, 1), 2, 6);
  CHECK_EQ(x.sum().item<int64_t>(), (rows + 2) * width);
  CHECK_EQ(x.argmax().item<int64_t>(), (rows - 1) * width);
  CHECK(equal(x.sum(0), full({width}, rows + 2)));
  check_rows(x.sum(1), width, 3 * width);
}

DEVICE_TEST("large: copies") {
  const Tensor x = marked(uint8);
  check_rows(x.clone(), 1, 3);
  check_rows(x.to(float16), 1, 3);
  check_rows(x.t().contiguous().t(), 1, 3);
  check_rows(cat({x.narrow(0, 0, 5), x}), 1, 3);
  check_rows(x.cpu().to(x.device()), 1, 3);
  CHECK_VALUES(x.flip(0)[{Slice{0, 2}, 0}], {3, 1});
}

DEVICE_TEST("large: softmax") {
  const Tensor x = zeros({rows, width}, {.dtype = bfloat16});
  x[{-1, Slice{0, width / 2}}].fill_(-INFINITY);
  x.requires_grad_();
  Tensor y = softmax(x, 1);
  check_rows(y.detach().narrow(1, width / 2, width / 2), 1.0 / width, 2.0 / width);
  y.backward({.gradient = (arange(width) == width - 1).to(bfloat16).expand({rows, width})});
  check_rows(x.grad().select(1, -2), -1.0 / (width * width), -4.0 / (width * width));
}

DEVICE_TEST("large: embedding") {
  {
    const Tensor table = marked(bfloat16).requires_grad_();
    const Tensor found = embedding(tensor({int64_t{0}, rows - 1}), table);
    check_rows(found.detach(), 1, 3);
    found[1].sum().backward();
    check_rows(table.grad(), 0, 1);
  }
  const Tensor table = tensor({{1}, {3}}, {.dtype = bfloat16}).expand({2, width}).contiguous();
  check_rows(embedding((arange(rows) == rows - 1).to(int64), table), 1, 3);
}

DEVICE_TEST("large: matmul") {
  {
    const Tensor x = marked(float32);
    check_rows(matmul(x, ones({width, 2})), width, 3 * width);
    CHECK(equal(matmul(ones({2, rows}), x), full({2, width}, rows + 2.0)));
  }
  const Tensor column = ones({rows, 2});
  column[-1].fill_(3);
  check_rows(matmul(column, ones({2, width})), 2, 6);
}

DEVICE_TEST("large: convolution") {
  const Tensor weight = ones({1, 1, 2, 2}, {.requires_grad = true});
  {
    const Tensor images = marked(float32).view({rows, 1, 32, 32}).requires_grad_();
    const Tensor y = conv2d(images, weight, {}, {.stride = 16});
    check_rows(y.detach(), 4, 12);
    y[-1].sum().backward();
    CHECK_VALUES(weight.grad(), {12, 12, 12, 12});
    check_rows(images.grad()[{Slice{}, 0, 17, 17}], 0, 1);
  }
  const NoGrad no_grad;
  check_rows(conv2d(marked(float32).view({1, 1, rows, width}), weight, {}, {.stride = 2})[{0, 0}], 4, 8);
}

}  // namespace reel::testing
