#include "snake_kernels.h"

namespace example {
namespace {

constexpr int threads = 256;
constexpr int warp = 32;

template <class T>
__global__ void snake(Matrix size, const T* x, const T* alpha, T* y) {
  const int64_t i = int64_t{blockIdx.x} * threads + threadIdx.x;
  if (i >= size.rows * size.columns) return;
  const T a = alpha[i % size.columns];
  const T wave = sin(a * x[i]);
  y[i] = x[i] + wave * wave / a;
}

// A block takes 32 columns, so it can sum alpha's gradient in a fixed order, without atomics.
template <class T>
__global__ void snake_backward(Matrix size, const T* x, const T* alpha, const T* grad_y, T* grad_x, T* grad_alpha) {
  __shared__ T partial[threads / warp][warp];
  const int64_t column = int64_t{blockIdx.x} * warp + threadIdx.x;
  T sum = 0;
  for (int64_t row = threadIdx.y; row < size.rows && column < size.columns; row += blockDim.y) {
    const int64_t i = row * size.columns + column;
    const T a = alpha[column];
    const T wave = sin(a * x[i]);
    const T slope = sin(2 * a * x[i]);
    grad_x[i] = grad_y[i] * (1 + slope);
    sum += grad_y[i] * (x[i] * slope - wave * wave / a) / a;
  }
  partial[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y > 0 || column >= size.columns) return;
  for (int other = 1; other < threads / warp; ++other) sum += partial[other][threadIdx.x];
  grad_alpha[column] = sum;
}

unsigned blocks_for(int64_t count, int per_block) { return static_cast<unsigned>(count / per_block + 1); }

}  // namespace

template <class T>
void launch_snake(Matrix size, const T* x, const T* alpha, T* y, cudaStream_t stream) {
  snake<<<blocks_for(size.rows * size.columns, threads), threads, 0, stream>>>(size, x, alpha, y);
}

template <class T>
void launch_snake_backward(Matrix size, const T* x, const T* alpha, const T* grad_y, T* grad_x, T* grad_alpha,
                           cudaStream_t stream) {
  snake_backward<<<blocks_for(size.columns, warp), dim3(warp, threads / warp), 0, stream>>>(size, x, alpha, grad_y,
                                                                                            grad_x, grad_alpha);
}

template void launch_snake(Matrix, const float*, const float*, float*, cudaStream_t);
template void launch_snake(Matrix, const double*, const double*, double*, cudaStream_t);
template void launch_snake_backward(Matrix, const float*, const float*, const float*, float*, float*, cudaStream_t);
template void launch_snake_backward(Matrix, const double*, const double*, const double*, double*, double*,
                                    cudaStream_t);

}  // namespace example
