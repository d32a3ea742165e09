#include "reel/compiler/expr/graph.h"

#include <algorithm>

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

int arity_of(Op op) {
  constexpr int arities[] = {
#define REEL_ARITY(name, arity, typing) arity,
      REEL_SCALAR_FUNCTIONS(REEL_ARITY)
#undef REEL_ARITY
  };
  if (op < Op::where) return arities[static_cast<int>(op)];
  if (op == Op::where || op == Op::random_bits) return 3;
  if (op == Op::index_in_range || op == Op::argmax_of) return 2;
  return op == Op::input || op == Op::constant ? 0 : 1;
}

Typing typing_of(Op op) {
  constexpr Typing typings[] = {
#define REEL_TYPING(name, arity, typing) Typing::typing,
      REEL_SCALAR_FUNCTIONS(REEL_TYPING)
#undef REEL_TYPING
  };
  return op < Op::where ? typings[static_cast<int>(op)] : Typing::special;
}

size_t Graph::place_of(const Term& term) const {
  const int64_t words[] = {static_cast<int64_t>(term.op) << 8 | static_cast<int64_t>(term.type), term.arguments[0],
                           term.arguments[1], term.arguments[2], term.detail};
  size_t place = hash_of(words) * 0x9E3779B97F4A7C15U >> 32 & (table_.size() - 1);
  while (table_[place] != no_term && terms_[table_[place]] != term) place = (place + 1) & (table_.size() - 1);
  return place;
}

TermId Graph::add(const Term& term) {
  if (2 * terms_.size() >= table_.size()) {
    table_.assign(std::max<size_t>(32, 4 * table_.size()), no_term);
    for (TermId id = 0; id < size(); ++id) table_[place_of(terms_[id])] = id;
  }
  TermId& id = table_[place_of(term)];
  if (id == no_term) {
    id = size();
    terms_.push_back(term);
  }
  return id;
}

std::vector<TermId> Graph::splice(const Graph& other, const std::function<TermId(TermId, const Term&)>& substitute) {
  std::vector<TermId> renumbered;
  renumbered.reserve(other.terms_.size());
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
  return table_[place_of(cast_of(value, dtype))];
}

bool Graph::has_reduction() const {
  return std::ranges::any_of(terms_, [](const Term& term) { return is_reduction(term.op); });
}

int Graph::count_checks() const {
  if (std::ranges::count(terms_, Op::index_in_range, &Term::op) == 0) return 0;
  const std::vector<bool> needed = reachable(outputs);
  int count = 0;
  for (TermId id = 0; id < size(); ++id) count += needed[id] && terms_[id].op == Op::index_in_range ? 1 : 0;
  return count;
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
