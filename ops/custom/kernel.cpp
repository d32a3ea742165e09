#include "reel/ops/custom/kernel.h"

#include <array>

#include "reel/autograd/views.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/custom/names.h"
#include "reel/runtime/backend.h"
#include "reel/runtime/launch.h"
#include "reel/tensor/checks.h"

namespace reel::detail {
namespace {

constexpr std::array list_names{"reads", "writes", "updates"};

}  // namespace

/// A custom kernel's launcher is the primitive's attribute: its bytes are part of the key.
struct CustomKernel : PrimitiveOf<CustomKernel> {
  const char* label = nullptr;
  ErasedLauncher call = nullptr;
  Shape launcher;
  std::array<size_t, list_names.size() + 1> list_starts{};
  int64_t workspace_bytes = 0;
  bool writes_anything = false;

  [[nodiscard]] const char* name() const override { return label; }
  void describe(Key& key) const override {
    key << label << call << launcher << list_starts[1] << list_starts[2] << workspace_bytes;
  }
  [[nodiscard]] Effects effects() const override { return {.is_opaque = !writes_anything}; }
};

struct CustomPlan final : Plan {
  CustomPlan(std::string_view route_name, const CustomKernel& primitive, Uses operands)
      : Plan(route_name, primitive.workspace_bytes), kernel(primitive) {
    for (const Use& given : operands) dtypes.push_back(given.defined() ? std::optional(given.dtype()) : std::nullopt);
  }

  void run(const Run& run) const override {
    kernel.call(kernel.launcher.data(), KernelCall(*this, run));
    if (route != "cpu") gpu_backend->check_last_launch(kernel.label);
  }

  CustomKernel kernel;
  std::vector<std::optional<DType>> dtypes;
};

namespace {

PlanPtr build(const Node& node) {
  return std::make_unique<CustomPlan>(node.device.is_cpu() ? "cpu" : "cuda", node.core_as<CustomKernel>(),
                                      node.operands);
}

const Register<CustomKernel> on_cpu({.name = "custom", .platform = Platform::cpu, .build = build});
const Register<CustomKernel> on_gpu({.name = "custom", .platform = Platform::cuda, .build = build});

}  // namespace

void launch_erased(std::string_view name, const KernelOperands& operands, ErasedLauncher call, const void* launcher,
                   size_t launcher_bytes) {
  CustomKernel kernel;
  kernel.label = lasting_name("launch_custom", name);
  kernel.call = call;
  kernel.launcher.resize(ceil_div(static_cast<int64_t>(launcher_bytes), sizeof(int64_t)), 0);
  std::memcpy(kernel.launcher.data(), launcher, launcher_bytes);
  kernel.workspace_bytes = operands.workspace_bytes;
  if (operands.workspace_bytes < 0) fail(name, "workspace_bytes is negative: {}", operands.workspace_bytes);

  SmallVector<Operand, 8> declared;
  const Tensor* first = nullptr;
  const std::array lists{&operands.reads, &operands.writes, &operands.updates};
  for (size_t list = 0; list < lists.size(); ++list) {
    const auto access = static_cast<Access>(list);
    for (const Tensor& tensor : *lists[list]) {
      declared.push_back(operand(tensor, access));
      if (!tensor.defined()) continue;
      if (first == nullptr) first = &tensor;
      check_same_device(name, {{"one operand", *first}, {"another", tensor}});
      if (!operands.strided && !tensor.is_contiguous()) {
        fail(name, "a tensor among the {}, {} with strides {}, is not contiguous; call contiguous(), or set strided",
             list_names[list], tensor.shape(), tensor.strides());
      }
      if (access == Access::read) continue;
      kernel.writes_anything = true;
      if (is_recorded({tensor})) {
        fail(name,
             "a tensor among the {} requires a gradient, and the tape would miss the write; use a new tensor or NoGrad",
             list_names[list]);
      }
      check_no_self_overlap(name, tensor);
    }
    kernel.list_starts[list + 1] = declared.size();
  }
  if (first == nullptr) fail(name, "no operand is declared; list the kernel's tensors under reads, writes or updates");
  launch(kernel, declared);
}

}  // namespace reel::detail

namespace reel {

void* KernelCall::address(List list, size_t index, std::optional<DType> dtype) const {
  const detail::CustomKernel& kernel = plan_.kernel;
  const auto number = static_cast<size_t>(list);
  const size_t count = kernel.list_starts[number + 1] - kernel.list_starts[number];
  const char* const list_name = detail::list_names[number];
  if (index >= count) detail::fail(kernel.label, "{}[{}] is asked for, but {} are declared", list_name, index, count);
  const size_t operand = kernel.list_starts[number] + index;
  if (const std::optional<DType> actual = plan_.dtypes[operand]; dtype && actual && dtype != actual) {
    detail::fail(kernel.label, "{}[{}] is {}, but is asked for as {}", list_name, index, *actual, *dtype);
  }
  return run_.data[operand];
}

void* KernelCall::workspace() const { return run_.workspace; }
gpu::Stream KernelCall::stream() const { return static_cast<gpu::Stream>(run_.stream); }

}  // namespace reel
