#include "reel/ops/multi_tensor/multi_tensor.h"

#include "reel/compiler/expr/copy.h"
#include "reel/ops/multi_tensor/primitive.h"
#include "reel/tensor/checks.h"

namespace reel::detail {
namespace {

/// `tensor` itself if it is undefined or there already.
Tensor scalar_on(const Tensor& tensor, Device device) {
  if (!tensor.defined() || tensor.device() == device) return tensor;
  Tensor copy = allocate(tensor.shape(), tensor.dtype(), device);
  copy_into(copy, tensor);
  return copy;
}

}  // namespace

/// The tensors of one launch.
struct MultiTensor::Batch {
  Device device;
  DType dtype = float32;
  int last_group = -1;
  MultiTensorPrimitive primitive;
  std::vector<Operand> operands;
  SmallVector<HostValue, 2 * max_rule_values> values;
};

MultiTensor::MultiTensor(const char* name, const RuleType& rule) : name_(name), rule_(rule) {}
MultiTensor::~MultiTensor() = default;

void MultiTensor::begin_group(std::initializer_list<HostValue> values, std::initializer_list<bool> switches) {
  values_ = values;
  switches_ = 0;
  uint32_t bit = 1;
  for (const bool on : switches) {
    switches_ |= on ? bit : 0;
    bit *= 2;
  }
  ++group_;
}

MultiTensor::Batch& MultiTensor::batch_for(const Tensor& tensor, bool has_master) {
  for (Batch& batch : batches_) {
    const bool has_room = batch.primitive.group_of_item.size() < max_table_items &&
                          (batch.last_group == group_ || batch.primitive.switches_of_group.size() < max_table_groups);
    if (has_room && batch.device == tensor.device() && batch.dtype == tensor.dtype() &&
        batch.primitive.has_masters == has_master)
      return batch;
  }
  Batch& batch = batches_.emplace_back();
  batch.device = tensor.device();
  batch.dtype = tensor.dtype();
  batch.primitive.label = name_;
  batch.primitive.rule = &rule_;
  batch.primitive.has_masters = has_master;
  batch.operands.reserve(64);
  batch.operands.resize(MultiTensorPrimitive::first_item_operand);
  return batch;
}

Tensor MultiTensor::stage(const Tensor& stream, const Strides& strides, bool written) {
  if (written) check_no_self_overlap(name_, stream);
  Tensor copy = allocate(stream.shape(), strides, stream.dtype(), stream.device());
  copy_into(copy, stream);
  staged_.emplace_back(copy, written ? stream : Tensor());
  return copy;
}

void MultiTensor::add(std::initializer_list<std::reference_wrapper<const Tensor>> streams, const Tensor& step,
                      const Tensor& master) {
  const Tensor& first = *streams.begin();
  const Layout& model = layout_of(first);
  if (first.numel() == 0) return;
  check_floating(name_, "a tensor", first);
  Batch& batch = batch_for(first, master.defined());
  if (std::exchange(batch.last_group, group_) != group_) {
    batch.primitive.switches_of_group.push_back(switches_);
    batch.values.append(values_.begin(), values_.end());
  }
  batch.primitive.group_of_item.push_back(static_cast<int32_t>(batch.primitive.switches_of_group.size()) - 1);

  // Streams with the same dense strides can be walked as flat arrays, whatever the order of their dimensions.
  const Strides strides = is_dense(model) ? model.strides : strides_like(model.shape, model.strides);
  const auto add_stream = [&](const Tensor& stream, DType dtype, bool written) {
    const Access access = written ? Access::update : Access::read;
    if (!stream.defined()) {
      batch.operands.emplace_back();
      return;
    }
    if (stream.shape() != model.shape || stream.dtype() != dtype || stream.device() != batch.device) {
      fail(name_, "a {} {} tensor on {} has a gradient or state that is {} {} on {}", model.dtype, model.shape,
           batch.device, stream.dtype(), stream.shape(), stream.device());
    }
    const bool in_order = stream.strides() == strides || same_strides(model.shape, stream.strides(), strides);
    batch.operands.push_back(in_order ? operand(stream, access) : operand(stage(stream, strides, written), access));
  };
  for (int s = 0; s < rule_.streams; ++s) {
    add_stream(streams.begin()[s], s < rule_.narrow_streams ? model.dtype : math_dtype(model.dtype), rule_.writes(s));
  }
  if (rule_.counts_steps) batch.operands.push_back(updates(step));
  if (master.defined()) add_stream(master, float32, true);
}

void MultiTensor::run(const Tensor& scalar, const Tensor& total) {
  if (total.defined() && batches_.empty()) fill_with(total, 0);
  for (Batch& batch : batches_) {
    const Tensor local_scalar = scalar_on(scalar, batch.device);
    const Tensor local_total = scalar_on(total, batch.device);
    batch.primitive.accumulates = total.defined() && &batch != batches_.data();
    batch.operands[0] = reads(local_scalar);
    batch.operands[1] = batch.primitive.accumulates ? updates(local_total) : writes(local_total);
    launch(batch.primitive, batch.operands, batch.values);
    if (!local_total.is_same(total)) copy_into(total, local_total);
  }
  for (const auto& [copy, original] : staged_) {
    if (original.defined()) copy_into(original, copy);
  }
}

}  // namespace reel::detail
