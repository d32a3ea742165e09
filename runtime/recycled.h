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
  // If GCC inlines only one of the two, it takes them for a mismatch.
  [[gnu::always_inline]] static void* operator new(size_t bytes) {
    static_assert(std::is_final_v<T> && alignof(T) <= __STDCPP_DEFAULT_NEW_ALIGNMENT__);
    FreeList& list = free_list;
    return list.first != nullptr ? list.pop() : ::operator new(bytes);
  }

  [[gnu::always_inline]] static void operator delete(void* memory) {
    FreeList& list = free_list;
    if (is_sanitized || list.bytes >= most_kept_bytes) return ::operator delete(memory);
    if (list.first == nullptr) per_thread<Closer>();
    list.first = new (memory) Link{list.first};
    list.bytes += sizeof(T);
  }

 private:
  static constexpr size_t most_kept_bytes = 256 << 10;

  struct Link {
    Link* next;
  };

  struct FreeList {
    void* pop() {
      bytes -= sizeof(T);
      return std::exchange(first, first->next);
    }

    Link* first;
    size_t bytes;
  };

  /// Empties the list when its thread ends. It then counts as full, since later destructors may still delete objects.
  struct Closer {
    ~Closer() {
      while (free_list.first != nullptr) ::operator delete(free_list.pop());
      free_list.bytes = most_kept_bytes;
    }
  };

  static inline constinit thread_local FreeList free_list{};
};

}  // namespace reel::detail
