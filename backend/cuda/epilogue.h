#pragma once

#include <optional>
#include <string>

#include "reel/backend/cuda/store_ports.kernel.h"
#include "reel/compiler/ir/node.h"

namespace reel::detail::cuda {

/// A node's store as a generated functor, for a kernel that sees its result as a matrix:
///
///   struct Epilogue {
///     struct Sides;  // what the store reads beside the result; a kernel loads it early
///     static void load(Sides&, const StorePorts&, int64_t row, int column);
///     static void store(const Results&, const Sides&, const StorePorts&, int64_t row, int column);
///   };
///
/// Each call covers `width` columns. `Results` is any type with the bytes of that many elements of the result.
class Epilogue {
 public:
  /// The columns are dimension `column_dim` of operand `result`, and the rows are all others. Without a store, the
  /// result is only written. Nothing if a port cannot be moved in aligned vectors, or the store is too large.
  static std::optional<Epilogue> of(const Node& node, size_t result, size_t column_dim, int width);

  [[nodiscard]] std::string definition() const;
  /// For a lowered node.
  [[nodiscard]] StorePorts bind(const Run& run) const;

 private:
  struct Walk {
    int64_t row_stride;
    int64_t column_stride;
  };

  Epilogue(Region region, int width) : region_(std::move(region)), width_(width) {}
  /// The inputs, and then the outputs.
  [[nodiscard]] const Port& port(size_t i) const;
  [[nodiscard]] bool is_side(size_t i) const;
  [[nodiscard]] std::string pack_type(size_t i) const;
  [[nodiscard]] std::string move(size_t i, std::string_view pack, std::string_view verb) const;
  [[nodiscard]] std::string input_value(size_t i) const;

  Region region_;
  int width_;
  std::vector<Walk> walks_;
};

}  // namespace reel::detail::cuda
