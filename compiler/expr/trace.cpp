#include <cmath>

#include "reel/compiler/expr/graph.h"

// Tracing: running a formula's function once, on Values that note what is done to them.
namespace reel {
namespace {

using detail::Op;
using expr::Value;

thread_local detail::Graph* traced_graph = nullptr;

Value add(const detail::Term& term) {
  if (traced_graph == nullptr) detail::fail("formula", "a Value can be used only inside the function of a formula");
  return Value::of_node(traced_graph->add(term));
}

template <class... Operands>
Value call(Op op, Operands... operands) {
  detail::Term term{op};
  size_t count = 0;
  ((term.arguments[count++] = operands.node()), ...);
  return add(term);
}

detail::Graph graph_of(size_t inputs, const detail::Formula::Function& function) {
  detail::Graph graph;
  const detail::Tracing tracing(graph);
  detail::Values parameters;
  for (size_t i = 0; i < inputs; ++i) parameters.push_back(Value::of_node(graph.add_input(i)));
  for (const Value result : function(parameters)) graph.outputs.push_back(result.node());
  return graph;
}

}  // namespace

namespace expr {

Value Value::constant(Scalar literal) {
  const bool is_real = literal.dtype() == float64;
  return add({.op = Op::constant,
              .detail = is_real ? std::bit_cast<int64_t>(literal.to<double>()) : literal.to<int64_t>(),
              .type = literal.dtype()});
}

Value operator-(Value x) { return call(Op::neg, x); }
Value operator!(Value x) { return call(Op::logical_not, x); }
Value operator+(Value a, Value b) { return call(Op::add, a, b); }
Value operator-(Value a, Value b) { return call(Op::sub, a, b); }
Value operator*(Value a, Value b) { return call(Op::mul, a, b); }
Value operator/(Value a, Value b) { return call(Op::div, a, b); }
Value operator==(Value a, Value b) { return call(Op::eq, a, b); }
Value operator!=(Value a, Value b) { return call(Op::ne, a, b); }
Value operator<(Value a, Value b) { return call(Op::lt, a, b); }
Value operator<=(Value a, Value b) { return call(Op::le, a, b); }
Value operator&&(Value a, Value b) { return call(Op::logical_and, a, b); }
Value operator||(Value a, Value b) { return call(Op::logical_or, a, b); }
Value operator&(Value a, Value b) { return call(Op::bitwise_and, a, b); }
Value operator|(Value a, Value b) { return call(Op::bitwise_or, a, b); }
Value operator^(Value a, Value b) { return call(Op::bitwise_xor, a, b); }
Value operator<<(Value a, Value count) { return call(Op::shift_left, a, count); }
Value operator>>(Value a, Value count) { return call(Op::shift_right, a, count); }
Value operator>(Value a, Value b) { return b < a; }
Value operator>=(Value a, Value b) { return b <= a; }
Value where(Value condition, Value a, Value b) { return call(Op::where, condition, a, b); }

Value abs(Value x) { return call(Op::abs, x); }
Value sign(Value x) { return call(Op::sign, x); }
Value relu(Value x) { return call(Op::relu, x); }
Value sqrt(Value x) { return call(Op::sqrt, x); }
Value rsqrt(Value x) { return call(Op::rsqrt, x); }
Value exp(Value x) { return call(Op::exp, x); }
Value expm1(Value x) { return call(Op::expm1, x); }
Value log(Value x) { return call(Op::log, x); }
Value log2(Value x) { return call(Op::log2, x); }
Value log10(Value x) { return call(Op::log10, x); }
Value log1p(Value x) { return call(Op::log1p, x); }
Value sin(Value x) { return call(Op::sin, x); }
Value cos(Value x) { return call(Op::cos, x); }
Value tan(Value x) { return call(Op::tan, x); }
Value asin(Value x) { return call(Op::asin, x); }
Value acos(Value x) { return call(Op::acos, x); }
Value atan(Value x) { return call(Op::atan, x); }
Value sinh(Value x) { return call(Op::sinh, x); }
Value cosh(Value x) { return call(Op::cosh, x); }
Value tanh(Value x) { return call(Op::tanh, x); }
Value sigmoid(Value x) { return call(Op::sigmoid, x); }
Value erf(Value x) { return call(Op::erf, x); }
Value floor(Value x) { return call(Op::floor, x); }
Value ceil(Value x) { return call(Op::ceil, x); }
Value trunc(Value x) { return call(Op::trunc, x); }
Value detach(Value x) { return call(Op::detach, x); }
Value round(Value x) { return call(Op::rint, x); }
Value square(Value x) { return x * x; }
Value isnan(Value x) { return call(Op::ne, x, x); }
Value isinf(Value x) { return abs(x) == INFINITY; }

Value maximum(Value a, Value b) { return call(Op::maximum, a, b); }
Value minimum(Value a, Value b) { return call(Op::minimum, a, b); }
Value fmod(Value a, Value b) { return call(Op::fmod, a, b); }
Value remainder(Value a, Value b) { return call(Op::remainder, a, b); }
Value floor_div(Value a, Value b) { return call(Op::floor_div, a, b); }
Value trunc_div(Value a, Value b) { return call(Op::trunc_div, a, b); }
Value pow(Value base, Value exponent) { return call(Op::pow, base, exponent); }
Value atan2(Value y, Value x) { return call(Op::atan2, y, x); }
Value hypot(Value a, Value b) { return call(Op::hypot, a, b); }
Value copysign(Value magnitude, Value sign) { return call(Op::copysign, magnitude, sign); }
Value gcd(Value a, Value b) { return call(Op::gcd, a, b); }

Value erfc(Value x) { return call(Op::erfc, x); }
Value erfcx(Value x) { return call(Op::erfcx, x); }
Value erfinv(Value x) { return call(Op::erfinv, x); }
Value ndtri(Value p) { return call(Op::ndtri, p); }
Value lgamma(Value x) { return call(Op::lgamma, x); }
Value digamma(Value x) { return call(Op::digamma, x); }
Value i0e(Value x) { return call(Op::i0e, x); }
Value i1e(Value x) { return call(Op::i1e, x); }
Value zeta(Value s, Value q) { return call(Op::zeta, s, q); }
Value igamma(Value a, Value x) { return call(Op::igamma, a, x); }
Value igammac(Value a, Value x) { return call(Op::igammac, a, x); }

Value cast(Value x, DType dtype) {
  return add({.op = Op::cast,
              .arguments = {x.node(), detail::no_term, detail::no_term},
              .detail = static_cast<int64_t>(dtype)});
}

}  // namespace expr

namespace detail {

Value add_term(const Term& term) { return add(term); }

Value sum_of(Value x) { return call(Op::sum_of, x); }
Value prod_of(Value x) { return call(Op::prod_of, x); }
Value max_of(Value x) { return call(Op::max_of, x); }
Value min_of(Value x) { return call(Op::min_of, x); }
Value argmax_of(Value x, Value index) { return call(Op::argmax_of, x, index); }
Value random_bits(Value seed, Value offset, Value index) { return call(Op::random_bits, seed, offset, index); }
Value random_uniform(Value seed, Value offset, Value index) {
  return call(Op::uniform_from, random_bits(seed, offset, index));
}
Value index_in_range(Value index, Value size) { return call(Op::index_in_range, index, size); }
Value gamma_quantile_slope(Value a, Value x) { return call(Op::gamma_quantile_slope, a, x); }

Tracing::Tracing(Graph& graph) : previous_(std::exchange(traced_graph, &graph)) {}
Tracing::~Tracing() { traced_graph = previous_; }

FormulaState::FormulaState(const char* formula_name, size_t input_count, Graph traced)
    : name(formula_name), inputs(input_count), graph(std::move(traced)) {
  static std::atomic<uint64_t> next_id = 0;
  id = next_id++;
}

Formula::Formula(const char* name, size_t inputs, const Function& function, const Function& derivative)
    : state_(new std::shared_ptr<FormulaState>(trace(name, inputs, function, derivative))) {}

std::shared_ptr<FormulaState> Formula::trace(const char* name, size_t inputs, const Function& function,
                                             const Function& derivative) {
  auto state = std::make_shared<FormulaState>(name, inputs, graph_of(inputs, function));
  if (derivative) state->derivative = graph_of(inputs + 2 * state->graph.outputs.size(), derivative);
  return state;
}

const char* Formula::name() const { return state()->name; }

void Formula::check_arity(size_t expected, size_t given) {
  if (expected != given) {
    fail("formula", "a derivative takes the inputs, the outputs and their gradients: {} values, not {}", given,
         expected);
  }
}

}  // namespace detail
}  // namespace reel
