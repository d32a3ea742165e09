#include "reel/ops/conv/fold.h"

#include <algorithm>

#include "reel/ops/window/window.h"
#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

/// Beyond this many channels, taking in more of the kernel costs more bytes than it gains in speed.
constexpr int64_t enough_channels = 64;

/// The last `unrolled` dimensions take in their whole kernel, and the others only their stride.
Folding folding_of(const ConvProblem& problem, Uses operands, MemoryFormat format, int unrolled) {
  Folding folding{};
  int64_t channels = problem.input.size[1];
  Triple positions{};
  Triple taps{};
  for (int d = 0; d < 3; ++d) {
    const int64_t kernel = problem.weight.size[d + 2];
    const int64_t phases = d >= 3 - unrolled ? kernel : std::min(kernel, problem.stride[d]);
    channels *= phases;
    taps[d] = ceil_div(kernel, phases);
    positions[d] = problem.output.size[d + 2] + taps[d] - 1;
    folding.input.fold.phases[d] = folding.weight.fold.phases[d] = folding.weight.fold.step[d] = phases;
    folding.input.fold.step[d] = problem.stride[d];
    folding.input.fold.padding[d] = problem.padding[d];
  }

  const DType dtype = operands[0].dtype();
  const auto complete = [&](FoldedArray& array, const ConvArray& plain, const Shape& given, const Triple& size) {
    array.fold.channels = plain.size[1];
    array.fold.folded_channels = round_up(channels, 16 / element_size(dtype));
    for (int d = 0; d < 3; ++d) {
      array.shape.plain[d] = plain.size[d + 2];
      array.shape.folded[d] = extent_of(size[d]);
    }
    Shape shape = with_spatial_size(given, std::ssize(given) - 2, size);
    shape[1] = array.fold.folded_channels;
    array.layout = {shape, strides_for("convolution", shape, format), 0, dtype};
  };
  complete(folding.input, problem.input, operands[0].shape(), positions);
  complete(folding.weight, problem.weight, operands[1].shape(), taps);
  return folding;
}

}  // namespace

std::vector<Folding> foldings_of(const Convolution& convolution, Uses operands) {
  const ConvProblem problem = convolution.problem(operands);
  const bool is_awkward = problem.input.size[1] * element_size(operands[0].dtype()) % 16 != 0;
  if (!is_awkward || convolution.format() == contiguous_format || convolution.pass() == ConvPass::backward_data ||
      problem.groups != 1 || std::ranges::count(problem.dilation, 1) != 3) {
    return {};
  }
  std::vector<Folding> foldings;
  for (int unrolled = 0; unrolled <= 3; ++unrolled) {
    Folding next = folding_of(problem, operands, convolution.format(), unrolled);
    if (unrolled > 0 && next.input.fold.folded_channels > enough_channels) break;
    // Phases that fit in the padding of the channels come free.
    if (unrolled > 0 && next.input.fold.folded_channels == foldings.back().input.fold.folded_channels)
      foldings.pop_back();
    foldings.push_back(std::move(next));
  }
  return foldings;
}

}  // namespace reel::detail
