#pragma once

#include <utility>

namespace reel::detail {

/// The calling thread's `T`, one for each type. A plain thread_local would be destroyed before the user's static
/// objects, whose destructors may call ops. This one is then made again, and left to the end of the process.
template <class T>
T& per_thread() {
  thread_local T* instance = nullptr;
  struct Owner {
    ~Owner() { delete std::exchange(instance, nullptr); }
  };
  if (instance == nullptr) {
    thread_local const Owner owner;
    instance = new T;
  }
  return *instance;
}

}  // namespace reel::detail
