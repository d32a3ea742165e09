#pragma once

#include <memory>
#include <optional>

#include "reel/capture/bindings.h"

namespace reel::detail::capture {

/// A weight's values in a half type, which one replay leaves for the next. All steps share it, so they can take turns.
struct Mirror {
  /// The mirror of `count` elements from `byte_offset`.
  static std::shared_ptr<Mirror> of(Storage& weight, int64_t byte_offset, int64_t count, DType dtype);

  [[nodiscard]] bool is_of(const Storage& other, int64_t offset) const {
    return other.has_watch(*weight) && offset == byte_offset;
  }

  Ref<Watch> weight;
  int64_t byte_offset;
  Ref<Storage> storage;
  std::optional<uint64_t> version{};  ///< the weight's, when the mirror was last written
};

}  // namespace reel::detail::capture
