#pragma once

#include <functional>
#include <string>

namespace reel::testing {

/// Cuts `bytes` at every length, and also changes each byte. Every cut must be refused with the file's name, and no
/// change may end in anything but success or a reel::Error.
void check_damage(const std::string& bytes, const std::function<void(const std::string&)>& read);

}  // namespace reel::testing
