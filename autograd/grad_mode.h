#pragma once

namespace reel {

/// Whether this thread records ops on the tape.
[[nodiscard]] bool is_grad_enabled();

/// Turns this thread's recording on or off while it lives.
class GradMode {
 public:
  [[nodiscard]] explicit GradMode(bool enabled);
  ~GradMode();
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;

 private:
  bool previous_;
};

/// Stops this thread's recording while it lives.
class NoGrad : GradMode {
 public:
  [[nodiscard]] NoGrad() : GradMode(false) {}
};

}  // namespace reel
