#pragma once

#include <fmt/core.h>
#if FMT_VERSION >= 110000  // fmt::format has moved out of core.h
#include <fmt/format.h>
#endif

#include <stdexcept>
#include <string>
#include <string_view>

namespace reel {

/// Every failure of the library. The message names the op, the cause and, where there is one, the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A device had no room, even after the allocator gave back its cache. A smaller request may still work.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

namespace detail {

[[noreturn]] void throw_error(std::string_view op, fmt::string_view format, fmt::format_args args);

/// fmt 12 deprecates the conversion, and fmt 9 lacks get().
template <class Format>
fmt::string_view text_of_format(const Format& format) {
  if constexpr (requires { format.get(); }) {
    return format.get();
  } else {
    return format;
  }
}

/// Throws an Error that reads "op: message".
template <class... Args>
[[noreturn]] void fail(std::string_view op, fmt::format_string<Args...> format, Args&&... args) {
  throw_error(op, text_of_format(format), fmt::make_format_args(args...));
}

std::string pad_text(std::string_view text, std::string_view spec);

/// Formats a T through its to_string, with a string's width and alignment. It spares users <fmt/format.h>.
template <class T>
class TextFormatter {
 public:
  constexpr auto parse(fmt::format_parse_context& context) {
    const char* end = context.begin();
    while (end != context.end() && *end != '}') ++end;
    spec_ = {context.begin(), end};
    return end;
  }

  auto format(const T& value, fmt::format_context& context) const {
    // Not fmt::format_to, which Clang 18 and later cannot link to a fmt 9 that GCC built.
    auto out = context.out();
    for (const char c : pad_text(to_string(value), spec_)) *out++ = c;
    return out;
  }

 private:
  std::string_view spec_;
};

}  // namespace detail
}  // namespace reel
