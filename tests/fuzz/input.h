#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "io/scratch.h"

namespace reel::fuzz {

/// Each harness defines this. It may throw reel::Error; any other end is a finding.
void test(std::string_view bytes);

/// This process's own.
const testing::Scratch& folder();

/// Valid inputs for the corpus, which a harness makes itself. It passes each to keep_seed().
void make_seeds();
void keep_seed(std::string_view bytes);

}  // namespace reel::fuzz
