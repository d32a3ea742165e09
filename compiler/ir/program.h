#pragma once

#include <vector>

#include "reel/compiler/ir/node.h"

// The IR: a list of nodes over numbered buffers. It owns no memory; capture/trace.h says what a buffer or a slot
// stands for. Views and partial writes make the buffer the unit of aliasing, so values are not in SSA form, but
// rename_overwritten leaves nearly every temporary with one writer.
namespace reel::detail {

struct Buffer {
  enum class Kind : uint8_t {
    temporary,  ///< lives in the arena
    external,   ///< an argument, or a tensor that the step closed over
    gradient,   ///< the step leaves it behind
    mirror,     ///< a weight's cast, kept from one run to the next
  };

  Kind kind = Kind::temporary;
  Device device{};
  int64_t bytes = 0;
  /// Of an external one: others know its address, so it may change without a new version.
  bool is_volatile = false;
  /// Of a gradient: what its storage needs after the run, before its values can be used.
  void (*completion)(Storage&) = nullptr;
};

inline constexpr int no_node = -1;

struct Program {
  std::vector<Buffer> buffers;
  std::vector<Node> nodes;
  std::vector<Use> results;
  /// The casts from weights to mirrors. Each runs first if its weight has changed since the last run.
  std::vector<Node> refreshes;
  int slots = 0;

  int add_buffer(const Buffer& buffer) {
    buffers.push_back(buffer);
    return static_cast<int>(buffers.size()) - 1;
  }

  /// Removes the nodes that a pass has emptied.
  void close_gaps() {
    std::erase_if(nodes, [](const Node& node) { return !node.core; });
  }

  /// Whether `use` touches each byte of its buffer exactly once.
  [[nodiscard]] bool covers(const Use& use) const;
  /// Whether `port` maps the region's space one-to-one onto its whole buffer.
  [[nodiscard]] bool covers(const Region& region, const Port& port) const;
  /// Work on the CPU, or a copy from it. Nothing comes back from a GPU within a step, so all of it can go first.
  [[nodiscard]] bool is_host_work(const Node& node) const;
  /// Which buffers some node writes.
  [[nodiscard]] std::vector<bool> written() const;
  /// Which buffers are live after the step.
  [[nodiscard]] std::vector<bool> visible() const;
};

}  // namespace reel::detail
