#pragma once

#include <optional>
#include <string>
#include <string_view>

// Compiled kernels and tuning results, kept between processes in $REEL_CACHE_DIR, else in reel/ under $XDG_CACHE_HOME
// or ~/.cache. An entry that is damaged, or a folder that cannot be used, only costs the time to do the work again.
namespace reel::detail::disk_cache {

std::optional<std::string> read(std::string_view key);
void write(std::string_view key, std::string_view value);

}  // namespace reel::detail::disk_cache
