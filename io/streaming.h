#pragma once

#include "reel/io/archive.h"

namespace reel::detail {

/// For checks of keys and shapes: the archive's tensors under `prefix`, without that, and without their values.
StateDict outline(const Archive& archive, std::string_view prefix);

/// Copies into each target the archive's tensor of that name, if it has one. The shapes have been checked.
void stream_into(const Archive& archive, const std::string& prefix, const StateDict& targets);

}  // namespace reel::detail
