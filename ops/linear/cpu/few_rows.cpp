// A product with few rows is bound by reading its right factor, so it reads that once, where it lies and in its own
// dtype.
#include <algorithm>

#include "reel/backend/cpu/parallel.h"
#include "reel/backend/cpu/scratch.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/linear/cpu/float_product.h"
#include "reel/ops/linear/cpu/stores.h"
#include "reel/ops/linear/cpu/tiny.h"
#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

struct FewRows : FloatProduct {
  using FloatProduct::FloatProduct;

  /// Threads share bands of columns. A row-major factor gets wide ones, to be read in long runs.
  [[nodiscard]] int64_t band() const { return shape.b.transposed ? 64 : 512; }
  [[nodiscard]] int64_t bands() const { return ceil_div(shape.n, band()); }

  /// The columns [first, end) of one product of the batch.
  void multiply(const Run& run, int64_t index, int64_t first, int64_t end) const {
    const cpu::DirectProduct product = part(run, index, {0, first, shape.m, end - first});
    shape.b.transposed ? by_columns(product) : by_rows(product);
  }

  static void by_columns(cpu::DirectProduct product) {
    if (product.a_column_stride == 1) return REEL_FOR_THIS_CPU(cpu::multiply_by_columns)(product);
    const cpu::Scratch<float> rows(product.m * product.k, false);
    for (int64_t i = 0; i < product.m; ++i) {
      for (int64_t j = 0; j < product.k; ++j)
        rows.data()[i * product.k + j] = product.a[i * product.a_row_stride + j * product.a_column_stride];
    }
    product.a = rows.data();
    product.a_row_stride = product.k;
    product.a_column_stride = 1;
    by_columns(product);
  }

  /// Takes a large factor a few rows at a time, since the processor prefetches only so many streams.
  void by_rows(cpu::DirectProduct product) const {
    const int64_t step = shape.n > 64 && shape.n * shape.k > (1 << 16) ? 32 : shape.k;
    for (int64_t done = 0; done < shape.k; done += step) {
      if (done > 0) {
        product.beta = 1;
        product.bias = nullptr;
        product.a += step * product.a_column_stride;
        product.b = static_cast<const std::byte*>(product.b) + step * product.b_leading * element_size(b_dtype);
      }
      product.k = std::min(step, shape.k - done);
      REEL_FOR_THIS_CPU(cpu::multiply_by_rows)(product);
    }
  }

  void operator()(const Run& run) const {
    const int64_t cost = std::min(band(), shape.n) * shape.k * (shape.m + 3) / 16;
    cpu::parallel_for(shape.batch * bands(), cost, [&](int64_t begin, int64_t end) {
      while (begin < end) {
        const int64_t first = begin % bands();
        const int64_t count = std::min(bands() - first, end - begin);
        multiply(run, begin / bands(), first * band(), std::min((first + count) * band(), shape.n));
        begin += count;
      }
    });
  }
};

bool accepts(const Node& node) {
  return FloatProduct::takes(node) && has_few_rows(node) && !is_deep(node) && !cpu::is_batch_of_tiny(node);
}

PlanPtr build(const Node& node) { return make_plan("cpu", 0, FewRows(node, node.uses())); }

const Register<MatrixProduct> kernel({.name = "few rows",
                                      .platform = Platform::cpu,
                                      .is_untimed = true,
                                      .accepts = accepts,
                                      .accepts_stores = only_redirects,
                                      .build = build});

}  // namespace
}  // namespace reel::detail
