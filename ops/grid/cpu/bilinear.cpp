// Bilinear grid_sample, a vector of points at a time.
#include <algorithm>

#include "reel/backend/cpu/parallel.h"
#include "reel/backend/cpu/portable.h"
#include "reel/ops/grid/cpu/points.h"
#include "reel/tensor/layout.h"

namespace reel::detail::sampling {
namespace {

/// In the backward pass, `output` is its gradient.
enum Slot : uint8_t { input, places, output, by_input, by_places };

struct Samples {
  explicit Samples(Uses operands)
      : images(operands[input].layout), points(operands[places].layout), results(operands[output].layout) {}

  [[nodiscard]] bool suit_vectors() const {
    // A tap may lie one step beyond the image.
    const int64_t reach = (images.shape[2] + 1) * images.strides[2] + (images.shape[3] + 1) * images.strides[3];
    return images.shape.numel() > 0 && std::max({reach, images.shape[2], images.shape[3]}) <= INT32_MAX &&
           points.strides[1] == 2 && points.strides[2] == 1 && results.strides[2] == 1;
  }

  [[nodiscard]] cpu::SampledImage image(const Run& run, int64_t sample) const {
    return {run.at<const float>(input) + sample * images.strides[0],
            images.shape[1],
            images.strides[1],
            {static_cast<int32_t>(images.shape[2]), static_cast<int32_t>(images.shape[3])},
            {static_cast<int32_t>(images.strides[2]), static_cast<int32_t>(images.strides[3])}};
  }

  Layout images;
  Layout points;
  Layout results;
};

PlanPtr build_forward(const Node& node) {
  const auto kernel = cpu::launched<Interpolate<float, 2>>(node);
  if (!kernel || !Samples(node.operands).suit_vectors()) return nullptr;
  return make_plan("cpu", 0, [all = Samples(node.operands), how = kernel->how](const Run& run) {
    constexpr int64_t band = 256;
    const int64_t bands = ceil_div(all.points.shape[1], band);
    cpu::parallel_for(
        all.points.shape[0] * bands, band * (4 + 2 * all.images.shape[1]), [&](int64_t begin, int64_t end) {
          for (int64_t item = begin; item < end; ++item) {
            const int64_t sample = item / bands;
            const int64_t first = item % bands * band;
            const auto sample_points = REEL_FOR_THIS_CPU(cpu::sample_points);
            sample_points(how, all.image(run, sample),
                          run.at<const float>(places) + sample * all.points.strides[0] + 2 * first,
                          std::min(band, all.points.shape[1] - first),
                          run.at<float>(output) + sample * all.results.strides[0] + first, all.results.strides[1]);
          }
        });
  });
}

PlanPtr build_backward(const Node& node) {
  const auto kernel = cpu::launched<InterpolateBackward<float, 2>>(node);
  const auto lies_like = [&](Slot gradient, Slot operand) {
    return !node.operands[gradient].defined() || node.operands[gradient].strides() == node.operands[operand].strides();
  };
  if (!kernel || !Samples(node.operands).suit_vectors() || !lies_like(by_input, input) || !lies_like(by_places, places))
    return nullptr;
  return make_plan("cpu", 0, [all = Samples(node.operands), how = kernel->how](const Run& run) {
    const int64_t count = all.points.shape[1];
    // The points of one sample add to the same image, so they stay on one thread.
    cpu::parallel_for(all.points.shape[0], count * (8 + 8 * all.images.shape[1]), [&](int64_t begin, int64_t end) {
      for (int64_t sample = begin; sample < end; ++sample) {
        const auto part = [&](Slot slot, const Layout& layout) {
          return run.data[slot] != nullptr ? run.at<float>(slot) + sample * layout.strides[0] : nullptr;
        };
        const auto backward = REEL_FOR_THIS_CPU(cpu::sample_points_backward);
        backward(how, all.image(run, sample), part(places, all.points), count,
                 {part(output, all.results), all.results.strides[1], part(by_input, all.images),
                  part(by_places, all.points)});
      }
    });
  });
}

const cpu::RegisterInsteadOfPortable<build_forward> forward("bilinear by vectors");
const cpu::RegisterInsteadOfPortable<build_backward> backward("bilinear gradients by vectors");

}  // namespace
}  // namespace reel::detail::sampling
