#include "reel/tensor/expression/graph.h"

namespace reel::detail {
namespace {

Term cast_of(NodeId value, DType dtype) {
  return {Op::cast, {value, no_node, no_node}, static_cast<int64_t>(dtype), math_dtype(dtype)};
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

NodeId Graph::add(const Term& term) {
  const auto [found, is_new] = known_.emplace(term, size());
  if (is_new) terms_.push_back(term);
  return found->second;
}

std::vector<NodeId> Graph::splice(const Graph& other, const std::function<NodeId(NodeId, const Term&)>& substitute) {
  std::vector<NodeId> renumbered;
  for (NodeId id = 0; id < other.size(); ++id) {
    Term term = other[id];
    for (NodeId& argument : term.arguments) {
      if (argument != no_node) argument = renumbered[argument];
    }
    const NodeId replacement = substitute ? substitute(id, term) : no_node;
    renumbered.push_back(replacement != no_node ? replacement : add(term));
  }
  return renumbered;
}

std::vector<bool> Graph::reachable(std::span<const NodeId> roots, const std::vector<bool>& stop) const {
  std::vector<bool> reached(terms_.size());
  for (const NodeId root : roots) reached[root] = true;
  for (NodeId id = size(); id-- > 0;) {
    if (!reached[id] || (!stop.empty() && stop[id])) continue;
    for (const NodeId operand : terms_[id].operands()) reached[operand] = true;
  }
  return reached;
}

NodeId Graph::add_rounded(NodeId value, DType dtype) {
  return terms_[value].type == dtype ? value : add(cast_of(value, dtype));
}

NodeId Graph::as_stored(NodeId value, DType dtype) const {
  if (terms_[value].type == dtype) return value;
  const auto found = known_.find(cast_of(value, dtype));
  return found != known_.end() ? found->second : no_node;
}

Graph Graph::pruned(std::vector<size_t>& kept_inputs) const {
  const std::vector<bool> needed = reachable(outputs);
  Graph result;
  kept_inputs.clear();
  const std::vector<NodeId> renumbered = result.splice(*this, [&](NodeId id, const Term& term) {
    if (!needed[id]) return NodeId{0};  // any number will do: nothing that is kept refers to it
    if (term.op != Op::input) return no_node;
    kept_inputs.push_back(term.detail);
    return result.add_input(kept_inputs.size() - 1, term.type);
  });
  for (const NodeId output : outputs) result.outputs.push_back(renumbered[output]);
  return result;
}

}  // namespace reel::detail
