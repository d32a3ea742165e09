#include "reel/compiler/expr/signature.h"

#include <algorithm>

#include "reel/compiler/expr/complex.h"
#include "reel/compiler/expr/evaluate.h"
#include "reel/runtime/allocate.h"
#include "reel/runtime/key_cache.h"
#include "reel/runtime/per_thread.h"
#include "reel/tensor/checks.h"

namespace reel::detail {
namespace {

bool is_tensor(const Input& input) { return input.kind == Input::Kind::tensor; }
bool is_cpu_scalar(const Tensor& tensor) { return tensor.dim() == 0 && !tensor.is_cuda(); }

Device device_of(const char* op, const Inputs& inputs, std::optional<Device> device) {
  bool has_cpu_scalar = false;
  for (const Input& input : inputs) {
    if (!is_tensor(input)) continue;
    const Tensor& tensor = *input.tensor;
    if (is_cpu_scalar(tensor)) {
      has_cpu_scalar = true;
    } else if (!device) {
      device = tensor.device();
    } else if (*device != tensor.device()) {
      fail(op, "a tensor {} is on device {}, but another is on {}; move one with to()", tensor.shape(), tensor.device(),
           *device);
    }
  }
  return device ? *device : has_cpu_scalar ? Device::cpu() : default_device();
}

/// The strides of new outputs: those of the first input that fills the space, else a compromise of all.
Strides output_strides(const Inputs& inputs, const Shape& shape) {
  for (const Input& input : inputs) {
    if (is_tensor(input) && input.tensor->shape() == shape && is_dense(layout_of(*input.tensor)))
      return input.tensor->strides();
  }
  SmallVector<Strides, 4> models;
  for (const Input& input : inputs) {
    if (is_tensor(input)) models.push_back(broadcast_strides(layout_of(*input.tensor), shape));
  }
  return strides_like(shape, std::span<const Strides>(models));
}

FormulaCall describe_call(const Formula& formula, const Inputs& inputs, const Evaluation& how) {
  if (inputs.size() != formula.state()->inputs) {
    fail(formula.name(), "the formula takes {} inputs, but was given {}", formula.state()->inputs, inputs.size());
  }
  FormulaCall call;
  call.formula = formula.state();
  call.shape = broadcast_shape(formula.name(), inputs, how.shape);
  call.dtype = how.dtype ? *how.dtype : promoted_dtype(inputs);
  if (!call.shape.empty() && !how.over.empty())
    call.over = wrap_dims(call.name(), how.over, static_cast<int64_t>(call.shape.size()));
  return call;
}

FormulaCall::Parameter parameter_for(const Input& input, const Signature& signature) {
  if (is_tensor(input) && input.tensor->device() != signature.device) {
    const DType dtype = math_dtype(input.tensor->dtype());
    return {Input::Kind::number, input.is_exact || dtype == bool_, dtype, 0};
  }
  const FormulaCall& call = signature.call;
  const int64_t dim = input.kind == Input::Kind::coordinate
                          ? wrap_dim(call.name(), input.value.bits, static_cast<int64_t>(call.shape.size()))
                          : 0;
  return {input.kind, input.is_exact, input.dtype, static_cast<int32_t>(dim)};
}

void choose_results(Signature& signature, const Inputs& inputs, const Evaluation& how) {
  FormulaCall& call = signature.call;
  const bool has_tensor = std::any_of(inputs.begin(), inputs.end(), [](const Input& input) {
    return is_tensor(input) && !is_cpu_scalar(*input.tensor);
  });
  signature.device = device_of(call.name(), inputs, has_tensor ? std::nullopt : how.device);
  for (size_t i = 0; i < call.formula->graph.outputs.size(); ++i) {
    const Output output = i < how.outputs.size() ? how.outputs[i] : Output();
    Layout layout{.shape = output.per == Per::row ? row_shape(call.shape, call.over) : call.shape,
                  .dtype = output.dtype.value_or(call.dtype)};
    check_shape("allocate", layout.shape);
    layout.strides = output.per == Per::row ? contiguous_strides(layout.shape) : output_strides(inputs, call.shape);
    call.outputs.push_back(output.per);
    signature.results.push_back({layout, extent(layout) * element_size(layout.dtype)});
    signature.is_complex = signature.is_complex || is_complex(layout.dtype);
  }
  signature.is_empty =
      std::ranges::all_of(signature.results, [](const Signature::Result& result) { return result.bytes == 0; });
}

void fit_targets(Signature& signature, const Inputs& inputs, const TensorList& targets) {
  FormulaCall& call = signature.call;
  if (targets.size() != call.formula->graph.outputs.size()) {
    fail(call.name(), "the formula has {} outputs, but was given {} targets", call.formula->graph.outputs.size(),
         targets.size());
  }
  std::optional<Device> device;
  signature.is_empty = true;
  for (const Tensor& target : targets) {
    if (!target.defined()) continue;
    check_no_self_overlap(call.name(), target);
    device = target.device();
    signature.is_empty = signature.is_empty && target.numel() == 0;
    if (target.shape() != call.shape && broadcasts_to(call.shape, target.shape())) call.shape = target.shape();
  }
  for (const Tensor& target : targets) {
    const bool is_whole = !target.defined() || target.shape() == call.shape;
    if (!is_whole && target.shape() != row_shape(call.shape, call.over)) {
      fail(call.name(), "the result has shape {}, which does not fit the target {}", call.shape, target.shape());
    }
    call.outputs.push_back(is_whole ? Per::element : Per::row);
  }
  signature.device = device_of(call.name(), inputs, device);
}

Ref<Signature> work_out(const Formula& formula, const Inputs& inputs, const Evaluation& how,
                        const TensorList* targets) {
  auto signature = make_ref<Signature>();
  const auto is_complex_target = [](const Tensor& target) { return target.defined() && target.is_complex(); };
  signature->is_complex =
      meets_complex(inputs, how) || (targets != nullptr && std::ranges::any_of(*targets, is_complex_target));
  if (signature->is_complex && targets != nullptr) return signature;
  signature->call = describe_call(formula, inputs, how);
  if (targets != nullptr) {
    fit_targets(*signature, inputs, *targets);
  } else {
    choose_results(*signature, inputs, how);
  }
  if (signature->is_complex || signature->is_empty) return signature;
  for (const Input& input : inputs) signature->call.parameters.push_back(parameter_for(input, *signature));
  return signature;
}

/// The lowest byte of the first word is `tag`.
[[gnu::always_inline]] inline void describe_tensor(Key& key, const Tensor& tensor, int64_t tag) {
  if (!tensor.defined()) {
    key << ~tag;
    return;
  }
  const Layout& layout = layout_of(tensor);
  const size_t rank = layout.shape.size();
  key << (static_cast<int64_t>(rank) << 32 | (tensor.device().index() + 1) << 16 |
          static_cast<int64_t>(layout.dtype) << 8 | tag);
  for (size_t d = 0; d < rank; ++d) key << layout.shape[d] << layout.strides[d];
}

int64_t code_of(std::optional<DType> dtype) { return dtype ? static_cast<int64_t>(*dtype) + 1 : 0; }

/// All that a signature depends on.
void describe_evaluation(Key& key, const Formula& formula, const Inputs& inputs, const Evaluation& how,
                         const TensorList* targets) {
  const bool has_options = !how.over.empty() || !how.shape.empty() || how.device;
  key << formula.state()->id
      << (inputs.size() << 36 | how.outputs.size() << 10 | code_of(how.dtype) << 2 | (targets != nullptr ? 2 : 0) |
          (has_options ? 1 : 0));
  if (has_options) key << how.over << how.shape << (how.device ? how.device->index() + 2 : 0);
  for (const Output& output : how.outputs) key << (code_of(output.dtype) << 8 | static_cast<int64_t>(output.per));
  bool has_device = targets == nullptr ? how.device.has_value() : std::ranges::any_of(*targets, &Tensor::defined);
  for (const Input& input : inputs) {
    const int64_t tag = static_cast<int64_t>(input.kind) << 1 | int64_t{input.is_exact};
    if (is_tensor(input)) {
      describe_tensor(key, *input.tensor, tag);
      has_device = true;
    } else {
      key << (static_cast<int64_t>(input.dtype) << 8 | tag);
      if (input.kind == Input::Kind::coordinate) key << input.value.bits;
    }
  }
  key << (has_device ? 0 : default_device().index());
  if (targets == nullptr) return;
  for (const Tensor& target : *targets) describe_tensor(key, target, 0);
}

}  // namespace

Shape broadcast_shape(const char* op, const Inputs& inputs, Shape shape) {
  for (const Input& input : inputs) {
    if (!is_tensor(input)) continue;
    if (!input.tensor->defined()) fail_undefined(op, "an input");  // check_defined() would measure the name each time
    const Shape& other = input.tensor->shape();
    if (other != shape) shape = shape.empty() ? other : broadcast_shapes(op, shape, other);
  }
  return shape;
}

Shape row_shape(Shape shape, const Dims& over) {
  if (shape.empty()) return shape;
  for (const int64_t d : over) shape[d < 0 ? d + shape.size() : d] = 1;
  return shape;
}

DType promoted_dtype(const Inputs& inputs) {
  // Tensors with dimensions, tensors without, and numbers.
  std::optional<DType> ranks[3];
  for (const Input& input : inputs) {
    if (input.is_exact) continue;
    std::optional<DType>& rank = ranks[!is_tensor(input) ? 2 : input.tensor->dim() == 0 ? 1 : 0];
    const DType dtype = is_tensor(input)                 ? input.tensor->dtype()
                        : is_floating_point(input.dtype) ? float32
                                                         : input.dtype;
    rank = promote_types(rank.value_or(dtype), dtype);
  }
  std::optional<DType> result;
  for (const std::optional<DType>& rank : ranks) {
    if (!rank || (result && info_of(*rank).kind <= info_of(*result).kind)) continue;
    result = result && is_floating_point(*result) ? complex_dtype(*result) : *rank;
  }
  return result.value_or(float32);
}

Ref<Signature> signature_of(const Formula& formula, const Inputs& inputs, const Evaluation& how,
                            const TensorList* targets) {
  Key key;
  describe_evaluation(key, formula, inputs, how, targets);
  return per_thread<KeyCache<Ref<Signature>, 2048>>().find_or_make(
      key, [&] { return work_out(formula, inputs, how, targets); });
}

}  // namespace reel::detail
