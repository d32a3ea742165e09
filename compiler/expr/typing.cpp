#include <algorithm>

#include "reel/compiler/expr/graph.h"

namespace reel::detail {
namespace {

class Typer {
 public:
  Typer(const Graph& source, DType real_type) : source_(source), real_type_(real_type) {}

  Graph run(std::span<const DType> stored, std::span<const DType> wanted) {
    for (TermId id = 0; id < source_.size(); ++id) {
      const Term& term = source_[id];
      typed_ids_.push_back(
          term.op == Op::input
              ? graph_.add_rounded(graph_.add_input(term.detail, math_dtype(stored[term.detail])), wanted[term.detail])
              : typed_term(term));
    }
    for (const TermId output : source_.outputs) graph_.outputs.push_back(typed_ids_[output]);
    return std::move(graph_);
  }

 private:
  TermId constant(Scalar value, DType type) {
    const int64_t bits = is_floating_point(type) ? std::bit_cast<int64_t>(value.to<double>())
                         : type == bool_         ? int64_t{value.to<bool>()}
                                                 : value.to<int64_t>();
    return graph_.add({.op = Op::constant, .detail = bits, .type = type});
  }

  /// A literal is made anew in each type, so that it keeps all its digits.
  TermId operand_as(TermId original, DType type) {
    const Term& term = source_[original];
    return term.op == Op::constant ? constant(term.value(), type) : graph_.add_rounded(typed_ids_[original], type);
  }

  /// The widest type of `operands` and `least`. A literal counts only by its kind: bool, integer or real.
  DType common_type(std::span<const TermId> operands, DType least) {
    DType type = bool_;
    for (const TermId operand : operands) {
      const bool is_literal = source_[operand].op == Op::constant;
      DType& widened = is_literal ? least : type;
      widened = promote_types(widened, graph_[typed_ids_[operand]].type);
    }
    return is_floating_point(type) ? type : promote_types(type, least);
  }

  TermId with_operands(const Term& term, std::array<DType, 3> types, DType result) {
    Term made{.op = term.op, .type = result};
    for (size_t i = 0; i < term.operands().size(); ++i) made.arguments[i] = operand_as(term.arguments[i], types[i]);
    return graph_.add(made);
  }

  TermId typed_special(const Term& term) {
    const std::span<const TermId> operands = term.operands();
    switch (term.op) {
      case Op::constant:
        return constant(term.value(), term.type == float64 ? real_type_ : term.type);
      case Op::cast: {
        const auto dtype = static_cast<DType>(term.detail);
        const bool is_literal = source_[operands[0]].op == Op::constant;
        return graph_.add_rounded(is_literal ? operand_as(operands[0], math_dtype(dtype)) : typed_ids_[operands[0]],
                                  dtype);
      }
      case Op::detach:
        return typed_ids_[operands[0]];
      case Op::where: {
        const DType type = common_type(operands.subspan(1), bool_);
        return with_operands(term, {bool_, type, type}, type);
      }
      case Op::random_bits:
        return with_operands(term, {int64, int64, int64}, int64);
      case Op::uniform_from:
        return with_operands(term, {int64}, float32);
      case Op::index_in_range:
        return with_operands(term, {int64, int64}, bool_);
      default: {  // a reduction
        const DType type = common_type(operands.first(1), int64);
        return with_operands(term, {type, int64}, term.op == Op::argmax_of ? int64 : type);
      }
    }
  }

  TermId typed_term(const Term& term) {
    const Typing typing = typing_of(term.op);
    if (typing == Typing::special) return typed_special(term);
    const bool rounds = term.op >= Op::floor && term.op <= Op::rint;
    DType type = common_type(term.operands(), typing == Typing::real && !rounds ? real_type_ : int64);
    if (rounds && type == int64) return typed_ids_[term.arguments[0]];
    if (typing == Typing::logical) type = bool_;
    if (typing == Typing::integer) type = int64;
    return with_operands(term, {type, type}, typing == Typing::compare ? bool_ : type);
  }

  const Graph& source_;
  DType real_type_;
  Graph graph_;
  std::vector<TermId> typed_ids_;
};

}  // namespace

std::optional<DType> result_type(const Graph& graph, const Term& term) {
  SmallVector<DType, 3> types;
  for (const TermId operand : term.operands()) types.push_back(graph[operand].type);
  if (std::ssize(types) != arity_of(term.op)) return {};
  if (types.empty()) return term.type;

  const auto when = [](bool fits, DType type) { return fits ? std::optional(type) : std::nullopt; };
  const DType first = types[0];
  const bool are_alike = std::ranges::count(types, first) == std::ssize(types);
  switch (term.op) {
    case Op::cast:
      return math_dtype(static_cast<DType>(term.detail));
    case Op::detach:
      return {};
    case Op::where:
      return when(first == bool_ && types[1] == types[2], types[1]);
    case Op::random_bits:
      return when(are_alike && first == int64, int64);
    case Op::uniform_from:
      return when(first == int64, float32);
    case Op::index_in_range:
      return when(are_alike && first == int64, bool_);
    case Op::argmax_of:
      return when(first != bool_ && types[1] == int64, int64);
    default:
      break;
  }
  switch (typing_of(term.op)) {
    case Typing::real:
      return when(are_alike && is_floating_point(first), first);
    case Typing::compare:
      return when(are_alike && first != bool_, bool_);
    case Typing::logical:
      return when(are_alike && first == bool_, bool_);
    case Typing::integer:
      return when(are_alike && first == int64, int64);
    default:
      return when(are_alike && first != bool_, first);
  }
}

Graph typed(const Graph& graph, std::span<const DType> stored, std::span<const DType> wanted, DType real_type) {
  return Typer(graph, real_type).run(stored, wanted);
}

}  // namespace reel::detail
