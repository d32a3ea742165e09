#include "support/launch_checks.h"

#include <algorithm>
#include <map>
#include <typeinfo>

#include "reel/compiler/expr/copy.h"
#include "reel/compiler/ir/lower.h"
#include "reel/compiler/select/kernel.h"

namespace reel::testing {
namespace {

using detail::Access;
using detail::Operand;

constexpr int64_t guard_bytes = 512;
constexpr uint8_t guard_value = 0xA5;

Tensor bytes_of(const detail::Ref<detail::Storage>& storage) {
  return detail::make_tensor(storage, {{storage->bytes}, {1}, 0, uint8});
}

/// Sets the bytes of `operand`'s elements, in an image of its storage that starts with the guard.
void paint(std::vector<uint8_t>& image, const Operand& operand, uint8_t value) {
  const int64_t size = element_size(operand.dtype());
  detail::Layout layout = *operand.layout;
  layout.shape.push_back(size);
  for (int64_t& stride : layout.strides) stride *= size;
  layout.strides.push_back(1);
  layout.offset = guard_bytes + layout.offset * size;
  layout.dtype = uint8;
  const auto storage = detail::borrow_storage("cpu", image.data(), static_cast<int64_t>(image.size()));
  if (layout.shape.numel() == 0) return;
  for (size_t d = 0; d < layout.shape.size(); ++d) layout.shape[d] = layout.strides[d] == 0 ? 1 : layout.shape[d];
  detail::fill_with(detail::make_tensor(storage, layout), value);
}

struct GuardedCopy {
  GuardedCopy(detail::Storage* original, detail::Operands operands)
      : before(original->bytes + 2 * guard_bytes, guard_value), writable(before.size()) {
    const std::vector<uint8_t> content = bytes_of(original).to_vector<uint8_t>();
    std::copy(content.begin(), content.end(), before.begin() + guard_bytes);
    const auto is_read = [&](const Operand& operand) {
      return operand.storage == original && operand.access != Access::write;
    };
    for (const Operand& operand : operands) {
      if (operand.storage != original || operand.access == Access::read) continue;
      paint(writable, operand, 1);
      if (std::none_of(operands.begin(), operands.end(), is_read) && is_floating_point(operand.dtype()))
        paint(before, operand, 0xFF);
      is_written = true;
    }
    padded = detail::from_host(before.data(), {static_cast<int64_t>(before.size())}, uint8, original->device);
    inner = detail::borrow_storage(original->device, padded.impl().storage->data + guard_bytes, original->bytes);
  }

  std::vector<uint8_t> before;
  std::vector<uint8_t> writable;
  bool is_written = false;
  Tensor padded;
  detail::Ref<detail::Storage> inner;
};

}  // namespace

void OverrunCheck::on_launch(const detail::Launch& launch) {
  std::map<detail::Storage*, GuardedCopy> copies;
  std::vector<Operand> operands(launch.operands.begin(), launch.operands.end());
  for (Operand& operand : operands) {
    if (operand.defined())
      operand.storage = copies.try_emplace(operand.storage, operand.storage, launch.operands).first->second.inner.get();
  }
  proceed({launch.primitive, operands, launch.values, launch.device});

  for (const auto& [original, copy] : copies) {
    const std::vector<uint8_t> after = copy.padded.to_vector<uint8_t>();
    for (size_t i = 0; i < after.size(); ++i) {
      if (after[i] == copy.before[i] || copy.writable[i] != 0) continue;
      faults.push_back(fmt::format("{} changed byte {} of a storage of {} bytes, outside what it writes",
                                   launch.primitive.name(), static_cast<int64_t>(i) - guard_bytes, original->bytes));
      break;
    }
    if (copy.is_written) detail::copy_into(bytes_of(original), bytes_of(copy.inner));
  }
}

int compile_for_gpu(const detail::Primitive& primitive, detail::Operands operands) {
  const detail::Node node = detail::lower(primitive, uses_of(operands), Device::cuda());
  int built = 0;
  for (const detail::Kernel* kernel : kernels_for(node)) built += !kernel->calls_vendor && kernel->build(node) ? 1 : 0;
  return built;
}

void CompileCheck::on_launch(const detail::Launch& launch) {
  compile_for_gpu(launch.primitive, launch.operands);
  proceed(launch);
}

}  // namespace reel::testing
