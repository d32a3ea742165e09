#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "reel/backend/cpu/blocks.h"
#include "reel/backend/cpu/lookahead.h"

// A chain takes a strip of vectors through many steps in registers, where the interpreter's other instructions
// each make a pass over a tile. Each step is rounded, as if it were on its own.
namespace reel::detail::cpu {

inline constexpr int no_value = -1;
inline constexpr int64_t most_strip_elements = 256;
/// A chain can put this many strips aside for its own later links, which spares them a block.
inline constexpr int stash_slots = 8;

/// The accumulator of a sum, with room for what a chain carries from strip to strip.
struct RowSum {
  double total;
  alignas(64) std::byte partials[4 * 64];
};

struct Link;

/// Runs a chain that is one of idioms.h, four vectors at a time. It stops before any that its guard does not
/// pass, and returns how many elements it has done.
using IdiomLoop = int64_t (*)(const Link* links, std::byte* const* values, int64_t count, Lookahead* lookahead);

/// One step. It works on the *running value*: reals, or flags that say whether a condition holds.
struct Link {
  enum class Kind : uint8_t {
    load,
    load_flags,
    keep,  ///< writes the running value to the operand
    keep_flags,

    negate,
    magnitude,
    signum,
    square,
    root,
    inverse_root,
    rectify,
    exponential,
    logistic,
    error_function,
    call,  ///< any other function of one real

    add,
    subtract,
    subtract_from,
    multiply,
    divide,
    divide_into,
    maximum,
    minimum,

    is_nan,
    equal,
    unequal,
    less,
    less_or_equal,
    greater,
    greater_or_equal,
    invert,
    both,
    either,
    choose,  ///< the first operand where the running value holds, else the second
    /// If the running value has no NaN, this loads its operand, if any, and passes over the next `skipped` links.
    skip_without_nan,

    // These leave the running value as it is.
    add_to_total,    ///< adds all its elements to a RowSum
    add_to_columns,  ///< adds each element to the operand's
  };

  struct Operand {
    enum class Place : uint8_t {
      block,
      uniform,
      stash,
      periodic,  ///< a block that repeats itself, so that only its start need be in the cache
    };

    Place place = Place::block;
    int number = no_value;  ///< among the `values`, or the slot of the stash

    friend bool operator==(const Operand&, const Operand&) = default;
  };

  Kind kind;
  std::array<Operand, 2> operands{};
  int skipped = 0;
  BlockFunction function = nullptr;
  IdiomLoop idiom = nullptr;  ///< of the chain that starts here
  int period = 0;             ///< of that chain's periodic operands: no less than a strip
  bool fetches = true;
};

/// If there is a `lookahead`, it takes a step on a full strip before each link that `fetches`.
using ChainFunction = void (*)(std::span<const Link> links, std::byte* const* values, int64_t count,
                               Lookahead* lookahead);

/// For float32 or float64. A chain that `is_single` always has one element.
template <Isa isa>
ChainFunction chain_function(DType type, bool is_single);

/// In float32.
template <Isa isa>
int64_t longest_strip_elements();

}  // namespace reel::detail::cpu
