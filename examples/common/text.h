#pragma once

#include <string>
#include <string_view>

namespace example {

/// A file in UTF-8, or in UTF-16 with a byte order mark, as UTF-8 without that mark and with "\n" for every line end.
/// `how_to_get_it` ends the error for a file that cannot be read.
[[nodiscard]] std::string read_utf8(const std::string& path, std::string_view how_to_get_it);

[[nodiscard]] std::u32string from_utf8(std::string_view text);
[[nodiscard]] std::string to_utf8(const std::u32string& text);

}  // namespace example
