#include "reel/backend/cuda/function.h"

namespace reel::detail::cuda {

CompiledKernel compile_checked(const Instance& instance, std::initializer_list<HostParameter> parameters) {
  std::string types;
  std::string sizes;
  for (const auto& [spelling, bytes] : parameters) {
    types += fmt::format("{}{}", types.empty() ? "" : ", ", spelling);
    sizes += fmt::format("static_assert(sizeof({}) == {});\n", spelling, bytes);
  }
  return {instance.name, fmt::format(R"(#include "reel/backend/cuda/signature.kernel.h"
#include "{}"
using namespace reel::detail;
{}
static_assert(signatures_agree<void({}), decltype({})>, "the host passes other arguments");
{})",
                                     instance.header, instance.definitions, types, instance.name, sizes)};
}

}  // namespace reel::detail::cuda
