#pragma once

#include "reel/tensor/base.kernel.h"

namespace reel::detail {

/// What becomes of an element when a value is put there.
enum class Combine : int64_t { assign, add, multiply, maximum, minimum };

}  // namespace reel::detail
