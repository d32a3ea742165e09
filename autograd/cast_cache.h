#pragma once

namespace reel::detail {

/// Forgets the weights that this thread's Autocast has cast.
void clear_cast_cache();

}  // namespace reel::detail
