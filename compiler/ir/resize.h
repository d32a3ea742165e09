#pragma once

#include "reel/compiler/ir/program.h"
#include "reel/compiler/ir/size_rules.h"

namespace reel::detail {

/// A launch that a core is taken from.
struct CoreSource {
  std::shared_ptr<const Primitive> primitive;
  Uses operands;
};

/// `program` with its layouts mapped, and each core taken from `source(origin)`, since attributes may hold sizes.
/// Nothing if `sizes` lacks one of the layouts.
std::optional<Program> resized(Program program, const SizeMap& sizes, const std::function<CoreSource(int)>& source);

}  // namespace reel::detail
