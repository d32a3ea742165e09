#pragma once

#include <string>
#include <string_view>
#include <utility>

namespace reel::io {

/// A parameter that takes a string or a std::filesystem::path. It avoids `<filesystem>`, which takes a second to
/// compile.
class Path {
 public:
  Path(std::string text) : text_(std::move(text)) {}
  Path(std::string_view text) : text_(text) {}
  Path(const char* text) : text_(text != nullptr ? text : "") {}
  template <class T>
    requires requires(const T& path) { path.native(); }
  Path(const T& path) : text_(path.string()) {}

  [[nodiscard]] const std::string& string() const { return text_; }

 private:
  std::string text_;
};

}  // namespace reel::io
