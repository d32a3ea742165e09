#include "reel/compiler/expr/graph.h"

namespace reel::detail {
namespace {

Term cast_of(TermId value, DType dtype) {
  return {Op::cast, {value, no_term, no_term}, static_cast<int64_t>(dtype), math_dtype(dtype)};
}

}  // namespace

const char* name_of(Op op) {
  constexpr const char* names[] = {
#define REEL_NAME(name, arity, typing) #name,
      REEL_SCALAR_FUNCTIONS(REEL_NAME)
#undef REEL_NAME
          "where",
      "random_bits",
      "uniform_from",
      "index_in_range",
      "input",
      "constant",
      "cast",
      "detach",
      "sum_of",
      "prod_of",
      "max_of",
      "min_of",
      "argmax_of"};
  return names[static_cast<int>(op)];
}

Typing typing_of(Op op) {
  constexpr Typing typings[] = {
#define REEL_TYPING(name, arity, typing) Typing::typing,
      REEL_SCALAR_FUNCTIONS(REEL_TYPING)
#undef REEL_TYPING
  };
  return op < Op::where ? typings[static_cast<int>(op)] : Typing::special;
}

TermId Graph::add(const Term& term) {
  const auto [found, is_new] = known_.emplace(term, size());
  if (is_new) terms_.push_back(term);
  return found->second;
}

std::vector<TermId> Graph::splice(const Graph& other, const std::function<TermId(TermId, const Term&)>& substitute) {
  std::vector<TermId> renumbered;
  for (TermId id = 0; id < other.size(); ++id) {
    Term term = other[id];
    for (TermId& argument : term.arguments) {
      if (argument != no_term) argument = renumbered[argument];
    }
    const TermId replacement = substitute ? substitute(id, term) : no_term;
    renumbered.push_back(replacement != no_term ? replacement : add(term));
  }
  return renumbered;
}

std::vector<bool> Graph::reachable(std::span<const TermId> roots, const std::vector<bool>& stop) const {
  std::vector<bool> reached(terms_.size());
  for (const TermId root : roots) reached[root] = true;
  for (TermId id = size(); id-- > 0;) {
    if (!reached[id] || (!stop.empty() && stop[id])) continue;
    for (const TermId operand : terms_[id].operands()) reached[operand] = true;
  }
  return reached;
}

TermId Graph::add_rounded(TermId value, DType dtype) {
  return terms_[value].type == dtype ? value : add(cast_of(value, dtype));
}

TermId Graph::as_stored(TermId value, DType dtype) const {
  if (terms_[value].type == dtype) return value;
  const auto found = known_.find(cast_of(value, dtype));
  return found != known_.end() ? found->second : no_term;
}

Graph Graph::pruned(std::vector<size_t>& kept_inputs) const {
  const std::vector<bool> needed = reachable(outputs);
  Graph result;
  kept_inputs.clear();
  const std::vector<TermId> renumbered = result.splice(*this, [&](TermId id, const Term& term) {
    if (!needed[id]) return TermId{0};  // any number will do: nothing that is kept refers to it
    if (term.op != Op::input) return no_term;
    kept_inputs.push_back(term.detail);
    return result.add_input(kept_inputs.size() - 1, term.type);
  });
  for (const TermId output : outputs) result.outputs.push_back(renumbered[output]);
  return result;
}

}  // namespace reel::detail
