#pragma once

#include "reel/backend/cpu/isa.h"
#include "reel/backend/cpu/lookahead.h"
#include "reel/tensor/dtype.h"

// Products in float32 whose right factor may be of a half type. They stay on the calling thread, and an element's sum
// does not depend on how a product is cut into rows and columns.
namespace reel::detail::cpu {

/// c[m, n] = alpha * a[m, k] @ b[k, n] + beta * c + bias[n]. If beta is 0, c is not read.
struct DirectProduct {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  const float* a = nullptr;
  int64_t a_row_stride = 0;
  int64_t a_column_stride = 1;
  const void* b = nullptr;
  int64_t b_leading = 0;    ///< from one of its contiguous lines to the next
  DType b_dtype = float32;  ///< or a half type
  float* c = nullptr;
  int64_t c_leading = 0;
  float alpha = 1;
  float beta = 0;
  const float* bias = nullptr;
  /// If there is one, multiply_by_rows advances it by `fetch_rate` bytes for each element of c.
  Lookahead* lookahead = nullptr;
  float fetch_rate = 0;
};

/// For few rows, or a b that is in the cache: it is read where it lies. Its rows are contiguous.
template <Isa isa>
void multiply_by_rows(const DirectProduct& product);

/// The same if the columns of b are contiguous, as in `linear`, and so are the rows of a.
template <Isa isa>
void multiply_by_columns(const DirectProduct& product);

/// For many rows: b is copied, a block at a time, into panels that are as wide as a tile of registers. One of a's
/// strides is 1, k is not 0, and c should fit in the cache.
template <Isa isa>
void multiply_in_panels(const DirectProduct& product, bool b_has_contiguous_columns);

}  // namespace reel::detail::cpu
