#pragma once

#include <functional>
#include <string>

namespace reel::testing {

/// Cuts `bytes` at every length, and also changes each byte. Every cut must be refused with the file's name, and no
/// change may end in anything but success or a reel::Error. A cut within the last `optional_bytes` must be read.
void check_damage(const std::string& bytes, const std::function<void(const std::string&)>& read,
                  size_t optional_bytes = 0);

}  // namespace reel::testing
