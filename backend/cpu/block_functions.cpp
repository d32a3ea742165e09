#include <cmath>

// glibc has vector forms of these in libmvec, but declares them only under -ffast-math. They handle NaN and infinity.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#if __GLIBC_PREREQ(2, 35)
#define REEL_HAS_VECTOR_FORM(name) extern "C" __attribute__((simd("notinbranch"))) float name(float) noexcept;
REEL_HAS_VECTOR_FORM(expf)
REEL_HAS_VECTOR_FORM(logf)
REEL_HAS_VECTOR_FORM(log1pf)
REEL_HAS_VECTOR_FORM(tanhf)
REEL_HAS_VECTOR_FORM(erff)
REEL_HAS_VECTOR_FORM(sinf)
REEL_HAS_VECTOR_FORM(cosf)
#endif
#endif

#include "reel/backend/cpu/blocks.h"
#include "reel/backend/cpu/parallel.h"
#include "reel/backend/portable/math.kernel.h"
#include "reel/tensor/dispatch.h"

namespace reel::detail::cpu {
namespace {

template <class T>
T get(const void* block, int64_t i) {
  return static_cast<T>(static_cast<const BlockElement<T>*>(block)[i]);
}

template <class Function, class... Operands>
REEL_VECTORIZED void map(void* __restrict result, const void* a, [[maybe_unused]] const void* b,
                         [[maybe_unused]] const void* c, int64_t count) {
  using Types = std::tuple<Operands...>;
  auto* out = static_cast<BlockElement<decltype(Function()(Operands()...))>*>(result);
  for (int64_t i = 0; i < count; ++i) {
    const auto first = get<std::tuple_element_t<0, Types>>(a, i);
    if constexpr (sizeof...(Operands) == 1) {
      out[i] = Function()(first);
    } else if constexpr (sizeof...(Operands) == 2) {
      out[i] = Function()(first, get<std::tuple_element_t<1, Types>>(b, i));
    } else {
      out[i] = Function()(first, get<std::tuple_element_t<1, Types>>(b, i), get<std::tuple_element_t<2, Types>>(c, i));
    }
  }
}

template <int Arity, Typing typing, class Function>
BlockFunction mapped(DType operand_type) {
  return dispatch_math(operand_type, []<class T>() -> BlockFunction {
    constexpr bool accepted = typing == Typing::real      ? is_real_type<T>
                              : typing == Typing::logical ? same_type<T, bool>
                              : typing == Typing::integer ? same_type<T, int64_t>
                                                          : !same_type<T, bool>;
    if constexpr (!accepted) {
      return nullptr;
    } else if constexpr (Arity == 1) {
      return map<Function, T>;
    } else {
      return map<Function, T, T>;
    }
  });
}

#define REEL_FUNCTION_OBJECT(name, arity, typing) \
  struct Call_##name {                            \
    template <class... T>                         \
    auto operator()(T... operands) const {        \
      return math::name(operands...);             \
    }                                             \
  };
REEL_SCALAR_FUNCTIONS(REEL_FUNCTION_OBJECT)
REEL_FUNCTION_OBJECT(where, 3, special)
REEL_FUNCTION_OBJECT(uniform_from, 1, special)
#undef REEL_FUNCTION_OBJECT

template <class Stored>
struct Cast {
  using Result = std::conditional_t<is_real_type<Stored> || same_type<Stored, bool>, Math<Stored>, int64_t>;

  template <class T>
  Result operator()(T value) const {
    return convert<Result>(convert<Stored>(value));
  }
};

/// Four neighbours share one Philox block, so the last one is kept.
void random_bits(void* result, const void* seeds, const void* offsets, const void* indices, int64_t count) {
  std::array<int64_t, 3> last{};
  PhiloxBlock block{};
  for (int64_t i = 0; i < count; ++i) {
    const auto index = get<int64_t>(indices, i);
    const std::array address{get<int64_t>(seeds, i), get<int64_t>(offsets, i), index >> 2};
    if (i == 0 || address[2] != last[2] || address[1] != last[1] || address[0] != last[0])
      block = philox(address[0], address[1], address[2]);
    last = address;
    static_cast<int64_t*>(result)[i] = block[index & 3];
  }
}

void index_in_range(void* result, const void* indices, const void* sizes, const void* guard, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    static_cast<bool*>(result)[i] =
        static_cast<const IndexGuard*>(guard)->admits(get<int64_t>(indices, i), get<int64_t>(sizes, i));
  }
}

}  // namespace

BlockFunction block_function(const Graph& graph, TermId id) {
  const Term& term = graph[id];
  const DType operand_type = graph[term.arguments[0]].type;
  switch (term.op) {
#define REEL_CASE(name, arity, typing) \
  case Op::name:                       \
    return mapped<arity, Typing::typing, Call_##name>(operand_type);
    REEL_SCALAR_FUNCTIONS(REEL_CASE)
#undef REEL_CASE
    case Op::where:
      return dispatch_math(term.type, []<class T>() -> BlockFunction { return map<Call_where, bool, T, T>; });
    case Op::random_bits:
      return random_bits;
    case Op::uniform_from:
      return map<Call_uniform_from, int64_t>;
    case Op::index_in_range:
      return index_in_range;
    default:
      return dispatch_all(static_cast<DType>(term.detail), [&]<class Stored>() {
        return dispatch_math(operand_type, []<class T>() -> BlockFunction { return map<Cast<Stored>, T>; });
      });
  }
}

}  // namespace reel::detail::cpu
