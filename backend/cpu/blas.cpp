#include "reel/backend/cpu/blas.h"

#include <cblas.h>
#include <omp.h>
#include <semaphore.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <limits>
#include <type_traits>

#include "reel/backend/cpu/parallel.h"
#include "reel/runtime/slow_paths.h"
#include "reel/tensor/settings.h"

namespace reel::detail::cpu {
namespace {

/// How many threads may be inside OpenBLAS at once. Its serial build has no locks, and gives wrong products to a second
/// caller. The others have buffers for the number of threads that they were built for.
unsigned most_callers() {
  if (openblas_get_parallel() == OPENBLAS_SEQUENTIAL) {
    note_slow_path("matmul", "OpenBLAS's serial build takes one thread at a time; install its OpenMP build");
    return 1;
  }
  constexpr std::string_view key = "MAX_THREADS=";
  const std::string config = openblas_get_config();
  const size_t at = config.find(key);
  return at == std::string::npos ? 64 : static_cast<unsigned>(std::max(1, std::atoi(config.c_str() + at + key.size())));
}

/// Counts the most_callers() places. Not std::counting_semaphore, which can miss a wake-up in libstdc++ 12.
sem_t& places() {
  static sem_t semaphore;
  [[maybe_unused]] static const int status = sem_init(&semaphore, 0, most_callers());
  return semaphore;
}

template <class T>
Factor<T> from(const Factor<T>& factor, int64_t row, int64_t column) {
  const int64_t offset = factor.transposed ? column * factor.leading + row : row * factor.leading + column;
  return {factor.data + offset, factor.leading, factor.transposed};
}

template <class T>
Gemm<T> rows_of(Gemm<T> product, int64_t begin, int64_t end) {
  product.m = end - begin;
  product.a = from(product.a, begin, 0);
  product.c += begin * product.c_leading;
  return product;
}

template <class T>
Gemm<T> columns_of(Gemm<T> product, int64_t begin, int64_t end) {
  product.n = end - begin;
  product.b = from(product.b, 0, begin);
  product.c += begin;
  return product;
}

template <class T>
Gemm<T> terms_of(Gemm<T> product, int64_t begin, int64_t end) {
  product.k = end - begin;
  product.a = from(product.a, 0, begin);
  product.b = from(product.b, begin, 0);
  if (begin > 0) product.beta = 1;
  return product;
}

/// BLAS checks the leading dimension even of a matrix that lies in one line.
template <class T>
void fit_single_line(Factor<T>& factor, int64_t rows, int64_t columns) {
  if ((factor.transposed ? columns : rows) == 1) factor.leading = factor.transposed ? rows : columns;
}

template <class T>
void scale_result(const Gemm<T>& p) {
  if (p.beta == 1) return;
  for (int64_t i = 0; i < p.m; ++i) {
    T* row = p.c + i * p.c_leading;
    for (int64_t j = 0; j < p.n; ++j) row[j] = p.beta == 0 ? 0 : row[j] * p.beta;
  }
}

blasint narrow(int64_t size) { return static_cast<blasint>(size); }
CBLAS_TRANSPOSE transposition(bool transposed) { return transposed ? CblasTrans : CblasNoTrans; }

template <class T, class Single, class Double>
auto for_type(Single single, Double twice) {
  if constexpr (std::is_same_v<T, float>) {
    return single;
  } else {
    return twice;
  }
}

/// y += alpha * matrix[rows, columns] @ x.
template <class T>
void add_matrix_times_vector(const Factor<T>& matrix, int64_t rows, int64_t columns, T alpha, const T* x,
                             int64_t x_step, T* y, int64_t y_step) {
  if (matrix.transposed) std::swap(rows, columns);
  for_type<T>(cblas_sgemv, cblas_dgemv)(CblasRowMajor, transposition(matrix.transposed), narrow(rows), narrow(columns),
                                        alpha, matrix.data, narrow(matrix.leading), x, narrow(x_step), 1, y,
                                        narrow(y_step));
}

template <class T>
void multiply(Gemm<T> p) {
  fit_single_line(p.a, p.m, p.k);
  fit_single_line(p.b, p.k, p.n);
  if (p.m == 1) p.c_leading = p.n;

  // BLAS counts in 32 bits: halve whichever dimension has too large a size or stride.
  constexpr int64_t most = std::numeric_limits<blasint>::max();
  const auto in_halves = [&p](auto part_of, int64_t size) {
    multiply(part_of(p, 0, size / 2));
    multiply(part_of(p, size / 2, size));
  };
  const bool long_a = p.a.leading > most;
  const bool long_b = p.b.leading > most;
  if (p.k > most) return in_halves(terms_of<T>, p.k);
  if (p.n > most) return in_halves(columns_of<T>, p.n);
  if (p.m > most || p.c_leading > most || (long_a && !p.a.transposed)) return in_halves(rows_of<T>, p.m);
  if (long_b && p.b.transposed) return in_halves(columns_of<T>, p.n);
  if (long_a || long_b) return in_halves(terms_of<T>, p.k);

  // gemm would first repack the whole matrix, which for one vector takes longer than the product.
  if (p.m == 1) {
    scale_result(p);
    add_matrix_times_vector<T>({p.b.data, p.b.leading, !p.b.transposed}, p.n, p.k, p.alpha, p.a.data,
                               p.a.transposed ? p.a.leading : 1, p.c, 1);
  } else if (p.n == 1) {
    scale_result(p);
    add_matrix_times_vector(p.a, p.m, p.k, p.alpha, p.b.data, p.b.transposed ? 1 : p.b.leading, p.c, p.c_leading);
  } else {
    for_type<T>(cblas_sgemm, cblas_dgemm)(CblasRowMajor, transposition(p.a.transposed), transposition(p.b.transposed),
                                          narrow(p.m), narrow(p.n), narrow(p.k), p.alpha, p.a.data, narrow(p.a.leading),
                                          p.b.data, narrow(p.b.leading), p.beta, p.c, narrow(p.c_leading));
  }
}

/// Where part `i` of `parts` starts. Cuts fall between BLAS's register tiles.
int64_t cut(int64_t size, int64_t i, int64_t parts) {
  constexpr int64_t tile = 8;
  return i == parts ? size : std::min(size, (size * i / parts + tile / 2) / tile * tile);
}

}  // namespace

OpenBlasScope::OpenBlasScope() {
  while (sem_wait(&places()) != 0 && errno == EINTR) continue;
  // The pthread build has a switch of its own. The OpenMP build asks OpenMP at each call, and its switch would
  // change the setting of the whole program; omp_set_num_threads reaches only this thread.
  static const bool asks_openmp = [] {
    if (openblas_get_parallel() == OPENBLAS_THREAD) openblas_set_num_threads(1);
    return openblas_get_parallel() == OPENBLAS_OPENMP;
  }();
  if (asks_openmp && omp_in_parallel() == 0) previous_ = omp_get_max_threads();
  if (previous_ > 1) omp_set_num_threads(1);
}

OpenBlasScope::~OpenBlasScope() {
  sem_post(&places());
  if (previous_ > 1) omp_set_num_threads(previous_);
}

template <class T>
void gemm(const Gemm<T>& product) {
  if (product.m <= 0 || product.n <= 0) return;
  if (product.k == 0) return scale_result(product);
  const OpenBlasScope inside;
  multiply(product);
}

template <class T>
void parallel_gemm(const Gemm<T>& product) {
  const int64_t m = product.m;
  const int64_t n = product.n;
  // Multiplying is vectorised, so a thin product is bound by reading its factors.
  const int64_t cost = (m * n / 16 + (m + n) / 2) * product.k;
  const int64_t parts = std::min({int64_t{get_num_threads()}, cost / min_work_per_thread, std::max(m, n) / 8});
  if (parts < 2 || m == 0 || n == 0) return gemm(product);

  // Each part packs its own rows of a and columns of b, so the squarest tiles repeat the least work.
  int64_t down = 1;
  for (int64_t count = 2; count <= parts; ++count) {
    if (parts % count == 0 && m * (parts / count) + n * count < m * (parts / down) + n * down) down = count;
  }
  const int64_t across = parts / down;
  parallel_for(parts, cost / parts, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      const int64_t i = part / across;
      const int64_t j = part % across;
      const Gemm<T> band = rows_of(product, cut(m, i, down), cut(m, i + 1, down));
      gemm(columns_of(band, cut(n, j, across), cut(n, j + 1, across)));
    }
  });
}

template void gemm(const Gemm<float>&);
template void gemm(const Gemm<double>&);
template void parallel_gemm(const Gemm<float>&);
template void parallel_gemm(const Gemm<double>&);

}  // namespace reel::detail::cpu
