#include "reel/autograd/apply.h"

#include <algorithm>

#include "reel/autograd/anomaly_check.h"
#include "reel/autograd/complex.h"
#include "reel/autograd/node.h"
#include "reel/autograd/pullback.h"
#include "reel/autograd/region.h"
#include "reel/autograd/views.h"
#include "reel/compiler/expr/complex.h"
#include "reel/compiler/expr/copy.h"
#include "reel/compiler/expr/signature.h"

namespace reel::detail {
namespace {

using autograd::Backward;
using autograd::Grads;

bool is_tensor(const Input& input) { return input.kind == Input::Kind::tensor; }

/// The inputs that require a gradient. Any beyond the mask count as its last, and Pullback refuses them.
Mask variables_among(const Inputs& inputs) {
  Mask variables = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (is_tensor(inputs[i]) && inputs[i].tensor->defined() && edge_of(*inputs[i].tensor).node)
      variables |= bit(std::min(i, mask_bits - 1));
  }
  return variables;
}

bool is_recorded(const Inputs& inputs) { return is_grad_enabled() && variables_among(inputs) != 0; }

/// The backward closure of one recorded use of a formula.
class Application final : public Recycled<Application> {
 public:
  Application(const Pullback& pullback, const Inputs& inputs) : pullback_(&pullback) {
    for (const Input& input : inputs) {
      if (is_tensor(input)) continue;
      numbers_.push_back(input);
      if (input.value.source != nullptr) sources_.push_back(input.value.source);
    }
  }

  Grads operator()(const Backward& step) const { return pullback_->gradients(step, numbers_); }

 private:
  Ref<const Pullback> pullback_;
  SmallVector<Input, 2> numbers_;
  SmallVector<Ref<ValueSource>, 2> sources_;
};

/// It lives as long as the signature.
const Pullback& pullback_for(Signature& signature, const Formula& formula, const Inputs& inputs,
                             const TensorList& outputs, const Evaluation& how, Mask variables) {
  for (const auto& [wanted, pullback] : signature.pullbacks) {
    if (wanted == variables) return static_cast<const Pullback&>(*pullback);
  }
  const auto made = make_ref<Pullback>(formula, inputs, outputs, how, variables);
  signature.pullbacks.emplace_back(variables, made.get());
  return *made;
}

/// Does what autograd::record does, without a list of the tensors. The results are new, so none is a view of an input.
void put_on_tape(const char* name, const Pullback& pullback, const Inputs& inputs, const TensorList& results) {
  const auto entry = make_ref<Entry>(name);
  const Tensor number;
  for (size_t i = 0; i < inputs.size(); ++i) {
    entry->add_input(is_tensor(inputs[i]) ? *inputs[i].tensor : number);
    if (pullback.saves_input(i)) entry->save(*inputs[i].tensor, {});
  }
  entry->outputs.append(results.begin(), results.end());
  for (uint32_t i = 0; i < results.size(); ++i) {
    if (pullback.saves_output(i)) entry->save(results[i], results);
    if (is_differentiable(results[i].dtype())) set_edge(results[i].impl(), {entry.get(), i});
  }
  entry->backward = Application(pullback, inputs);
  if (!entry->saved.empty()) note_saving(*entry);
}

void record(TensorList& results, Signature& signature, const Formula& formula, const Inputs& inputs,
            const Evaluation& how);

/// Records the formula over real and imaginary parts, between a split of the inputs and a join of the results.
TensorList record_by_parts(TensorList results, const Formula& formula, const Inputs& inputs, const Evaluation& how) {
  const auto has_gradient = [](const Tensor& result) { return is_differentiable(result.dtype()); };
  if (!is_recorded(inputs) || std::none_of(results.begin(), results.end(), has_gradient)) return results;
  const RealForm form(formula, inputs, results, how, split_complex);
  TensorList parts = form.results;
  record(parts, *signature_of(form.formula(), form.inputs, form.how, &parts), form.formula(), form.inputs, form.how);
  const Tensor* part = parts.begin();
  for (Tensor& result : results) {
    const size_t count = result.is_complex() ? 2 : 1;
    result = count == 2 ? record_join(result, part[0], part[1]) : *part;
    part += count;
  }
  return results;
}

/// A recorded write of complex numbers is computed apart, and then copied.
Tensor apply_and_copy(const Tensor& target, const Formula& formula, const Inputs& inputs, const Evaluation& how) {
  Inputs apart = inputs;
  TensorList copies;
  copies.reserve(inputs.size());
  for (Input& input : apart) {
    if (!is_tensor(input) || !share_storage(*input.tensor, target)) continue;
    copies.push_back(converted(*input.tensor, input.tensor->dtype(), input.tensor->device()));
    input.tensor = &copies.back();
  }
  const Tensor value = apply(formula, apart, how);
  copy_into(target, value);
  record_in_place({.name = formula.name(), .inputs = {value}}, target,
                  [](const Backward& step) { return Grads{step.grad()}; });
  return target;
}

void record(TensorList& results, Signature& signature, const Formula& formula, const Inputs& inputs,
            const Evaluation& how) {
  const bool is_checked = is_detecting_anomalies();
  const bool may_record = is_grad_enabled();
  if (!may_record && !is_checked) return;
  if (signature.is_complex && meets_complex(inputs, how)) {
    results = record_by_parts(std::move(results), formula, inputs, how);
    return;
  }
  if (is_checked) {
    AnomalyCheck anomalies(formula.name());
    anomalies.note_given(inputs);
    anomalies.check_results(results);
  }
  const Mask variables = may_record ? variables_among(inputs) : 0;
  if (variables == 0 || std::ranges::none_of(results, &Tensor::is_floating_point)) return;
  put_on_tape(formula.name(), pullback_for(signature, formula, inputs, results, how, variables), inputs, results);
}

}  // namespace

TensorList apply_all(const Formula& formula, const Inputs& inputs, const Evaluation& how) {
  const Ref<Signature> signature = signature_of(formula, inputs, how);
  TensorList results = evaluate_all(*signature, formula, inputs, how);
  record(results, *signature, formula, inputs, how);
  return results;
}

Tensor apply_in_place(const Tensor& target, const Formula& formula, const Inputs& inputs, const Evaluation& how) {
  check_writable(formula.name(), target, is_recorded(inputs));
  if (target.is_complex() && is_grad_enabled() && (is_recorded(inputs) || target.requires_grad())) {
    return apply_and_copy(target, formula, inputs, how);
  }
  AnomalyCheck anomalies(formula.name());
  anomalies.note_given(inputs);
  const auto write = [&] {
    evaluate_into({target}, formula, inputs, how);
    anomalies.check_results(std::span(&target, 1));
  };
  if (!is_grad_enabled() || !target.is_floating_point() || !(is_recorded(inputs) || target.requires_grad())) {
    write();
    return target;
  }
  const TensorList targets{target};
  const Ref<Signature> signature = signature_of(formula, inputs, how, &targets);
  const Pullback& pullback = pullback_for(*signature, formula, inputs, targets, how, variables_among(inputs));
  autograd::Op op{.name = formula.name()};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor input = is_tensor(inputs[i]) ? *inputs[i].tensor : Tensor();
    op.inputs.push_back(input);
    // A saved input that shares the target's storage is copied first, since the write raises that storage's version.
    if (pullback.saves_input(i))
      op.saved.push_back(share_storage(input, target) ? converted(input, input.dtype(), input.device()) : input);
  }
  if (pullback.saves_output(0)) op.saved.push_back(target);
  write();
  record_in_place(op, target, Application(pullback, inputs));
  return target;
}

}  // namespace reel::detail
