// What linear.kernel.h's Cell does for one point, with a point in each lane.
#include "reel/ops/grid/cpu/points.h"

#include "reel/backend/cpu/simd_math.h"

namespace reel::detail::cpu {
namespace {

using Integers = Vector<int32_t>;
using sampling::Padding;

[[gnu::always_inline]] inline Floats floor(Floats x) {
  const auto is_whole = !(magnitude(x) < 0x1p23F);  // or NaN
  const Floats truncated = __builtin_convertvector(__builtin_convertvector(is_whole ? Floats{} : x, Integers), Floats);
  return is_whole ? x : (truncated > x ? truncated - 1 : truncated);
}

[[gnu::always_inline]] inline Floats padded(Padding padding, Floats x, float size, float margin) {
  if (padding == Padding::reflection) {
    const float span = std::max(size - 1 + 2 * margin, 1.0F);
    const Floats distance = magnitude(x + margin);
    const Floats flips = floor(distance / span);
    const Floats rest = distance - flips * span;
    x = (floor(flips / 2) * 2 == flips ? rest : span - rest) - margin;
  }
  return x > 0 ? at_most(x, size - 1) : Floats{};
}

/// The two pixels around each place along one axis.
struct Taps {
  [[gnu::always_inline]] Taps(const sampling::Options& how, Floats place, int32_t length, int32_t stride) {
    const float margin = how.align_corners != 0 ? 0 : 0.5;
    const auto size = static_cast<float>(length);
    Floats x = (place + 1) * ((size - 1) / 2 + margin) - margin;
    if (how.padding != Padding::zeros) x = padded(how.padding, x, size, margin);
    const Floats base = floor(x);
    exists[0] = (base >= 0) & (base < size);
    exists[1] = (base >= -1) & (base + 1 < size);
    const Integers is_near = exists[0] | exists[1];
    offset[0] = __builtin_convertvector(is_near ? base : Floats{}, Integers) * stride;
    offset[1] = offset[0] + stride;
    weight[1] = is_near ? x - base : Floats{};
    weight[0] = 1 - weight[1];
  }

  Integers exists[2];
  Integers offset[2];
  Floats weight[2];
};

/// The other lanes are 0.
[[gnu::always_inline]] inline Floats gather(const float* source, Integers offsets, Integers wanted) {
#if REEL_VECTOR_BYTES == 64
  return _mm512_mask_i32gather_ps(Floats{}, _mm512_movepi32_mask(std::bit_cast<__m512i>(wanted)),
                                  std::bit_cast<__m512i>(offsets), source, sizeof(float));
#else
  offsets &= wanted;
  Floats values;
  REEL_UNROLLED
  for (int i = 0; i < lanes<float>; ++i) values[i] = source[offsets[i]];
  return wanted ? values : Floats{};
#endif
}

template <int first, size_t... i>
[[gnu::always_inline]] inline Floats every_other(Floats a, Floats b, std::index_sequence<i...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (first + 2 * i)...);
}

}  // namespace

template <Isa isa>
void sample_points(const sampling::Options& how, const SampledImage& image, const float* places, int64_t count,
                   float* output, int64_t output_channel_stride) {
  constexpr int64_t width = lanes<float>;
  constexpr auto all = std::make_index_sequence<width>();
  for (int64_t first = 0; first < count; first += width) {
    const int64_t left = std::min(count - first, width);
    const Floats early = load(places + 2 * first, 2 * left);
    const Floats late = 2 * left > width ? load(places + 2 * first + width, 2 * left - width) : Floats{};
    const Taps rows(how, every_other<1>(early, late, all), image.size[0], image.stride[0]);
    const Taps columns(how, every_other<0>(early, late, all), image.size[1], image.stride[1]);
    for (int64_t channel = 0; channel < image.channels; ++channel) {
      Floats sums{};
      REEL_UNROLLED
      for (int corner = 0; corner < 4; ++corner) {
        const int y = corner % 2;
        const int x = corner / 2;
        sums += gather(image.data + channel * image.channel_stride, rows.offset[y] + columns.offset[x],
                       rows.exists[y] & columns.exists[x]) *
                (rows.weight[y] * columns.weight[x]);
      }
      store(output + channel * output_channel_stride + first, sums, left);
    }
  }
}

template void sample_points<this_isa>(const sampling::Options&, const SampledImage&, const float*, int64_t, float*,
                                      int64_t);

}  // namespace reel::detail::cpu
