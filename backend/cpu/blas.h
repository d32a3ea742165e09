#pragma once

#include <cstdint>

// Matrix products on host memory, for use inside CPU plans. BLAS never starts threads of its own here: reel's
// parallel_for is the only pool.
namespace reel::detail::cpu {

/// Waits until OpenBLAS can take another caller, and keeps it on the calling thread while this lives.
class OpenBlasScope {
 public:
  OpenBlasScope();
  ~OpenBlasScope();
  OpenBlasScope(const OpenBlasScope&) = delete;
  OpenBlasScope& operator=(const OpenBlasScope&) = delete;

 private:
  int previous_ = 1;
};

/// A factor of a product. Element (i, j) lies at `data[i * leading + j]`, or at `data[j * leading + i]` if transposed.
template <class T>
struct Factor {
  const T* data = nullptr;
  int64_t leading = 0;
  bool transposed = false;
};

/// c[m, n] = alpha * a[m, k] @ b[k, n] + beta * c, with c row-major. If beta is 0, c is not read. Sizes may be 0.
///
///   gemm<float>({.m = m, .n = n, .k = k, .a = {x, k}, .b = {weight, k, true}, .c = y, .c_leading = n});
template <class T>
struct Gemm {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  Factor<T> a{};
  Factor<T> b{};
  T* c = nullptr;
  int64_t c_leading = 0;
  T alpha = 1;
  T beta = 0;
};

/// On the calling thread alone, so it may be called inside parallel_for. T is float or double.
template <class T>
void gemm(const Gemm<T>& product);

/// Splits c among reel's threads if the product is large enough.
template <class T>
void parallel_gemm(const Gemm<T>& product);

}  // namespace reel::detail::cpu
