#pragma once

#include "reel/backend/portable/view.kernel.h"

namespace reel::detail {

/// out[batch, m, n] = alpha * a @ b + beta * out + bias, which BLAS does not have for integers. Overflow wraps.
struct IntegerProduct {
  static constexpr const char* header = "reel/ops/linear/integer.kernel.h";
  uint64_t alpha;
  uint64_t beta;

  void operator()(int64_t item, const View<int64_t>& out, const View<const int64_t>& a, const View<const int64_t>& b,
                  const View<const int64_t>& bias) const {
    const int64_t j = peel(item, out.size[2]);
    const int64_t i = peel(item, out.size[1]);
    uint64_t sum = 0;
    for (int64_t k = 0; k < a.size[2]; ++k) {
      sum += static_cast<uint64_t>(a(item, i, k)) * static_cast<uint64_t>(b(item, k, j));
    }
    sum *= alpha;
    if (beta != 0) sum += beta * static_cast<uint64_t>(out(item, i, j));
    if (bias) sum += static_cast<uint64_t>(bias(j));
    out(item, i, j) = static_cast<int64_t>(sum);
  }
};

}  // namespace reel::detail
