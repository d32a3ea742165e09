#include "reel/ops/creation/creation.h"

#include <cmath>
#include <span>

#include "reel/autograd/grad_mode.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/index/index.h"
#include "support/op_table.h"

using namespace reel;
using namespace reel::testing;

OP_TABLE("creation") {
  return {
      {"clone", [](In x) { return x[0].clone(); }, {real({2, 3, 2, 2}, channels_last)}},
      {"contiguous", [](In x) { return x[0].t().contiguous(); }, {real({3, 4})}},
      {"to channels_last", [](In x) { return x[0].to(channels_last); }, {real({2, 3, 2, 2})}},
      {"to the CPU and back", [](In x) { return x[0].cpu().mul(2).to(x[0].device()); }, {real({5})}},
      {"copy_", [](In x) { return (x[0] * 2).copy_(x[1]); }, {real({3, 4}), real({4})}},
      {"copy_ into a view",
       [](In x) {
         const Tensor y = x[0] * 2;
         y.select(1, 2).copy_(x[1]);
         return y;
       },
       {real({3, 4}), real({3})}},
      {"fill_ of a view",
       [](In x) {
         const Tensor y = x[0] * 2;
         y.diagonal().fill_(7);
         return y;
       },
       {real({3, 3})}},
      {"meshgrid", [](In x) { return meshgrid(x, {.indexing = "xy"}); }, {real({2}), real({3})}},
      {"large transposing copy", [](In x) { return x[0].t().contiguous(); }, {real({131, 257})}, {.large = true}},
  };
}

DEVICE_TEST("constants take their dtype from the options, the model or the value") {
  CHECK_EQ(zeros({2}).dtype(), float32);
  CHECK_EQ(zeros({}).dim(), 0);
  CHECK_EQ(ones({2}).device(), default_device());
  CHECK_EQ(full({2}, 3).dtype(), int64);
  CHECK_EQ(full({2}, true).dtype(), bool_);
  CHECK_VALUES(full({2}, 1.5, {.dtype = bfloat16}), {1.5, 1.5});
  CHECK_EQ(full({1}, INT64_MAX).item<int64_t>(), INT64_MAX);
  CHECK(ones({2}, {.requires_grad = true}).requires_grad());

  const Tensor model = empty({2, 3, 4, 5}, {.dtype = int16, .device = "cpu", .memory_format = channels_last});
  CHECK(ones_like(model).is_contiguous(channels_last));
  CHECK(zeros_like(model, {.memory_format = contiguous_format}).is_contiguous());
  CHECK_EQ(full_like(model, 2.9).sum().item<int64_t>(), 240);
  CHECK_EQ(model.new_ones({2}).dtype(), int16);
  CHECK(model.new_zeros({2}).device().is_cpu());
  CHECK(empty_like(ones({1}).expand({3, 3})).is_contiguous());
}

DEVICE_TEST("tensor() reads numbers, lists, vectors and spans") {
  CHECK_EQ(tensor(2).shape(), Shape{});
  CHECK_EQ(tensor({2}).shape(), Shape{1});
  CHECK_EQ(tensor({{2}}).shape(), Shape{1, 1});
  CHECK_EQ(tensor({}).shape(), Shape{0});
  CHECK_EQ(tensor({1, 2.5}).dtype(), float32);
  CHECK_EQ(tensor({true, false}).dtype(), bool_);
  CHECK_EQ(tensor(0.1, {.dtype = float64}).item<double>(), 0.1);
  CHECK_EQ(tensor({INT64_MAX - 1}).item<int64_t>(), INT64_MAX - 1);

  const std::vector<int16_t> row{1, -2, 3};
  CHECK_EQ(tensor(row).dtype(), int16);
  CHECK_VALUES(tensor(std::span(row).subspan(1), {.dtype = float16}), {-2, 3});
  CHECK_EQ(tensor(std::vector{row, row}).shape(), Shape{2, 3});
  CHECK_VALUES(tensor({row, {4, 5, 6}}), {1, -2, 3, 4, 5, 6});
  CHECK_VALUES(tensor(std::vector<bool>{true, false}), {1, 0});
  CHECK_EQ(tensor(std::vector<size_t>{7}).dtype(), int64);
  CHECK_EQ(tensor(std::vector<double>{}).dtype(), float64);

  CHECK_REFUSES(tensor({{1, 2}, {3}}), "tensor", "ragged", "[2, 2]");
  CHECK_REFUSES(tensor({{1, 2}, 3}), "ragged", "a number");
  CHECK_REFUSES(tensor({{{1}, {2}, {3}}, row}), "ragged");
  CHECK_REFUSES(tensor({300}, {.dtype = uint8}), "300", "uint8");
}

DEVICE_TEST("ranges") {
  CHECK_VALUES(arange(4), {0, 1, 2, 3});
  CHECK_EQ(arange(4).dtype(), int64);
  CHECK_VALUES(arange(5, 0, -2), {5, 3, 1});
  CHECK_VALUES(arange(1, 2, 0.25), {1, 1.25, 1.5, 1.75});
  CHECK_EQ(arange(3, 3).shape(), Shape{0});
  CHECK_EQ(arange(INT64_MAX - 2, INT64_MAX).to_vector<int64_t>(), std::vector{INT64_MAX - 2, INT64_MAX - 1});
  CHECK_EQ(arange(3.0, {.requires_grad = true}).numel(), 3);
  CHECK_EQ(linspace(0.1, 0.7, 7, {.dtype = float64}).to_vector<double>().back(), 0.7);
  CHECK_VALUES(linspace(0, 1, 5), {0, 0.25, 0.5, 0.75, 1});
  CHECK_VALUES(linspace(3, 9, 1), {3});
  CHECK_VALUES(logspace(0, 3, 4, {.base = 2}), {1, 2, 4, 8});
  CHECK_VALUES(eye(2, 3), {1, 0, 0, 0, 1, 0});
  CHECK_EQ(eye(2, {.requires_grad = true}).shape(), Shape{2, 2});

  const auto grid = meshgrid({arange(2), arange(3)});
  CHECK_VALUES(grid[0], {0, 0, 0, 1, 1, 1});
  CHECK_VALUES(grid[1], {0, 1, 2, 0, 1, 2});
  CHECK_EQ(meshgrid({arange(2), arange(3)}, {.indexing = "xy"})[0].shape(), Shape{3, 2});
}

DEVICE_TEST("bad arguments to creation are refused") {
  CHECK_REFUSES(zeros({2, -1}), "zeros", "[2, -1]");
  CHECK_REFUSES(ones({2}, {.dtype = int64, .requires_grad = true}), "ones", "int64");
  CHECK_REFUSES(full({2}, 1e6, {.dtype = float16}), "full", "float16");
  CHECK_REFUSES(full({2}, NAN, {.dtype = int32}), "full", "int32");
  CHECK_REFUSES(zeros({2, 3}, {.memory_format = channels_last}), "zeros", "channels_last");
  CHECK_REFUSES(zeros_like(Tensor()), "zeros_like", "undefined");
  CHECK_REFUSES(arange(0, 5, 0), "arange", "step");
  CHECK_REFUSES(arange(0, 5, -1), "arange", "away");
  CHECK_REFUSES(arange(INFINITY), "arange", "finite");
  CHECK_REFUSES(linspace(0, 1, -1), "linspace");
  CHECK_REFUSES(meshgrid({eye(2)}), "meshgrid", "[2, 2]");
  CHECK_REFUSES(zeros({2}).copy_(zeros({3})), "copy_", "[3]", "[2]");
}

TEST_CASE("from_blob shares the caller's memory and releases it once") {
  float memory[] = {1, 2, 3, 4, 5, 6};
  int released = 0;
  Tensor row;
  {
    const Tensor columns =
        from_blob(memory, {3, 2},
                  {.strides = Strides{1, 3}, .deleter = [&](void* data) { released += data == memory ? 1 : 100; }});
    CHECK_VALUES(columns, {1, 4, 2, 5, 3, 6});
    row = columns.select(0, 1);
  }
  row.zero_();
  CHECK_EQ(memory[4], 0);
  CHECK_EQ(released, 0);
  row = Tensor();
  CHECK_EQ(released, 1);

  CHECK_REFUSES(from_blob(nullptr, {1}), "from_blob", "null");
  CHECK_REFUSES(from_blob(memory, {2, 3}, {.strides = Strides{-3, 1}}), "from_blob", "negative");
  CHECK_REFUSES(from_blob(reinterpret_cast<uint8_t*>(memory) + 1, {1}, {.dtype = float32}), "multiple of 4");
  CHECK_REFUSES(from_blob(memory, {1}, {.device = "cuda:99"}), "from_blob", "cuda:99");
}

GPU_TEST("from_blob takes device memory, and refuses host memory in its place") {
  const Tensor owner = arange(4.0);
  from_blob(owner.data_ptr<float>(), {2}, {.device = "cuda"}).add_(10);
  CHECK_VALUES(owner, {10, 11, 2, 3});
  float host[1] = {};
  CHECK_REFUSES(from_blob(host, {1}, {.device = "cuda"}), "from_blob", "host memory");
}

DEVICE_TEST("conversions return the tensor itself when there is nothing to do, and carry gradients") {
  const Tensor x = tensor({1.5, -2.5}, {.requires_grad = true});
  CHECK(x.to(float32).is_same(x));
  CHECK(x.contiguous().is_same(x));
  CHECK_VALUES(x.to(int8), {1, -2});
  CHECK_FALSE(x.to(int8).requires_grad());

  (x.to("cpu", float64) * 3).sum().backward();
  CHECK_EQ(x.grad().dtype(), float32);
  CHECK_EQ(x.grad().device(), x.device());
  CHECK_VALUES(x.grad(), {3, 3});
}

DEVICE_TEST("writes that replace a tensor") {
  const Tensor x = arange(5);
  x.narrow(0, 1, 4).copy_(x.narrow(0, 0, 4));
  CHECK_VALUES(x, {0, 0, 1, 2, 3});

  const Tensor weight = ones({2}, {.requires_grad = true});
  CHECK_REFUSES(weight.zero_(), "zero_", "leaf");
  CHECK_REFUSES(ones({1}).expand({3}).copy_(arange(3)), "copy_");
  CHECK_REFUSES(x[x > 1].fill_(0), "fill_", "index_put_");
  const NoGrad no_grad;
  CHECK_VALUES(weight.fill_(4), {4, 4});
}
