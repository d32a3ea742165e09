#pragma once

#include <memory>
#include <string>
#include <vector>

#include "reel/tensor/primitive.h"

// A recorded step: a list of launches over numbered buffers.
namespace reel::detail::capture {

/// The one reference that all recordings together have to a storage, so that they can tell whether others remain.
class Hold {
 public:
  static std::shared_ptr<Hold> on(Storage& storage);
  explicit Hold(Storage& held) : storage(&held) {}
  ~Hold();
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;

  Ref<Storage> storage;
};

inline constexpr int none = -1;

struct Buffer {
  enum class Kind : uint8_t {
    temporary,  ///< lives in the arena
    argument,   ///< in the arena too, and filled before each replay
    external,   ///< the step closed over it
    owned,      ///< a gradient that the step leaves behind, or a constant that it made
  };

  Kind kind = Kind::temporary;
  Device device{};
  int64_t bytes = 0;
  std::shared_ptr<Hold> hold{};  ///< of an external or owned one

  [[nodiscard]] bool is_in_arena() const { return hold == nullptr; }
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
};

struct Program {
  std::vector<Buffer> buffers;
  std::vector<Instruction> instructions;
  std::vector<Use> results;
  /// Where each slot's value comes from; null for a CPU scalar. They are drawn in `draw_order`.
  std::vector<Ref<ValueSource>> slots;
  std::vector<int> draw_order;

  int add_buffer(Buffer buffer) {
    buffers.push_back(std::move(buffer));
    return static_cast<int>(buffers.size()) - 1;
  }

  /// Which buffers some instruction writes.
  [[nodiscard]] std::vector<bool> written() const;
  /// Which buffers can be seen after the step.
  [[nodiscard]] std::vector<bool> visible() const;
};

/// One line for each instruction.
std::string to_string(const Program& program);

/// Empty if both do the same, else where they first differ.
std::string first_difference(const Program& recorded, const Program& traced);

}  // namespace reel::detail::capture
