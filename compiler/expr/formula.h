#pragma once

#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "reel/runtime/launch.h"
#include "reel/tensor/expression/value.h"

// Elementwise work, reductions and norms are all formulas over a space of elements:
//
//   static const Formula softmax("softmax", [](Value x) {
//     const Value e = exp(x - detach(max_of(x)));
//     return e / sum_of(e);
//   });
//   evaluate(softmax, {x}, {.over = {1}});
//
// The inputs broadcast to one shape. The dimensions in `over` form a row, across which sum_of() and its kin reduce.
// A value that is the same all along a row is computed once per row. The CPU interprets a formula in blocks; the GPU
// compiles it into one kernel, or a few when the rows are few and long. autograd/apply.h makes it differentiable.
namespace reel::detail {

using expr::Value;
using Values = std::vector<Value>;

Value sum_of(Value x);
Value prod_of(Value x);
/// These propagate NaN. Ties share the gradient evenly.
Value max_of(Value x);
Value min_of(Value x);
/// The `index` that goes with the largest `x`: the lowest one among ties, and NaN counts as largest.
Value argmax_of(Value x, Value index);
/// 32 random bits, and a number in [0, 1) made of them. `index` is normally Input::flat_index().
Value random_bits(Value seed, Value offset, Value index);
Value random_uniform(Value seed, Value offset, Value index);
/// Whether 0 <= index < size; if not, the op throws as IndexGuard describes. The check is made only if one of the
/// formula's outputs depends on it.
Value index_in_range(Value index, Value size);
/// How fast the quantile `x` of the standard gamma distribution moves with its shape `a`. It has no derivative.
Value gamma_quantile_slope(Value a, Value x);

struct FormulaState;

/// A traced function. Make it a static constant: plans are cached by its identity, and it is never freed, so that it
/// still serves a user's static destructors and threads while the process exits.
class Formula {
 public:
  using Function = std::function<Values(const Values&)>;

  /// `function` takes Values, and returns one or a list of them. Its derivative is found symbolically.
  template <class F>
  Formula(const char* name, const F& function) : Formula(name, arity(&F::operator()), adapt(function)) {}

  /// For a derivative that is cheaper or more stable than the symbolic one. It takes the inputs, the outputs and the
  /// outputs' gradients, and returns the gradients of the leading inputs. The tape saves only what it reads.
  /// Write an input's gradient per element, or per row if that input is the same along a row: the tape sums the rest.
  template <class F, class D>
    requires(!std::is_integral_v<F>)
  Formula(const char* name, const F& function, const D& derivative)
      : Formula(name, arity(&F::operator()), adapt(function), adapt(derivative)) {}

  /// For a number of inputs that is known only at run time. `name` must live for ever.
  Formula(const char* name, size_t inputs, const Function& function, const Function& derivative = {});

  /// For a formula that comes and goes: its owner keeps the result of trace(), and a Formula only refers to that.
  [[nodiscard]] static std::shared_ptr<FormulaState> trace(const char* name, size_t inputs, const Function& function,
                                                           const Function& derivative = {});
  explicit Formula(const std::shared_ptr<FormulaState>& state) : state_(&state) {}
  explicit Formula(std::shared_ptr<FormulaState>&& state) = delete;

  [[nodiscard]] const char* name() const;
  [[nodiscard]] const std::shared_ptr<FormulaState>& state() const { return *state_; }

 private:
  template <class F, class Result, class... Parameters>
  static constexpr size_t arity(Result (F::* /*call*/)(Parameters...) const) {
    return sizeof...(Parameters);
  }

  template <class F>
  static Function adapt(const F& function) {
    return [function](const Values& values) {
      constexpr size_t count = arity(&F::operator());
      check_arity(count, values.size());
      return [&]<size_t... I>(std::index_sequence<I...>) {
        return Values{function(values[I]...)};
      }(std::make_index_sequence<count>());
    };
  }
  static void check_arity(size_t expected, size_t given);

  const std::shared_ptr<FormulaState>* state_;
};

/// What a formula's parameter is bound to. It refers to a tensor, so it is for argument lists only.
/// Tensors and numbers arrive converted to the type of the computation, except bool tensors and exact() inputs.
struct Input {
  enum class Kind : uint8_t { tensor, number, coordinate, flat_index };

  Input(const Tensor& source) : kind(Kind::tensor), tensor(&source) {}
  Input(Scalar number)
      : dtype(number.dtype()),
        value(dtype == float64 ? HostValue::real(number.to<double>()) : HostValue::integer(number.to<int64_t>())) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Input(T number) : Input(Scalar(number)) {}
  Input(const TensorOrScalar& either) : Input(either.is_tensor() ? Input(either.tensor()) : Input(either.scalar())) {}

  /// Keeps its own type and takes no part in promotion: for labels, lengths and counts.
  static Input exact(Input input) {
    input.is_exact = true;
    return input;
  }
  /// A number that moves between steps. An integer one, such as a RandomDraw's seed or offset, is exact.
  static Input moving(HostValue value, DType dtype) {
    Input input(0);
    input.value = value;
    input.dtype = dtype;
    input.is_exact = dtype == int64;
    return input;
  }
  /// The element's position along a dimension of the broadcast shape, as an exact int64.
  static Input coordinate(int64_t dim) {
    Input input = exact(dim);
    input.kind = Kind::coordinate;
    return input;
  }
  /// The element's number in row-major order, whatever the strides, as an exact int64.
  static Input flat_index() {
    Input input = exact(0);
    input.kind = Kind::flat_index;
    return input;
  }

  Kind kind = Kind::number;
  bool is_exact = false;
  DType dtype = int64;  ///< of a number
  const Tensor* tensor = nullptr;
  HostValue value{};
};
using Inputs = SmallVector<Input, 6>;

/// An output holds a value for each element, or one for each row, with size 1 along `over`.
enum class Per : uint8_t { element, row };

struct Output {
  Per per = Per::element;
  std::optional<DType> dtype{};  ///< the Evaluation's by default
};

struct Evaluation {
  /// The dtype of the results; by default that to which the inputs promote. Arithmetic is done in its math_dtype.
  std::optional<DType> dtype{};
  /// The dimensions of a row, in the broadcast shape and not negative.
  Dims over{};
  /// By default every output is per element.
  SmallVector<Output, 2> outputs{};
  /// The inputs broadcast with this too, and `device` serves when none of them is a tensor.
  Shape shape{};
  std::optional<Device> device{};
};

/// The dtype to which `inputs` promote by PyTorch's rules: numbers and 0-d tensors matter only if of a higher kind.
DType promoted_dtype(const Inputs& inputs);

/// Computes into new tensors, which keep the order of the inputs' strides. Nothing is recorded on the tape.
/// A CPU tensor without dimensions may stand beside GPU tensors.
TensorList evaluate_all(const Formula& formula, const Inputs& inputs, const Evaluation& how = {});
inline Tensor evaluate(const Formula& formula, const Inputs& inputs, const Evaluation& how = {}) {
  return std::move(evaluate_all(formula, inputs, how)[0]);
}

/// Computes into `targets`, which have the broadcast shape, or size 1 along `over`; `how.outputs` is not used.
/// A target may be an input too, and one that is undefined is left out. Other overlaps are copied first.
void evaluate_into(const TensorList& targets, const Formula& formula, const Inputs& inputs, const Evaluation& how = {});

}  // namespace reel::detail
