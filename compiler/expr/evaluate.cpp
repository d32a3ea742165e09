#include <algorithm>

#include "reel/compiler/expr/complex.h"
#include "reel/compiler/expr/copy.h"
#include "reel/compiler/expr/signature.h"
#include "reel/runtime/cpu_scalar.h"

namespace reel::detail {
namespace {

void run(Signature& signature, const Inputs& inputs, const TensorList& targets) {
  SmallVector<Operand, 12> operands;
  SmallVector<HostValue, 8> values;
  SmallVector<Ref<CpuScalar>, 2> scalars;
  const FormulaCall::Parameter* parameter = signature.call.parameters.data();
  for (const Input& input : inputs) {
    const Input::Kind passed_as = parameter++->kind;
    if (passed_as == Input::Kind::tensor) {
      operands.push_back(reads(*input.tensor));
    } else if (input.kind == Input::Kind::number) {
      values.push_back(input.value);
    } else if (input.kind == Input::Kind::tensor) {
      scalars.push_back(make_ref<CpuScalar>(*input.tensor));
      values.push_back(HostValue::from(*scalars.back()));
    }
  }
  for (const Tensor& target : targets) operands.push_back(writes(target));
  signature.plan.launch({signature.call, operands, values, signature.device});
}

Tensor allocate_result(const Signature::Result& result, Device device) {
  Ref<TensorImpl> impl(new TensorImpl(allocate_storage(device, result.bytes), {}));
  impl->layout = result.layout;
  return Tensor(std::move(impl));
}

/// Whether computing `target` could overwrite elements of `input` before they are read.
bool is_hazard(const Tensor& input, const Tensor& target, const Shape& shape) {
  if (!target.defined() || input.is_same(target) || !may_overlap(input, target)) return false;
  const auto start = [](const Tensor& tensor) {
    return reinterpret_cast<intptr_t>(tensor.impl().storage->data) + reads(tensor).byte_offset();
  };
  return start(input) != start(target) || input.element_size() != target.element_size() ||
         !same_strides(shape, broadcast_strides(layout_of(input), shape), broadcast_strides(layout_of(target), shape));
}

}  // namespace

TensorList evaluate_all(Signature& signature, const Formula& formula, const Inputs& inputs, const Evaluation& how) {
  TensorList results;
  for (const Signature::Result& result : signature.results)
    results.push_back(allocate_result(result, signature.device));
  if (signature.is_complex) {
    evaluate_by_parts(results, formula, inputs, how);
  } else if (!signature.is_empty) {
    run(signature, inputs, results);
  }
  return results;
}

TensorList evaluate_all(const Formula& formula, const Inputs& inputs, const Evaluation& how) {
  return evaluate_all(*signature_of(formula, inputs, how), formula, inputs, how);
}

void evaluate_into(const TensorList& targets, const Formula& formula, const Inputs& inputs, const Evaluation& how) {
  const Ref<Signature> signature = signature_of(formula, inputs, how, &targets);
  if (signature->is_complex) return evaluate_by_parts(targets, formula, inputs, how);
  if (signature->is_empty) return;
  const auto is_endangered = [&](const Input& input) {
    if (input.kind != Input::Kind::tensor) return false;
    for (const Tensor& target : targets) {
      if (is_hazard(*input.tensor, target, signature->call.shape)) return true;
    }
    return false;
  };
  if (std::ranges::none_of(inputs, is_endangered)) return run(*signature, inputs, targets);

  Inputs safe = inputs;
  std::vector<Tensor> copies(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!is_endangered(inputs[i])) continue;
    copy_into(copies[i] = allocate_like(*inputs[i].tensor), *inputs[i].tensor);
    safe[i].tensor = &copies[i];
  }
  run(*signature_of(formula, safe, how, &targets), safe, targets);
}

}  // namespace reel::detail
