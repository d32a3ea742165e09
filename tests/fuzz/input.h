#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace reel::fuzz {

/// Each harness defines this. It may throw reel::Error; any other end is a finding.
void test(std::string_view bytes);

/// Writes a file into this process's own folder, and returns its path.
std::string write(const std::string& name, std::string_view bytes);
[[nodiscard]] std::string path_of(const std::string& name);
[[nodiscard]] std::string contents_of(const std::string& path);

/// Valid inputs for the corpus, which a harness makes itself. It passes each to keep_seed().
void make_seeds();
void keep_seed(std::string_view bytes);

}  // namespace reel::fuzz
