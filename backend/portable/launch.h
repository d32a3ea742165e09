#pragma once

#include <array>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

#include "reel/backend/portable/type_spelling.h"
#include "reel/backend/portable/view.kernel.h"
#include "reel/runtime/launch.h"
#include "reel/tensor/dispatch.h"

// Portable kernels: one source for both devices, for work that a formula cannot express, such as a gather or a window.
//
//   // ops/pool/pool.kernel.h, in namespace reel::detail
//   template <class T>
//   struct MaxPool {
//     static constexpr const char* header = "reel/ops/pool/pool.kernel.h";
//     int64_t window;  // attributes: trivially copyable, without padding
//     void operator()(int64_t item, View<const T> input, View<T> output) const;
//   };
//
//   launch_kernel({"max_pool1d", output.numel()}, MaxPool<T>{window}, input, output);
//
// The first parameter is the item's number, or a Team. Each later one is a View (given a Tensor), an Argument (given a
// HostValue) or an IndexGuard (given `IndexGuard{}`). Views may be taken by const reference.
namespace reel::detail {

struct KernelShape {
  const char* name;  ///< a string that lives for ever
  int64_t items;
  int64_t cost = 1;      ///< rough operations per item: cheap launches stay on one CPU thread
  int team_size = 256;   ///< GPU threads per block
  bool serial = false;   ///< items may write to the same element, so the CPU runs them in order
  bool partial = false;  ///< a written view is also read, or not wholly written
};

/// One parameter of a kernel, in the form that both devices pass it.
union KernelParameter {
  View<void*> view;
  Argument argument;
  IndexGuard guard;

  KernelParameter() : argument() {}
};

/// What the launcher needs to know of a kernel's type.
struct KernelType {
  enum class Kind : uint8_t { read_view, written_view, argument, guard };
  struct Parameter {
    Kind kind;
    int64_t element_bytes;
    std::string_view spelling;
  };

  const char* header;
  std::string_view spelling;
  size_t attribute_bytes;
  bool takes_team;
  std::span<const Parameter> parameters;
  void (*run_on_cpu)(const void* kernel, const KernelParameter* parameters, int64_t begin, int64_t end);
};

void launch_portable(const KernelShape& shape, const KernelType& type, const void* kernel,
                     std::span<const Tensor* const> tensors, std::span<const HostValue> values);

template <class T>
inline constexpr KernelType::Parameter parameter_type{
    std::is_same_v<T, Argument> ? KernelType::Kind::argument : KernelType::Kind::guard, 0, type_spelling<T>()};
template <class T>
inline constexpr KernelType::Parameter parameter_type<View<T>>{
    std::is_const_v<T> ? KernelType::Kind::read_view : KernelType::Kind::written_view, sizeof(T),
    type_spelling<View<T>>()};

template <class Kernel, class Call = decltype(&Kernel::operator())>
struct KernelTraits;

template <class Kernel, class First, class... Parameters>
struct KernelTraits<Kernel, void (Kernel::*)(First, Parameters...) const> {
  static constexpr bool takes_team = std::is_same_v<std::remove_cvref_t<First>, Team>;
  static constexpr std::array parameters{parameter_type<std::remove_cvref_t<Parameters>>...};

  // The parameters are copies, so that the compiler knows that no store changes them.
  static void run_items(const Kernel kernel, int64_t begin, int64_t end, std::remove_cvref_t<Parameters>... values) {
    for (int64_t item = begin; item < end; ++item) {
      if constexpr (takes_team) {
        kernel(Team{item, 0, 1}, values...);
      } else {
        kernel(item, values...);
      }
    }
  }

  template <class T>
  static T unpack(const KernelParameter& parameter) {
    T value;
    std::memcpy(static_cast<void*>(&value), &parameter, sizeof(T));
    return value;
  }

  static void run(const void* kernel, const KernelParameter* given, int64_t begin, int64_t end) {
    [&]<size_t... I>(std::index_sequence<I...>) {
      run_items(*static_cast<const Kernel*>(kernel), begin, end, unpack<std::remove_cvref_t<Parameters>>(given[I])...);
    }(std::index_sequence_for<Parameters...>());
  }

  static constexpr KernelType type{Kernel::header,
                                   type_spelling<Kernel>(),
                                   std::is_empty_v<Kernel> ? 0 : sizeof(Kernel),
                                   takes_team,
                                   parameters,
                                   run};
};

/// Runs `kernel` for each item, on the device of the tensors. Without items it does nothing.
template <class Kernel, class... Given>
void launch_kernel(const KernelShape& shape, const Kernel& kernel, const Given&... given) {
  static_assert(std::is_trivially_copyable_v<Kernel> && alignof(Kernel) <= alignof(int64_t));
  static_assert(sizeof...(Given) == KernelTraits<Kernel>::parameters.size());
  SmallVector<const Tensor*, sizeof...(Given)> tensors;
  SmallVector<HostValue, sizeof...(Given)> values;
  const auto add = [&]<class T>(const T& value) {
    if constexpr (std::is_same_v<T, Tensor>) {
      tensors.push_back(&value);
    } else if constexpr (!std::is_same_v<T, IndexGuard>) {
      values.push_back(value);
    }
  };
  (add(given), ...);
  launch_portable(shape, KernelTraits<Kernel>::type, &kernel, tensors, values);
}

}  // namespace reel::detail
