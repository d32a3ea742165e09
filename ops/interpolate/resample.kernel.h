#pragma once

#include "reel/backend/portable/math.kernel.h"
#include "reel/backend/portable/view.kernel.h"
#include "reel/ops/window/lanes.kernel.h"

// Linear and cubic resizing along one dimension is a product with a banded matrix. One kernel tabulates the band, or
// its transpose's for the backward pass, and another applies it.
namespace reel::detail {

struct Span {
  int64_t begin;
  int64_t end;
};

/// The weights with which the outputs along one dimension mix the inputs.
struct Filter {
  int64_t inputs;
  int64_t outputs;
  double scale;    ///< inputs per output
  int32_t radius;  ///< 1 is linear and 2 cubic
  int16_t align_corners;
  int16_t antialias;

  /// How far from an output's centre its inputs lie.
  [[nodiscard]] double reach() const { return radius * stretch(); }

  /// The inputs of an output. Neither end decreases from one output to the next.
  [[nodiscard]] Span inputs_of(int64_t output) const {
    if (antialias != 0) {
      const double centre = scale * (static_cast<double>(output) + 0.5);
      return {larger_of<int64_t>(static_cast<int64_t>(math::floor(centre - reach() + 0.5)), 0),
              smaller_of(static_cast<int64_t>(math::floor(centre + reach() + 0.5)), inputs)};
    }
    const int64_t left = left_of(position(output));
    return {clamped(left - radius + 1), clamped(left + radius) + 1};
  }

  [[nodiscard]] Span outputs_of(int64_t input) const {
    return {first_output([&](Span span) { return span.end > input; }),
            first_output([&](Span span) { return span.begin > input; })};
  }

  /// A weight before it is divided by the total() of its output.
  [[nodiscard]] double weight(int64_t output, int64_t input) const {
    if (antialias != 0) {
      return curve((static_cast<double>(input) + 0.5 - scale * (static_cast<double>(output) + 0.5)) / stretch());
    }
    // Taps beyond the edge repeat the element there.
    const int64_t left = left_of(position(output));
    const double fraction = smaller_of(position(output) - static_cast<double>(left), 1.0);
    double sum = 0;
    for (int tap = 1 - radius; tap <= radius; ++tap) sum += clamped(left + tap) == input ? curve(tap - fraction) : 0;
    return sum;
  }

  [[nodiscard]] double total(int64_t output) const {
    if (antialias == 0) return 1;
    const Span span = inputs_of(output);
    double sum = 0;
    for (int64_t input = span.begin; input < span.end; ++input) sum += weight(output, input);
    return sum != 0 ? sum : 1;
  }

 private:
  [[nodiscard]] double stretch() const { return antialias != 0 && scale > 1 ? scale : 1; }
  [[nodiscard]] int64_t clamped(int64_t input) const { return smaller_of(larger_of<int64_t>(input, 0), inputs - 1); }
  [[nodiscard]] int64_t left_of(double at) const {
    return smaller_of(static_cast<int64_t>(math::floor(at)), inputs - 1);
  }

  [[nodiscard]] double position(int64_t output) const {
    if (align_corners != 0) return scale * static_cast<double>(output);
    const double at = scale * (static_cast<double>(output) + 0.5) - 0.5;
    return radius == 1 && at < 0 ? 0 : at;
  }

  /// A triangle, or Keys's cubic with the parameter that PyTorch takes from OpenCV, or from Pillow for antialiasing.
  [[nodiscard]] double curve(double distance) const {
    const double x = math::abs(distance);
    if (x >= radius) return 0;
    if (radius == 1) return 1 - x;
    const double a = antialias != 0 ? -0.5 : -0.75;
    return x < 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * a;
  }

  template <class Test>
  [[nodiscard]] int64_t first_output(const Test& passes) const {
    Span open{0, outputs};
    while (open.begin < open.end) {
      const int64_t middle = (open.begin + open.end) / 2;
      open = passes(inputs_of(middle)) ? Span{open.begin, middle} : Span{middle + 1, open.end};
    }
    return open.begin;
  }
};

/// Writes one row of the band: `spans` [rows, 2] holds its first column and its length, `weights` [rows, width] the
/// rest.
template <class T>
struct TabulateFilter {
  static constexpr const char* header = "reel/ops/interpolate/resample.kernel.h";
  Filter filter;
  int64_t transposed;

  void operator()(int64_t row, const View<int64_t>& spans, const View<T>& weights) const {
    const Span span = transposed != 0 ? filter.outputs_of(row) : filter.inputs_of(row);
    const int64_t length = smaller_of(span.end - span.begin, weights.size[1]);
    const double row_total = transposed != 0 ? 1 : filter.total(row);
    spans(row, 0) = span.begin;
    spans(row, 1) = length;
    for (int64_t i = 0; i < weights.size[1]; ++i) {
      const int64_t column = span.begin + i;
      double weight = 0;
      if (i < length) {
        weight = transposed != 0 ? filter.weight(column, row) / filter.total(column)
                                 : filter.weight(row, column) / row_total;
      }
      weights(row, i) = static_cast<T>(weight);
    }
  }
};

/// From the packed array [outer, columns, inner] to [outer, rows, inner].
template <class From, class To>
struct ApplyFilter {
  static constexpr const char* header = "reel/ops/interpolate/resample.kernel.h";
  int64_t columns;
  int64_t inner;

  void operator()(int64_t item, const View<const From>& source, const View<const int64_t>& spans,
                  const View<const Math<From>>& weights, const View<To>& target) const {
    int64_t outer = item;
    const int64_t lane = peel(outer, inner);
    const int64_t row = peel(outer, spans.size[0]);
    const From* values = source.data + (outer * columns + spans(row, 0)) * inner + lane;
    const Math<From>* factors = &weights(row);
    Math<From> sum = 0;
    for (int64_t i = 0, length = spans(row, 1); i < length; ++i)
      sum += factors[i] * convert<Math<From>>(values[i * inner]);
    target.data[item] = convert<To>(sum);
  }
};

}  // namespace reel::detail
