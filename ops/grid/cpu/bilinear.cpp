// The forward pass of bilinear grid_sample, a vector of points at a time.
#include <algorithm>

#include "reel/backend/cpu/parallel.h"
#include "reel/backend/cpu/portable.h"
#include "reel/ops/grid/cpu/points.h"
#include "reel/tensor/layout.h"

namespace reel::detail::sampling {
namespace {

enum Slot : uint8_t { input, places, output };

bool suits(const Layout& images, const Layout& points, const Layout& results) {
  // A tap may lie one step beyond the image.
  const int64_t reach = (images.shape[2] + 1) * images.strides[2] + (images.shape[3] + 1) * images.strides[3];
  return images.shape.numel() > 0 && std::max({reach, images.shape[2], images.shape[3]}) <= INT32_MAX &&
         points.strides[1] == 2 && points.strides[2] == 1 && results.strides[2] == 1;
}

PlanPtr build(const Node& node) {
  const auto kernel = cpu::launched<Interpolate<float, 2>>(node);
  if (!kernel) return nullptr;
  const Layout& images = node.operands[input].layout;
  const Layout& points = node.operands[places].layout;
  const Layout& results = node.operands[output].layout;
  if (!suits(images, points, results)) return nullptr;
  return make_plan("cpu", 0, [=, how = kernel->how](const Run& run) {
    constexpr int64_t band = 256;
    const int64_t bands = ceil_div(points.shape[1], band);
    cpu::parallel_for(points.shape[0] * bands, band * (4 + 2 * images.shape[1]), [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t sample = item / bands;
        const int64_t first = item % bands * band;
        const cpu::SampledImage image{
            run.at<const float>(input) + sample * images.strides[0],
            images.shape[1],
            images.strides[1],
            {static_cast<int32_t>(images.shape[2]), static_cast<int32_t>(images.shape[3])},
            {static_cast<int32_t>(images.strides[2]), static_cast<int32_t>(images.strides[3])}};
        const auto sample_points = REEL_FOR_THIS_CPU(cpu::sample_points);
        sample_points(how, image, run.at<const float>(places) + sample * points.strides[0] + 2 * first,
                      std::min(band, points.shape[1] - first),
                      run.at<float>(output) + sample * results.strides[0] + first, results.strides[1]);
      }
    });
  });
}

const cpu::RegisterInsteadOfPortable<build> kernel("bilinear by vectors");

}  // namespace
}  // namespace reel::detail::sampling
