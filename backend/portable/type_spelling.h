#pragma once

#include <string_view>

namespace reel::detail {

/// T as source code, for NVRTC.
template <class T>
constexpr std::string_view type_spelling() {
  const std::string_view signature = __PRETTY_FUNCTION__;
  const size_t start = signature.find("T = ") + 4;
  return signature.substr(start, signature.find_first_of(";]", start) - start);
}

}  // namespace reel::detail
