#pragma once

#include <string_view>

namespace reel::detail {

/// A copy of a user's name for an op that lives for ever. It must be an identifier, since it may go into kernel source.
const char* lasting_name(std::string_view op, std::string_view name);

}  // namespace reel::detail
