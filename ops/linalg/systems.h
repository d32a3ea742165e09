#pragma once

#include "reel/ops/linalg/factor.h"

// What the ops that solve linear systems share.
namespace reel::detail {

/// Whether `b` is a vector or a batch of them, by NumPy's old rule, which PyTorch follows.
bool holds_vectors(const Tensor& a, const Tensor& b);
/// Checks the matrices `b` against `a`, for A X = B or else X A = B.
void check_system(const char* op, const Tensor& a, const Tensor& b, bool left);

/// substitute, on the tape.
Tensor solve_triangle(const char* op, const Tensor& a, const Tensor& b, const Factorization::Triangle& triangle);

}  // namespace reel::detail
