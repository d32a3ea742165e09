#pragma once

#include "reel/ops/norm/normalize.h"

// cuDNN's batch norm. The mean and the scale that it saves are those of normalize.cpp.
namespace reel::detail {

bool cudnn_takes_batch_norm(const Normalization& norm, const Tensor& input, const Tensor& weight, const Tensor& bias,
                            const RunningStatistics& running);

/// `results` are the output and, if they are defined and it is training, the mean and the scale.
void cudnn_batch_norm(const Normalization& norm, const Tensor& input, const Tensor& weight, const Tensor& bias,
                      const RunningStatistics& running, const TensorList& results);

/// The gradients of input, weight and bias in training.
TensorList cudnn_batch_norm_backward(const Normalization& norm, const Tensor& input, const Tensor& grad,
                                     const Tensor& weight, const Tensor& mean, const Tensor& scale);

}  // namespace reel::detail
