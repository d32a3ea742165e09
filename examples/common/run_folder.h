#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "common/command_line.h"

namespace reel::io {
class Checkpoint;
}

// Where a training run keeps its files, and how it resumes:
//
//   example::RunFolder folder("runs/dcgan");
//   command_line.parse("...", {folder.out_option(), folder.resume_option()});
//   io::Checkpoint checkpoint(folder.checkpoint_path(), {{"model", model}, {"optimizer", optimizer}, {"loss", curve}});
//   for (int64_t epoch = folder.start(checkpoint); epoch < epochs; ++epoch) {
//     ...
//     checkpoint.save(epoch + 1);
//     curve.write(folder.path());
//   }
namespace example {

class RunFolder {
 public:
  explicit RunFolder(std::string default_path) : path_(std::move(default_path)) {}

  [[nodiscard]] Option out_option() { return {"--out", &path_, "folder for the checkpoint, loss curve and results"}; }
  [[nodiscard]] Option resume_option() { return {"--resume", &resume_, "continue from the checkpoint in that folder"}; }

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string file(std::string_view name) const { return path_ + "/" + std::string(name); }
  [[nodiscard]] std::string checkpoint_path() const { return file("checkpoint.safetensors"); }

  /// Creates the folder. With --resume it restores the checkpoint and returns the number it was saved with, else 0.
  /// Of several ranks, only the leader sets an earlier checkpoint aside.
  [[nodiscard]] int64_t start(reel::io::Checkpoint& checkpoint, bool is_leader = true) const;

 private:
  std::string path_;
  bool resume_ = false;
};

}  // namespace example
