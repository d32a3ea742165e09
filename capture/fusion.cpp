#include "reel/capture/passes.h"
namespace reel::detail::capture {
void fuse_expressions(Program&) {}
}  // namespace reel::detail::capture
