// The transposing copy on the emulator.
#include "reel/tensor/layout.h"
// Last, for its macros.
#include "gate.h"

using namespace reel;
using namespace reel::detail;
using namespace reel::testing;

namespace {

template <class From, class To>
void check_transposition(int rows, int columns) {
  const Tensor from = randn({2, columns, rows + 3}).to(dtype_for<From>).narrow(2, 0, rows).mT();
  const Tensor spaced = zeros({2, rows, columns + 1}, {.dtype = dtype_for<To>});
  const Transposition problem{address_of(from), address_of(spaced), from.stride(0), from.stride(2),
                              spaced.stride(0), spaced.stride(1),   rows,           columns};
  const int64_t blocks = 2 * ceil_div(rows, Transposition::tile) * ceil_div(columns, Transposition::tile);
  warps::launch({static_cast<unsigned>(blocks), 1}, Transposition::threads,
                [&] { detail::transpose<From, To>(problem); });
  CHECK(equal(spaced, pad(from.to(dtype_for<To>), {0, 1})));
}

}  // namespace

TEST_CASE("emulated transpositions") {
  check_transposition<float, BFloat16>(49, 130);
  check_transposition<Float16, float>(129, 64);
}
