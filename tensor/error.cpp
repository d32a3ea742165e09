#include "reel/tensor/error.h"

namespace reel::detail {

void throw_error(std::string_view op, fmt::string_view format, fmt::format_args args) {
  throw Error(fmt::format("{}: {}", op, fmt::vformat(format, args)));
}

std::string pad_text(std::string_view text, std::string_view spec) {
  return fmt::vformat(fmt::format("{{:{}}}", spec), fmt::make_format_args(text));
}

}  // namespace reel::detail
