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

void MultiTensorPrimitive::describe(Key& key) const {
  key << rule << accumulates << group_of_item.size();
  for (const int32_t group : group_of_item) key << group;
  for (const uint32_t switches : switches_of_group) key << switches;
  for (const int32_t item : mirrored_items) key << item;
}

bool MultiTensorPrimitive::can_mirror(size_t operand) const {
  const size_t stride = operands_per_item(*rule);
  return operand >= first_item_operand && (operand - first_item_operand) % stride == 0 && (rule->written & 1U) != 0;
}

std::shared_ptr<const Primitive> MultiTensorPrimitive::with_mirrors(std::span<const size_t> operands) const {
  auto mirroring = std::make_shared<MultiTensorPrimitive>(*this);
  for (const size_t operand : operands)
    mirroring->mirrored_items.push_back(
        static_cast<int32_t>((operand - first_item_operand) / operands_per_item(*rule)));
  return mirroring;
}

Tables::Tables(const MultiTensorPrimitive& primitive, Operands operands, int32_t chunk_size)
    : rule(primitive.rule), mirrored_items(primitive.mirrored_items) {
  header.scalar.is_double = operands[0].defined() && operands[0].dtype() == float64 ? 1 : 0;
  header.total.is_double = operands[1].defined() && operands[1].dtype() == float64 ? 1 : 0;
  header.chunk_size = chunk_size;
  header.accumulates = primitive.accumulates ? 1 : 0;
  size_t operand = MultiTensorPrimitive::first_item_operand;
  for (const int32_t group : primitive.group_of_item) {
    const int64_t count = operands[operand].shape().numel();
    operand += operands_per_item(*rule);
    header.chunks += static_cast<int32_t>(ceil_div(count, chunk_size));
    ++header.items;
    ends.push_back(header.chunks);
    items.push_back({{}, nullptr, count, group, 0, nullptr});
  }
  for (const int32_t item : mirrored_items)
    items[item].mirror_is_float16 = operands[operand++].dtype() == float16 ? 1 : 0;
  for (const uint32_t switches : primitive.switches_of_group) groups.push_back({{}, switches});
}

Tables Tables::bound_to(const Run& run) const {
  Tables bound = *this;
  void* const* address = run.data;
  bound.header.scalar.data = *address++;
  bound.header.total.data = *address++;
  bound.header.partials = static_cast<double*>(run.workspace);
  for (int32_t i = 0; i < header.items; ++i) {
    TableItem& item = bound.items[static_cast<size_t>(i)];
    for (int stream = 0; stream < rule->streams; ++stream) item.data[stream] = *address++;
    if (rule->counts_steps) item.step = static_cast<int64_t*>(*address++);
  }
  for (const int32_t item : mirrored_items) bound.items[item].mirror = static_cast<uint16_t*>(*address++);
  const Argument* argument = run.arguments;
  const int64_t last_group = items[static_cast<size_t>(header.items) - 1].group;
  for (int64_t group = 0; group <= last_group; ++group) {
    for (int value = 0; value < rule->values; ++value)
      bound.groups[static_cast<size_t>(group)].values[value] = *argument++;
  }
  return bound;
}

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

MultiTensor::Batch& MultiTensor::batch_for(const Tensor& tensor) {
  for (Batch& batch : batches_) {
    const bool has_room = batch.primitive.group_of_item.size() < max_table_items &&
                          (batch.last_group == group_ || batch.primitive.switches_of_group.size() < max_table_groups);
    if (has_room && batch.device == tensor.device() && batch.dtype == tensor.dtype()) return batch;
  }
  Batch& batch = batches_.emplace_back();
  batch.device = tensor.device();
  batch.dtype = tensor.dtype();
  batch.primitive.label = name_;
  batch.primitive.rule = &rule_;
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

void MultiTensor::add(std::initializer_list<std::reference_wrapper<const Tensor>> streams, const Tensor& step) {
  const Tensor& first = *streams.begin();
  const Layout& model = layout_of(first);
  if (first.numel() == 0) return;
  check_floating(name_, "a tensor", first);
  Batch& batch = batch_for(first);
  if (std::exchange(batch.last_group, group_) != group_) {
    batch.primitive.switches_of_group.push_back(switches_);
    batch.values.append(values_.begin(), values_.end());
  }
  batch.primitive.group_of_item.push_back(static_cast<int32_t>(batch.primitive.switches_of_group.size()) - 1);

  // Streams with the same dense strides can be walked as flat arrays, whatever the order of their dimensions.
  const Strides strides = is_dense(model) ? model.strides : strides_like(model.shape, model.strides);
  int index = 0;
  for (const Tensor& stream : std::span(streams.begin(), static_cast<size_t>(rule_.streams))) {
    const bool written = ((rule_.written >> index) & 1U) != 0;
    const DType dtype = index++ < rule_.narrow_streams ? model.dtype : math_dtype(model.dtype);
    const Access access = written ? Access::update : Access::read;
    if (!stream.defined()) {
      batch.operands.emplace_back();
      continue;
    }
    if (stream.shape() != model.shape || stream.dtype() != dtype || stream.device() != batch.device) {
      fail(name_, "a {} {} tensor on {} has a gradient or state that is {} {} on {}", model.dtype, model.shape,
           batch.device, stream.dtype(), stream.shape(), stream.device());
    }
    const bool in_order = stream.strides() == strides || same_strides(model.shape, stream.strides(), strides);
    batch.operands.push_back(in_order ? operand(stream, access) : operand(stage(stream, strides, written), access));
  }
  if (rule_.counts_steps) batch.operands.push_back(updates(step));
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
