#pragma once

#include <optional>

#include "reel/compiler/ir/program.h"
#include "reel/compiler/schedule/loop_nest.h"

namespace reel::detail::capture {

/// An expression's instruction, opened up so that it can be joined with another.
struct Kernel {
  /// What an input term reads, or where an output goes.
  struct End {
    enum class Kind : uint8_t { memory, number, position };

    Kind kind = Kind::memory;
    int buffer = none;
    DType dtype = int64;
    int64_t offset = 0;
    Strides strides{};  ///< over the kernel's shape; 0 along a dimension of size 1
    Number number{};
    bool per_row = false;    ///< of an output
    bool is_packed = false;  ///< as in Port; it then has the whole buffer

    [[nodiscard]] bool is_memory() const { return kind == Kind::memory; }
    /// Whether both give each element of the space the same address or value.
    [[nodiscard]] bool matches(const End& other) const {
      return kind == other.kind && buffer == other.buffer && dtype == other.dtype && offset == other.offset &&
             strides == other.strides && number == other.number;
    }
  };

  /// Nothing if the instruction is no expression.
  static std::optional<Kernel> of(const Instruction& instruction);
  [[nodiscard]] Instruction to_instruction() const;

  /// A term that reads `end`.
  TermId read(const End& end);
  /// Drops the terms and inputs that no output needs, and the rows if nothing needs those.
  void tidy();
  void drop_outputs(const std::function<bool(size_t)>& is_dropped);
  /// A term for output number `index` as a later load would find it.
  TermId rounded_output(size_t index) { return graph.add_rounded(graph.outputs[index], outputs[index].dtype); }
  /// The same kernel, but it reads `end` instead of computing `term`.
  [[nodiscard]] Kernel with_read(TermId term, const End& end) const;

  /// The same work over `space`, for a kernel without rows. `own` is one of its ends, and `seen` the same elements of
  /// memory as a kernel over `space` addresses them. Nothing if its other ends have no strides in that space.
  [[nodiscard]] std::optional<Kernel> moved_to(const Shape& space, const End& own, const End& seen) const;

  /// Output number `index` alone, computed from the inputs and the outputs that are per row, with no reduction.
  [[nodiscard]] std::optional<Kernel> recipe_for(size_t index) const;

  /// The elements of memory that an end touches.
  [[nodiscard]] Layout layout_of(const End& end) const;
  /// For a tidy kernel: the bytes that it moves, with those of a row that is too long for registers counted for each
  /// pass.
  [[nodiscard]] int64_t traffic() const;
  [[nodiscard]] std::vector<Use> uses() const;
  [[nodiscard]] bool reads(int buffer) const;
  /// Whether `end` gives each element of the space its own, and leaves none of its buffer out.
  [[nodiscard]] bool covers(const Program& program, const End& end) const;
  [[nodiscard]] Problem problem() const;
  /// Whether it only stores what it loads, perhaps in another dtype.
  [[nodiscard]] bool is_copy() const {
    return inputs.size() == 1 && outputs.size() == 1 && graph.size() == 1 && inputs[0].is_memory();
  }
  [[nodiscard]] bool has_rows() const { return !over.empty(); }

  Graph graph;  ///< typed
  std::vector<End> inputs;
  std::vector<End> outputs;
  Shape shape;
  Dims over;
  Device device;
  std::vector<const char*> ops;
  size_t ops_before_rows = 0;
};

/// Whether a pass made the instruction's kernel, so that it has not been compiled yet.
bool is_fused_expression(const Instruction& instruction);

}  // namespace reel::detail::capture
