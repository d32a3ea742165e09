// Small products, those of few rows, few columns or quantized weights, and chains, on the emulator, against float64.
#include "reel/ops/linear/quantized.h"
#include "reel/tensor/layout.h"
// Last, for its macros.
#include "gate.h"

using namespace reel;
using namespace reel::detail;
using namespace reel::testing;

namespace {

unsigned blocks_for(int64_t count, int64_t per_block) { return static_cast<unsigned>(ceil_div(count, per_block)); }

/// Its rows have NaN between them.
Tensor spaced_noise(int64_t rows, int64_t columns, DType dtype, int64_t depth = 1) {
  const Tensor matrix = full({rows, round_up(columns, 8) + 8}, NAN, {.dtype = dtype}).narrow(1, 0, columns);
  return matrix.copy_(scaled_noise({rows, columns}, dtype, depth));
}

Tensor bias_or_none(Random& random, int64_t columns, DType dtype) {
  return random.between(0, 2) > 0 ? scaled_noise({columns}, dtype) : Tensor();
}

template <class T, int Rows, int Depth, int Slices>
void check_few_rows(Random& random) {
  const int64_t columns = random.between(9, 30);
  INFO(Rows, " x ", columns, " x ", Depth);
  const Tensor a = spaced_noise(Rows, Depth, dtype_for<T>);
  const Tensor b = spaced_noise(columns, Depth, dtype_for<T>, Depth);
  const Tensor bias = bias_or_none(random, columns, dtype_for<T>);
  const Gate gate(linear(exact(a), exact(b), exact(bias)), dtype_for<T>);
  const FewRows problem{address_of(a), address_of(b), address_of(bias), a.stride(0), b.stride(0), int32_t(columns), 0,
                        gate.ports()};
  warps::launch({blocks_for(columns, FewRows::warps / Slices), 1}, 32 * FewRows::warps,
                [&] { few_rows<T, Rows, Depth, Slices, GateEpilogue<T, 1>>(problem); });
  gate.check();
}

template <class T, int Columns, bool HasColumnLines, int Slices, int Batch>
void check_thin(Random& random) {
  constexpr int block_rows = ThinProduct::warps / Slices * ThinProduct::band;
  const int64_t rows = block_rows + random.between(1, block_rows);
  const int64_t depth = 8 * random.between(int64_t{4} * Slices * Batch, int64_t{10} * Slices * Batch);
  INFO(rows, " x ", Columns, " x ", depth);
  const Tensor a = spaced_noise(rows, depth, dtype_for<T>);
  const Tensor b = HasColumnLines ? spaced_noise(Columns, depth, dtype_for<T>, depth)
                                  : spaced_noise(depth, Columns, dtype_for<T>, depth);
  const Tensor bias = bias_or_none(random, Columns, dtype_for<T>);
  const Gate gate(linear(exact(a), exact(HasColumnLines ? b : b.t()), exact(bias)), dtype_for<T>);
  const ThinProduct problem{address_of(a), address_of(b), address_of(bias), a.stride(0),
                            b.stride(0),   int32_t(rows), int32_t(depth),   gate.ports()};
  warps::launch({2, 1}, 32 * ThinProduct::warps,
                [&] { thin_product<T, Columns, HasColumnLines, Slices, Batch, GateEpilogue<T, 1>>(problem); });
  gate.check();
}

struct QuantizedCase {
  DType dtype;
  int bits;
  int block_rows;
  int depth;
  int group_size;
  int block_columns;
  unsigned warps;
};

void check_quantized(Random& random, const QuantizedCase& how, void (*kernel)(QuantizedRows)) {
  const int64_t rows = random.between(how.block_rows, int64_t{2} * how.block_rows);
  const int64_t columns = how.block_columns + random.between(1, how.block_columns);
  INFO(how.bits, " bits, ", rows, " x ", columns, " x ", how.depth);
  const Tensor input = scaled_noise({rows, how.depth}, how.dtype);
  const QuantizedWeight weight =
      quantized(scaled_noise({columns, how.depth}, float32, how.depth), how.bits, how.group_size);
  const Tensor bias = bias_or_none(random, columns, how.dtype);
  const Gate gate(linear(exact(input), dequantized(weight, float64), exact(bias)), how.dtype);
  const QuantizedRows problem{address_of(input),
                              address_of(weight.codes),
                              address_of(weight.scales),
                              address_of(bias),
                              int32_t(rows),
                              int32_t(columns),
                              0,
                              gate.ports()};
  warps::launch({2, blocks_for(rows, how.block_rows)}, 32 * how.warps, [&] { kernel(problem); });
  gate.check();
}

template <int Bits, int Rows, int Depth, int GroupSize, int Slices>
void check_quantized_rows(Random& random) {
  constexpr int columns = QuantizedRows::warps / Slices * QuantizedRows::bundle;
  check_quantized(random, {float32, Bits, Rows, Depth, GroupSize, columns, QuantizedRows::warps},
                  quantized_rows<float, Bits, Rows, Depth, GroupSize, Slices, GateEpilogue<float, 1>>);
}

template <class T, int Bits, int Rows, int Depth, int GroupSize, int Warps, int Rounds>
void check_quantized_fragments(Random& random) {
  check_quantized(random, {dtype_for<T>, Bits, Rows, Depth, GroupSize, 16, Warps},
                  quantized_fragments<T, Bits, Rows, Depth, GroupSize, Warps, Rounds, GateEpilogue<T, 1>>);
}

template <class T, class Result, bool IsAAlongDepth, bool IsBAlongDepth, bool HasVectors, int Slices>
void check_small(Random& random) {
  constexpr int block_columns = SmallProduct::warps / Slices * SmallProduct::tile;
  const auto size = [&](int64_t least) { return (least + random.between(1, 20)) / 4 * 4 + (HasVectors ? 4 : 1); };
  const int64_t rows = size(SmallProduct::tile);
  const int64_t columns = size(block_columns);
  const int64_t depth = size(int64_t{Slices} * SmallProduct::batch * SmallProduct::tile);
  INFO(rows, " x ", columns, " x ", depth);
  const auto factor = [&](int64_t count, bool is_along_depth, int64_t scale) {
    return is_along_depth ? spaced_noise(count, depth, dtype_for<T>, scale)
                          : spaced_noise(depth, count, dtype_for<T>, scale).t();
  };
  const Tensor a = factor(rows, IsAAlongDepth, 1);
  const Tensor b = factor(columns, IsBAlongDepth, depth);
  const Tensor bias = bias_or_none(random, columns, dtype_for<Result>);
  const Tensor row_sums = full({rows}, NAN, {.dtype = dtype_for<Result>});
  const Gate gate(linear(exact(a), exact(b), exact(bias)), dtype_for<Result>);
  const SmallProduct problem{{address_of(a), int32_t(a.stride(IsAAlongDepth ? 0 : 1)), int32_t(rows)},
                             {address_of(b), int32_t(b.stride(IsBAlongDepth ? 0 : 1)), int32_t(columns)},
                             address_of(bias),
                             address_of(row_sums),
                             int32_t(depth),
                             gate.ports()};
  warps::launch({blocks_for(rows, SmallProduct::tile), blocks_for(columns, block_columns)}, SmallProduct::threads, [&] {
    small_product<Result, SmallFragment<T, IsAAlongDepth, HasVectors>, SmallFragment<T, IsBAlongDepth, HasVectors>,
                  Slices, GateEpilogue<Result, 1>>(problem);
  });
  gate.check();
  CHECK_CLOSE(row_sums, exact(a).sum(1), sizeof(Result) == 4 ? 1e-5 : 4e-3);
}

template <class T, int Depth, int... Widths>
struct ChainOf {
  using Type = ChainEnd;
};
template <class T, int Depth, int Columns, int... Widths>
struct ChainOf<T, Depth, Columns, Widths...> {
  using Type = Links<T, Depth, Columns, GateEpilogue<T, Columns % 8 == 0 ? 8 : 1>,
                     typename ChainOf<T, Columns, Widths...>::Type>;
};

template <class T, int Depth, int... Widths>
void check_chain(Random& random) {
  constexpr int blocks = 2;
  const int64_t rows = random.between(257, 400);  // Some warps take a second band.
  INFO(rows, " x ", Depth);
  const Tensor input = spaced_noise(rows, Depth, dtype_for<T>);
  Results weights;
  std::vector<Gate> gates;
  Array<ChainLink, sizeof...(Widths)> links{};
  for (const int columns : {Widths...}) {
    const Tensor before = gates.empty() ? exact(input) : gates.back().want();
    const int64_t depth = before.size(1);
    const Tensor weight = random.between(0, 1) == 0 ? spaced_noise(columns, depth, dtype_for<T>, depth)
                                                    : spaced_noise(depth, columns, dtype_for<T>, depth).t();
    const Tensor bias = bias_or_none(random, columns, dtype_for<T>);
    weights.insert(weights.end(), {weight, bias});
    gates.emplace_back(linear(before, exact(weight), exact(bias)), dtype_for<T>, columns % 8 == 0 ? blocks : 0);
    links.at[gates.size() - 1] = {address_of(weight), address_of(bias), weight.stride(1), weight.stride(0),
                                  gates.back().ports()};
  }
  const ChainInput problem{address_of(input), input.stride(0), int32_t(rows)};
  warps::launch(
      {blocks, 1}, ChainInput::threads,
      [&] { product_chain<T, typename ChainOf<T, Depth, Widths...>::Type>(problem, links); },
      std::as_writable_bytes(std::span(staged_weights)));
  for (const Gate& gate : gates) gate.check();
}

}  // namespace

TEST_CASE("emulated products: few rows") {
  Random random{std::mt19937(1)};
  check_few_rows<BFloat16, 1, 2312, 1>(random);
  check_few_rows<Float16, 3, 1048, 4>(random);
  check_few_rows<float, 4, 2048, 2>(random);
  check_few_rows<float, 2, 1100, 8>(random);
}

TEST_CASE("emulated products: few columns") {
  Random random{std::mt19937(2)};
  check_thin<BFloat16, 16, true, 4, 4>(random);
  check_thin<Float16, 3, true, 1, 2>(random);
  check_thin<BFloat16, 22, false, 16, 2>(random);
  check_thin<Float16, 10, false, 2, 4>(random);
}

TEST_CASE("emulated products: small ones") {
  Random random{std::mt19937(5)};
  check_small<float, float, true, true, true, 16>(random);
  check_small<float, float, false, true, false, 2>(random);
  check_small<BFloat16, float, false, false, true, 2>(random);
  check_small<Float16, Float16, true, false, false, 16>(random);
}

TEST_CASE("emulated products: quantized weights") {
  Random random{std::mt19937(3)};
  check_quantized_rows<4, 1, 1152, 128, 1>(random);
  check_quantized_rows<8, 3, 1504, 32, 2>(random);
  check_quantized_fragments<BFloat16, 4, 1, 1024, 128, 2, 4>(random);
  check_quantized_fragments<Float16, 4, 3, 1344, 64, 4, 2>(random);
  check_quantized_fragments<BFloat16, 8, 4, 352, 32, 2, 2>(random);
  check_quantized_fragments<Float16, 8, 2, 1152, 128, 2, 2>(random);
}

TEST_CASE("emulated products: chains") {
  Random random{std::mt19937(4)};
  check_chain<BFloat16, 51, 64, 40>(random);
  check_chain<Float16, 32, 24, 72, 8>(random);
  check_chain<BFloat16, 24, 32, 3>(random);
  check_chain<Float16, 16, 8, 43>(random);
}

TEST_CASE("the emulator finds a barrier that some threads miss") {
  const auto skips_barrier = [] {
    if (threadIdx.x != 40) __syncthreads();
  };
  CHECK_THROWS_WITH(warps::launch({1, 1}, 64, skips_barrier), "the kernel hangs");
}
