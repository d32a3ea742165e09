#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "reel/tensor/expression/value.h"
#include "reel/tensor/tensor.h"

namespace reel {
namespace detail {
struct FormulaState;
}

struct ElementwiseOptions {
  std::optional<DType> dtype{};  ///< of the result; by default the inputs' floating-point dtype, else float32
};

/// A custom elementwise op, as one kernel on either device, with derivatives of every order. It needs no nvcc.
///
///     static const Elementwise swish("swish", [](expr::Value x, expr::Value beta) { return x * sigmoid(beta * x); });
///     Tensor y = swish(x, 1.7);
///
/// The formula is traced, so what it captures is a constant, and a choice is written with `where`. Keep the object:
/// its kernels are cached with it.
class Elementwise {
 public:
  /// `name` is an identifier, for errors, profiles and the tape. `formula` takes expr::Values and returns one.
  template <class Function>
  Elementwise(std::string_view name, const Function& formula, const ElementwiseOptions& options = {})
      : Elementwise(name, options, traceable(formula, &Function::operator())) {}

  /// Takes a tensor or a number for each parameter of the formula. The tensors broadcast.
  template <class... Arguments>
  [[nodiscard]] Tensor operator()(const Arguments&... arguments) const {
    return call({TensorOrScalar(arguments)...});
  }

 private:
  using Values = std::vector<expr::Value>;
  struct Traceable {
    size_t parameters;
    std::function<Values(const Values&)> function;
  };

  template <class Function, class Result, class... Parameters>
  static Traceable traceable(const Function& formula, Result (Function::* /*call*/)(Parameters...) const) {
    return [&]<size_t... I>(std::index_sequence<I...>) -> Traceable {
      return {sizeof...(I), [formula](const Values& values) { return Values{expr::Value(formula(values[I]...))}; }};
    }(std::index_sequence_for<Parameters...>());
  }

  Elementwise(std::string_view name, const ElementwiseOptions& options, const Traceable& formula);
  [[nodiscard]] Tensor call(std::initializer_list<TensorOrScalar> arguments) const;

  std::shared_ptr<detail::FormulaState> state_;
  size_t parameters_;
  ElementwiseOptions options_;
};

}  // namespace reel
