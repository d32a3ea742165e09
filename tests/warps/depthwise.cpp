// Depthwise convolutions and both their gradients on the emulator, against float64.
#include "reel/tensor/layout.h"
// Last, for its macros.
#include "gate.h"

using namespace reel;
using namespace reel::detail;
using namespace reel::testing;

namespace {

/// Without its factor and its ports.
Depthwise problem_for(const Tensor& source, const Shape& target, int padding_down, int strip) {
  const int64_t items = target[0] * target[2] * ceil_div(target[3], strip);
  Depthwise problem{};
  problem.blocks = ColumnBlocks::of(target[1] / Depthwise::width, items, 4, Depthwise::most_lanes);
  problem.padding_down = padding_down;
  problem.source_height = int32_t(source.size(2));
  problem.source_width = int32_t(source.size(3));
  problem.target_height = int32_t(target[2]);
  problem.target_width = int32_t(target[3]);
  problem.source = address_of(source);
  return problem;
}

void launch_depthwise(void (*kernel)(Depthwise), const Depthwise& problem) {
  warps::launch({unsigned(problem.blocks.blocks_down()), unsigned(problem.blocks.blocks_across())},
                ColumnBlocks::threads, [&] { kernel(problem); });
}

template <class T, Stencil S>
void check_pass(const Tensor& source, const Tensor& weight, const Tensor& bias, int padding_down, const Tensor& want) {
  Depthwise problem = problem_for(source, want.shape(), padding_down, S.strip);
  const Gate gate(pixels_of(want.detach()), dtype_for<T>, problem.blocks.blocks_down());
  problem.factor = address_of(weight);
  problem.bias = address_of(bias);
  problem.ports = gate.ports();
  launch_depthwise(depthwise<T, S, GateEpilogue<T, Depthwise::width>>, problem);
  gate.check();
}

template <class T, int Down, int Across, int StrideDown, int StrideAcross, int PaddingAcross>
void check_passes(Random& random) {
  constexpr Stencil forward{Down, Across, StrideDown, StrideAcross, PaddingAcross, 4, false};
  constexpr Stencil transposed{Down, Across, StrideDown, StrideAcross, PaddingAcross, 4, true};
  const int64_t channels = 4 * random.between(5, 70);
  const auto padding_down = static_cast<int>(random.between(0, Down / 2));
  const Shape shape{2, channels, random.between(7, 12), random.between(7, 15)};
  INFO(shape, " with ", Down, " x ", Across, " taps");
  const Tensor input = scaled_noise(shape, dtype_for<T>).contiguous(channels_last);
  const Tensor weight = scaled_noise({channels, 1, Down, Across}, dtype_for<T>, int64_t{Down} * Across);
  const Tensor bias = scaled_noise({channels}, dtype_for<T>);
  const Results leaves{exact(input).requires_grad_(), exact(weight).requires_grad_()};
  const Tensor output =
      conv2d(leaves[0], leaves[1], exact(bias),
             {.stride = {StrideDown, StrideAcross}, .padding = {padding_down, PaddingAcross}, .groups = channels});
  const Tensor out_grad = scaled_noise(output.shape(), dtype_for<T>).contiguous(channels_last);
  const Results gradients = autograd::grad({output}, leaves, {.grad_outputs = {exact(out_grad)}});

  check_pass<T, forward>(input, weight, bias, padding_down, output);
  check_pass<T, transposed>(out_grad, weight, {}, padding_down, gradients[0]);

  Depthwise problem = problem_for(input, output.shape(), padding_down, forward.strip);
  const Tensor parts = full({problem.blocks.blocks_down(), channels, 1, Down, Across}, NAN);
  problem.factor = address_of(out_grad);
  problem.ports.sums = address_of<float>(parts);
  launch_depthwise(depthwise_weight_gradient<T, forward>, problem);
  CHECK_CLOSE(parts.sum(0), gradients[1]);
}

template <class T>
void check_1d_passes(int length, int taps, int padding, int dilation) {
  INFO(length, " with ", taps, " taps");
  constexpr int batch = 2;
  constexpr int channels = 3;
  const Tensor input = scaled_noise({batch, channels, length}, dtype_for<T>);
  const Tensor weight = scaled_noise({channels, 1, taps}, dtype_for<T>, taps);
  const Tensor bias = scaled_noise({channels}, dtype_for<T>);
  const Results leaves{exact(input).requires_grad_(), exact(weight).requires_grad_()};
  const Tensor output =
      conv1d(leaves[0], leaves[1], exact(bias), {.padding = padding, .dilation = dilation, .groups = channels});
  const Tensor out_grad = scaled_noise(output.shape(), dtype_for<T>);
  const Results gradients = autograd::grad({output}, leaves, {.grad_outputs = {exact(out_grad)}});
  const auto outputs = static_cast<int>(output.size(2));

  const auto run = [](void (*kernel)(Depthwise1d), Depthwise1d problem, const Shape& shape, DType dtype) {
    Tensor result = full(shape, NAN, {.dtype = dtype});
    problem.result = address_of(result);
    warps::launch({unsigned(ceil_div(problem.all_warps(), Depthwise1d::warps)), 1}, 32 * Depthwise1d::warps,
                  [&] { kernel(problem); });
    return result;
  };
  Depthwise1d forward{address_of(input),
                      address_of(weight),
                      address_of(bias),
                      nullptr,
                      batch,
                      channels,
                      length,
                      outputs,
                      taps,
                      -padding,
                      dilation};
  const Depthwise1d backward{address_of(out_grad),
                             address_of(weight),
                             nullptr,
                             nullptr,
                             batch,
                             channels,
                             outputs,
                             length,
                             taps,
                             padding,
                             -dilation};
  const double tolerance = sizeof(T) == 4 ? 1e-5 : 4e-3;
  CHECK_CLOSE(run(depthwise_1d<T>, forward, output.shape(), dtype_for<T>), output, tolerance);
  CHECK_CLOSE(run(depthwise_1d<T>, backward, input.shape(), dtype_for<T>), gradients[0], tolerance);
  forward.factor = address_of(out_grad);
  const Shape parts{int64_t{batch} * forward.segments(), channels, 1, taps};
  CHECK_CLOSE(run(depthwise_1d_weight_gradient<T>, forward, parts, float32).sum(0), gradients[1]);
}

}  // namespace

TEST_CASE("emulated depthwise convolutions of sequences") {
  check_1d_passes<BFloat16>(300, 31, 15, 1);
  check_1d_passes<float>(254, 4, 3, 1);
  check_1d_passes<Float16>(270, 5, 0, 7);
}

TEST_CASE("emulated depthwise convolutions") {
  Random random{std::mt19937(5)};
  check_passes<BFloat16, 3, 3, 1, 1, 1>(random);
  check_passes<Float16, 5, 5, 2, 2, 2>(random);
  check_passes<float, 2, 3, 1, 2, 0>(random);
  check_passes<float, 3, 4, 2, 1, 3>(random);
}
