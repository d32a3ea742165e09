#include "reel/autograd/pullback.h"

#include <algorithm>

#include "reel/autograd/apply.h"
#include "reel/autograd/broadcast.h"
#include "reel/compiler/expr/copy.h"
#include "reel/compiler/expr/evaluate.h"
#include "reel/runtime/allocate.h"

namespace reel::detail {
namespace {

using autograd::Backward;
using autograd::Grads;

size_t count_before(Mask mask, size_t position) { return std::popcount(mask & (bit(position) - 1)); }

/// As in PyTorch, the gradient of a step function is zeros, not none.
Tensor zero_gradient(const Backward& backward, size_t input) {
  size_t output = 0;
  while (!backward.has_grad(output)) ++output;
  const Tensor value = allocate({}, backward.input_dtype(input), backward.grad(output).device());
  fill_with(value, 0);
  return broadcast_view(value, backward.input_shape(input));
}

TensorList run(const Pullback::Step& step, const Backward& backward, std::span<const Input> numbers) {
  using enum Pullback::Argument::Kind;
  TensorList saved;
  saved.reserve(step.arguments.size());  // `arguments` points into it
  Inputs arguments;
  for (const Pullback::Argument& argument : step.arguments) {
    if (argument.kind == number) {
      arguments.push_back(numbers[argument.index]);
      continue;
    }
    if (argument.kind != gradient) saved.push_back(backward.saved(argument.index));
    const Tensor& tensor = argument.kind == gradient ? backward.grad(argument.index) : saved.back();
    arguments.push_back(tensor);
    arguments.back().is_exact = argument.kind == saved_input ? argument.is_exact : !tensor.is_floating_point();
  }
  return apply_all(Formula(step.part->formula), arguments, step.how);
}

}  // namespace

Pullback::Pullback(const Formula& formula, const Inputs& inputs, const TensorList& outputs, const Evaluation& how,
                   Mask wanted)
    : formula_(formula.state()),
      shape_(broadcast_shape(formula.name(), inputs, how.shape)),
      dtype_(how.dtype ? *how.dtype : promoted_dtype(inputs)),
      request_{.wanted_inputs = wanted} {
  if (std::max(inputs.size(), outputs.size()) > mask_bits) {
    fail(formula.name(), "a formula with more than {} inputs or outputs has no derivative", mask_bits);
  }
  if (!shape_.empty() && !how.over.empty())
    over_ = wrap_dims(formula.name(), how.over, static_cast<int64_t>(shape_.size()));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].shape() != shape_ && broadcasts_to(shape_, outputs[i].shape()) && over_.empty())
      shape_ = outputs[i].shape();
    if (spans_a_row(outputs[i].shape())) request_.varying_outputs |= bit(i);
    if (outputs[i].is_floating_point()) request_.real_outputs |= bit(i);
  }
  request_.outputs_with_grad = request_.real_outputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor* tensor = inputs[i].tensor;
    parameters_.push_back({tensor != nullptr ? tensor->shape() : Shape(),
                           tensor != nullptr ? tensor->dtype() : inputs[i].dtype, inputs[i].is_exact});
    if (tensor != nullptr) tensors_ |= bit(i);
    if (varies(inputs[i])) request_.varying_inputs |= bit(i);
  }
  const Derivative& derivative = Derivative::of(*formula_, request_);
  for (size_t i = 0; i < inputs.size(); ++i) saved_inputs_ |= derivative.reads[i] ? bit(i) & tensors_ : 0;
  for (size_t i = 0; i < outputs.size(); ++i) saved_outputs_ |= derivative.reads[inputs.size() + i] ? bit(i) : 0;
  usual_ = schedule(request_);
}

bool Pullback::spans_a_row(const Shape& shape) const {
  const auto lead = static_cast<int64_t>(shape_.size() - shape.size());
  return std::any_of(over_.begin(), over_.end(), [&](int64_t d) { return d >= lead && shape[d - lead] != 1; });
}

bool Pullback::varies(const Input& input) const {
  if (input.kind == Input::Kind::tensor) return spans_a_row(input.tensor->shape());
  if (input.kind == Input::Kind::number || over_.empty()) return false;
  if (input.kind == Input::Kind::flat_index) return spans_a_row(shape_);
  const int64_t dim = wrap_dim(formula_->name, input.value.bits, static_cast<int64_t>(shape_.size()));
  return shape_[dim] != 1 && std::find(over_.begin(), over_.end(), dim) != over_.end();
}

Pullback::Schedule Pullback::schedule(const DerivativeRequest& request) const {
  const Derivative& derivative = Derivative::of(*formula_, request);
  const auto first_gradient = static_cast<int>(parameters_.size() + output_count());
  Schedule made;
  Mask together = 0;
  Mask broadcast = 0;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const Derivative::Gradient& gradient = derivative.gradients[i];
    if (!has(request.wanted_inputs, i)) continue;
    if (gradient.node == no_term) {
      made.shortcuts.push_back({i, std::nullopt});
    } else if (gradient.source >= first_gradient) {
      made.shortcuts.push_back({i, gradient.source - first_gradient});
    } else {
      const bool sums_apart = !gradient.reduces &&
                              (gradient.varies || over_.empty() || has(request.varying_inputs, i)) &&
                              parameters_[i].shape.numel() != shape_.numel();
      (sums_apart ? broadcast : together) |= bit(i);
    }
  }
  if (together != 0) made.steps.push_back(step_with_rows(derivative, together));
  while (broadcast != 0) broadcast &= ~made.steps.emplace_back(step_with_sums(derivative, broadcast)).inputs;
  for (Step& step : made.steps) {
    step.how.dtype = is_floating_point(dtype_) ? dtype_ : float32;
    step.how.shape = shape_;
    for (const size_t source : step.part->sources) step.arguments.push_back(argument_for(source));
  }
  return made;
}

/// With the rows of the forward pass.
Pullback::Step Pullback::step_with_rows(const Derivative& derivative, Mask inputs) const {
  Evaluation how{.over = over_};
  Mask summed = 0;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (!has(inputs, i)) continue;
    const bool is_varying = derivative.gradients[i].varies;
    if (is_varying && !has(request_.varying_inputs, i)) summed |= bit(i);
    const bool is_per_row = !over_.empty() && (!is_varying || has(summed, i));
    how.outputs.push_back({is_per_row ? Per::row : Per::element, parameters_[i].dtype});
  }
  return {&derivative.part(inputs, summed), inputs, std::move(how)};
}

/// For the inputs that were broadcast like the first of `inputs`: their gradients are summed as they are computed.
Pullback::Step Pullback::step_with_sums(const Derivative& derivative, Mask inputs) const {
  Evaluation how{.over = broadcast_dims(parameters_[std::countr_zero(inputs)].shape, shape_)};
  Mask alike = 0;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (!has(inputs, i) || broadcast_dims(parameters_[i].shape, shape_) != how.over) continue;
    alike |= bit(i);
    how.outputs.push_back({Per::row, parameters_[i].dtype});
  }
  return {&derivative.part(alike, alike), alike, std::move(how), {}, true};
}

Pullback::Argument Pullback::argument_for(size_t source) const {
  using enum Argument::Kind;
  if (source < parameters_.size()) {
    if (!has(tensors_, source)) return {number, count_before(~tensors_, source)};
    return {saved_input, count_before(saved_inputs_, source), parameters_[source].is_exact};
  }
  const size_t output = source - parameters_.size();
  if (output >= output_count()) return {gradient, output - output_count()};
  return {saved_output, std::popcount(saved_inputs_) + count_before(saved_outputs_, output)};
}

Grads Pullback::gradients(const Backward& backward, std::span<const Input> numbers) const {
  DerivativeRequest now = request_;
  for (size_t i = 0; i < parameters_.size(); ++i) now.wanted_inputs &= backward.needs_grad(i) ? ~Mask{0} : ~bit(i);
  for (size_t i = 0; i < output_count(); ++i) now.outputs_with_grad &= backward.has_grad(i) ? ~Mask{0} : ~bit(i);
  return now == request_ ? follow(usual_, backward, numbers) : follow(schedule(now), backward, numbers);
}

Grads Pullback::follow(const Schedule& schedule, const Backward& backward, std::span<const Input> numbers) const {
  Grads grads(parameters_.size(), Tensor());
  for (const auto& [input, output] : schedule.shortcuts)
    grads[input] = output ? widened(backward.grad(*output), input) : zero_gradient(backward, input);
  for (const Step& step : schedule.steps) {
    TensorList results = run(step, backward, numbers);
    Mask left = step.inputs;
    for (Tensor& result : results) {
      const size_t input = std::countr_zero(left);
      left &= ~bit(input);
      grads[input] = step.sums ? std::move(result) : widened(std::move(result), input);
    }
  }
  return grads;
}

/// A gradient with one value per row is broadcast along the row if the input varies along it.
Tensor Pullback::widened(Tensor gradient, size_t input) const {
  return has(request_.varying_inputs, input) ? broadcast_view(gradient, shape_) : std::move(gradient);
}

}  // namespace reel::detail
