#pragma once

#include <reel/tensor/tensor.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace example {

/// A progress bar on standard output, or a plain line now and then if that is no terminal.
class Progress {
 public:
  /// `done` steps of the `total` were made by an earlier run.
  Progress(std::string label, int64_t total, int64_t done = 0);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// Counts one step. The loss, if any, is read only when it is shown, so most steps do not synchronize.
  void advance(const reel::Tensor& loss = {});
  /// Prints a line above the bar.
  void print(std::string_view line);
  /// Replaces the bar with a line of the label, the time taken and `result`.
  void finish(std::string_view result = {});

 private:
  void erase_bar();

  std::string label_;
  int64_t total_;
  int64_t done_;
  int64_t done_at_start_;
  double started_;
  double shown_;
  bool on_terminal_;
  bool bar_visible_ = false;
};

}  // namespace example
