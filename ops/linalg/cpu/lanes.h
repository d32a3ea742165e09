#pragma once

#include "reel/backend/cpu/isa.h"
#include "reel/ops/linalg/primitive.h"

namespace reel::detail::cpu {

/// Part of a Factorization of tiny matrices, of the kind lu, cholesky or triangular.
struct TinyFactorization {
  Factorization::Kind kind;
  Factorization::Triangle triangle;
  DType dtype;
  int64_t rows;
  int64_t columns;
  int64_t sides;  ///< the columns of a system's right-hand side
};

/// Works on matrices [begin, end) of the two operands, with one in each lane.
template <Isa isa>
void factor_in_lanes(const TinyFactorization& problem, void* first, void* second, int64_t begin, int64_t end);

}  // namespace reel::detail::cpu
