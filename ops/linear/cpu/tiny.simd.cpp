#include "reel/ops/linear/cpu/tiny.h"

#include "reel/backend/cpu/simd.h"

namespace reel::detail::cpu {
namespace {

template <class T>
class Factors {
 public:
  Factors(const T* batch, const MatrixWalk& walk, int64_t rows, int64_t columns)
      : batch_(batch), walk_(walk), extent_(extent_of(walk, rows, columns)) {}

  void load(int64_t first, int64_t count) {
    transpose(batch_ + first * walk_.batch_stride, walk_.batch_stride, reinterpret_cast<T*>(at_), lanes<T>, count,
              extent_);
  }

  Vector<T> operator()(int64_t i, int64_t j) const {
    return at_[walk_.transposed ? i + j * walk_.leading : i * walk_.leading + j];
  }

 private:
  const T* batch_;
  MatrixWalk walk_;
  int64_t extent_;
  Vector<T> at_[tiny_extent] = {};
};

template <class T>
void multiply(const ProductShape& shape, const Run& run, int64_t begin, int64_t end) {
  Factors<T> a(run.at<const T>(MatrixProduct::a), shape.a, shape.m, shape.k);
  Factors<T> b(run.at<const T>(MatrixProduct::b), shape.b, shape.k, shape.n);
  Vector<T> results[tiny_extent];
  for (int64_t first = begin; first < end; first += lanes<T>) {
    const int64_t count = std::min<int64_t>(end - first, lanes<T>);
    a.load(first, count);
    b.load(first, count);
    for (int64_t i = 0; i < shape.m; ++i) {
      for (int64_t j = 0; j < shape.n; ++j) {
        Vector<T> sum{};
        for (int64_t depth = 0; depth < shape.k; ++depth) sum += a(i, depth) * b(depth, j);
        results[i * shape.n + j] = sum;
      }
    }
    transpose(reinterpret_cast<const T*>(results), lanes<T>,
              run.at<T>(MatrixProduct::out) + first * shape.out.batch_stride, shape.out.batch_stride, shape.m * shape.n,
              count);
  }
}

}  // namespace

template <Isa isa>
void multiply_in_lanes(const ProductShape& shape, DType dtype, const Run& run, int64_t begin, int64_t end) {
  (dtype == float32 ? multiply<float> : multiply<double>)(shape, run, begin, end);
}

template void multiply_in_lanes<this_isa>(const ProductShape&, DType, const Run&, int64_t, int64_t);

}  // namespace reel::detail::cpu
