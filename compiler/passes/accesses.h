#pragma once

#include <optional>
#include <set>

#include "reel/compiler/ir/program.h"

namespace reel::detail {

/// Positions in a program's list of nodes.
using NodeSet = std::set<int>;

/// Whether one of `positions` comes after `first` and before `last`.
inline bool any_between(const NodeSet& positions, int first, int last) {
  const auto next = positions.upper_bound(first);
  return next != positions.end() && *next < last;
}

/// The last of `positions` that comes before `position`.
inline std::optional<int> last_before(const NodeSet& positions, int position) {
  const auto next = positions.lower_bound(position);
  if (next == positions.begin()) return {};
  return *std::prev(next);
}

/// Which nodes read and write each buffer. A pass changes nodes through replace(), so that it stays right.
class Accesses {
 public:
  explicit Accesses(Program& program);

  /// A node without a core is a gap, for Program::close_gaps.
  void replace(int position, Node node);

  /// For a buffer that some node uses, or once did.
  [[nodiscard]] const NodeSet& readers(int buffer) const { return buffers_[buffer].readers; }
  [[nodiscard]] const NodeSet& writers(int buffer) const { return buffers_[buffer].writers; }
  [[nodiscard]] int sole_writer(int buffer) const {
    return writers(buffer).size() == 1 ? *writers(buffer).begin() : no_node;
  }
  [[nodiscard]] const NodeSet& effects() const { return effects_; }
  /// Whether the buffer is live after the step.
  [[nodiscard]] bool is_visible(int buffer) const { return buffer < std::ssize(is_visible_) && is_visible_[buffer]; }
  /// Whether that node alone writes the buffer, and only the step reads it.
  [[nodiscard]] bool is_temporary_of(int buffer, int writer) const {
    return !is_visible(buffer) && sole_writer(buffer) == writer;
  }

  /// Whether no node after `first` and before `last` reads or writes the buffer.
  [[nodiscard]] bool is_untouched(int buffer, int first, int last) const {
    return !any_between(readers(buffer), first, last) && !any_between(writers(buffer), first, last);
  }
  /// Whether none of them changes what `input` reads.
  [[nodiscard]] bool is_unchanged(const Port& input, int first, int last) const;
  [[nodiscard]] bool inputs_unchanged(const Region& region, int first, int last) const;
  [[nodiscard]] bool inputs_unchanged(Uses uses, int first, int last) const;

 private:
  struct Users {
    NodeSet readers;
    NodeSet writers;
  };

  void note(int position, bool is_added);

  Program& program_;
  std::vector<Users> buffers_;
  std::vector<bool> is_visible_;
  NodeSet effects_;
  std::vector<int> slot_writers_;  ///< the node that reads a CPU scalar into each slot
};

}  // namespace reel::detail
