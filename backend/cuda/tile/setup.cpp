#include "reel/backend/cuda/tile/setup.h"

#include "reel/tensor/settings.h"

namespace reel::detail::tile {
namespace {

/// One wgmma of 64 rows, which adds to the sums.
std::string multiply_source(const Factors& factors, const TileShape& shape) {
  const auto [registers, constraints] = sums_operands(shape.columns);
  const bool is_tf32 = factors.dtype == float32;
  return fmt::format(
      R"(static void multiply(float (&sums)[{0}], uint64_t a, uint64_t b) {{
asm volatile("wgmma.mma_async.sync.aligned.m64n{1}k{2}.f32.{3}.{3} {{{4}}}, %{0}, %{5}, 1, 1, 1{6};" : {7} : "l"(a), "l"(b));
}})",
      shape.columns / 2, shape.columns, is_tf32 ? 8 : 16,
      is_tf32 ? "tf32" : (factors.dtype == float16 ? "f16" : "bf16"), registers, shape.columns / 2 + 1,
      is_tf32 ? "" : fmt::format(", {:d}, {:d}", shape.splits_depth, factors.is_b_transposed), constraints);
}

std::string setup_source(const Factors& factors, const TileShape& shape, std::string_view members) {
  return fmt::format(R"(struct Setup {{
using Element = {};
static constexpr tile::TileShape shape{{{}, {}, {}, {}, tile::Pairing({}), {}, {}}};
static constexpr bool is_convolution = {}, is_b_transposed = {};
static constexpr int terms = {};
{}
{}
}};
)",
                     cuda::type_name(factors.dtype), shape.bands, shape.columns, shape.takes_turns, shape.splits_depth,
                     static_cast<int>(shape.pairing), shape.stores_late, shape.kept_bytes,
                     std::holds_alternative<Images>(factors.a), factors.is_b_transposed, 1 + factors.later_terms.size(),
                     members, multiply_source(factors, shape));
}

}  // namespace

SumsOperands sums_operands(int columns) {
  SumsOperands text;
  for (int i = 0; i < columns / 2; ++i) {
    text.registers += fmt::format("{}%{}", i > 0 ? ", " : "", i);
    text.constraints += fmt::format(R"({}"+f"(sums[{}]))", i > 0 ? ", " : "", i);
  }
  return text;
}

bool is_supported() { return cuda::properties().architecture == 90 && gpu::kernels() != "vendor"; }

TileKernel::TileKernel(const Factors& factors, const TileShape& shape, const std::string& name,
                       std::string_view members, std::string_view definitions)
    : factors_(factors),
      shape_(shape),
      function_(
          {"reel/backend/cuda/tile/products.cuh", name, setup_source(factors, shape, members).append(definitions)}) {}

void TileKernel::launch(const Run& run, int64_t blocks, const Problem& problem) const {
  const auto map_of_a = [&](size_t operand, const Lines& lines) {
    return map_of(run.data[operand], factors_.dtype, lines, shape_.a_box_lines());
  };
  const auto map_of_b = [&](size_t operand, const Lines& lines) {
    return map_of(run.data[operand], factors_.dtype, lines, shape_.b_box_lines(factors_.is_b_transposed));
  };
  std::array<TensorMap, size_t{2} * most_terms> maps;
  auto* next = maps.data();
  const auto* images = std::get_if<Images>(&factors_.a);
  *next++ = images != nullptr
                ? map_of(run.data[factors_.a_operand], factors_.dtype, *images, problem, shape_.a_box_lines())
                : map_of_a(factors_.a_operand, std::get<Lines>(factors_.a));
  *next++ = map_of_b(factors_.b_operand, factors_.b);
  for (const LaterTerm& term : factors_.later_terms) {
    *next++ = map_of_a(term.a_operand, term.a);
    *next++ = map_of_b(term.b_operand, term.b);
  }
  function_.launch({.blocks = blocks,
                    .threads = threads,
                    .shared_bytes = shape_.shared_bytes(factors_.is_b_transposed),
                    .overlaps = true},
                   cuda::stream_of(run), {maps.data()}, problem);
}

}  // namespace reel::detail::tile
