#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "reel/ops/custom/stream.h"
#include "reel/tensor/tensor.h"

namespace reel {
namespace detail {
struct CustomPlan;
struct Run;
}  // namespace detail

/// All the memory that a kernel touches. The tensors are on one device.
struct KernelOperands {
  TensorList reads{};
  TensorList writes{};   ///< every element is written, and none is read
  TensorList updates{};  ///< read and written, or written in part
  int64_t workspace_bytes = 0;
  bool strided = false;  ///< the kernel copes with any strides; otherwise a tensor that is not contiguous is an error
};

/// What a kernel's launcher is given. T must match the tensor's dtype, or be void. An undefined tensor gives null.
class KernelCall {
 public:
  template <class T>
  [[nodiscard]] const T* read(size_t index) const {
    return static_cast<const T*>(address(List::reads, index, dtype_for<T>()));
  }
  template <class T>
  [[nodiscard]] T* write(size_t index) const {
    return static_cast<T*>(address(List::writes, index, dtype_for<T>()));
  }
  template <class T>
  [[nodiscard]] T* update(size_t index) const {
    return static_cast<T*>(address(List::updates, index, dtype_for<T>()));
  }
  /// Uninitialised memory on the device, for this launch only.
  [[nodiscard]] void* workspace() const;
  /// Where to queue GPU work. Null on the CPU.
  [[nodiscard]] gpu::Stream stream() const;

  /// \cond
  KernelCall(const detail::CustomPlan& plan, const detail::Run& run) : plan_(plan), run_(run) {}
  /// \endcond

 private:
  enum class List : uint8_t { reads, writes, updates };

  template <class T>
  static constexpr std::optional<DType> dtype_for() {
    if constexpr (std::is_void_v<T>) {
      return {};
    } else {
      static_assert(detail::Element<T>, "ask for void, and cast to a type such as __half");
      return detail::dtype_of<T>();
    }
  }
  [[nodiscard]] void* address(List list, size_t index, std::optional<DType> dtype) const;

  const detail::CustomPlan& plan_;
  const detail::Run& run_;
};

namespace detail {

using ErasedLauncher = void (*)(const void* launcher, const KernelCall& call);
void launch_erased(std::string_view name, const KernelOperands& operands, ErasedLauncher call, const void* launcher,
                   size_t launcher_bytes);

}  // namespace detail

/// Launches a custom kernel like a built-in one: in stream order, counted as a write, and seen by profiles and
/// captures.
/// autograd::record gives it a derivative.
///
///     launch_custom("twice", {.reads = {x}, .writes = {y}}, [n = x.numel()](const KernelCall& call) {
///       twice<<<blocks, threads, 0, call.stream()>>>(call.read<float>(0), call.write<float>(0), n);
///     });
///
/// For CPU tensors `launcher` does the work; for GPU tensors it only queues it. It may be kept and called again with
/// other addresses, so it captures plain values only: no tensor, pointer or reference.
template <class Launcher>
void launch_custom(std::string_view name, const KernelOperands& operands, const Launcher& launcher) {
  static_assert(std::is_trivially_copyable_v<Launcher> && alignof(Launcher) <= alignof(int64_t),
                "a launcher may capture only plain values; list tensors among the operands");
  const auto call = [](const void* copy, const KernelCall& given) { (*static_cast<const Launcher*>(copy))(given); };
  detail::launch_erased(name, operands, call, &launcher, std::is_empty_v<Launcher> ? 0 : sizeof(Launcher));
}

}  // namespace reel
