// Products and convolutions of small integers, for the persistent tile kernel on the emulator.
#pragma once

#include "emulator.h"
#include "reel/backend/cuda/tile/product.kernel.h"
#include "support/testing.h"

namespace reel::testing {

namespace tile = detail::tile;

template <class T, tile::TileShape Shape, bool IsConvolution, bool IsBTransposed, int LastSteps = 4>
struct Setup {
  using Element = T;
  static constexpr tile::TileShape shape = Shape;
  static constexpr bool is_convolution = IsConvolution;
  static constexpr bool is_b_transposed = IsBTransposed;
  static constexpr bool has_bias = true;
  static constexpr bool has_phases = false;
  static constexpr bool is_rolled = false;
  static constexpr int terms = 1;
  static constexpr int last_steps = LastSteps;
  static constexpr int pieces_at_once = 2;
  static constexpr int short_terms = 0;

  static void multiply(float* sums, uint64_t a, uint64_t b) {
    Emulator::multiply(sums, Shape.columns, a, b, Shape.splits_depth, IsBTransposed);
  }
};

template <class Kernel, int PiecesAtOnce>
struct Rolled : Kernel {
  static constexpr bool is_rolled = true;
  static constexpr int pieces_at_once = PiecesAtOnce;
};

/// -1, 0 or 1 by the indices.
inline float noise(int first, int second, int third) {
  return static_cast<float>(
             (static_cast<uint32_t>(first * 7919 + second * 104729 + third * 611953 + 1) * 2654435761U >> 13) % 3) -
         1;
}

/// Images are `size` by `size`; a product has one pixel in each.
struct Patches {
  tile::Slide slide;
  int size;
  int pixels;
  int channels;

  [[nodiscard]] float at(int pixel, int x_offset, int y_offset, int channel) const {
    const int x = pixel % slide.outputs * slide.stride - slide.padding + x_offset;
    const int y = pixel / slide.outputs % slide.outputs * slide.stride - slide.padding + y_offset;
    const bool is_inside = pixel < pixels && channel < channels && std::min(x, y) >= 0 && std::max(x, y) < size;
    return is_inside ? noise(pixel / slide.outputs / slide.outputs, y * size + x, channel) : 0;
  }
  [[nodiscard]] float of_tap(int pixel, int tap, int channel) const {
    return at(pixel, tap % slide.taps * slide.dilation, tap / slide.taps * slide.dilation, channel);
  }
  [[nodiscard]] EmulatedMap map(int box_lines, bool is_convolution) const {
    return {box_lines, [this, is_convolution](const std::array<int, 6>& box, int line, int element) {
              if (!is_convolution) return at(box[2] + line, 0, 0, box[0] + element);
              const auto output = [&](int corner) { return (corner + slide.padding) / slide.stride; };
              const int first = (box[3] * slide.outputs + output(box[2])) * slide.outputs + output(box[1]);
              return at(first + line, box[4], box[5], box[0] + element);
            }};
  }
};

/// One product.
struct Factors {
  Patches a;
  int columns;

  [[nodiscard]] float b_at(int column, int tap, int depth) const {
    return column < columns && depth < a.channels ? noise(depth, tap + a.channels, column) : 0;
  }
  [[nodiscard]] EmulatedMap b_map(int box_lines, bool is_transposed) const {
    return {box_lines, [this, is_transposed](const std::array<int, 6>& at, int line, int element) {
              return is_transposed ? b_at(at[0] + element, at[1], at[2] + line)
                                   : b_at(at[2] + line, at[1], at[0] + element);
            }};
  }
  [[nodiscard]] double result_at(const tile::Problem& problem, int row, int column) const {
    const int taps = problem.across.taps * problem.across.taps;
    double sum = 0;
    for (int k = 0; k < taps * a.channels; ++k) {
      const int tap = k / a.channels;
      sum += a.of_tap(row, tap, k % a.channels) *
             b_at(column, problem.flips_taps != 0 ? taps - 1 - tap : tap, k % a.channels);
    }
    return sum;
  }
  /// As the gradient is defined: pixel p of `a` has read the result's pixel p * stride - padding + tap.
  [[nodiscard]] double gradient_at(const tile::Problem& problem, int row, int column) const {
    const auto [stride, taps, padding] = problem.phases_across;
    const int size = problem.across.outputs * stride;
    double sum = 0;
    for (int k = 0; k < taps * taps * a.channels; ++k) {
      const int tap = k / a.channels;
      const int x = row % size + padding - tap % taps;
      const int y = row / size % size + padding - tap / taps;
      if (std::min(x, y) >= 0 && std::max(x, y) / stride < a.size && x % stride == 0 && y % stride == 0)
        sum += noise(row / size / size, y / stride * a.size + x / stride, k % a.channels) *
               b_at(column, tap, k % a.channels);
    }
    return sum;
  }
};

inline float bias_at(int column) { return static_cast<float>(column % 5); }

template <class Kernel>
std::vector<Factors> terms_of(const tile::Problem& problem, int size) {
  std::vector<Factors> terms;
  for (int term = 0; term < Kernel::terms; ++term) {
    const int depth = term == 0 ? problem.depth : problem.later_depths[term - 1];
    terms.push_back({{problem.across, size, problem.rows, depth}, problem.columns});
  }
  return terms;
}

/// Returns the two parts of the epilogue's sums.
template <class Kernel, class Epilogue>
std::vector<float> emulate(tile::Problem problem, const std::vector<Factors>& terms) {
  using T = typename Kernel::Element;
  constexpr tile::TileShape shape = Kernel::shape;
  std::vector<EmulatedMap> maps;
  for (const Factors& term : terms) {
    maps.push_back(term.a.map(shape.a_box_lines(), Kernel::is_convolution));
    maps.push_back(term.b_map(shape.b_box_lines(Kernel::is_b_transposed), Kernel::is_b_transposed));
  }
  std::vector<T> bias;
  for (int column = 0; column < problem.columns; ++column) bias.emplace_back(bias_at(column));
  std::vector<float> parts(static_cast<size_t>(2 * Epilogue::sums) * problem.columns, NAN);
  problem.bias = bias.data();
  problem.ports.sums = parts.data();

  Emulator::element_bytes = sizeof(T);
  Emulator::launch(
      Epilogue::sums > 0 ? 2 * ((problem.columns - 1) / shape.columns + 1) : 2,
      shape.shared_bytes(Kernel::is_b_transposed),
      [&] { tile::Block<Emulator, Kernel, Epilogue>(problem).run(maps.data()); }, shape.is_paired() ? 2 : 1);
  CHECK_FALSE(Emulator::has_failed());
  return parts;
}

}  // namespace reel::testing
