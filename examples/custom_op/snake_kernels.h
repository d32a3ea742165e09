#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

// Plain CUDA that knows nothing of reel: y = x + sin²(alpha x) / alpha for x [rows, columns] and alpha [columns].
// T is float or double.
namespace example {

struct Matrix {
  int64_t rows;
  int64_t columns;
};

template <class T>
void launch_snake(Matrix size, const T* x, const T* alpha, T* y, cudaStream_t stream);

template <class T>
void launch_snake_backward(Matrix size, const T* x, const T* alpha, const T* grad_y, T* grad_x, T* grad_alpha,
                           cudaStream_t stream);

}  // namespace example
