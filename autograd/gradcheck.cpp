#include "reel/autograd/gradcheck.h"

#include <algorithm>
#include <cmath>

#include "reel/autograd/backward.h"
#include "reel/autograd/grad_mode.h"
#include "reel/compiler/expr/copy.h"
#include "reel/tensor/checks.h"

namespace reel::autograd {
namespace {

using Vector = std::vector<double>;

Tensor with_values(const Tensor& model, const Vector& values) {
  Tensor tensor = detail::allocate_like(model);
  detail::copy_into(tensor, detail::from_host(values.data(), model.shape(), float64, Device::cpu()));
  return tensor;
}

bool is_variable(const Tensor& tensor) { return tensor.defined() && tensor.requires_grad(); }
bool is_real(const Tensor& tensor) { return tensor.defined() && tensor.is_floating_point(); }

class JacobianCheck {
 public:
  JacobianCheck(std::string_view op, const TensorFunction& function, const TensorList& inputs,
                const GradcheckOptions& options)
      : op_(op), function_(function), options_(options), inputs_(inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!is_variable(inputs[i])) continue;
      if (inputs[i].dtype() != float64) {
        detail::fail(op, "input {} is {}, but finite differences need float64", i, inputs[i].dtype());
      }
      inputs_[i] = with_values(inputs[i], inputs[i].to_vector<double>()).requires_grad_();
      variables_.push_back(inputs_[i]);
      positions_.push_back(i);
    }
    if (variables_.empty()) detail::fail(op, "no input requires a gradient");
  }

  void run() {
    const GradMode recording(true);
    const TensorList outputs = call(inputs_);
    for (size_t o = 0; o < outputs.size(); ++o) {
      if (outputs[o].defined() && outputs[o].is_complex())
        detail::fail(op_, "output {} is complex; return its view_as_real", o);
      if (is_real(outputs[o])) add_rows(o, outputs[o]);
    }
    for (size_t v = 0; v < variables_.size(); ++v) compare_columns(v);
    if (wrong_ > 0) detail::fail(op_, "{} of {} derivatives are wrong. The worst: {}", wrong_, compared_, worst_);
  }

 private:
  /// One element of one output, and its gradient for each variable by the tape.
  struct Row {
    size_t output;
    int64_t element;
    std::vector<Vector> gradients;
  };

  [[nodiscard]] TensorList call(const TensorList& inputs) const {
    default_generator().set_state(random_state_);
    return function_(inputs);
  }

  void add_rows(size_t index, const Tensor& output) {
    Vector unit(output.numel());
    for (int64_t element = 0; element < output.numel(); ++element) {
      std::vector<Tensor> gradients(variables_.size());
      if (output.requires_grad()) {
        unit[element] = 1;
        gradients = grad({output}, variables_,
                         {.grad_outputs = {with_values(output, unit)}, .retain_graph = true, .allow_unused = true});
        unit[element] = 0;
      }
      Row& row = rows_.emplace_back(Row{index, element, {}});
      for (size_t v = 0; v < gradients.size(); ++v) {
        row.gradients.push_back(gradients[v].defined() ? gradients[v].to_vector<double>()
                                                       : Vector(variables_[v].numel()));
      }
    }
  }

  [[nodiscard]] Vector outputs_at(size_t variable, const Vector& values) const {
    TensorList inputs = inputs_;
    inputs[positions_[variable]] = with_values(variables_[variable], values).requires_grad_();
    Vector flat;
    for (const Tensor& output : call(inputs)) {
      if (!is_real(output)) continue;
      const Vector part = output.to_vector<double>();
      flat.insert(flat.end(), part.begin(), part.end());
    }
    if (flat.size() != rows_.size()) detail::fail(op_, "the shape of a result changes with a small step in an input");
    return flat;
  }

  void compare_columns(size_t variable) {
    Vector values = variables_[variable].to_vector<double>();
    for (size_t element = 0; element < values.size(); ++element) {
      const double centre = values[element];
      values[element] = centre + options_.eps;
      const Vector above = outputs_at(variable, values);
      values[element] = centre - options_.eps;
      const Vector below = outputs_at(variable, values);
      values[element] = centre;
      for (size_t r = 0; r < rows_.size(); ++r) {
        // An infinite output that stays so has no slope to compare.
        if (std::isinf(above[r]) && above[r] == below[r]) continue;
        compare(rows_[r], variable, element, (above[r] - below[r]) / (2 * options_.eps));
      }
    }
  }

  void compare(const Row& row, size_t variable, size_t element, double numerical) {
    const double analytical = row.gradients[variable][element];
    const double error = std::abs(analytical - numerical);
    ++compared_;
    if (error <= options_.atol + options_.rtol * std::abs(numerical)) return;
    ++wrong_;
    if (error <= worst_error_) return;
    worst_error_ = std::isnan(error) ? INFINITY : error;
    worst_ = fmt::format(
        "element {} of output {} by element {} of input {} {} is {:.8g} by the tape, but {:.8g} by finite differences",
        row.element, row.output, element, positions_[variable], variables_[variable].shape(), analytical, numerical);
  }

  std::string_view op_;
  const TensorFunction& function_;
  GradcheckOptions options_;
  Generator::State random_state_ = default_generator().get_state();
  TensorList inputs_;
  TensorList variables_;
  std::vector<size_t> positions_;
  std::vector<Row> rows_;
  int64_t compared_ = 0;
  int64_t wrong_ = 0;
  double worst_error_ = 0;
  std::string worst_;
};

}  // namespace

void gradcheck(const TensorFunction& function, const TensorList& inputs, const GradcheckOptions& options) {
  JacobianCheck("gradcheck", function, inputs, options).run();
}

void gradgradcheck(const TensorFunction& function, const TensorList& inputs, const GradcheckOptions& options) {
  // The gradients are a function of the inputs and of the outputs' gradients, which get arbitrary values.
  const GradMode recording(true);
  TensorList extended = inputs;
  double phase = 0;
  for (const Tensor& output : function(inputs)) {
    if (!is_variable(output)) continue;
    Vector values(output.numel());
    for (double& value : values) value = std::sin(phase += 2.4);
    extended.push_back(with_values(output, values).requires_grad_());
  }
  if (extended.size() == inputs.size())
    detail::fail("gradgradcheck", "no result depends on an input that requires a gradient");

  const auto gradients = [&](const TensorList& all) {
    const TensorList given(all.begin(), all.begin() + inputs.size());
    const auto variables_among = [](const TensorList& tensors) {
      TensorList variables;
      std::copy_if(tensors.begin(), tensors.end(), std::back_inserter(variables), is_variable);
      return variables;
    };
    return TensorList(grad(variables_among(function(given)), variables_among(given),
                           {.grad_outputs = TensorList(all.begin() + inputs.size(), all.end()),
                            .create_graph = true,
                            .allow_unused = true}));
  };
  JacobianCheck("gradgradcheck", gradients, extended, options).run();
}

}  // namespace reel::autograd
