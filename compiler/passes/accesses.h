#pragma once

#include <algorithm>
#include <set>

#include "reel/compiler/ir/program.h"

namespace reel::detail::capture {

/// Which instructions read and write each buffer.
class Accesses {
 public:
  using Steps = std::set<int>;

  explicit Accesses(const Program& program) {
    for (int i = 0; i < std::ssize(program.instructions); ++i) note(i, program.instructions[i].uses, true);
  }

  void note(int step, std::span<const Use> uses, bool is_added) {
    const auto change = [&](Steps& steps) { is_added ? (void)steps.insert(step) : (void)steps.erase(step); };
    for (const Use& use : uses) {
      if (use.buffer >= std::ssize(buffers_)) buffers_.resize(use.buffer + 1);
      if (use.reads()) change(buffers_[use.buffer].readers);
      if (use.writes()) change(buffers_[use.buffer].writers);
    }
  }

  /// An instruction without operands is a gap, for Program::close_gaps.
  void replace(Program& program, int step, Instruction instruction) {
    note(step, program.instructions[step].uses, false);
    note(step, instruction.uses, true);
    program.instructions[step] = std::move(instruction);
  }

  /// For a buffer that some instruction uses, or once did.
  [[nodiscard]] const Steps& readers(int buffer) const { return buffers_[buffer].readers; }
  [[nodiscard]] const Steps& writers(int buffer) const { return buffers_[buffer].writers; }
  [[nodiscard]] int sole_writer(int buffer) const {
    return writers(buffer).size() == 1 ? *writers(buffer).begin() : none;
  }

 private:
  struct Users {
    Steps readers;
    Steps writers;
  };
  std::vector<Users> buffers_;
};

/// Whether one of `steps` comes after `first` and before `last`.
inline bool any_between(const Accesses::Steps& steps, int first, int last) {
  const auto next = steps.upper_bound(first);
  return next != steps.end() && *next < last;
}

}  // namespace reel::detail::capture
