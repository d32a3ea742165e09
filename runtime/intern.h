#pragma once

#include <string_view>

namespace reel::detail {

/// A copy of `name` that lives for ever, as the names of primitives must. Equal names share one copy.
const char* intern(std::string_view name);

}  // namespace reel::detail
