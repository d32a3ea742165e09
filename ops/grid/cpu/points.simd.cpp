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

[[gnu::always_inline]] inline Floats padded(Padding padding, Floats x, float size, float margin, Floats& derivative) {
  if (padding == Padding::reflection) {
    const float span = std::max(size - 1 + 2 * margin, 1.0F);
    const Floats distance = magnitude(x + margin);
    const Floats flips = floor(distance / span);
    const Floats rest = distance - flips * span;
    const Integers is_even = floor(flips / 2) * 2 == flips;
    derivative = is_even == (x < -margin) ? -derivative : derivative;
    x = (is_even ? rest : span - rest) - margin;
  }
  derivative = (x > 0) & (x < size - 1) ? derivative : Floats{};
  return x > 0 ? at_most(x, size - 1) : Floats{};
}

/// The two pixels around each place along one axis.
struct Taps {
  [[gnu::always_inline]] Taps(const sampling::Options& how, Floats place, int32_t length, int32_t stride) {
    const float margin = how.align_corners != 0 ? 0 : 0.5;
    const auto size = static_cast<float>(length);
    slope = splat((size - 1) / 2 + margin);
    Floats x = (place + 1) * slope - margin;
    if (how.padding != Padding::zeros) x = padded(how.padding, x, size, margin, slope);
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
  Floats slope;  ///< of the second weight by the place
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

/// The four pixels around each point. Corner 2 x + y is in column x and row y.
struct Cells {
  static constexpr auto all = std::make_index_sequence<lanes<float>>();

  [[gnu::always_inline]] static Cells around(const sampling::Options& how, const SampledImage& image,
                                             const float* places, int64_t count) {
    constexpr int64_t width = lanes<float>;
    const Floats early = load(places, 2 * count);
    const Floats late = 2 * count > width ? load(places + width, 2 * count - width) : Floats{};
    return {{how, every_other<1>(early, late, all), image.size[0], image.stride[0]},
            {how, every_other<0>(early, late, all), image.size[1], image.stride[1]}};
  }

  [[nodiscard, gnu::always_inline]] Integers offset(int corner) const {
    return rows.offset[corner % 2] + columns.offset[corner / 2];
  }
  [[nodiscard, gnu::always_inline]] Integers exists(int corner) const {
    return rows.exists[corner % 2] & columns.exists[corner / 2];
  }
  [[nodiscard, gnu::always_inline]] Floats weight(int corner) const {
    return rows.weight[corner % 2] * columns.weight[corner / 2];
  }

  Taps rows;
  Taps columns;
};

void add_to_image(const Cells& cells, const SampledImage& image, const float* of_output, int64_t output_channel_stride,
                  int64_t count, float* by_image) {
  // Points may share pixels, so they are added one by one. A list spares the channels the tests.
  struct Term {
    int32_t point;
    int32_t offset;
    float weight;
  } terms[4 * lanes<float>];
  Term* end = terms;
  for (int corner = 0; corner < 4; ++corner) {
    const Integers offsets = cells.offset(corner);
    const Integers exists = cells.exists(corner);
    const Floats weights = cells.weight(corner);
    for (int point = 0; point < count; ++point) {
      *end = {point, offsets[point], weights[point]};
      end += exists[point] & 1;
    }
  }
  for (int64_t channel = 0; channel < image.channels; ++channel) {
    const float* incoming = of_output + channel * output_channel_stride;
    float* pixels = by_image + channel * image.channel_stride;
    for (const Term* term = terms; term != end; ++term) pixels[term->offset] += incoming[term->point] * term->weight;
  }
}

void store_by_places(const Cells& cells, const SampledImage& image, const float* of_output,
                     int64_t output_channel_stride, int64_t count, float* by_places) {
  Floats by_weights[4] = {};
  for (int64_t channel = 0; channel < image.channels; ++channel) {
    const Floats incoming = load(of_output + channel * output_channel_stride, count);
    REEL_UNROLLED
    for (int corner = 0; corner < 4; ++corner)
      by_weights[corner] +=
          incoming * gather(image.data + channel * image.channel_stride, cells.offset(corner), cells.exists(corner));
  }
  for (int corner = 0; corner < 4; ++corner) by_weights[corner] = cells.exists(corner) ? by_weights[corner] : Floats{};
  const auto along = [&](const Taps& own, const Taps& other, int step) {
    const Floats sum =
        (by_weights[step] - by_weights[0]) * other.weight[0] + (by_weights[3] - by_weights[3 - step]) * other.weight[1];
    return own.slope == 0 ? Floats{} : sum * own.slope;
  };
  const Floats by_x = along(cells.columns, cells.rows, 2);
  const Floats by_y = along(cells.rows, cells.columns, 1);
  constexpr int width = lanes<float>;
  store(by_places, interleave<0>(by_x, by_y, Cells::all), 2 * count);
  if (2 * count > width) store(by_places + width, interleave<width / 2>(by_x, by_y, Cells::all), 2 * count - width);
}

}  // namespace

template <Isa isa>
void sample_points(const sampling::Options& how, const SampledImage& image, const float* places, int64_t count,
                   float* output, int64_t output_channel_stride) {
  for (int64_t first = 0; first < count; first += lanes<float>) {
    const int64_t left = std::min<int64_t>(count - first, lanes<float>);
    const Cells cells = Cells::around(how, image, places + 2 * first, left);
    for (int64_t channel = 0; channel < image.channels; ++channel) {
      Floats sums{};
      REEL_UNROLLED
      for (int corner = 0; corner < 4; ++corner)
        sums += gather(image.data + channel * image.channel_stride, cells.offset(corner), cells.exists(corner)) *
                cells.weight(corner);
      store(output + channel * output_channel_stride + first, sums, left);
    }
  }
}

template <Isa isa>
void sample_points_backward(const sampling::Options& how, const SampledImage& image, const float* places, int64_t count,
                            const SampledGradients& gradients) {
  for (int64_t first = 0; first < count; first += lanes<float>) {
    const int64_t left = std::min<int64_t>(count - first, lanes<float>);
    const Cells cells = Cells::around(how, image, places + 2 * first, left);
    const float* of_output = gradients.of_output + first;
    if (gradients.by_image != nullptr)
      add_to_image(cells, image, of_output, gradients.output_channel_stride, left, gradients.by_image);
    if (gradients.by_places != nullptr)
      store_by_places(cells, image, of_output, gradients.output_channel_stride, left, gradients.by_places + 2 * first);
  }
}

template void sample_points<this_isa>(const sampling::Options&, const SampledImage&, const float*, int64_t, float*,
                                      int64_t);
template void sample_points_backward<this_isa>(const sampling::Options&, const SampledImage&, const float*, int64_t,
                                               const SampledGradients&);

}  // namespace reel::detail::cpu
