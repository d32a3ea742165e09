// Transforms of several rows at once, such as the frames of a spectrogram.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "reel/backend/cpu/parallel.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/fft/cpu/lanes.h"
#include "reel/ops/fft/primitive.h"
#include "reel/ops/fft/transform.h"
#include "reel/tensor/dispatch.h"
#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

constexpr int64_t fewest_rows = 4;
/// The two buffers of a longer row would be far larger than a core's cache.
constexpr int64_t longest_row = 8192;
/// A whole number of vectors in each instruction set.
constexpr int64_t band_rows = 16;

bool has_real_signal(const Node& node) { return std::ranges::any_of(node.operands, Fourier::is_real); }

bool accepts(const Node& node) {
  const int64_t n = Fourier::length(node.operands);
  return Fourier::suits_library(node.operands) && node.operands[0].shape()[0] >= fewest_rows && n <= longest_row &&
         has_small_factors(n) && (!has_real_signal(node) || n % 2 == 0);
}

template <class T>
cpu::RowTransform<T> transform_for(const Node& node) {
  const int64_t n = Fourier::length(node.operands);
  cpu::RowTransform<T> transform{n, node.core_as<Fourier>().inverse, has_real_signal(node), {}};
  const double turn = (transform.is_inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(n);
  for (int64_t k = 0; k < n; ++k) {
    const double phase = static_cast<double>(2 * k <= n ? k : k - n) * turn;
    transform.roots.insert(transform.roots.end(), {static_cast<T>(std::cos(phase)), static_cast<T>(std::sin(phase))});
  }
  return transform;
}

PlanPtr build(const Node& node) {
  const int64_t rows = node.operands[0].shape()[0];
  const int64_t read = node.operands[0].shape().numel() / rows;
  const int64_t written = node.operands[1].shape().numel() / rows;
  const int64_t cost = band_rows * read * std::bit_width(static_cast<uint64_t>(read)) / 4;
  return dispatch_full_precision(node.operands[0].dtype(), [&]<class T>() {
    return make_plan("cpu", 0, [=, transform = transform_for<T>(node)](const Run& run) {
      cpu::parallel_for(ceil_div(rows, band_rows), cost, [&](int64_t begin, int64_t end) {
        const T* input = run.at<const T>(0) + begin * band_rows * read;
        T* output = run.at<T>(1) + begin * band_rows * written;
        const int64_t count = std::min(end * band_rows, rows) - begin * band_rows;
        if constexpr (std::is_same_v<T, float>) {
          REEL_FOR_THIS_CPU(cpu::transform_floats)(transform, input, output, count);
        } else {
          REEL_FOR_THIS_CPU(cpu::transform_doubles)(transform, input, output, count);
        }
      });
    });
  });
}

const Register<Fourier> kernel({.name = "many rows", .platform = Platform::cpu, .accepts = accepts, .build = build});

}  // namespace
}  // namespace reel::detail
