#pragma once

#include <string>
#include <string_view>

namespace reel::detail {

/// `path` itself, or if that is a model's folder, its file of weights or its index of shards.
std::string weight_file(std::string_view op, const std::string& path);

}  // namespace reel::detail
