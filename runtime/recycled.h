#pragma once

#include <cstddef>
#include <new>
#include <utility>

#include "reel/runtime/per_thread.h"

namespace reel::detail {

/// AddressSanitizer sees the bounds and the lifetime only of what comes straight from malloc.
#ifdef __SANITIZE_ADDRESS__
inline constexpr bool is_sanitized = true;
#else
inline constexpr bool is_sanitized = false;
#endif

/// A base for a final class `T` of which each op makes one. The thread that deletes an object keeps its memory for the
/// next. A tape is built and freed hundreds of objects at a time, and malloc is quick only for the last few.
template <class T>
class Recycled {  // NOLINT(bugprone-crtp-constructor-accessibility)
 public:
  static void* operator new(size_t bytes) {
    static_assert(std::is_final_v<T> && alignof(T) <= __STDCPP_DEFAULT_NEW_ALIGNMENT__);
    FreeList& list = per_thread<FreeList>();
    return list.first != nullptr ? list.pop() : ::operator new(bytes);
  }

  static void operator delete(void* memory) {
    FreeList& list = per_thread<FreeList>();
    if (is_sanitized || list.count * sizeof(T) >= most_kept_bytes) return ::operator delete(memory);
    list.first = new (memory) Link{list.first};
    ++list.count;
  }

 private:
  static constexpr size_t most_kept_bytes = 256 << 10;

  struct Link {
    Link* next;
  };

  struct FreeList {
    ~FreeList() {
      while (first != nullptr) ::operator delete(pop());
    }
    void* pop() {
      --count;
      return std::exchange(first, first->next);
    }

    Link* first = nullptr;
    size_t count = 0;
  };
};

}  // namespace reel::detail
