#include "common/run_folder.h"

#include <reel/io/checkpoint.h>

#include <filesystem>

namespace example {

int64_t RunFolder::start(reel::io::Checkpoint& checkpoint, bool is_leader) const {
  std::error_code failure;
  std::filesystem::create_directories(path_, failure);
  if (failure) {
    throw reel::Error(
        fmt::format("cannot create the folder \"{}\": {}; name another with --out", path_, failure.message()));
  }
  if (resume_) {
    const std::optional<int64_t> position = checkpoint.restore();
    fmt::print("{} {}\n", position ? "resuming from" : "starting afresh, as there is no", checkpoint.path());
    return position.value_or(0);
  }
  // A forgotten --resume should not cost the earlier run.
  if (is_leader && std::filesystem::exists(checkpoint.path(), failure)) {
    const std::string backup = file("previous.safetensors");
    std::filesystem::rename(checkpoint.path(), backup);
    fmt::print("starting afresh without --resume; the last checkpoint is now {}\n", backup);
  }
  return 0;
}

}  // namespace example
