#include "reel/autograd/recompute.h"

namespace reel::detail {
namespace {

thread_local int depth = 0;

}  // namespace

bool is_recomputing() { return depth > 0; }

Recomputing::Recomputing() { ++depth; }
Recomputing::~Recomputing() { --depth; }

}  // namespace reel::detail
