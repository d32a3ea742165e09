#include "reel/backend/cpu/isa.h"
#include "reel/compiler/ir/lower.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/conv/primitive.h"
#include "reel/ops/linear/primitive.h"
#include "reel/ops/lrn/primitive.h"
#include "reel/ops/pool/primitive.h"
#include "replays.h"

using namespace reel;
using namespace reel::testing;
using detail::MatrixProduct;
using detail::Node;
using detail::Port;
using detail::Program;

namespace {

Tensor images(const Shape& shape, DType dtype, MemoryFormat format = channels_last) {
  return randn(shape, {.dtype = dtype}).contiguous(format).requires_grad_();
}

/// A model that is trained under Autocast, by a step that may be captured.
struct Training {
  Training(bool fuse, DType dtype)
      : eager([this, dtype](const Tensor& x) {
          optimizer.zero_grad();
          const Autocast autocast(dtype);
          const Tensor loss = model(x + embedding(arange(x.size(0)), table.to(dtype))).square().mean();
          scaler.scale(loss).backward();
          scaler.step(optimizer);
          scaler.update();
          return loss;
        }),
        step(capture(eager, {.fuse = fuse})) {}

  nn::Sequential model{nn::Linear(33, 64), nn::Tanh(), nn::Linear(64, 5)};
  /// The CPU multiplies half types in float32, so only this is read in a half type there.
  Tensor table = randn({8, 33}, {.requires_grad = true});
  optim::SGD optimizer{{table, model.parameters()[0], model.parameters()[1], model.parameters()[2]}, {.lr = 0.5}};
  GradScaler scaler{{.init_scale = 4}};
  std::function<Tensor(const Tensor&)> eager;
  Captured<std::function<Tensor(const Tensor&)>> step;
};

}  // namespace

DEVICE_TEST("ReLU and GELU move into a matrix product") {
  use_deterministic_algorithms(true);  // It takes the one kernel without timing.
  for (const DType dtype : {float32, bfloat16}) {
    const Tensor x = randn({96, 64}, {.dtype = dtype, .requires_grad = true});
    const Tensor weight = randn({128, 64}, {.dtype = dtype}).div(8).requires_grad_();
    const Tensor gradient = randn({96, 128}, {.dtype = dtype});
    const double tolerance = dtype == float32 ? 1e-5 : 1e-2;
    for (const Tensor& bias : {Tensor(), randn({128}, {.dtype = dtype})}) {
      const auto rectified = [&] { return with_gradients(relu(linear(x, weight, bias)), {x, weight}, gradient); };
      const Program program = replayed(rectified, tolerance);
      const auto smooth = [&] { return gelu(linear(x, weight, bias), {.approximate = "tanh"}); };
      const Program training = replayed([&] { return with_gradients(smooth(), {x, weight}, gradient); }, tolerance);
      const Program inference = replayed([&] { return Results{smooth()}; }, tolerance);
      if (default_device().is_cpu()) {
        // It runs any store after the product. It multiplies half types in float32, so there the activation joins the
        // cast.
        if (dtype == float32) CHECK_EQ(stores_of<MatrixProduct>(inference), 1);
        if (dtype == float32 && REEL_WITH_CUDA) CHECK_EQ(stores_of<MatrixProduct>(program_for_gpu(rectified)), 1);
        continue;
      }
      CHECK_EQ(stores_of<MatrixProduct>(program), 1);
      CHECK_EQ(stores_of<MatrixProduct>(training), dtype == float32 ? 0 : 1);
      CHECK_EQ(stores_of<MatrixProduct>(inference), dtype == float32 ? 0 : 1);
      // cuBLASLt has no exact GELU. The kernel for small products has, but leaves it the tiny ones.
      const auto exact_stores = [&](int64_t rows) {
        const auto exact = [&] { return Results{gelu(linear(x.narrow(0, 0, rows), weight, bias))}; };
        return stores_of<MatrixProduct>(replayed(exact, tolerance));
      };
      CHECK_EQ(exact_stores(8), 0);
      CHECK_EQ(exact_stores(96), dtype == float32 ? 0 : 1);
    }
  }
}

DEVICE_TEST("ReLU moves into a convolution, and its gradient into those of LRN and of a pool") {
  use_deterministic_algorithms(true);  // It takes the one kernel without timing.
  for (const MemoryFormat format : {channels_last, contiguous_format}) {
    const Tensor x = images({4, 8, 13, 13}, float32, format);
    const Tensor first = randn({16, 8, 3, 3}).div(8).contiguous(format).requires_grad_();
    const Tensor second = randn({12, 16, 1, 1}).div(4).requires_grad_();
    const Tensor bias = randn({16}, {.requires_grad = true});
    const Tensor gradient = randn({4, 12, 5, 5}).contiguous(format);
    const auto body = [&] {
      const Tensor normalized = local_response_norm(relu(conv2d(x, first, bias)), 5, {.alpha = 0.5});
      const Tensor y = max_pool2d(relu(conv2d(normalized, second)), 3, {.stride = 2}).tanh();
      return with_gradients(y, {x, first, second, bias}, gradient);
    };
    CHECK_EQ(stores_of<detail::Convolution>(replayed(body, 1e-4)), 2);
    if (!REEL_WITH_CUDA) continue;
    const Program program = program_for_gpu(body);
    INFO(to_text(program));
    CHECK_EQ(stores_of<detail::Convolution>(program), 2);
    CHECK_EQ(stores_of<detail::Pool>(program), 2);
    CHECK_EQ(stores_of<detail::Lrn>(program), 1);
    for (const Node& node : program.nodes) {
      if (!node.is<detail::Pool>() && !node.is<detail::Lrn>()) continue;
      const detail::NodeLaunch call(node);
      const Node lowered = lower(*call.primitive, call.uses, call.device);
      CHECK(kernels_for(lowered).at(0)->build(lowered) != nullptr);
    }
  }
}

DEVICE_TEST("an activation in an epilogue passes NaN on") {
  use_deterministic_algorithms(true);  // It takes the one kernel without timing.
  gpu::allow_tf32(true);
  for (const DType dtype : {float32, bfloat16}) {
    const Tensor x = full({32, 64, 16, 16}, NAN, {.dtype = dtype}).contiguous(channels_last);
    const Tensor weight = randn({64, 64, 1, 1}, {.dtype = dtype});
    const Tensor bias = randn({64}, {.dtype = dtype});
    auto step = capture([&] {
      return Results{relu(conv2d(x, weight, bias)), relu(linear(x.permute({0, 2, 3, 1}), weight.flatten(1), bias))};
    });
    for (int call = 0; call < 3; ++call) {
      for (const Tensor& y : step()) CHECK(y.isnan().all().item<bool>());
    }
  }
}

DEVICE_TEST("a residual block keeps its ReLU's mask as bits, and its backward pass is one map") {
  for (const auto& [channels, size, format, has_bits] :
       {std::tuple(32, 24, channels_last, true), {6, 28, contiguous_format, true}, {12, 7, channels_last, false}}) {
    for (const DType dtype : {bfloat16, float32}) {
      const Tensor x = images({16, channels, size, size}, dtype, format);
      const Tensor skip = images(x.shape(), dtype, format);
      const Tensor weight = randn({channels}, {.requires_grad = true});
      const Tensor gradient = randn_like(x);
      const Tensor other_gradient = randn_like(x);
      const Program program = replayed(
          [&] {
            const Tensor y = relu(batch_norm(x, {}, {}, weight, {}, {.training = true}) + skip);
            const Tensor flipped = y.flip(0);  // It keeps forward and backward from fusing, as a convolution would.
            Results results =
                autograd::grad({y, flipped}, {x, skip, weight}, {.grad_outputs = {gradient, other_gradient}});
            results.insert(results.end(), {y, flipped});
            return results;
          },
          dtype == float32 ? 1e-5 : 5e-3);
      INFO(to_text(program));
      REQUIRE(count_of<detail::Map>(program) == 2);
      CHECK_EQ(std::ranges::any_of(program.nodes.front().map.outputs, &Port::is_packed), has_bits);
      CHECK_EQ(
          std::ranges::any_of(program.nodes,
                              [](const Node& node) { return std::ranges::any_of(node.map.inputs, &Port::is_packed); }),
          has_bits);
    }
  }
}

DEVICE_TEST("an addition joins the batch norm that follows it") {
  const Tensor a = randn({16, 32, 24, 24}).add(1000).contiguous(channels_last);
  const Tensor b = randn_like(a);
  const Program program = replayed(
      [&] {
        const Tensor sum = a + b;
        return Results{sum, batch_norm(sum, {}, {}, {}, {}, {.training = true})};
      },
      1e-3);
  CHECK_EQ(program.nodes.size(), 1);
}

DEVICE_TEST("cross-entropy finds its gradient in the same kernel, and writes it over the logits") {
  for (const int64_t classes : {10, 20'000}) {
    const Tensor x = randn({64, 8}, {.requires_grad = true});
    const Tensor weight = randn({classes, 8});
    const Tensor labels = randint(classes, {64});
    labels.narrow(0, 0, 5).fill_(-100);
    const Program program = replayed(
        [&] {
          const Tensor loss = cross_entropy(linear(x, weight), labels, {.label_smoothing = classes == 10 ? 0.1 : 0});
          return Results{loss, autograd::grad({loss}, {x})[0]};
        },
        1e-5);
    INFO(to_text(program));
    const auto is_over_logits = [&](const Node& node) { return node.map.shape == Shape{64, classes}; };
    CHECK_EQ(std::ranges::count_if(program.nodes, is_over_logits), 1);
    if (default_device().is_cpu()) CHECK(arena_bytes(program) < 100'000 + 64 * classes * 4);
  }
}

DEVICE_TEST("the optimizer writes the next step's low-precision weights, which follow every other change too") {
  for (const DType dtype : {bfloat16, float16}) {
    std::vector<Tensor> outcomes[2];
    for (const bool fuse : {false, true}) {
      manual_seed(1);
      Training run(fuse, dtype);
      const auto train = [&](int64_t batch, int steps) {
        for (int i = 0; i < steps; ++i) outcomes[fuse].push_back(run.step(randn({batch, 33})));
      };
      train(8, 5);
      for (const Tensor& weight : {run.table, run.model.parameters()[0]}) weight.detach().mul_(3);
      train(8, 1);
      train(4, 3);
      train(8, 1);
      run.step(full({8, 33}, INFINITY));  // The scaler skips this one.
      train(8, 1);
      if (!fuse) continue;
      const Program program = program_of([&] { return Results{run.eager(ones({8, 33}))}; });
      const auto casts_table = [&](const Node& cast) {
        return cast.map.shape == run.table.shape() && cast.map.outputs[0].dtype == dtype;
      };
      CHECK_MESSAGE(std::ranges::count_if(program.refreshes, casts_table) == 1, to_text(program));
    }
    CHECK_CLOSE(stack(outcomes[1]), stack(outcomes[0]), 2e-3);
  }
}

TEST_CASE("a weight that is written through its address is cast again") {
  Training run(true, bfloat16);
  const Tensor x = randn({8, 33});
  for (int i = 0; i < 4; ++i) run.step(x);
  auto* const address = run.table.data_ptr<float>();
  const CompileCheck compiles;
  CHECK(std::isfinite(run.step(x).item<float>()));
  *address = NAN;
  CHECK(std::isnan(run.step(x).item<float>()));
  CHECK_EQ(run.step.replays(), 3);
}

DEVICE_TEST("a matrix product writes straight into the result of cat") {
  const Tensor x = randn({3, 16, 32});
  const Tensor wide = randn({24, 32});
  const Tensor odd = randn({5, 32});
  const auto joined = [&](const Tensor& last, int64_t dim) {
    return replayed([&] { return Results{cat({linear(x, wide), linear(-x, wide), linear(x, last)}, dim)}; }, 1e-5);
  };
  CHECK_EQ(stores_of<MatrixProduct>(joined(wide, 0)), 3);
  CHECK_EQ(stores_of<MatrixProduct>(joined(wide, 2)), 3);
  CHECK_EQ(stores_of<MatrixProduct>(joined(wide, 1)), 0);  // Its rows would need two strides.
  // Its rows would not be aligned, which only the CPU's panels do not mind. They leave the narrow product to BLAS.
  const bool has_panels = default_device().is_cpu() && detail::cpu::chosen_isa() != detail::cpu::Isa::baseline;
  CHECK_EQ(stores_of<MatrixProduct>(joined(odd, 2)), has_panels ? 2 : 0);
}

DEVICE_TEST("a matrix product takes bias and ReLU, and also writes into the result of cat") {
  const Tensor x = randn({48, 32});
  const nn::Linear left(32, 24);
  const nn::Linear right(32, 40);
  const NoGrad no_grad;
  for (const bool is_timed : {false, true}) {
    use_deterministic_algorithms(!is_timed);
    const Program program = replayed([&] { return Results{cat({relu(left(x)), relu(right(x))}, 1)}; }, 1e-5);
    INFO(to_text(program));
    REQUIRE_EQ(program.nodes.size(), 2);
    for (const Node& node : program.nodes) {
      REQUIRE((node.is<MatrixProduct>() && node.stores.size() == 1));
      CHECK(node.operands[MatrixProduct::bias].defined());
      CHECK(node.stores[0].region.computes(expr::relu));
      CHECK_EQ(node.stores[0].target().buffer, program.results[0].buffer);
    }
  }
}

DEVICE_TEST("a copy stays if its destination is in use until then") {
  const Tensor x = randn({16, 16});
  for (const bool is_read : {false, true}) {
    const Program program = replayed(
        [&] {
          Tensor both = ones({16, 32});
          const Tensor product = x.matmul(x);
          const Tensor other = is_read ? both.flip(0) : both.narrow(1, 12, 8).fill_(2);
          both.narrow(1, 16, 16).copy_(product);
          return Results{both, other};
        },
        1e-5);
    CHECK_EQ(stores_of<MatrixProduct>(program), 0);
  }
}

GPU_TEST("attention writes the gradients of a packed query, key and value into one tensor") {
  use_deterministic_algorithms(true);
  for (const auto& [batch, length, key_heads, is_by_head] :
       {std::tuple(2, 128, 4, false), {1, 50, 4, false}, {2, 128, 2, false}, {2, 128, 4, true}}) {
    const std::string name = fmt::format("{} x {}, {} key heads, by head {}", batch, length, key_heads, is_by_head);
    CAPTURE(name);
    const Tensor packed = randn({batch, length, 4 + 2 * key_heads, 64}, {.dtype = bfloat16, .requires_grad = true});
    const Tensor gradient = randn({batch, 4, length, 64}, {.dtype = bfloat16});
    const auto attend = [&] {
      std::vector<Tensor> parts =
          is_by_head ? packed.unflatten(2, {4, 3}).unbind(3) : packed.split({4, key_heads, key_heads}, 2);
      for (Tensor& part : parts) part = part.transpose(1, 2);
      return scaled_dot_product_attention(parts[0], parts[1], parts[2], {.is_causal = true, .enable_gqa = true});
    };
    const Program program = replayed([&] { return with_gradients(attend(), {packed}, gradient); }, 1e-6);
    CHECK_MESSAGE(std::ranges::any_of(program.nodes, [](const Node& node) { return node.stores.size() == 3; }),
                  to_text(program));
  }
}

DEVICE_TEST("a replay makes a range check whose result nothing reads") {
  const Tensor table = randn({4, 3});
  auto lookup = capture([&](const Tensor& index) { (void)embedding(index, table); });
  auto loss = capture([&](const Tensor& labels) { (void)cross_entropy(table, labels); });
  const Tensor good = tensor({0, 1, 2, 1});
  const Tensor bad = tensor({0, 1, 7, 1});
  for (int call = 0; call < 3; ++call) {
    lookup(good);
    loss(good);
  }
  CHECK_REFUSES((lookup(bad), synchronize()), "index 7");
  CHECK_REFUSES((loss(bad), synchronize()), "index 7");
}

DEVICE_TEST("a rotary embedding is one map in each direction") {
  const Tensor x = randn({2, 5, 3, 16}).transpose(1, 2).requires_grad_();
  const Tensor angles = randn({5, 16});
  const Tensor cos = angles.cos();
  const Tensor sin = angles.sin();
  const Tensor gradient = randn_like(x);
  const auto rotated = [&] {
    const std::vector<Tensor> halves = x.chunk(2, -1);
    return x * cos + cat({-halves[1], halves[0]}, -1) * sin;
  };
  const detail::Program program = replayed([&] { return with_gradients(rotated(), {x}, gradient); }, 1e-6);
  CHECK_MESSAGE(program.nodes.size() == 2, to_text(program));
}
