#include "reel/compiler/expr/complex.h"

#include <algorithm>
#include <numbers>

#include "reel/compiler/expr/graph.h"
#include "reel/runtime/allocate.h"

namespace reel::detail {
namespace {

/// A real number has no imaginary part at all, so that an infinity is never multiplied by that zero.
struct Number {
  Value re;
  std::optional<Value> im{};

  [[nodiscard]] Value im_or_zero() const { return im.value_or(0.0); }
};

Number operator-(const Number& z) { return {-z.re, z.im ? std::optional(-*z.im) : z.im}; }

Number operator+(const Number& a, const Number& b) {
  return {a.re + b.re, a.im && b.im ? *a.im + *b.im : (a.im ? a.im : b.im)};
}

Number operator*(const Number& a, const Number& b) {
  if (!b.im) return {a.re * b.re, a.im ? std::optional(*a.im * b.re) : a.im};
  if (!a.im) return b * a;
  return {a.re * b.re - *a.im * *b.im, a.re * *b.im + *a.im * b.re};
}

Number operator/(const Number& a, const Number& b) {
  if (!b.im) return {a.re / b.re, a.im_or_zero() / b.re};
  // Scaled, so that the squares neither overflow nor vanish.
  const Value scale = detach(maximum(abs(b.re), abs(*b.im)));
  const Value re = b.re / scale;
  const Value im = *b.im / scale;
  const Number top = a * Number{re, -im};
  const Value bottom = (re * re + im * im) * scale;
  return {where(scale == 0, a.re / scale, top.re / bottom),
          where(scale == 0, a.im_or_zero() / scale, *top.im / bottom)};
}

Number times_i(const Number& z) { return {-z.im_or_zero(), z.re}; }
Number over_i(const Number& z) { return {z.im_or_zero(), -z.re}; }
Number from_polar(Value radius, Value angle) {
  return {radius * cos(angle), where(angle == 0 && isinf(radius), 0, radius * sin(angle))};
}
Number exponential(const Number& z) { return from_polar(exp(z.re), z.im_or_zero()); }
Number logarithm(const Number& z) { return {log(hypot(z.re, z.im_or_zero())), atan2(z.im_or_zero(), z.re)}; }

Number square_root(const Number& z) {
  // Not abs() and copysign(), whose derivatives are 0 on the axes.
  const Value is_left = z.re < 0;
  const Value side = detach(copysign(1.0, *z.im));
  const Value larger = sqrt((hypot(z.re, *z.im) + where(is_left, -z.re, z.re)) / 2);
  const Value smaller = *z.im / where(larger == 0, 1, 2 * larger);
  return {where(is_left, side * smaller, larger), where(is_left, side * larger, smaller)};
}

Number hyperbolic_tangent(const Number& z) {
  const Value t = tanh(z.re);
  const Value u = tan(*z.im);
  return Number{t, u} / Number{1.0, t * u};
}

Number arcsine(const Number& z) {
  // Kahan's form, which is accurate near 0 and puts the branch cuts where C has them.
  const Number below = square_root({1 - z.re, -*z.im});
  const Number above = square_root({1 + z.re, z.im});
  const Value s = below.re * *above.im - *below.im * above.re;
  const Value side = detach(copysign(1.0, s));
  const Value size = side * s;
  return {atan2(z.re, below.re * above.re - *below.im * *above.im),
          side * log1p(size + size * (size / (1 + hypot(1.0, size))))};
}

Number logarithm_of_one_plus(const Number& z) {
  const Value is_small = hypot(z.re, *z.im) < 0.5;
  const Number plain = logarithm({1 + z.re, z.im});
  return {where(is_small, log1p(where(is_small, z.re * (2 + z.re) + *z.im * *z.im, 0)) / 2, plain.re), plain.im};
}

Number power(const Number& base, const Number& exponent) {
  const Value is_zero = base.re == 0 && base.im_or_zero() == 0;
  const Number usual = exponential(exponent * logarithm({where(is_zero, 1, base.re), base.im}));
  const Value of_zero = pow(0.0, detach(exponent.re));
  return {where(is_zero, of_zero, usual.re), where(is_zero, 0, *usual.im)};
}

std::optional<Number> of_one_operand(Op op, const Number& z) {
  using namespace std::numbers;
  const Value x = z.re;
  const Value y = *z.im;
  const Number one{1.0};
  switch (op) {
    case Op::neg:
      return -z;
    case Op::abs:
      return Number{hypot(x, y)};
    case Op::sqrt:
      return square_root(z);
    case Op::rsqrt:
      return one / square_root(z);
    case Op::exp:
      return exponential(z);
    case Op::expm1:
      return Number{expm1(x) * cos(y) - 2 * square(sin(y / 2)), exp(x) * sin(y)};
    case Op::log:
      return logarithm(z);
    case Op::log2:
      return logarithm(z) * Number{log2e};
    case Op::log10:
      return logarithm(z) * Number{log10e};
    case Op::log1p:
      return logarithm_of_one_plus(z);
    case Op::sin:
      return Number{sin(x) * cosh(y), cos(x) * sinh(y)};
    case Op::cos:
      return Number{cos(x) * cosh(y), -sin(x) * sinh(y)};
    case Op::tan:
      return over_i(hyperbolic_tangent(times_i(z)));
    case Op::asin:
      return arcsine(z);
    case Op::acos:
      return Number{pi / 2} + -arcsine(z);
    case Op::atan:
      return over_i(logarithm_of_one_plus(times_i(z)) + -logarithm_of_one_plus(over_i(z))) * Number{0.5};
    case Op::sinh:
      return Number{sinh(x) * cos(y), cosh(x) * sin(y)};
    case Op::cosh:
      return Number{cosh(x) * cos(y), sinh(x) * sin(y)};
    case Op::tanh:
      return hyperbolic_tangent(z);
    case Op::sigmoid:
      return one / (one + exponential(-z));
    case Op::detach:
      return Number{detach(x), detach(y)};
    case Op::sum_of:
      return Number{sum_of(x), sum_of(y)};
    default:
      return {};
  }
}

std::optional<Number> of_two_operands(Op op, const Number& a, const Number& b) {
  switch (op) {
    case Op::add:
      return a + b;
    case Op::sub:
      return a + -b;
    case Op::mul:
      return a * b;
    case Op::div:
      return a / b;
    case Op::pow:
      return power(a, b);
    case Op::eq:
      return Number{a.re == b.re && a.im_or_zero() == b.im_or_zero()};
    case Op::ne:
      return Number{a.re != b.re || a.im_or_zero() != b.im_or_zero()};
    default:
      return {};
  }
}

/// Traces `term` again, given the terms before it.
Number rewritten(const char* name, Term term, const std::vector<Number>& earlier) {
  const auto operand = [&](size_t i) { return earlier[term.arguments[i]]; };
  if (std::ranges::none_of(term.operands(), [&](TermId id) { return earlier[id].im.has_value(); })) {
    for (size_t i = 0; i < term.operands().size(); ++i) term.arguments[i] = operand(i).re.node();
    return {add_term(term)};
  }
  std::optional<Number> result;
  if (term.operands().size() == 1) result = of_one_operand(term.op, operand(0));
  if (term.operands().size() == 2) result = of_two_operands(term.op, operand(0), operand(1));
  if (term.op == Op::where && !operand(0).im) {
    result = {where(operand(0).re, operand(1).re, operand(2).re),
              where(operand(0).re, operand(1).im_or_zero(), operand(2).im_or_zero())};
  }
  if (!result) fail(name, "is not defined for complex tensors; take real(), imag() or abs() first");
  return *result;
}

/// `is_complex` has the inputs, and then the outputs.
std::shared_ptr<FormulaState> trace_real_form(const FormulaState& formula, const std::vector<bool>& is_complex) {
  const auto inputs = is_complex.begin() + static_cast<int64_t>(formula.inputs);
  const size_t count = formula.inputs + std::count(is_complex.begin(), inputs, true);
  return Formula::trace(formula.name, count, [&](const Values& parts) {
    std::vector<Number> given;
    for (auto part = parts.begin(); part != parts.end();) {
      Number& number = given.emplace_back(Number{*part++});
      if (is_complex[given.size() - 1]) number.im = *part++;
    }
    std::vector<Number> terms;
    for (TermId id = 0; id < formula.graph.size(); ++id) {
      const Term& term = formula.graph[id];
      terms.push_back(term.op == Op::input ? given[term.detail] : rewritten(formula.name, term, terms));
    }
    Values outputs;
    auto wants_complex = inputs;
    for (const TermId output : formula.graph.outputs) {
      outputs.push_back(terms[output].re);
      if (*wants_complex++) {
        outputs.push_back(terms[output].im_or_zero());
      } else if (terms[output].im) {
        fail(formula.name, "a complex value would lose its imaginary part; take real(), imag() or abs() first");
      }
    }
    return outputs;
  });
}

bool is_complex_tensor(const Input& input) {
  return input.kind == Input::Kind::tensor && input.tensor->defined() && input.tensor->is_complex();
}

}  // namespace

Layout real_layout(const Layout& layout) {
  if (!is_complex(layout.dtype)) return layout;
  Layout reals{layout.shape, layout.strides, 2 * layout.offset, real_dtype(layout.dtype)};
  for (int64_t& stride : reals.strides) stride *= 2;
  reals.shape.push_back(2);
  reals.strides.push_back(1);
  return reals;
}

TensorList parts_of(const Tensor& tensor) {
  Layout part = real_layout(layout_of(tensor));
  part.shape.pop_back();
  part.strides.pop_back();
  TensorList parts{alias(tensor, part)};
  ++part.offset;
  parts.push_back(alias(tensor, part));
  return parts;
}

bool meets_complex(const Inputs& inputs, const Evaluation& how) {
  return (how.dtype && is_complex(*how.dtype)) || std::any_of(inputs.begin(), inputs.end(), is_complex_tensor);
}

RealForm::RealForm(const Formula& formula, const Inputs& given, const TensorList& whole_results, Evaluation evaluation,
                   TensorList (*split)(const Tensor&))
    : how(std::move(evaluation)) {
  how.dtype = real_dtype(how.dtype ? *how.dtype : promoted_dtype(given));
  std::vector<bool> is_complex;
  FormulaState& original = *formula.state();
  if (given.size() != original.inputs || whole_results.size() != original.graph.outputs.size()) {
    fail(original.name, "the formula takes {} inputs and has {} outputs", original.inputs,
         original.graph.outputs.size());
  }
  parts_.reserve(2 * given.size());
  for (Input input : given) {
    is_complex.push_back(is_complex_tensor(input));
    if (!is_complex.back()) {
      inputs.push_back(input);
      continue;
    }
    for (const Tensor& part : split(*input.tensor)) {
      parts_.push_back(part);
      input.tensor = &parts_.back();
      inputs.push_back(input);
    }
  }
  for (const Tensor& result : whole_results) {
    is_complex.push_back(result.defined() && result.is_complex());
    const TensorList parts = is_complex.back() ? parts_of(result) : TensorList{result};
    results.append(parts.begin(), parts.end());
  }
  const std::scoped_lock lock(original.real_forms_mutex);
  std::shared_ptr<FormulaState>& known = original.real_forms[is_complex];
  if (!known) known = trace_real_form(original, is_complex);
  state_ = known;
}

void evaluate_by_parts(const TensorList& targets, const Formula& formula, const Inputs& inputs, const Evaluation& how) {
  const RealForm form(formula, inputs, targets, how);
  evaluate_into(form.results, form.formula(), form.inputs, form.how);
}

}  // namespace reel::detail
