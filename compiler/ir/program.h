#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "reel/runtime/primitive.h"

// A recorded step: a list of launches over numbered buffers.
namespace reel::detail::capture {

/// A weight's values in a half type, which one replay leaves for the next.
struct Mirror {
  Ref<Storage> storage;             ///< null until a replay needs it
  std::optional<uint64_t> version;  ///< the weight's, when they last agreed
};

/// The one reference that all recordings together have to a storage, so that they can tell whether others remain.
class Hold {
 public:
  static std::shared_ptr<Hold> on(Storage& storage);
  explicit Hold(Storage& held) : storage(&held) {}
  ~Hold();
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;

  /// The mirror of `count` elements from `offset`. All recordings share it, so they can take turns.
  std::shared_ptr<Mirror> mirror(int64_t offset, int64_t count, DType dtype);
  [[nodiscard]] bool may_change_unseen() const { return storage->is_borrowed || storage->is_exposed; }

  Ref<Storage> storage;

 private:
  std::map<std::tuple<int64_t, int64_t, DType>, std::weak_ptr<Mirror>> mirrors_;
};

inline constexpr int none = -1;

struct Buffer {
  enum class Kind : uint8_t {
    temporary,  ///< lives in the arena
    argument,   ///< in the arena too, and filled before each replay
    external,   ///< the step closed over it
    owned,      ///< a gradient that the step leaves behind, or a constant that it made
    mirror,     ///< kept from one replay to the next
  };

  Kind kind = Kind::temporary;
  Device device{};
  int64_t bytes = 0;
  std::shared_ptr<Hold> hold{};  ///< of an external or owned one
  std::shared_ptr<Mirror> mirror{};
  int64_t offset_in_block = -1;  ///< of a gradient in one of Program::gradient_blocks

  [[nodiscard]] bool is_in_arena() const { return kind == Kind::temporary || kind == Kind::argument; }
};

/// An operand. It is absent if it has no buffer.
struct Use {
  int buffer = none;
  Layout layout{};
  Access access = Access::read;

  [[nodiscard]] bool reads() const { return buffer != none && access != Access::write; }
  [[nodiscard]] bool writes() const { return buffer != none && access != Access::read; }
};

/// An argument: a constant, or the slot that holds it in each replay.
struct Number {
  int64_t bits = 0;
  int slot = none;

  friend bool operator==(const Number&, const Number&) = default;
};

struct Instruction {
  /// Without one, the instruction reads the CPU scalar `uses[0]` into the slot of `numbers[0]`.
  std::shared_ptr<const Primitive> primitive{};
  std::vector<Use> uses{};
  std::vector<Number> numbers{};
  Device device{};
  /// Work on the CPU, or a copy from it. Nothing comes back from a GPU within a step, so all of it can go first.
  bool is_host_work = false;
  std::vector<const char*> ops{};  ///< the names of the launches that it stands for
  size_t ops_before_rows = 0;  ///< of an expression with rows: how many of those come before the first that has them
};

struct Program {
  std::vector<Buffer> buffers;
  std::vector<Instruction> instructions;
  std::vector<Use> results;
  /// Where each slot's value comes from; null for a CPU scalar. They are drawn in `draw_order`.
  std::vector<Ref<ValueSource>> slots;
  std::vector<int> draw_order;
  /// The casts from weights to mirrors. Each runs before a replay if its weight has changed since the last.
  std::vector<Instruction> refreshes;
  /// By device index. A gradient's place serves temporaries until the gradient is written.
  std::map<int, Ref<Storage>> gradient_blocks;

  int add_buffer(Buffer buffer) {
    buffers.push_back(std::move(buffer));
    return static_cast<int>(buffers.size()) - 1;
  }

  /// Removes the instructions that a pass has emptied.
  void close_gaps() {
    std::erase_if(instructions, [](const Instruction& instruction) { return instruction.uses.empty(); });
  }

  /// Whether `use` has each byte of its buffer, once.
  [[nodiscard]] bool covers(const Use& use) const;
  /// Which buffers some instruction writes.
  [[nodiscard]] std::vector<bool> written() const;
  /// Which buffers can be seen after the step.
  [[nodiscard]] std::vector<bool> visible() const;
};

/// A name for a launch that stands for `ops`. It lives for ever.
const char* joined_name(const std::vector<const char*>& ops);

/// One line for each instruction.
std::string to_string(const Program& program);

/// Empty if both do the same, else where they first differ.
std::string first_difference(const Program& recorded, const Program& traced);

}  // namespace reel::detail::capture
