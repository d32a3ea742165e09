#include "reel/backend/cpu/idioms.h"

#include "reel/backend/cpu/row_sum.h"

namespace reel::detail::cpu {
namespace {

using Kind = Link::Kind;
using Place = Idiom::Place;

constexpr int vectors = 4;

/// One link of an idiom, with what it holds from the first element to the last.
template <class T, Idiom::Part part>
class Step {
 public:
  using V = Vector<T>;
  static constexpr int64_t width = lanes<T>;

  [[gnu::always_inline]] Step(const Link& link, std::byte* const* values) {
    REEL_UNROLLED
    for (int i = 0; i < (part.kind == Kind::choose ? 2 : 1); ++i) {
      if (part.places[i] != Place::stash && link.operands[i].number != no_value)
        blocks_[i] = reinterpret_cast<T*>(values[link.operands[i].number]);
      if (part.places[i] == Place::uniform) uniforms_[i] = splat(*blocks_[i]);
    }
  }

  /// For vector `v` of the four that start at element `first`.
  [[gnu::always_inline]] void follow(V& running, V& stash, int64_t first, int v) {
    const int64_t at = first + v * width;
    const auto operand = [&](int i = 0) __attribute__((always_inline)) {
      return part.places[i] == Place::block ? load(blocks_[i] + at)
                                            : (part.places[i] == Place::stash ? stash : uniforms_[i]);
    };
    constexpr Kind kind = part.kind;
    if constexpr (kind == Kind::load) {
      running = operand();
    } else if constexpr (kind == Kind::load_flags) {
      const auto flags = read_lanes<Vector<int32_t, width>>(reinterpret_cast<const int32_t*>(blocks_[0]) + at, width);
      running = std::bit_cast<V>(__builtin_convertvector(flags, Mask<V>));
    } else if constexpr (kind == Kind::keep && part.places[0] == Place::stash) {
      stash = running;
    } else if constexpr (kind == Kind::keep) {
      store(blocks_[0] + at, running);
    } else if constexpr (kind == Kind::add) {
      running += operand();
    } else if constexpr (kind == Kind::subtract) {
      running -= operand();
    } else if constexpr (kind == Kind::subtract_from) {
      running = operand() - running;
    } else if constexpr (kind == Kind::multiply) {
      running = rounded_product(running, operand());
    } else if constexpr (kind == Kind::square) {
      running = rounded_product(running, running);
    } else if constexpr (kind == Kind::less_or_equal) {
      running = std::bit_cast<V>(running <= operand());
    } else if constexpr (kind == Kind::choose) {
      const V chosen = operand(0);
      const V otherwise = operand(1);
      running = std::bit_cast<Mask<V>>(running) != 0 ? chosen : otherwise;
    } else if constexpr (kind == Kind::add_to_total) {
      partials_[v] += running;
    } else if constexpr (kind == Kind::add_to_columns) {
      store(blocks_[0] + at, operand() + running);
    } else {
      static_assert(kind == Kind::skip_without_nan, "an idiom has a kind of link that is missing here");
    }
  }

  /// Infinities of both signs may give a false alarm.
  [[nodiscard, gnu::always_inline]] bool may_load_nan(int64_t first) const {
    const T* next = blocks_[0] + first;
    const V sum = (load(next) + load(next + width)) + (load(next + 2 * width) + load(next + 3 * width));
    return any(sum != sum);  // NOLINT(misc-redundant-expression)
  }

  [[gnu::always_inline]] void finish(bool has_tile_ended) const {
    if constexpr (part.kind == Kind::add_to_total)
      leave_partials(*reinterpret_cast<RowSum*>(blocks_[0]), partials_, has_tile_ended);
  }

 private:
  T* blocks_[2] = {};
  V uniforms_[2] = {};
  V partials_[vectors] = {};
};

template <bool is_guarded, class First, class... Others>
[[gnu::always_inline]] inline int64_t run_steps(int64_t count, Lookahead* lookahead, First first, Others... others) {
  constexpr int64_t width = First::width;
  Lookahead::Range fetching = lookahead != nullptr ? lookahead->pause() : Lookahead::Range{};
  int64_t done = 0;
  for (; done + vectors * width <= count && !(is_guarded && first.may_load_nan(done)); done += vectors * width) {
    if (fetching.begin < fetching.end) lookahead->step(fetching);
    REEL_UNROLLED
    for (int v = 0; v < vectors; ++v) {
      typename First::V running{};
      typename First::V stash{};
      first.follow(running, stash, done, v);
      (others.follow(running, stash, done, v), ...);
    }
  }
  if (lookahead != nullptr) lookahead->resume(fetching);
  (others.finish(done == count), ...);
  return done;
}

template <class T, size_t number>
int64_t run_idiom(const Link* links, std::byte* const* values, int64_t count, Lookahead* lookahead) {
  constexpr bool is_guarded = idioms[number].parts[1].kind == Kind::skip_without_nan;
  const int skipped = is_guarded ? links[1].skipped : 0;
  return [&]<size_t... i>(std::index_sequence<i...> /*parts*/) {
    return run_steps<is_guarded>(count, lookahead,
                                 Step<T, idioms[number].parts[i]>(links[i > 1 ? i + skipped : i], values)...);
  }(std::make_index_sequence<idioms[number].length>());
}

}  // namespace

template <Isa isa>
IdiomLoop idiom_loop(size_t number, DType type) {
  return [=]<size_t... all>(std::index_sequence<all...> /*idioms*/) {
    return std::array<IdiomLoop, idioms.size()>{
        (type == float32 ? run_idiom<float, all> : run_idiom<double, all>)...}[number];
  }(std::make_index_sequence<idioms.size()>());
}

template IdiomLoop idiom_loop<this_isa>(size_t, DType);

}  // namespace reel::detail::cpu
