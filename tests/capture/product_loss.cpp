// Cross-entropy that a captured step folds into the product before it.
#include "reel/ops/loss/product_loss.h"

#include <numeric>

#include "reel/compiler/select/kernel.h"
#include "replays.h"

using namespace reel;
using namespace reel::testing;
using detail::ProductLoss;

namespace {

constexpr int64_t depth = 24;

/// The primitive's contract in float32, so that the pass is tested without a GPU. The factors are not 1.
detail::PlanPtr plain_loops(const detail::Node& node) {
  using enum ProductLoss::Slot;
  const int64_t rows = node.operands[out].shape()[0];
  const int64_t padded = node.operands[out].shape()[1];
  const int64_t classes = node.operands[b].shape()[1];
  return detail::make_plan("test", 0, [=, has_bias = node.operands[bias].defined()](const detail::Run& run) {
    for (int64_t row = 0; row < rows; ++row) {
      float* const logits = run.at<float>(out) + row * padded;
      const int64_t label = run.at<int64_t>(labels)[row];
      std::fill_n(logits, padded, 0.0F);
      run.at<float>(losses)[row] = run.at<float>(factors)[row] = 0;
      if (label < 0) continue;
      double total = 0;
      for (int64_t column = 0; column < classes; ++column) {
        const float* const x = run.at<float>(a) + row * depth;
        logits[column] = std::exp(std::inner_product(x, x + depth, run.at<float>(b) + column * depth,
                                                     has_bias ? run.at<float>(bias)[column] : 0));
        total += logits[column];
      }
      run.at<float>(losses)[row] = static_cast<float>(std::log(total / logits[label]));
      run.at<float>(factors)[row] = static_cast<float>(1 / total);
      logits[label] -= static_cast<float>(total);
    }
  });
}

const detail::Register<ProductLoss> kernel(
    {.name = "plain loops",
     .platform = detail::Platform::cpu,
     .accepts = [](const detail::Node& node) { return node.operands[ProductLoss::b].shape()[0] == depth; },
     .build = plain_loops});

struct Head {
  explicit Head(int64_t rows, int64_t classes = 8200, double size = 1, int64_t width = depth)
      : x((randn({rows, width}) * size).to(dtype).requires_grad_()),
        weight((randn({classes, width}) / std::sqrt(width)).to(dtype).requires_grad_()),
        bias(randn({classes}, {.dtype = dtype}).requires_grad_()),
        labels(where(rand({rows}) < 0.2, 5, randint(0, classes, {rows}))) {}

  /// Row weights make the gradient differ between rows.
  [[nodiscard]] Results step(const std::string& reduction, bool has_bias, DType as) const {
    const Tensor logits = linear(x.to(as), weight.to(as), has_bias ? bias.to(as) : Tensor());
    const Tensor loss = cross_entropy(logits, labels, {.ignore_index = 5, .reduction = reduction});
    const Tensor scale = reduction == "none" ? (labels % 3).to(as) : full({}, 3, {.dtype = as});
    return with_gradients(loss, has_bias ? Results{x, weight, bias} : Results{x, weight}, scale);
  }

  void check(const Results& got, const std::string& reduction, bool has_bias) const {
    const Results want = step(reduction, has_bias, float64);
    for (size_t i = 0; i < want.size(); ++i) {
      INFO("result ", i);
      const Tensor peak = want[i].detach().abs().max().to(float64);
      CHECK_CLOSE(got[i].detach() / peak, want[i].detach() / peak, dtype == bfloat16 ? 1e-2 : 1e-4);
    }
  }

  DType dtype = default_device().is_cuda() ? bfloat16 : float32;
  Tensor x;
  Tensor weight;
  Tensor bias;
  Tensor labels;
};

bool can_fuse() { return default_device().is_cpu() || (gpu::properties().major == 9 && gpu::kernels() != "vendor"); }

}  // namespace

DEVICE_TEST("cross-entropy joins the product that makes its logits") {
  if (!can_fuse()) return;
  manual_seed(0);
  for (const auto& [reduction, has_bias] : {std::pair{"mean", false}, {"sum", true}, {"none", false}}) {
    CAPTURE(reduction);
    const Head head(1031, reduction == std::string("mean") ? 8200 : 8197);
    auto fast = capture([&, how = reduction, biased = has_bias] { return head.step(how, biased, head.dtype); });
    for (int call = 0; call < 2; ++call) fast();
    head.check(fast(), reduction, has_bias);
    CHECK(fast.describe().find("gemm_cross_entropy") != std::string::npos);
  }
}

DEVICE_TEST("a fused cross-entropy serves other numbers of rows, and still checks its labels") {
  if (!can_fuse()) return;
  manual_seed(0);
  const Head* head = nullptr;
  auto fast = capture([&] { return head->step("mean", false, head->dtype); });
  for (const int64_t rows : {1040, 1040, 1040, 1001}) {
    const Head fresh(rows, 8203);
    head = &fresh;
    const Results got = fast();
    if (rows == 1040) continue;
    fresh.check(got, "mean", false);
    CHECK_EQ(compilations_of(fast), 1);
    fresh.labels[7].fill_(8203);
    CHECK_REFUSES((fast(), synchronize()), "cross_entropy");
  }
}

GPU_TEST("a fused cross-entropy takes huge losses, masked classes, and NaN in a row that does not count") {
  if (!can_fuse()) return;
  for (const auto& [size, width] : {std::pair{40.0, depth}, {1.0, 1096}, {300.0, 1096}}) {
    CAPTURE(size);
    manual_seed(0);
    const Head head(1500, size < 100 ? 8200 : 8203, size, width);
    head.bias.detach()[5].fill_(-INFINITY);
    auto fast = capture([&] { return head.step("none", true, head.dtype); });
    for (int call = 0; call < 3; ++call) fast();
    const Results got = fast();
    head.check(got, "none", true);
    CHECK(fast.describe().find("gemm_cross_entropy") != std::string::npos);

    head.labels[0].fill_(5);
    head.x.detach()[0].fill_(NAN);
    const Results padded = fast();
    for (const size_t i : {0, 3}) {
      CHECK_FALSE(padded[i][0].any().item<bool>());
      CHECK(equal(padded[i].slice(0, 1), got[i].slice(0, 1)));
    }
  }
}

TEST_CASE("cross-entropy stays apart from a product whose logits are needed, or with weights") {
  const DefaultDevice cpu(Device::cpu());
  const Head head(1031);
  const auto fused_in = [&](bool reads_logits, const CrossEntropyOptions& options) {
    return count_of<ProductLoss>(program_of([&] {
      const Tensor logits = linear(head.x, head.weight);
      Results results = autograd::grad({cross_entropy(logits, head.labels, options)}, {head.x});
      if (reads_logits) results.push_back(logits.argmax(1));
      return results;
    }));
  };
  CHECK_EQ(fused_in(false, {}), 1);
  CHECK_EQ(fused_in(true, {}), 0);
  CHECK_EQ(fused_in(false, {.weight = ones_like(head.bias.detach())}), 0);
}

#if REEL_WITH_CUDA
TEST_CASE("the GPU's kernels for a fused cross-entropy compile") {
  if (gpu::is_available()) return;
  const DefaultDevice cpu(Device::cpu());
  const Tensor logits = empty({64, 512}, {.dtype = bfloat16});
  const Tensor x = empty({64, 1024}, {.dtype = bfloat16});
  const Tensor weight = empty({512, 1024}, {.dtype = bfloat16}).t();
  const Tensor labels = empty({64, 1}, {.dtype = int64});
  const Tensor column = empty({64, 1});
  using namespace detail;
  const Operand operands[] = {writes(logits), reads(x),       reads(weight), {},
                              reads(labels),  writes(column), writes(column)};
  CHECK_EQ(compile_for_gpu(ProductLoss(), operands), 1);
}
#endif
