// The tile kernel on the emulator, against sums in float64. Small integers make all of them exact.
#include <random>

#include "products.h"
#include "reel/backend/cuda/tile/split.kernel.h"

using namespace reel::detail;
using namespace reel::testing;
using enum tile::Pairing;

namespace {

template <class Kernel>
struct WithPhases : Kernel {
  static constexpr bool has_phases = true;
};

template <class Kernel>
struct WithThreeTerms : Kernel {
  static constexpr int terms = 3;
  static constexpr int short_terms = 1;
};

/// Adds the result to what port 0 holds, so that a chunk that is stored twice, or never, shows. Its sums are those of
/// the results, and of the column's number.
template <class T, int Sums>
struct AddingEpilogue {
  static constexpr int width = tile::chunk_bytes / sizeof(T);
  static constexpr int sums = Sums;
  using Sides = std::array<float, width>;
  using Columns = int;
  using Totals = float[2][width];

  static float* at(const StorePorts& ports, int64_t row, int column) {
    return static_cast<float*>(ports.at[0].address) + row * ports.at[0].row_stride + column;
  }
  static void prepare(Columns& first, const StorePorts& /*ports*/, int column) { first = column; }
  static void prefetch(const StorePorts& /*ports*/, int64_t /*row*/, int /*column*/) {}
  static void load(Sides& sides, const StorePorts& ports, int64_t row, int column) {
    std::copy_n(at(ports, row, column), width, sides.begin());
  }
  static void store(const tile::Chunk& chunk, Columns first, const Sides& sides, Totals& totals,
                    const StorePorts& ports, int64_t row, int column) {
    const auto results = std::bit_cast<std::array<T, width>>(chunk);
    for (int i = 0; i < width; ++i) {
      at(ports, row, column)[i] += sides[i] + results[i];
      totals[0][i] += results[i];
      totals[1][i] += static_cast<float>(first + i);
    }
  }
};

/// The epilogue's sums, which each block has left a part of.
void check_sums(const tile::Problem& problem, const std::vector<float>& parts, const std::vector<float>& out) {
  const int rows = static_cast<int>(out.size()) / problem.columns;
  int wrong = 0;
  for (int column = 0; column < problem.columns; ++column) {
    std::array<double, 2> missing{0, 1.0 * rows * column};
    for (int row = 0; row < rows; ++row) missing[0] += out[row * problem.columns + column] - 0.5;
    for (size_t i = column; i < parts.size(); i += problem.columns) missing[i / problem.columns % 2] -= parts[i];
    wrong += missing != std::array<double, 2>{} ? 1 : 0;
  }
  CHECK(wrong == 0);
}

template <class Kernel, int Sums = 0>
void check_kernel(tile::Problem problem, int size = 1) {
  const int rows = problem.rows * problem.phases_down.stride * problem.phases_across.stride;
  std::vector<float> out(static_cast<size_t>(rows) * problem.columns, 0.25F);
  problem.ports.at[0].address = out.data();
  problem.ports.at[0].row_stride = problem.columns;
  const std::vector<Factors> terms = terms_of<Kernel>(problem, size);
  const std::vector<float> parts = emulate<Kernel, AddingEpilogue<typename Kernel::Element, Sums>>(problem, terms);

  int wrong = 0;
  for (int i = 0; i < std::ssize(out); ++i) {
    const int row = i / problem.columns;
    const int column = i % problem.columns;
    double sum = 0;
    // All elements were written once, and a spread of them have the right value.
    for (size_t t = 0; i % 37 == 0 && t < terms.size(); ++t)
      sum += Kernel::has_phases ? terms[t].gradient_at(problem, row, column) : terms[t].result_at(problem, row, column);
    const double got = out[i] - 0.5;
    wrong += got != std::round(got) || (i % 37 == 0 && got != sum + bias_at(column)) ? 1 : 0;
  }
  CHECK(wrong == 0);
  if (Sums > 0) check_sums(problem, parts, out);
}

template <class Kernel>
void check_split_kernel(tile::Problem problem, int tiles, int size = 1) {
  constexpr int parts = 2;
  const int taps = problem.across.taps * problem.across.taps;
  const Patches patches{problem.across, size, problem.depth, problem.rows};
  const Patches gradient{{}, 1, problem.depth, problem.columns};
  const EmulatedMap a = patches.map(64, Kernel::is_convolution);
  const EmulatedMap b = gradient.map(64, false);
  const int results = problem.columns * taps * problem.rows;
  std::vector<float> sums(static_cast<size_t>(parts) * results, NAN);
  problem.ports.sums = sums.data();

  Emulator::element_bytes = 2;
  Emulator::launch(tiles * parts, Kernel::shape.shared_bytes(true),
                   [&] { tile::SplitBlock<Emulator, Kernel>(problem).run(a, b); });
  CHECK_FALSE(Emulator::has_failed());

  int wrong = 0;
  for (int i = 0; i < results; ++i) {
    double sum = 0;
    for (int pixel = 0; i % 37 == 0 && pixel < problem.depth; ++pixel)
      sum += patches.of_tap(pixel, i / problem.rows % taps, i % problem.rows) *
             gradient.at(pixel, 0, 0, i / problem.rows / taps);
    const double got = sums[i] + sums[results + i];
    wrong += std::isnan(got) || (i % 37 == 0 && got != sum) ? 1 : 0;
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

TEST_CASE("emulated products sum down their columns") {
  check_kernel<Setup<BFloat16, {2, 96, true}, false, false>, 2>({.rows = 530, .columns = 120, .depth = 24});
  check_kernel<Setup<BFloat16, {1, 160, false}, false, true>, 2>({.rows = 300, .columns = 152, .depth = 24});
  check_kernel<Setup<float, {2, 64, true}, false, false>, 2>({.rows = 200, .columns = 52, .depth = 12});
}

TEST_CASE("emulated pairs of blocks share their rows") {
  check_kernel<Setup<BFloat16, {2, 32, true, false, side_by_side}, false, false>>(
      {.rows = 300, .columns = 56, .depth = 200});
  check_kernel<Setup<BFloat16, {1, 64, false, false, side_by_side}, false, true>, 2>(
      {.rows = 270, .columns = 104, .depth = 600});
}

TEST_CASE("an emulated epilogue may be a loop over the pieces") {
  check_kernel<Rolled<Setup<BFloat16, {2, 96, true}, false, false>, 2>, 2>({.rows = 530, .columns = 120, .depth = 24});
  check_kernel<Rolled<Setup<float, {1, 128, false}, false, false>, 1>>({.rows = 200, .columns = 100, .depth = 12});
}

TEST_CASE("an emulated tile is stored while the next is multiplied") {
  check_kernel<Rolled<Setup<BFloat16, {1, 256, false, false, stacked, true}, false, true>, 2>, 2>(
      {.rows = 530, .columns = 200, .depth = 136});
  check_kernel<Rolled<Setup<BFloat16, {1, 256, false, false, stacked, true}, false, false>, 1>>(
      {.rows = 300, .columns = 280, .depth = 24});
}

TEST_CASE("an emulated block keeps its columns of b") {
  check_kernel<Setup<BFloat16, {2, 32, true, false, side_by_side, false, 16 << 10}, false, true>>(
      {.rows = 400, .columns = 56, .depth = 72});
  const tile::Slide padded{.outputs = 6, .taps = 2, .padding = 1};
  check_kernel<Setup<BFloat16, {2, 64, true, false, none, false, 32 << 10}, true, false>, 2>(
      {.rows = 19 * 36, .columns = 40, .depth = 48, .down = padded, .across = padded}, 5);
}

TEST_CASE("emulated products are added up") {
  check_kernel<WithThreeTerms<Setup<BFloat16, {2, 32, true, false, side_by_side}, false, true>>>(
      {.rows = 400, .columns = 56, .depth = 16, .later_depths = {72, 136}});
}

TEST_CASE("emulated gradients of strided convolutions are right") {
  using Kernel = WithPhases<Setup<BFloat16, {2, 32, true}, true, true>>;
  const auto check = [](const tile::Phases& phases, const tile::Slide& slide, int size) {
    check_kernel<Kernel, 2>({.rows = 10 * slide.outputs * slide.outputs,
                             .columns = 24,
                             .depth = 24,
                             .down = slide,
                             .across = slide,
                             .phases_down = phases,
                             .phases_across = phases},
                            size);
  };
  check({.stride = 2, .taps = 3, .padding = 1}, {.outputs = 4, .taps = 2}, 4);
  check({.stride = 2, .taps = 4, .padding = 1}, {.outputs = 4, .taps = 3, .padding = 1}, 4);
  check({.stride = 3, .taps = 1}, {.outputs = 2}, 2);
}

TEST_CASE("emulated gradients of weights are right") {
  check_split_kernel<Setup<BFloat16, {1, 32, false, true}, false, true>>({.rows = 136, .columns = 40, .depth = 300}, 4);
  const tile::Slide strided{.outputs = 5, .taps = 2, .stride = 2, .padding = 1};
  check_split_kernel<Setup<BFloat16, {2, 96, false, true}, true, true>>(
      {.rows = 72, .columns = 88, .depth = 7 * 25, .down = strided, .across = strided}, 2, 8);
}
