#pragma once

#include <string>
#include <utility>
#include <vector>

#include "reel/tensor/tensor.h"

// Seeing the part of the tape that a backward pass from `outputs` would walk.
namespace reel::autograd {

struct TapeOptions {
  /// Labels for tensors on the tape, such as a module's named_parameters().
  std::vector<std::pair<std::string, Tensor>> names{};
};

/// A line for each op, in the order of recording, with its shapes and the bytes that it saved; then the totals.
[[nodiscard]] std::string tape_to_string(const TensorList& outputs, const TapeOptions& options = {});

/// The same as a Graphviz graph.
[[nodiscard]] std::string tape_to_dot(const TensorList& outputs, const TapeOptions& options = {});

/// Writes that graph to a file, for `dot -Tsvg`.
void save_tape(const TensorList& outputs, const std::string& path, const TapeOptions& options = {});

}  // namespace reel::autograd
