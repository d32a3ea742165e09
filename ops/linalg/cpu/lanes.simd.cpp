// The methods of factor.kernel.h on a vector of matrices. They round alike, so both find the same ones singular.
#include "reel/ops/linalg/cpu/lanes.h"

#include "reel/backend/cpu/simd_math.h"

namespace reel::detail::cpu {
namespace {

using Kind = Factorization::Kind;

/// Stored column by column.
template <class T>
class Matrices {
 public:
  /// Lanes beyond `count` are 0.
  Matrices(T* first, int64_t pitch, int64_t count, int64_t height, int64_t width)
      : rows(height), columns(width), first_(first), pitch_(pitch), count_(count) {
    if (count < lanes<T>) std::fill_n(at_, rows * columns, Vector<T>{});
    transpose(first, pitch, reinterpret_cast<T*>(at_), lanes<T>, count, rows * columns);
  }

  void store() const { transpose(reinterpret_cast<const T*>(at_), lanes<T>, first_, pitch_, rows * columns, count_); }
  Vector<T>& operator()(int64_t i, int64_t j) { return at_[i + j * rows]; }

  const int64_t rows;
  const int64_t columns;

 private:
  T* first_;
  int64_t pitch_;
  int64_t count_;
  Vector<T> at_[Factorization::tiny_size * Factorization::tiny_size];
};

/// Brings the largest element of column k, from the diagonal down, to row k. Returns the row where it was.
template <class T>
Vector<T> pivot(Matrices<T>& a, int64_t k) {
  Vector<T> best = splat(static_cast<T>(k));
  Vector<T> largest = magnitude(a(k, k));
  for (int64_t i = k + 1; i < a.rows; ++i) {
    const Vector<T> size = magnitude(a(i, k));
    best = size > largest ? splat(static_cast<T>(i)) : best;
    largest = size > largest ? size : largest;
  }
  for (int64_t i = k + 1; i < a.rows; ++i) {
    for (int64_t j = 0; j < a.columns; ++j) {
      const Vector<T> moved = a(k, j);
      a(k, j) = best == static_cast<T>(i) ? a(i, j) : moved;
      a(i, j) = best == static_cast<T>(i) ? moved : a(i, j);
    }
  }
  return best;
}

template <class T>
void lu(Matrices<T>& a, int32_t* pivots, int64_t count) {
  const int64_t steps = std::min(a.rows, a.columns);
  for (int64_t k = 0; k < steps; ++k) {
    const Vector<T> best = pivot(a, k);
    for (int64_t lane = 0; lane < count; ++lane) pivots[lane * steps + k] = static_cast<int32_t>(best[lane]) + 1;
    const Vector<T> head = a(k, k);
    for (int64_t i = k + 1; i < a.rows; ++i) {
      const Vector<T> factor = a(i, k) = head != 0 ? a(i, k) / head : a(i, k);
      for (int64_t j = k + 1; j < a.columns; ++j)
        a(i, j) = head != 0 ? a(i, j) - rounded_product(factor, a(k, j)) : a(i, j);
    }
  }
}

template <class T>
void cholesky(Matrices<T>& a) {
  for (int64_t k = 0; k < a.rows; ++k) {
    for (int64_t i = k; i < a.rows; ++i) {
      Vector<T> rest = a(i, k);
      for (int64_t j = 0; j < k; ++j) rest -= rounded_product(a(i, j), a(k, j));
      a(i, k) = i > k ? rest / a(k, k) : sqrt(rest > 0 ? rest : splat(std::numeric_limits<T>::quiet_NaN()));
    }
  }
}

template <class T>
void substitute(const Factorization::Triangle& triangle, Matrices<T>& a, Matrices<T>& x) {
  const bool upper = triangle.upper != triangle.transposed;
  for (int64_t step = 0; step < a.rows; ++step) {
    const int64_t i = upper ? a.rows - 1 - step : step;
    const int64_t first = upper ? i + 1 : 0;
    for (int64_t column = 0; column < x.columns; ++column) {
      Vector<T> rest = x(i, column);
      for (int64_t j = first; j < first + step; ++j)
        rest -= rounded_product(triangle.transposed ? a(j, i) : a(i, j), x(j, column));
      x(i, column) = triangle.unit ? rest : rest / a(i, i);
    }
  }
}

template <class T>
void factor(const TinyFactorization& problem, T* first, void* second, int64_t begin, int64_t end) {
  const int64_t rows = problem.rows;
  const int64_t size = rows * problem.columns;
  for (int64_t item = begin; item < end; item += lanes<T>) {
    const int64_t count = std::min<int64_t>(end - item, lanes<T>);
    Matrices<T> a(first + item * size, size, count, rows, problem.columns);
    if (problem.kind == Kind::lu) lu(a, static_cast<int32_t*>(second) + item * std::min(rows, a.columns), count);
    if (problem.kind == Kind::cholesky) cholesky(a);
    if (problem.kind != Kind::triangular) a.store();
    for (int64_t side = 0; side < problem.sides; side += Factorization::tiny_size) {
      Matrices<T> x(static_cast<T*>(second) + (item * problem.sides + side) * rows, problem.sides * rows, count, rows,
                    std::min(problem.sides - side, Factorization::tiny_size));
      substitute(problem.triangle, a, x);
      x.store();
    }
  }
}

}  // namespace

template <Isa isa>
void factor_in_lanes(const TinyFactorization& problem, void* first, void* second, int64_t begin, int64_t end) {
  if (problem.dtype == float32) return factor(problem, static_cast<float*>(first), second, begin, end);
  factor(problem, static_cast<double*>(first), second, begin, end);
}

template void factor_in_lanes<this_isa>(const TinyFactorization&, void*, void*, int64_t, int64_t);

}  // namespace reel::detail::cpu
