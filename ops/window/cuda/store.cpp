#include "reel/ops/window/cuda/store.h"

#include <algorithm>

#include "reel/backend/cuda/map_source.h"

namespace reel::detail {

std::string FinishParameter::source() const {
  const Graph& graph = epilogue_.graph;
  std::string body;
  for (TermId id = 0; id < graph.size(); ++id) {
    std::string operands;
    for (const TermId operand : graph[id].operands())
      operands += fmt::format("{}t{}", operands.empty() ? "" : ", ", operand);
    body += fmt::format("const auto t{} = {};\n", id,
                        graph[id].op == Op::input ? fmt::format("input({})", graph[id].detail)
                                                  : cuda::term_source(graph[id], operands));
  }
  return fmt::format(R"(#include "reel/ops/window/cuda/store.cuh"
struct Function {{
  template <class Input>
  auto operator()(const Input& input) const {{
{}return {};
  }}
}};
using Store = Finish<T, Function, {}>;)",
                     body, graph.outputs.empty() ? "input(0)" : fmt::format("t{}", graph.outputs[0]), epilogue_.sides);
}

int64_t FinishParameter::alignment(Operands operands) const {
  int64_t least = 16;
  for (const Operand& side : operands.subspan(epilogue_.first_side, epilogue_.sides))
    least = std::min(least, side.alignment());
  return least;
}

std::array<void*, Epilogue::most_sides> FinishParameter::argument(const Run& run) const {
  std::array<void*, Epilogue::most_sides> sides{};
  std::copy_n(run.data + epilogue_.first_side, epilogue_.sides, sides.begin());
  return sides;
}

}  // namespace reel::detail
