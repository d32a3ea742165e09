#pragma once

#include <string_view>

namespace reel::detail {

/// The name of the image format whose signature opens `head`, such as "PNG" or "WebP". Empty if there is none.
std::string_view image_format_of(std::string_view head);

/// Whether files of some image format have this extension, which is in lower case and has its dot.
bool is_image_extension(std::string_view extension);

}  // namespace reel::detail
