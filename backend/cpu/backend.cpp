#include "reel/runtime/backend.h"

#include <sys/mman.h>

#include <cstdlib>

#include "reel/compiler/ir/lower.h"
#include "reel/compiler/select/select.h"

namespace reel::detail {
namespace {

constexpr int64_t huge_page_bytes = 2 << 20;
constexpr int64_t most_idle_bytes = 256 << 20;

std::byte* allocate_segment(int64_t bytes) {
  void* data = std::aligned_alloc(huge_page_bytes, bytes);
  if (data != nullptr) madvise(data, bytes, MADV_HUGEPAGE);
  return static_cast<std::byte*>(data);
}

class CpuBackend final : public Backend {
 public:
  [[nodiscard]] PlanPtr prepare(const Primitive& primitive, Uses operands, Device device) const override {
    return select_plan(lower(primitive, operands, device));
  }

  [[nodiscard]] BlockPool::System segments(Device /*device*/) const override {
    return {allocate_segment, [](std::byte* data) { std::free(data); }, most_idle_bytes};
  }
};

}  // namespace

const Backend& cpu_backend() {
  static constexpr CpuBackend backend;
  return backend;
}

}  // namespace reel::detail
