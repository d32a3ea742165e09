#include "reel/ops/custom/names.h"

#include "reel/runtime/intern.h"
#include "reel/tensor/error.h"

namespace reel::detail {

const char* lasting_name(std::string_view op, std::string_view name) {
  constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
  if (name.empty() || name.find_first_not_of(allowed) != std::string_view::npos || (name[0] >= '0' && name[0] <= '9')) {
    fail(op, "the name \"{}\" must be made of ASCII letters, digits and underscores, and not start with a digit", name);
  }
  return intern(name);
}

}  // namespace reel::detail
