#include "reel/autograd/derivative.h"

#include <algorithm>

#include "reel/runtime/intern.h"

namespace reel::detail {
namespace {

struct DerivativeCache {
  std::mutex mutex;
  std::map<DerivativeRequest, Derivative> derivatives;
};

/// Which terms vary along a row, given which inputs do.
std::vector<bool> varying_terms(const Graph& graph, const std::function<bool(size_t)>& input_varies) {
  std::vector<bool> varies;
  for (TermId id = 0; id < graph.size(); ++id) {
    const Term& term = graph[id];
    const auto operands = term.operands();
    const bool inherits = !is_reduction(term.op) && std::any_of(operands.begin(), operands.end(),
                                                                [&](TermId operand) { return varies[operand]; });
    varies.push_back(term.op == Op::input ? input_varies(term.detail) : inherits);
  }
  return varies;
}

/// A term's gradient. Where `live` is false, a where() or the like has passed over the term and the gradient is 0.
struct Flow {
  Value gradient;
  std::optional<Value> live{};
};

/// Whether the derivative by an operand can be infinite or NaN.
bool has_unbounded_slope(const Graph& graph, const Term& term, size_t operand) {
  constexpr Op bounded[] = {Op::add,  Op::sub,   Op::neg,     Op::abs,     Op::relu,
                            Op::cast, Op::where, Op::maximum, Op::minimum, Op::sum_of};
  if (term.op == Op::mul) return graph[term.arguments[1 - operand]].op != Op::constant;
  return std::ranges::find(bounded, term.op) == std::end(bounded);
}

/// The condition under which `value` can be other than 0, if it is a where() between something and a literal 0.
std::optional<Value> support_of(const Graph& graph, Value value) {
  const Term term = graph[value.node()];
  if (term.op != Op::where) return {};
  const auto is_zero = [&](TermId id) { return graph[id].op == Op::constant && graph[id].detail == 0; };
  if (is_zero(term.arguments[2])) return Value::of_node(term.arguments[0]);
  if (is_zero(term.arguments[1])) return !Value::of_node(term.arguments[0]);
  return {};
}

/// The chain rule, but a branch that was not taken gives 0 even where its slope is infinite. The test is the branch's
/// condition and not `gradient == 0`, which would spoil higher derivatives.
std::optional<Flow> flow_to(const Graph& graph, const Term& term, size_t operand, Value result, const Flow& flow) {
  const std::optional<Value> gradient = chain_rule(term, operand, result, flow.gradient);
  if (!gradient) return {};
  if (gradient->node() == flow.gradient.node()) return flow;
  const std::optional<Value> support = support_of(graph, *gradient);
  if (!flow.live) return Flow{*gradient, support};
  return Flow{has_unbounded_slope(graph, term, operand) ? where(*flow.live, *gradient, 0) : *gradient,
              support ? *flow.live && *support : *flow.live};
}

Flow joined(const Flow& a, const Flow& b) {
  return {a.gradient + b.gradient, a.live && b.live ? std::optional(*a.live || *b.live) : std::nullopt};
}

Flow summed_over_row(const Flow& flow) {
  return {sum_of(flow.gradient), flow.live ? std::optional(sum_of(*flow.live) != 0) : std::nullopt};
}

/// Reverse mode over the formula's terms. A term that is constant along a row has one gradient per row, so
/// contributions from varying terms are summed over the row.
std::vector<TermId> differentiate(const FormulaState& formula, const DerivativeRequest& request, Graph& graph) {
  const Graph& forward = formula.graph;
  const size_t outputs = forward.outputs.size();
  const std::vector<bool> varies =
      varying_terms(forward, [&](size_t input) { return has(request.varying_inputs, input); });

  // A term that is an output is read back, not computed again.
  const std::vector<TermId> values = graph.splice(forward, [&](TermId id, const Term& term) {
    for (size_t i = 0; i < outputs && term.op != Op::input && term.op != Op::constant; ++i) {
      const bool stands_in =
          forward.outputs[i] == id && has(request.real_outputs, i) && has(request.varying_outputs, i) == varies[id];
      if (stands_in) return graph.add_input(formula.inputs + i);
    }
    return no_term;
  });

  std::vector<std::optional<Flow>> flows(forward.size());
  const auto contribute = [&](TermId id, Flow flow, bool per_element) {
    if (per_element && !varies[id]) flow = summed_over_row(flow);
    flows[id] = flows[id] ? joined(*flows[id], flow) : flow;
  };
  for (size_t i = 0; i < outputs; ++i) {
    if (!has(request.outputs_with_grad, i)) continue;
    contribute(forward.outputs[i], {Value::of_node(graph.add_input(formula.inputs + outputs + i))},
               has(request.varying_outputs, i));
  }

  std::vector<TermId> results(formula.inputs, no_term);
  for (TermId id = forward.size(); id-- > 0;) {
    if (!flows[id]) continue;
    const Term& original = forward[id];
    if (original.op == Op::input) results[original.detail] = flows[id]->gradient.node();
    Term term = original;
    for (size_t i = 0; i < original.operands().size(); ++i) term.arguments[i] = values[original.arguments[i]];
    for (size_t i = 0; i < original.operands().size(); ++i) {
      const std::optional<Flow> flow = flow_to(graph, term, i, Value::of_node(values[id]), *flows[id]);
      if (flow) contribute(original.arguments[i], *flow, varies[id] || is_reduction(term.op));
    }
  }
  return results;
}

/// The formula's own derivative, with zeros for the gradients that are missing.
std::vector<TermId> given_derivative(const FormulaState& formula, const DerivativeRequest& request, Graph& graph) {
  const auto first_gradient = static_cast<int64_t>(formula.inputs + formula.graph.outputs.size());
  const std::vector<TermId> ids = graph.splice(formula.derivative, [&](TermId /*id*/, const Term& term) {
    const bool is_missing = term.op == Op::input && term.detail >= first_gradient &&
                            !has(request.outputs_with_grad, term.detail - first_gradient);
    return is_missing ? Value(0).node() : no_term;
  });
  std::vector<TermId> results;
  for (const TermId output : formula.derivative.outputs) results.push_back(ids[output]);
  results.resize(formula.inputs, no_term);
  return results;
}

}  // namespace

const Derivative& Derivative::of(FormulaState& formula, const DerivativeRequest& request) {
  std::call_once(formula.derived_once, [&] { formula.derived = std::make_shared<DerivativeCache>(); });
  auto& cache = *static_cast<DerivativeCache*>(formula.derived.get());
  const std::scoped_lock lock(cache.mutex);
  return cache.derivatives.try_emplace(request, formula, request).first->second;
}

Derivative::Derivative(const FormulaState& formula, const DerivativeRequest& request)
    : gradients(formula.inputs), name_(intern(fmt::format("{}_backward", formula.name))) {
  const Tracing tracing(graph_);
  const std::vector<TermId> nodes =
      (formula.derivative.outputs.empty() ? differentiate : given_derivative)(formula, request, graph_);

  const size_t outputs = formula.graph.outputs.size();
  const std::vector<bool> varies = varying_terms(graph_, [&](size_t source) {
    return source < formula.inputs ? has(request.varying_inputs, source)
                                   : has(request.varying_outputs, (source - formula.inputs) % outputs);
  });
  reads.resize(formula.inputs + 2 * outputs);
  for (size_t i = 0; i < formula.inputs; ++i) {
    if (!has(request.wanted_inputs, i) || nodes[i] == no_term) continue;
    Gradient& gradient = gradients[i] = {.node = nodes[i], .varies = varies[nodes[i]]};
    if (graph_[nodes[i]].op == Op::input) gradient.source = static_cast<int>(graph_[nodes[i]].detail);
    const std::vector<bool> used = graph_.reachable(std::span(&nodes[i], 1));
    for (TermId id = 0; id < graph_.size(); ++id) {
      if (used[id] && is_reduction(graph_[id].op)) gradient.reduces = true;
      if (used[id] && graph_[id].op == Op::input) reads[graph_[id].detail] = true;
    }
  }
}

const Derivative::Part& Derivative::part(Mask inputs, Mask summed) const {
  const std::scoped_lock lock(mutex_);
  if (const auto found = parts_.find({inputs, summed}); found != parts_.end()) return found->second;
  Graph graph = graph_;
  const Tracing tracing(graph);
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (has(inputs, i))
      graph.outputs.push_back(has(summed, i) ? sum_of(Value::of_node(gradients[i].node)).node() : gradients[i].node);
  }
  std::vector<size_t> sources;
  Graph pruned = graph.pruned(sources);
  const auto formula = std::make_shared<FormulaState>(name_, sources.size(), std::move(pruned));
  return parts_.emplace(std::pair(inputs, summed), Part{formula, sources}).first->second;
}

}  // namespace reel::detail
