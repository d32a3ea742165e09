#include "reel/backend/cpu/chains.h"

#include "reel/backend/cpu/row_sum.h"
#include "reel/backend/cpu/simd_math.h"

namespace reel::detail::cpu {
namespace {

using Place = Link::Operand::Place;

/// Choosing a link takes as long as a dozen 256-bit operations, so those strips have all the registers that they can.
constexpr int longest_strip = vector_bytes == 32 ? 12 : vector_registers / 2;
static_assert(longest_strip * lanes<float> <= most_strip_elements);

/// How a strip meets memory.
enum class Span : uint8_t {
  whole,    ///< all its vectors are full
  partial,  ///< it is one vector, which may not be
  single,   ///< it is one number. Unlike a masked store, a plain one can be read back at once
};

/// Takes `vectors` vectors at a time through all links. A flag that is set has all the bits of its lane, but
/// is 1 in a block.
template <class T, int vectors, Span span>
class Strip {
 public:
  /// Goes on from element `start` as long as a strip fits before `end`, and returns how far it got.
  [[gnu::noinline]] static int64_t run(std::span<const Link> links, std::byte* const* values, int64_t start,
                                       int64_t end, Lookahead* lookahead = nullptr) {
    V stash[stash_slots * vectors];
    V strip[vectors] = {};
    constexpr int64_t length = vectors * lanes<T>;
    Lookahead::Range fetching = lookahead != nullptr ? lookahead->pause() : Lookahead::Range{};
    const int64_t period = links[0].period;
    int64_t phase = period > 0 ? start % period : 0;
    for (; start + (span == Span::whole ? length : 1) <= end; start += length) {
      const Strip here{values, stash, start, phase, end - start};
      phase += phase + length < period ? length : length - period;
      for (auto link = links.begin(); link != links.end(); ++link) {
        if (vectors == longest_strip && link->fetches && fetching.begin < fetching.end) lookahead->step(fetching);
        here.follow(link, strip);
      }
    }
    if (lookahead != nullptr) lookahead->resume(fetching);
    return start;
  }

 private:
  using V = Vector<T>;
  using Flags = Mask<V>;
  using Flag = int32_t;  ///< in a block

  Strip(std::byte* const* values, V* stash, int64_t start, int64_t phase, int64_t left)
      : values_(values),
        stash_(stash),
        start_(start),
        phase_(phase),
        left_(left),
        count_(span == Span::whole ? lanes<T> : std::min<int64_t>(left, lanes<T>)) {}

  template <class Body>
  [[gnu::always_inline]] static void each(const Body& body) {
    REEL_UNROLLED
    for (int v = 0; v < vectors; ++v) body(v);
  }

  [[gnu::always_inline]] static Flags flags_in(V x) { return std::bit_cast<Flags>(x); }
  [[gnu::always_inline]] static V holding(Flags flags) { return std::bit_cast<V>(flags); }

  /// Of this strip's first element.
  template <class E>
  [[nodiscard, gnu::always_inline]] E* address(Link::Operand operand) const {
    return operand.place == Place::stash
               ? reinterpret_cast<E*>(stash_ + operand.number * vectors)
               : reinterpret_cast<E*>(values_[operand.number]) + (operand.place == Place::periodic ? phase_ : start_);
  }

  template <class E>
  [[gnu::always_inline]] static V broadcast(const void* source) {
    E element;
    std::memcpy(&element, source, sizeof(E));
    if constexpr (same_type<E, Flag>) {
      return holding(Flags{} - element);
    } else {
      return splat(element);
    }
  }

  /// Calls `body` with a function that gives the operand's vectors by number.
  template <class E, class Body>
  [[gnu::always_inline]] void read(Link::Operand operand, const Body& body) const {
    if constexpr (same_type<E, Flag>) {
      if (operand.place == Place::stash) return read<T>(operand, body);
    }
    if (span == Span::single || operand.place == Place::uniform) {
      const V all = broadcast<E>(span == Span::single ? address<std::byte>(operand) : values_[operand.number]);
      return body([=](int /*v*/) REEL_INLINED { return all; });
    }
    body([source = address<const E>(operand), count = count_](int v) REEL_INLINED {
      const auto elements = read_lanes<Vector<E, lanes<T>>>(source + v * lanes<T>, count);
      if constexpr (same_type<E, Flag>) {
        return holding(-__builtin_convertvector(elements, Flags));
      } else {
        return elements;
      }
    });
  }

  template <class E>
  [[gnu::always_inline]] void write(E* target, Vector<E, lanes<T>> elements) const {
    if constexpr (span == Span::single) {
      const E element = elements[0];
      std::memcpy(target, &element, sizeof(E));
    } else {
      write_lanes(target, elements, count_);
    }
  }

  /// Infinities of both signs may give a false alarm.
  [[gnu::always_inline]] static bool may_hold_nan(const V (&strip)[vectors]) {
#if REEL_VECTOR_BYTES == 64
    if constexpr (same_type<T, float> && vectors % 2 == 0) {
      __mmask16 found = 0;  // One comparison tests two vectors.
      each([&](int v) REEL_INLINED {
        if (v % 2 == 0) found = _kor_mask16(found, _mm512_cmp_ps_mask(strip[v], strip[v + 1], _CMP_UNORD_Q));
      });
      return found != 0;
    }
#endif
    V sums[4] = {};
    each([&](int v) REEL_INLINED { sums[v % 4] = v < 4 ? strip[v] : sums[v % 4] + strip[v]; });
    return std::isnan(sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3])));
  }

  /// In the order of a fold of the whole tile, so that fusing a sum does not change it.
  [[gnu::always_inline]] void add_to(RowSum& sum, const V (&strip)[vectors]) const {
    if constexpr (span == Span::single) {
      sum.total += strip[0][0];
      return;
    }
    V partials[4] = {};
    const T* const carried = reinterpret_cast<const T*>(sum.partials);
    if (start_ > 0) {
      REEL_UNROLLED
      for (int part = 0; part < 4; ++part) partials[part] = cpu::load(carried + part * lanes<T>);
    }
    each([&](int v) REEL_INLINED {
      partials[v % 4] += span == Span::whole ? strip[v] : (lane_numbers<V>() < static_cast<T>(left_) ? strip[v] : V{});
    });
    leave_partials(sum, partials, left_ <= vectors * lanes<T>);
  }

  /// For a function that needs more registers than a long strip leaves. The strip waits in memory.
  template <class Function>
  [[gnu::always_inline]] static void change_in_fours(V (&strip)[vectors], const Function& function) {
    if constexpr (vectors <= vector_registers / 2) {
      each([&](int v) REEL_INLINED { strip[v] = function(strip[v]); });
    } else {
      V parked[vectors];
      each([&](int v) REEL_INLINED { parked[v] = strip[v]; });
#pragma GCC unroll 1
      for (int first = 0; first < vectors; first += 4) {
        REEL_UNROLLED
        for (int v = 0; v < 4; ++v) parked[first + v] = function(parked[first + v]);
      }
      each([&](int v) REEL_INLINED { strip[v] = parked[v]; });
    }
  }

  [[gnu::always_inline]] void follow(std::span<const Link>::iterator& next, V (&strip)[vectors]) const {
    const Link& link = *next;
    const Link::Operand operand = link.operands[0];
    const auto change = [&](auto function)
                            REEL_INLINED { each([&](int v) REEL_INLINED { strip[v] = function(strip[v]); }); };
    const auto join_as = [&]<class E>(E /*element*/, auto function) REEL_INLINED {
      read<E>(operand, [&](auto other) REEL_INLINED {
        each([&](int v) REEL_INLINED { strip[v] = function(strip[v], other(v)); });
      });
    };
    const auto join = [&](auto function) REEL_INLINED { join_as(T{}, function); };
    switch (link.kind) {
      using enum Link::Kind;
      case skip_without_nan:
        if (may_hold_nan(strip)) return;
        next += link.skipped;
        if (operand.number == no_value) return;
        [[fallthrough]];
      case load:
        return join([](V /*a*/, V b) { return b; });
      case load_flags:
        return join_as(Flag{}, [](V /*a*/, V b) { return b; });
      case keep:
        return each([&, target = address<T>(operand)](int v) REEL_INLINED { write(target + v * lanes<T>, strip[v]); });
      case keep_flags:
        return each([&, target = address<Flag>(operand)](int v) REEL_INLINED {
          write(target + v * lanes<T>, __builtin_convertvector(-flags_in(strip[v]), Vector<Flag, lanes<T>>));
        });
      case negate:
        return change([](V a) { return -a; });
      case magnitude:
        return change([](V a) { return cpu::magnitude(a); });
      case signum:
        return change([](V a) { return (a > 0 ? V{} + 1 : V{}) - (a < 0 ? V{} + 1 : V{}); });
      case square:
        return change([](V a) { return a * a; });
      case root:
        return change([](V a) { return sqrt(a); });
      case inverse_root:
        return change([](V a) { return 1 / sqrt(a); });
      case rectify:
        return change([](V a) { return a < 0 ? V{} : a; });
      case exponential:
        return change_in_fours(strip, [](V a) REEL_INLINED { return exp(a); });
      case logistic:
        return change([](V a) REEL_INLINED { return sigmoid(a); });
      case error_function:
        return change_in_fours(strip, [](V a) REEL_INLINED { return erf(a); });
      case call: {
        V passed[vectors];
        each([&](int v) REEL_INLINED { passed[v] = strip[v]; });
        link.function(passed, passed, nullptr, nullptr, vectors * count_, 0);
        return each([&](int v) REEL_INLINED { strip[v] = passed[v]; });
      }
      case add:
        return join([](V a, V b) { return a + b; });
      case subtract:
        return join([](V a, V b) { return a - b; });
      case subtract_from:
        return join([](V a, V b) { return b - a; });
      case multiply:
        return join([](V a, V b) { return a * b; });
      case divide:
        return join([](V a, V b) { return a / b; });
      case divide_into:
        return join([](V a, V b) { return b / a; });
      case maximum:
        return join([](V a, V b) { return cpu::maximum(a, b); });
      case minimum:
        return join([](V a, V b) { return cpu::minimum(a, b); });
      case is_nan:
        return change([](V a) { return holding(a != a); });  // NOLINT(misc-redundant-expression)
      case equal:
        return join([](V a, V b) { return holding(a == b); });
      case unequal:
        return join([](V a, V b) { return holding(a != b); });
      case less:
        return join([](V a, V b) { return holding(a < b); });
      case less_or_equal:
        return join([](V a, V b) { return holding(a <= b); });
      case greater:
        return join([](V a, V b) { return holding(a > b); });
      case greater_or_equal:
        return join([](V a, V b) { return holding(a >= b); });
      case invert:
        return change([](V a) { return holding(~flags_in(a)); });
      case both:
        return join_as(Flag{}, [](V a, V b) { return holding(flags_in(a) & flags_in(b)); });
      case either:
        return join_as(Flag{}, [](V a, V b) { return holding(flags_in(a) | flags_in(b)); });
      case choose:
        return read<T>(operand, [&](auto first) REEL_INLINED {
          read<T>(link.operands[1], [&](auto second) REEL_INLINED {
            each([&](int v) REEL_INLINED {
              const Flags mask = flags_in(strip[v]);
              strip[v] = holding((flags_in(first(v)) & mask) | (flags_in(second(v)) & ~mask));
            });
          });
        });
      case add_to_total:
        return add_to(*reinterpret_cast<RowSum*>(values_[operand.number]), strip);
      case add_to_columns:
        return each([&, sums = address<T>(operand)](int v) REEL_INLINED {
          write(sums + v * lanes<T>, cpu::load(sums + v * lanes<T>, count_) + strip[v]);
        });
    }
    __builtin_unreachable();
  }

  std::byte* const* values_;
  V* stash_;
  int64_t start_;
  int64_t phase_;  ///< the same place within the period
  int64_t left_;   ///< the elements from there to the end of the tile
  int64_t count_;  ///< those in each vector
};

template <class T>
void run_chain(std::span<const Link> links, std::byte* const* values, int64_t count, Lookahead* lookahead) {
  const IdiomLoop idiom = count >= 4 * lanes<T> ? links[0].idiom : nullptr;
  int64_t done = idiom != nullptr ? idiom(links.data(), values, count, lookahead) : 0;
  if (count - done >= longest_strip * lanes<T>)
    done = Strip<T, longest_strip, Span::whole>::run(links, values, done, count, lookahead);
  if (count - done >= 4 * lanes<T>) done = Strip<T, 4, Span::whole>::run(links, values, done, count);
  if (done < count) Strip<T, 1, Span::partial>::run(links, values, done, count);
}

template <class T>
void run_single(std::span<const Link> links, std::byte* const* values, int64_t /*count*/, Lookahead* /*lookahead*/) {
  Strip<T, 1, Span::single>::run(links, values, 0, 1);
}

}  // namespace

template <Isa isa>
ChainFunction chain_function(DType type, bool is_single) {
  if (is_single) return type == float32 ? run_single<float> : run_single<double>;
  return type == float32 ? run_chain<float> : run_chain<double>;
}

template <Isa isa>
int64_t longest_strip_elements() {
  return int64_t{longest_strip} * lanes<float>;
}

template ChainFunction chain_function<this_isa>(DType, bool);
template int64_t longest_strip_elements<this_isa>();

}  // namespace reel::detail::cpu
