#pragma once

#include <string>

#include "reel/capture/bindings.h"

// Descriptions of recordings, for describe() and for errors.
namespace reel::detail::capture {

/// One line for each node, with its ops and its largest result.
std::string summary(const Program& program);

/// Empty if both do the same, else where they first differ.
std::string first_difference(const Program& recorded, const Bindings& recorded_bindings, const Program& traced,
                             const Bindings& traced_bindings);

}  // namespace reel::detail::capture
