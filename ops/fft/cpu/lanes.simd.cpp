// Stockham's algorithm, which needs no reordering: each stage reads one buffer and writes the other.
#include "reel/ops/fft/cpu/lanes.h"

#include "reel/backend/cpu/scratch.h"
#include "reel/backend/cpu/simd.h"

namespace reel::detail::cpu {
namespace {

/// One complex number of each row.
template <class T>
struct Numbers {
  Vector<T> re;
  Vector<T> im;

  [[gnu::always_inline]] Numbers operator+(const Numbers& other) const { return {re + other.re, im + other.im}; }
  [[gnu::always_inline]] Numbers operator-(const Numbers& other) const { return {re - other.re, im - other.im}; }
  [[nodiscard, gnu::always_inline]] Numbers times(const T* pair) const {
    return {re * pair[0] - im * pair[1], re * pair[1] + im * pair[0]};
  }
};

/// Splits `stride` interleaved transforms of `radix` · `parts` numbers into `radix` times as many of `parts`.
template <class T>
struct Stage {
  const Numbers<T>* from;
  Numbers<T>* to;
  int64_t stride;
  int64_t parts;
  const T* roots;
  int64_t root_step;  ///< from one root of this stage's length to the next

  /// `butterfly(in, distance, put)` transforms in[0], in[distance] and so on, and calls `put(frequency, result)`.
  template <class Butterfly>
  [[gnu::always_inline]] void for_each(int64_t radix, const Butterfly& butterfly) const {
    for (int64_t part = 0; part < parts; ++part) {
      for (int64_t j = 0; j < stride; ++j) {
        butterfly(from + part * stride + j, parts * stride,
                  [&](int64_t frequency, const Numbers<T>& result) __attribute__((always_inline)) {
                    to[(radix * part + frequency) * stride + j] =
                        frequency == 0 || part == 0 ? result : result.times(roots + frequency * part * root_step);
                  });
      }
    }
  }

  void by_two() const {
    for_each(2, [](const Numbers<T>* in, int64_t distance, const auto& put) __attribute__((always_inline)) {
      put(0, in[0] + in[distance]);
      put(1, in[0] - in[distance]);
    });
  }

  void by_four(bool is_inverse) const {
    const int64_t leading = is_inverse ? 3 : 1;
    for_each(4, [=](const Numbers<T>* in, int64_t distance, const auto& put) __attribute__((always_inline)) {
      const Numbers<T> even_sum = in[0] + in[2 * distance];
      const Numbers<T> even_difference = in[0] - in[2 * distance];
      const Numbers<T> a = in[leading * distance];
      const Numbers<T> b = in[(4 - leading) * distance];
      const Numbers<T> turned{a.im - b.im, b.re - a.re};  // -i (a - b)
      put(0, even_sum + (a + b));
      put(1, even_difference + turned);
      put(2, even_sum - (a + b));
      put(3, even_difference - turned);
    });
  }

  void by(int64_t radix) const {
    for_each(radix, [&](const Numbers<T>* in, int64_t distance, const auto& put) __attribute__((always_inline)) {
      for (int64_t frequency = 0; frequency < radix; ++frequency) {
        Numbers<T> sum = in[0];
        for (int64_t k = 1, turn = 0; k < radix; ++k) {
          turn += turn + frequency < radix ? frequency : frequency - radix;
          sum = sum + in[k * distance].times(roots + turn * parts * root_step);
        }
        put(frequency, sum);
      }
    });
  }
};

/// Transforms `count` numbers, and leaves the result in `values`, which may have changed places with `spare`.
template <class T>
void run_stages(const RowTransform<T>& transform, int64_t count, Numbers<T>*& values, Numbers<T>*& spare) {
  for (int64_t left = count; left > 1; std::swap(values, spare)) {
    int64_t radix = left % 4 == 0 ? 4 : 2;
    while (left % radix != 0) ++radix;
    const Stage<T> stage{
        values, spare, count / left, left / radix, transform.roots.data(), 2 * transform.length / left};
    radix == 4 ? stage.by_four(transform.is_inverse) : (radix == 2 ? stage.by_two() : stage.by(radix));
    left /= radix;
  }
}

/// Gives the spectrum of a real signal from that of its pairs, taken as `half` complex numbers.
template <class T>
void separate(const Numbers<T>* mixed, int64_t half, const T* roots, Numbers<T>* spectrum) {
  spectrum[0] = {mixed[0].re + mixed[0].im, Vector<T>{}};
  spectrum[half] = {mixed[0].re - mixed[0].im, Vector<T>{}};
  for (int64_t k = 1; 2 * k <= half; ++k) {
    const Numbers<T> a{mixed[k].re / 2, mixed[k].im / 2};
    const Numbers<T> b{mixed[half - k].re / 2, mixed[half - k].im / 2};
    const Numbers<T> even{a.re + b.re, a.im - b.im};
    const Numbers<T> odd = Numbers<T>{a.im + b.im, b.re - a.re}.times(roots + 2 * k);
    spectrum[k] = even + odd;
    spectrum[half - k] = {even.re - odd.re, odd.im - even.im};
  }
}

/// The reverse of separate(), times 2. The first and last frequencies must be real.
template <class T>
void mix(const Numbers<T>* spectrum, int64_t half, const T* roots, Numbers<T>* mixed) {
  for (int64_t k = 0; k < half; ++k) {
    const Numbers<T> mirrored{spectrum[half - k].re, -spectrum[half - k].im};
    const Numbers<T> even = spectrum[k] + mirrored;
    const Numbers<T> odd = (spectrum[k] - mirrored).times(roots + 2 * k);
    mixed[k] = {even.re - odd.im, even.im + odd.re};
  }
}

template <class T>
void transform_rows(const RowTransform<T>& transform, const T* input, T* output, int64_t rows) {
  const int64_t count = transform.is_real ? transform.length / 2 : transform.length;
  const bool reads_half = transform.is_real && transform.is_inverse;
  const bool writes_half = transform.is_real && !transform.is_inverse;
  const int64_t read = 2 * (reads_half ? count + 1 : count);
  const int64_t written = 2 * (writes_half ? count + 1 : count);
  // Lanes without a row are cleared, since stray subnormal numbers would be slow.
  const Scratch<T> scratch(4 * (count + 1) * lanes<T>, rows < lanes<T>);
  auto* values = reinterpret_cast<Numbers<T>*>(scratch.data());
  Numbers<T>* spare = values + count + 1;
  for (int64_t first = 0; first < rows; first += lanes<T>) {
    const int64_t height = std::min<int64_t>(rows - first, lanes<T>);
    transpose(input + first * read, read, reinterpret_cast<T*>(reads_half ? spare : values), lanes<T>, height, read);
    if (reads_half) mix(spare, count, transform.roots.data(), values);
    run_stages(transform, count, values, spare);
    if (writes_half) separate(values, count, transform.roots.data(), spare);
    transpose(reinterpret_cast<const T*>(writes_half ? spare : values), lanes<T>, output + first * written, written,
              written, height);
  }
}

}  // namespace

template <Isa isa>
void transform_floats(const RowTransform<float>& transform, const float* input, float* output, int64_t rows) {
  transform_rows(transform, input, output, rows);
}

template <Isa isa>
void transform_doubles(const RowTransform<double>& transform, const double* input, double* output, int64_t rows) {
  transform_rows(transform, input, output, rows);
}

template void transform_floats<this_isa>(const RowTransform<float>&, const float*, float*, int64_t);
template void transform_doubles<this_isa>(const RowTransform<double>&, const double*, double*, int64_t);

}  // namespace reel::detail::cpu
