#pragma once

#include <string>

#include "reel/compiler/ir/program.h"

// Descriptions of programs, for describe() and for errors.
namespace reel::detail::capture {

/// One line for each node, with its ops and its largest result.
std::string summary(const Program& program);

// These complete "this call ...".
std::string first_difference(const Program& before, const Program& now);
std::string changed_number(const Program& program, int slot, int64_t before, int64_t now);

}  // namespace reel::detail::capture
