#pragma once

#include <cublasLt.h>

#include "reel/backend/cuda/runtime.h"
#include "reel/tensor/dtype.h"

// What every cuBLASLt route shares.
namespace reel::detail::cuda {

/// Throws an Error that names `call` and gives cuBLAS's reason.
void check(cublasStatus_t status, const char* call);

/// The handle for the current GPU. It holds no stream, so threads share it, and it lives as long as the process.
cublasLtHandle_t cublas_lt();

/// `dtype` is a floating-point type.
cudaDataType_t cuda_type(DType dtype);

}  // namespace reel::detail::cuda
