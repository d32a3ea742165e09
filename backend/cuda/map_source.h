#pragma once

#include <string>

#include "reel/compiler/schedule/loop_nest.h"

namespace reel::detail::cuda {

/// How a loop nest is divided among threads. A thread takes `width` neighbours along one dimension at a time: a vector.
struct ThreadLayout {
  size_t vector_dim = 0;
  int width = 1;
  int lanes = 1;  ///< threads that share a row
  int threads = 256;
  int batch = 1;           ///< vectors of a row that a thread loads before it uses any
  bool holds_row = false;  ///< one batch covers the row, so it is loaded once for all loops
  int64_t groups = 1;      ///< rows, or vectors of rows
  int64_t row_vectors = 1;
  /// Above 0, each multiprocessor gets only so many blocks. Each does the work of several in turn, and prefetches for
  /// the next.
  int resident = 0;
  /// Inputs that several loops read, and that wait in shared memory in between, because the row is too long to hold.
  std::vector<TermId> parked{};
  /// By loop, if one input is parked: a term that takes its place from then on, or no_term. It is rounded to a half
  /// type, and the later loops need the input only through it.
  std::vector<TermId> successors{};

  [[nodiscard]] int64_t blocks() const { return (groups * lanes + threads - 1) / threads; }
};

/// The shared memory that one parked input takes.
int64_t parked_bytes(const LoopNest& nest, const ThreadLayout& mapping, TermId input);

/// A kernel whose one parameter is an array of words. Sizes and strides are among them, so that other shapes with the
/// same mapping share the kernel.
struct MapSource {
  /// A word that is set for each run: an address, or with the next word an Argument or the IndexGuard.
  struct Binding {
    size_t word;
    std::optional<Port> port;  ///< none for the guard
  };

  std::string text;
  std::vector<int64_t> words;
  std::vector<Binding> bindings;
  int64_t shared_bytes = 0;
};

/// Statements that define t0, t1 and so on as the terms of a graph without reductions or checks. `input(i)` spells the
/// value of input number i.
std::string scalar_source(const Graph& graph, const std::function<std::string(size_t)>& input);

/// The same for the terms that are wanted. `spelled(id)` gives the value of each input, and may give that of any other
/// term, or nothing. If `is_rough`, exponentials and erf are only as exact as a half type needs.
std::string terms_source(const Graph& graph, const std::vector<bool>& is_wanted, bool is_rough,
                         const std::function<std::string(TermId)>& spelled);

/// Whether the port's elements are rounded far more than rough exponentials err.
inline bool hides_rough_math(const Port& port) {
  return is_half(port.dtype) || is_float8(port.dtype) || port.is_packed;
}

/// Outputs that are column sums lie in [blocks, sums, row], and need a mapping that holds a row in several threads, and
/// limits its blocks.
MapSource write_map(const std::string& entry, const LoopNest& nest, const ThreadLayout& mapping);

}  // namespace reel::detail::cuda
