// The gradient of a max pool, patch by patch, on the emulator and against float64.
#include "reel/ops/window/window.h"
#include "reel/tensor/layout.h"
// Last, for its macros.
#include "gate.h"

using namespace reel;
using namespace reel::detail;
using namespace reel::testing;

namespace {

template <int64_t Down, int64_t Across, int64_t PaddingDown, int64_t PaddingAcross>
struct Window {
  static constexpr PoolWindow value() {
    return {2, {1, Down, Across}, {1, 2, 2}, {0, PaddingDown, PaddingAcross}, {1, 1, 1}, 0, false, false};
  }
};

template <class T, class Window>
void check_patches(Random& random, bool ceil_mode) {
  constexpr PoolWindow window = Window::value();
  constexpr int width = 16 / sizeof(T);
  const Shape shape{3, width * random.between(1, 70), random.between(4, 11), random.between(4, 11)};
  INFO(shape, " with ", window.size[1], " x ", window.size[2], " taps");
  const Tensor input = randn(shape, {.dtype = float64}).requires_grad_();
  const auto [output, chosen] =
      max_pool2d_with_indices(input, {window.size[1], window.size[2]},
                              {.stride = 2, .padding = {window.padding[1], window.padding[2]}, .ceil_mode = ceil_mode});
  const Tensor out_grad = scaled_noise(output.shape(), dtype_for<T>).contiguous(channels_last);
  const Tensor want = autograd::grad({output}, {input}, {.grad_outputs = {exact(out_grad)}})[0];
  const Tensor tap_down =
      floor_divide(chosen, shape[3]) - (arange(output.size(2)) * 2 - window.padding[1]).unsqueeze(1);
  const Tensor tap_across = chosen % shape[3] - (arange(output.size(3)) * 2 - window.padding[2]);
  const Tensor codes = (tap_down * window.size[2] + tap_across).to(uint8).contiguous(channels_last);

  const int64_t down = ceil_div(shape[2], 2);
  const int64_t across = ceil_div(shape[3], 2);
  const ColumnBlocks blocks = ColumnBlocks::of(shape[1] / width, shape[0] * down * across, 4);
  const PoolShape sizes{
      {{}, extent_of(shape[2]), extent_of(shape[3])}, {{}, extent_of(output.size(2)), extent_of(output.size(3))}, {}};
  const Gate gate(pixels_of(want), dtype_for<T>, blocks.blocks_down());
  const StorePorts ports = gate.ports();
  const T* source = address_of<T>(out_grad);
  const uint8_t* winners = address_of<uint8_t>(codes);
  warps::launch({unsigned(blocks.blocks_down()), unsigned(blocks.blocks_across())}, ColumnBlocks::threads, [&] {
    unpool_patches_with_sums<T, Window, GateEpilogue<T, width>>(sizes, extent_of(down), extent_of(across), blocks,
                                                                source, winners, ports);
  });
  gate.check();
}

}  // namespace

TEST_CASE("emulated gradients of max pools") {
  Random random{std::mt19937(3)};
  for (const bool ceil_mode : {false, true}) {
    check_patches<BFloat16, Window<3, 3, 1, 1>>(random, ceil_mode);
    check_patches<Float16, Window<3, 2, 0, 1>>(random, ceil_mode);
    check_patches<float, Window<2, 1, 0, 0>>(random, ceil_mode);
  }
}
