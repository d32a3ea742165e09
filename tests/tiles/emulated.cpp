// The tile kernel on the emulator, against sums in float64. Small integers make all of them exact.
#include <random>

#include "emulator.h"
#include "support/testing.h"

using namespace reel::detail;
using namespace reel::testing;

namespace {

template <class T, tile::TileShape Shape, bool IsConvolution, bool IsBTransposed, int LastSteps = 4>
struct Setup {
  using Element = T;
  static constexpr tile::TileShape shape = Shape;
  static constexpr bool is_convolution = IsConvolution;
  static constexpr bool is_b_transposed = IsBTransposed;
  static constexpr bool has_bias = true;
  static constexpr int last_steps = LastSteps;

  static void multiply(float* sums, uint64_t a, uint64_t b) {
    Emulator::multiply(sums, Shape.columns, a, b, IsBTransposed);
  }
};

/// Adds the result to what port 0 holds, so that a chunk that is stored twice, or never, shows.
template <class T>
struct AddingEpilogue {
  static constexpr int width = tile::chunk_bytes / sizeof(T);
  using Sides = std::array<float, width>;

  static float* at(const StorePorts& ports, int64_t row, int column) {
    return static_cast<float*>(ports.address[0]) + row * ports.row_stride[0] + column;
  }
  static void load(Sides& sides, const StorePorts& ports, int64_t row, int column) {
    std::copy_n(at(ports, row, column), width, sides.begin());
  }
  static void store(const tile::Chunk& chunk, const Sides& sides, const StorePorts& ports, int64_t row, int column) {
    const auto results = std::bit_cast<std::array<T, width>>(chunk);
    for (int i = 0; i < width; ++i) at(ports, row, column)[i] += sides[i] + results[i];
  }
};

/// -1, 0 or 1 by the indices.
float noise(int first, int second, int third) {
  return static_cast<float>(
             (static_cast<uint32_t>(first * 7919 + second * 104729 + third * 611953 + 1) * 2654435761U >> 13) % 3) -
         1;
}

/// Images are `size` by `size`; a product has one pixel in each.
template <class Kernel>
void check_kernel(tile::Problem problem, int size = 1) {
  using T = typename Kernel::Element;
  const tile::Slide slide = problem.across;
  const int taps = slide.taps * slide.taps;
  const auto a_at = [&](int row, int x_offset, int y_offset, int depth) {
    const int x = row % slide.outputs * slide.stride - slide.padding + x_offset;
    const int y = row / slide.outputs % slide.outputs * slide.stride - slide.padding + y_offset;
    const bool is_inside = row < problem.rows && depth < problem.depth && std::min(x, y) >= 0 && std::max(x, y) < size;
    return is_inside ? noise(row / slide.outputs / slide.outputs, y * size + x, depth) : 0;
  };
  const auto b_at = [&](int column, int tap, int depth) {
    return column < problem.columns && depth < problem.depth ? noise(depth, tap + 1, column) : 0;
  };
  const EmulatedMap a{Kernel::shape.rows(), [&](const std::array<int, 6>& at, int line, int element) {
                        if (!Kernel::is_convolution) return a_at(at[2] + line, 0, 0, at[0] + element);
                        const auto output = [&](int corner) { return (corner + slide.padding) / slide.stride; };
                        const int first = (at[3] * slide.outputs + output(at[2])) * slide.outputs + output(at[1]);
                        return a_at(first + line, at[4], at[5], at[0] + element);
                      }};
  const EmulatedMap b{Kernel::is_b_transposed ? 64 : Kernel::shape.columns,
                      [&](const std::array<int, 6>& at, int line, int element) {
                        return Kernel::is_b_transposed ? b_at(at[0] + element, at[1], at[2] + line)
                                                       : b_at(at[2] + line, at[1], at[0] + element);
                      }};
  std::vector<T> bias;
  for (int column = 0; column < problem.columns; ++column) bias.emplace_back(static_cast<float>(column % 5));
  std::vector<float> out(static_cast<size_t>(problem.rows) * problem.columns, 0.25F);
  problem.bias = bias.data();
  problem.ports.address[0] = out.data();
  problem.ports.row_stride[0] = problem.columns;

  Emulator::element_bytes = sizeof(T);
  Emulator::launch(2, Kernel::shape.shared_bytes(Kernel::is_b_transposed),
                   [&] { tile::Block<Emulator, Kernel, AddingEpilogue<T>>(problem).run(a, b); });
  CHECK_FALSE(Emulator::has_failed());

  int wrong = 0;
  for (int i = 0; i < std::ssize(out); ++i) {
    const int row = i / problem.columns;
    const int column = i % problem.columns;
    double sum = 0;
    // All elements were written once, and a spread of them have the right value.
    for (int k = 0; i % 37 == 0 && k < taps * problem.depth; ++k) {
      const int tap = k / problem.depth;
      sum += a_at(row, tap % slide.taps * slide.dilation, tap / slide.taps * slide.dilation, k % problem.depth) *
             b_at(column, problem.flips_taps != 0 ? taps - 1 - tap : tap, k % problem.depth);
    }
    const double got = out[i] - 0.5;
    wrong += got != std::round(got) || (i % 37 == 0 && got != sum + bias[column]) ? 1 : 0;
  }
  CHECK(wrong == 0);
}

}  // namespace

TEST_CASE("emulated products of random sizes are right") {
  std::mt19937 random(0);
  const auto problem = [&](int most_rows, int most_columns, int most_depth) {
    const auto near = [&](int most, int unit) {
      return (most - static_cast<int>(random() % (most / 4))) / unit * unit;
    };
    return tile::Problem{.rows = near(most_rows, 1), .columns = near(most_columns, 8), .depth = near(most_depth, 8)};
  };
  check_kernel<Setup<BFloat16, {2, 64, true}, false, false>>(problem(700, 120, 180));
  check_kernel<Setup<BFloat16, {1, 160, false}, false, true>>(problem(250, 300, 180));
  check_kernel<Setup<float, {2, 32, true}, false, false>>(problem(120, 700, 90));
}

TEST_CASE("emulated convolutions are right") {
  const tile::Slide strided{.outputs = 5, .taps = 3, .stride = 2, .padding = 1};
  check_kernel<Setup<BFloat16, {2, 32, true}, true, false, 2>>(
      {.rows = 17 * 25, .columns = 24, .depth = 72, .down = strided, .across = strided}, 9);
  const tile::Slide dilated{.outputs = 7, .taps = 2, .padding = 1, .dilation = 2};
  check_kernel<Setup<BFloat16, {2, 96, true}, true, true>>(
      {.rows = 3 * 49, .columns = 88, .depth = 40, .flips_taps = 1, .down = dilated, .across = dilated}, 7);
}
