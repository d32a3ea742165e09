#include "reel/backend/cuda/transpose.cuh"

#include "reel/backend/cuda/function.h"
#include "reel/compiler/schedule/loop_nest.h"
#include "reel/compiler/select/kernel.h"
#include "reel/tensor/layout.h"

// A generated map transposes in tiles of whole vectors. This kernel takes the sizes that have none, such as 14 by 14
// pixels.
namespace reel::detail::cuda {
namespace {

constexpr int64_t least_elements = 1 << 18;
constexpr int64_t least_side = 24;

struct Problem {
  Transposition blank;
  int64_t blocks;
};

std::optional<Problem> problem_of(const Region& map) {
  const auto is_taken = [](const Port& port) {
    return !port.is_packed && (is_half(port.dtype) || port.dtype == float32);
  };
  if (!map.is_copy() || map.has_rows() || map.shape.numel() < least_elements || !is_taken(map.inputs[0]) ||
      !is_taken(map.outputs[0]))
    return {};
  const LoopNest nest(map);
  if (nest.rank() < 2 || nest.rank() > 3) return {};
  const Strides& from = nest.inputs[0].strides;
  const Strides& to = nest.outputs[0].strides;
  const size_t last = nest.rank() - 1;
  const int64_t rows = nest.shape[last - 1];
  const int64_t columns = nest.shape[last];
  const int64_t blocks =
      (last == 2 ? nest.shape[0] : 1) * ceil_div(rows, Transposition::tile) * ceil_div(columns, Transposition::tile);
  if (from[last - 1] != 1 || to[last] != 1 || (rows | columns) % 8 == 0 || std::min(rows, columns) < least_side ||
      std::max({rows, columns, blocks}) > INT32_MAX)
    return {};
  return Problem{{nullptr, nullptr, from[0], from[last], to[0], to[last - 1], static_cast<int32_t>(rows),
                  static_cast<int32_t>(columns)},
                 blocks};
}

PlanPtr build(const Node& node) {
  const Port& from = node.map.inputs[0];
  const Port& to = node.map.outputs[0];
  const Function<Transposition> kernel({"reel/backend/cuda/transpose.cuh",
                                        fmt::format("transpose<{}, {}>", type_name(from.dtype), type_name(to.dtype))});
  return make_plan("nvrtc", 0, [=, problem = problem_of(node.map).value()](const Run& run) {
    Transposition bound = problem.blank;
    bound.from = from.address(run);
    bound.to = to.address(run);
    kernel.launch({.blocks = problem.blocks, .threads = Transposition::threads, .overlaps = true}, stream_of(run),
                  bound);
  });
}

const Register<Map> kernel({.name = "transpose",
                            .platform = Platform::cuda,
                            .is_untimed = true,
                            .accepts = [](const Node& node) { return problem_of(node.map).has_value(); },
                            .build = build});

}  // namespace
}  // namespace reel::detail::cuda
