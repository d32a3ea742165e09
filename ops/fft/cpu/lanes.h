#pragma once

#include <cstdint>
#include <vector>

#include "reel/backend/cpu/isa.h"

namespace reel::detail::cpu {

/// The transform of many short rows, in the form that Fourier describes.
template <class T>
struct RowTransform {
  int64_t length;
  bool is_inverse;
  bool is_real;          ///< the signal, which then has an even length
  std::vector<T> roots;  ///< exp(∓2πi k / length) for each k, as pairs
};

/// These take a row in each lane, so that no stage moves a number between lanes.
template <Isa isa>
void transform_floats(const RowTransform<float>& transform, const float* input, float* output, int64_t rows);
template <Isa isa>
void transform_doubles(const RowTransform<double>& transform, const double* input, double* output, int64_t rows);

}  // namespace reel::detail::cpu
