// The GPU's kernels that need no Hopper, compiled for the emulator.
#pragma once
#pragma GCC system_header

#include "reel/ops/pool/pool.kernel.h"
// After what has a form of its own for the host.
#include "device_code.h"
// After its macros.
#include "reel/backend/cuda/transpose.cuh"
#include "reel/ops/conv/cuda/depthwise.cuh"
#include "reel/ops/conv/cuda/depthwise_1d.cuh"
#include "reel/ops/linear/cuda/chain.cuh"
#include "reel/ops/linear/cuda/few_rows.cuh"
#include "reel/ops/linear/cuda/quantized_fragments.cuh"
#include "reel/ops/linear/cuda/small.cuh"
#include "reel/ops/linear/cuda/thin.cuh"
#include "reel/ops/pool/cuda/unpool.cuh"

#undef __CUDACC_RTC__
