#pragma once

#include "reel/runtime/launch.h"

namespace reel::detail {

/// The unscaled transform of each row. It reads and writes contiguous reals [rows, n, 2], which are not empty, and n
/// has only small prime factors. If no kernel takes it, the op runs stage.kernel.h instead.
class Fourier final : public PrimitiveOf<Fourier> {
 public:
  explicit Fourier(bool is_inverse) : inverse(is_inverse) {}

  [[nodiscard]] const char* name() const override { return "fft"; }
  void describe(Key& key) const override { key << inverse; }

  bool inverse;
};

}  // namespace reel::detail
