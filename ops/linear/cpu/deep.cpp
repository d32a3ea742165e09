// A small product of very many terms. Threads share the terms, so each element of the factors is read once, where it
// lies.
#include <algorithm>
#include <bit>

#include "reel/backend/cpu/parallel.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/linear/cpu/float_product.h"
#include "reel/ops/linear/cpu/stores.h"
#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

class DeepProduct : FloatProduct {
 public:
  explicit DeepProduct(const Node& node) : FloatProduct(node, node.uses()) {}

  [[nodiscard]] int64_t workspace_bytes() const { return shares_ * elements_ * int64_t{sizeof(float)}; }

  void operator()(const Run& run) const {
    const cpu::DirectProduct whole = part(run, 0, {0, 0, shape.m, shape.n});
    auto* const sums = static_cast<float*>(run.workspace);
    cpu::parallel_for(shares_, elements_ * (shape.k / shares_) / 16, [&](int64_t begin, int64_t end) {
      for (int64_t share = begin; share < end; ++share) sum_share(whole, share, sums + share * elements_);
    });
    // A row of ones adds up the shares, and brings alpha, beta and the bias with it.
    static constexpr float one = 1;
    cpu::parallel_for(shape.m, shares_ * shape.n / 4, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        REEL_FOR_THIS_CPU(cpu::multiply_by_rows)({.m = 1,
                                                  .n = shape.n,
                                                  .k = shares_,
                                                  .a = &one,
                                                  .a_column_stride = 0,
                                                  .b = sums + row * shape.n,
                                                  .b_leading = elements_,
                                                  .c = whole.c + row * whole.c_leading,
                                                  .alpha = alpha,
                                                  .beta = beta,
                                                  .bias = whole.bias});
      }
    });
  }

 private:
  void sum_share(const cpu::DirectProduct& whole, int64_t share, float* sums) const {
    const int64_t first = shape.k * share / shares_;
    const int64_t end = shape.k * (share + 1) / shares_;
    // The processor does not foresee the order in which tiles take the factors.
    const int64_t a_bytes = step * shape.a.leading * int64_t{sizeof(float)};
    const int64_t b_row_bytes = shape.b.leading * element_size(b_dtype);
    const bool is_dense = shape.a.leading == shape.m && shape.b.leading == shape.n;
    for (int64_t term = first; term < end; term += step) {
      const float* a = whole.a + term * shape.a.leading;
      const std::byte* b = static_cast<const std::byte*>(whole.b) + term * b_row_bytes;
      cpu::Lookahead next_step;
      next_step.expect(reinterpret_cast<const std::byte*>(a), a_bytes, a_bytes);
      next_step.expect(b, step * b_row_bytes, step * b_row_bytes);
      REEL_FOR_THIS_CPU(cpu::multiply_by_rows)(
          {.m = shape.m,
           .n = shape.n,
           .k = std::min(step, end - term),
           .a = a,
           .a_row_stride = 1,
           .a_column_stride = shape.a.leading,
           .b = b,
           .b_leading = shape.b.leading,
           .b_dtype = b_dtype,
           .c = sums,
           .c_leading = shape.n,
           .beta = term == first ? 0.0F : 1.0F,
           .lookahead = is_dense ? &next_step : nullptr,
           .fetch_rate = static_cast<float>(a_bytes + step * b_row_bytes) / static_cast<float>(elements_)});
    }
  }

  /// So many terms of the factors stay in the cache while all tiles of the result take them.
  static constexpr int64_t step = 64;

  int64_t elements_ = shape.m * shape.n;
  /// Their number does not depend on the threads, so neither does the result.
  int64_t shares_ = static_cast<int64_t>(
      std::bit_floor<uint64_t>(std::min<int64_t>(shape.k / (2 * std::max({shape.m, shape.n, int64_t{64}})), 32)));
};

bool accepts(const Node& node) { return FloatProduct::takes(node) && is_deep(node); }

PlanPtr build(const Node& node) {
  const DeepProduct product(node);
  return make_plan("cpu", product.workspace_bytes(), product);
}

const Register<MatrixProduct> kernel({.name = "deep",
                                      .platform = Platform::cpu,
                                      .is_untimed = true,
                                      .accepts = accepts,
                                      .accepts_stores = only_redirects,
                                      .build = build});

}  // namespace
}  // namespace reel::detail
