#pragma once

#include "reel/autograd/apply.h"
#include "reel/autograd/complex.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/creation/factory.h"
#include "reel/tensor/checks.h"

// What the distributions share.
namespace reel::detail {

/// Two parameters as tensors of one shape, dtype and device.
inline std::pair<Tensor, Tensor> parameter_pair(const char* op, const TensorOrScalar& first,
                                                const TensorOrScalar& second) {
  for (const TensorOrScalar& each : {first, second}) {
    if (each.is_tensor()) check_floating(op, "a parameter", each.tensor());
  }
  const auto as_tensor = [](const TensorOrScalar& parameter, const TensorOrScalar& other) {
    if (parameter.is_tensor()) return parameter.tensor();
    return other.is_tensor() ? other.tensor().new_full({}, parameter.scalar())
                             : full({}, parameter.scalar().to<double>());
  };
  const Tensor a = as_tensor(first, second);
  const Tensor b = as_tensor(second, first);
  check_same_device(op, {{"the first parameter", a}, {"the second", b}});
  const Shape shape = broadcast_shapes(op, a.shape(), b.shape());
  const DType dtype = promoted_dtype({a, b});
  const auto fitted = [&](const Tensor& x) { return x.shape() == shape ? x.to(dtype) : x.to(dtype).expand(shape); };
  return {fitted(a), fitted(b)};
}

/// `sample_shape` followed by the shape of `parameter`.
inline Shape shape_of_samples(const char* op, Shape sample_shape, const Tensor& parameter) {
  sample_shape.append(parameter.shape().begin(), parameter.shape().end());
  check_shape(op, sample_shape);
  return sample_shape;
}

/// A log-probability, entropy or divergence, which is float32 under Autocast.
inline Tensor in_full_precision(const Formula& formula, const Inputs& inputs) {
  for (const Input& input : inputs) {
    if (input.tensor == nullptr) continue;
    check_defined(formula.name(), "value", *input.tensor);
    check_not_complex(formula.name(), "value", *input.tensor);
  }
  return apply(formula, inputs, {.dtype = autocast_dtype(Precision::full, promoted_dtype(inputs))});
}

}  // namespace reel::detail
