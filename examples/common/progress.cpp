#include "common/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <ctime>

namespace example {
namespace {

constexpr double seconds_between_bars = 0.1;
constexpr double seconds_between_lines = 5;
constexpr size_t bar_width = 24;

double now() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

/// A line that wraps could not be redrawn.
size_t usable_columns() {
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col - 1U : 79;
}

}  // namespace

Progress::Progress(std::string label, int64_t total, int64_t done)
    : label_(std::move(label)),
      total_(total),
      done_(done),
      done_at_start_(done),
      started_(now()),
      shown_(started_),
      on_terminal_(isatty(STDOUT_FILENO) != 0) {}

Progress::~Progress() { erase_bar(); }

void Progress::advance(const reel::Tensor& loss) {
  ++done_;
  if (now() - shown_ < (on_terminal_ ? seconds_between_bars : seconds_between_lines)) return;
  const std::string loss_text = loss.defined() ? fmt::format("  loss {:.4f}", loss.item<double>()) : "";
  shown_ = now();
  const double seconds_per_step = (shown_ - started_) / static_cast<double>(done_ - done_at_start_);
  const int64_t left = std::max<int64_t>(total_ - done_, 0);
  const std::string status =
      fmt::format("{}/{}{}  {:.0f} s left", done_, total_, loss_text, seconds_per_step * static_cast<double>(left));
  if (!on_terminal_) {
    print(fmt::format("{}  {}", label_, status));
    return;
  }
  const std::string filled(bar_width * static_cast<size_t>(done_) / static_cast<size_t>(done_ + left), '#');
  fmt::print("\r{}\033[K",
             fmt::format("{} [{:.<{}}] {}", label_, filled, bar_width, status).substr(0, usable_columns()));
  std::fflush(stdout);
  bar_visible_ = true;
}

void Progress::print(std::string_view line) {
  erase_bar();
  fmt::print("{}\n", line);
  std::fflush(stdout);
}

void Progress::finish(std::string_view result) {
  print(fmt::format("{}  {:.1f} s{}{}", label_, now() - started_, result.empty() ? "" : "  ", result));
}

void Progress::erase_bar() {
  if (!std::exchange(bar_visible_, false)) return;
  std::fputs("\r\033[K", stdout);
  std::fflush(stdout);
}

}  // namespace example
