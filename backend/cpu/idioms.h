#pragma once

#include <initializer_list>

#include "reel/backend/cpu/chains.h"

// On 256-bit vectors, choosing a link takes longer than its arithmetic. So the short chains that models spend most time
// in are also compiled as plain loops, which give the same bits.
namespace reel::detail::cpu {

/// The kinds of a chain's links, and the places of their operands. It may use one slot of the stash.
struct Idiom {
  using Place = Link::Operand::Place;
  static constexpr int most_parts = 10;

  struct Part {
    Link::Kind kind;
    std::array<Place, 2> places{};

    friend bool operator==(const Part&, const Part&) = default;
  };

  constexpr Idiom(std::initializer_list<Part> all) {
    for (const Part& part : all) parts[length++] = part;
  }

  /// A shortcut stands for the links that it passes over, too.
  [[nodiscard]] bool matches(std::span<const Link> links) const {
    size_t next = 0;
    for (const Part& part : std::span(parts).first(length)) {
      if (next >= links.size()) return false;
      const Link& link = links[next];
      const bool loads = link.kind == Link::Kind::skip_without_nan && link.operands[0].number != no_value;
      if (loads || part != Part{link.kind, {link.operands[0].place, link.operands[1].place}}) return false;
      next += 1 + link.skipped;
    }
    return next == links.size();
  }

  std::array<Part, most_parts> parts{};
  size_t length = 0;
};

inline constexpr auto idioms = [] {
  using enum Link::Kind;
  using enum Link::Operand::Place;
  constexpr Idiom::Part shift{subtract, {uniform}};
  constexpr Idiom::Part scale{multiply, {uniform}};
  constexpr Idiom::Part raise{add, {uniform}};
  constexpr Idiom::Part set_aside{keep, {stash}};
  constexpr Idiom::Part guard{skip_without_nan};  // It must follow the first load.
  constexpr Idiom::Part total{add_to_total};
  constexpr Idiom::Part columns{add_to_columns};
  return std::to_array<Idiom>({
      // Sums and norms
      {{load}, columns},
      {{load}, {square}, total},
      {{load}, shift, total, {square}, total},
      {{load}, shift, scale, raise, {keep}},
      {{load}, shift, shift, scale, raise, {keep}},
      {{load, {uniform}}, {multiply}, set_aside, {load}, shift, shift, {multiply, {stash}}, {add}, {keep}},
      // Their gradients
      {{load}, shift, total, {multiply}, total},
      {{load}, total, {load}, shift, {multiply}, total},
      {{load}, {multiply}, {keep}, total, {load}, shift, {keep}, {multiply}, total},
      {{load}, columns, {load}, shift, shift, scale, {multiply}, columns},
      {{load}, scale, set_aside, {load}, scale, {subtract, {stash}}, shift, {keep}},
      {{load}, shift, scale, set_aside, {load}, scale, {subtract, {stash}}, shift, {keep}},
      // Softmax's gradient
      {{load}, guard, {keep}, {multiply}, total},
      {{load}, guard, {multiply}, columns},
      {{load}, shift, {multiply}, {keep}},
      {{load}, guard, set_aside, {load}, {subtract}, {multiply, {stash}}, {keep}},
      // Dropout, and the gradients of ReLU, sigmoid and tanh
      {{load_flags}, {choose, {uniform, uniform}}, {multiply}, {keep}},
      {{load}, {less_or_equal, {uniform}}, {choose, {uniform, block}}, {keep}},
      {{load, {uniform}}, {subtract}, {multiply}, {multiply}, {keep}},
      {{load}, {square}, {subtract_from, {uniform}}, {multiply}, {keep}},
  });
}();

template <Isa isa>
IdiomLoop idiom_loop(size_t number, DType type);

}  // namespace reel::detail::cpu
