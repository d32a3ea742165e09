#include "reel/runtime/job.h"

namespace reel::detail {

constinit thread_local Job* current_job = nullptr;

}  // namespace reel::detail
