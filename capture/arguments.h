#pragma once

#include <vector>

#include "reel/runtime/launch.h"

namespace reel::detail::capture {

/// The part of one storage that a call's arguments cover. Span number i is buffer number i of a Program.
struct Span {
  Storage* storage;
  int64_t begin;  ///< in bytes, at a 16-byte boundary where there is one
  int64_t end;
};

/// A call's tensors, grouped by storage.
struct Arguments {
  explicit Arguments(const std::vector<Tensor>& given);

  /// Their layouts, devices and aliasing.
  void describe(Key& key) const;
  /// The layout of argument `index` within its span.
  [[nodiscard]] Layout layout_in_span(size_t index) const;

  const std::vector<Tensor>& tensors;
  SmallVector<Span, 8> spans;
  SmallVector<int, 8> span_of;  ///< -1 for an undefined tensor
};

}  // namespace reel::detail::capture
