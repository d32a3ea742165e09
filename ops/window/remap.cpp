#include "reel/ops/window/remap.h"

#include "reel/autograd/record.h"
#include "reel/backend/portable/launch.h"
#include "reel/compiler/expr/copy.h"
#include "reel/ops/window/window.h"

namespace reel::detail {
namespace {

struct Setup {
  const char* op;
  int64_t rank;
  MemoryFormat format;
  Remapping map;
};

Tensor run(const Setup& setup, const Tensor& source, bool transposed) {
  const auto size = [&](int d) { return transposed ? setup.map.axes[d].inputs : setup.map.axes[d].outputs; };
  const Shape shape = with_spatial_size(source.shape(), setup.rank, {size(0), size(1), size(2)});
  check_shape(setup.op, shape);
  const Tensor from = packed(source, setup.format);
  const Tensor to = allocate(shape, source.dtype(), source.device(), setup.format);
  const int64_t volume = transposed ? setup.map.input_volume() : setup.map.output_volume();
  const KernelShape work{setup.op, ceil_div(setup.map.outer, volumes_per_item) * volume, 64};
  if (transposed) {
    dispatch_floating(to.dtype(), [&]<class T>() { launch_kernel(work, RemapBackward<T>{setup.map}, from, to); });
  } else {
    dispatch_by_size(to.dtype(), [&]<class T>() { launch_kernel(work, Remap<T>{setup.map}, from, to); });
  }
  return autograd::record({.name = setup.op, .inputs = {source}}, to,
                          [setup, transposed](const autograd::Backward& backward) -> autograd::Grads {
                            return {run(setup, backward.grad(), !transposed)};
                          });
}

}  // namespace

Tensor remap(const char* op, const Tensor& input, int64_t rank, const std::array<AxisMap, 3>& axes) {
  const MemoryFormat format = window_format(input, rank);
  const Volumes volumes(input.shape(), rank, format);
  return run({op, rank, format, {{axes[0], axes[1], axes[2]}, volumes.outer, volumes.inner}}, input, false);
}

}  // namespace reel::detail
