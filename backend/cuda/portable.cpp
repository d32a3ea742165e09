#include "reel/backend/cuda/function.h"
#include "reel/backend/portable/parameters.h"
#include "reel/runtime/backend.h"
#include "reel/tensor/layout.h"

namespace reel::detail::cuda {
namespace {

constexpr int64_t most_blocks = 1 << 20;

/// "MaxPool" for reel::detail::MaxPool<float>: what a profiler shows.
std::string entry_name(std::string_view spelling) {
  spelling = spelling.substr(0, spelling.find('<'));
  return fmt::format("reel_{}", spelling.substr(spelling.rfind(':') + 1));
}

std::string source_for(const KernelType& type, int team_size) {
  std::string declared;
  std::string passed;
  for (size_t i = 0; i < type.parameters.size(); ++i) {
    declared += fmt::format(", const __grid_constant__ {} p{}", type.parameters[i].spelling, i);
    passed += fmt::format(", p{}", i);
  }
  const char* loop = type.takes_team ? "for (int64_t item = blockIdx.x; item < items; item += gridDim.x, Team::sync())"
                                     : "for (int64_t item = int64_t{blockIdx.x} * team_threads + threadIdx.x; item < "
                                       "items; item += int64_t{gridDim.x} * team_threads)";
  return fmt::format(R"(#include "reel/backend/portable/view.kernel.h"
#include "{}"
namespace reel::detail {{
constexpr int team_threads = {};
extern "C" __global__ void __launch_bounds__(team_threads) {}(const __grid_constant__ {} kernel, int64_t items{}) {{
  {} kernel({}{});
}}
}})",
                     type.header, team_size, entry_name(type.spelling), type.spelling, declared, loop,
                     type.takes_team ? "Team{item, static_cast<int>(threadIdx.x), team_threads}" : "item", passed);
}

}  // namespace

PlanPtr prepare_portable(const KernelType& type, std::span<const int64_t> attributes, int64_t items, int team_size,
                         Operands operands) {
  const Kernel kernel(entry_name(type.spelling), source_for(type, team_size));
  const Grid grid{std::min(type.takes_team ? items : ceil_div(items, team_size), most_blocks), team_size};
  return make_plan("nvrtc", 0,
                   [=, blank = KernelParameters(type, operands),
                    words = std::vector(attributes.begin(), attributes.end())](const Run& run) {
                     KernelParameters::List parameters = blank.bind(run);
                     int64_t count = items;
                     SmallVector<void*, 16> pointers{const_cast<int64_t*>(words.data()), &count};
                     for (KernelParameter& parameter : parameters) pointers.push_back(&parameter);
                     kernel.launch_packed(grid, stream_of(run), pointers.data());
                   });
}

}  // namespace reel::detail::cuda
