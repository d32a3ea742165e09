#pragma once

#include "reel/tensor/base.kernel.h"

// Checks, as a kernel compiles, that its parameters are those with which the host will launch it.
namespace reel::detail {

template <class T, int N>
struct Array {
  T at[N];
};

/// The host's side of an Array<T, N> parameter whose N is known only at run time.
template <class T>
struct ArrayArgument {
  const T* elements;
};

template <class Host, class Device>
inline constexpr bool passes_as = same_type<Host, Device>;
// The host has only a DType for the elements.
template <class T>
inline constexpr bool passes_as<void*, T*> = true;
template <class T>
inline constexpr bool passes_as<const void*, const T*> = true;
template <class T, int N>
inline constexpr bool passes_as<ArrayArgument<T>, Array<T, N>> = true;

template <class Host, class Device>
inline constexpr bool signatures_agree = false;
template <class... Host, class... Device>
  requires(sizeof...(Host) == sizeof...(Device))
inline constexpr bool signatures_agree<void(Host...), void(Device...)> = (passes_as<Host, Device> && ...);

}  // namespace reel::detail
