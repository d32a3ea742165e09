#pragma once

#include <algorithm>
#include <cstring>

#include "reel/backend/portable/launch.h"

namespace reel::detail {

/// What launch_kernel launches. Its operands are the kernel's views.
struct PortableCall final : PrimitiveOf<PortableCall> {
  PortableCall(const KernelShape& launch_shape, const KernelType& kernel_type, const void* kernel)
      : shape(launch_shape), type(&kernel_type), attributes(kernel_type.attribute_bytes / sizeof(int64_t) + 1, 0) {
    std::memcpy(attributes.data(), kernel, kernel_type.attribute_bytes);
  }

  [[nodiscard]] const char* name() const override { return shape.name; }

  void describe(Key& key) const override {
    key << type << shape.items << shape.team_size << shape.serial;
    key.words.append(attributes.begin(), attributes.end());
  }

  [[nodiscard]] Effects effects() const override {
    return {.checks = std::ranges::count(type->parameters, KernelType::Kind::guard, &KernelType::Parameter::kind) > 0};
  }

  KernelShape shape;
  const KernelType* type;
  SmallVector<int64_t, 32> attributes;
};

/// A portable kernel's parameters: the layouts are filled in once, and the addresses for each run.
class KernelParameters {
 public:
  using List = SmallVector<KernelParameter, 12>;

  KernelParameters(const KernelType& type, Uses operands);

  [[nodiscard]] List bind(const Run& run) const;

 private:
  const KernelType* type_;
  List blank_;
};

}  // namespace reel::detail
