#include "reel/capture/replayer.h"

#include <algorithm>
#include <set>

#include "reel/backend/cpu/parallel.h"
#include "reel/capture/kernel.h"
#include "reel/compiler/expr/copy.h"
#include "reel/runtime/backend.h"
#include "reel/runtime/cpu_scalar.h"
#include "reel/runtime/observer.h"
#include "reel/runtime/watch.h"

namespace reel::detail::capture {
namespace {

int64_t bytes_spanned(const Layout& layout) { return extent(layout) * element_size(layout.dtype); }

Touch touch_of(const void* address, int64_t bytes, bool is_write) {
  const auto begin = reinterpret_cast<uintptr_t>(address);
  return {begin, begin + bytes, is_write};
}

SmallVector<ByteCopy, 8> copies_on(Device device, const DeviceCopies& copies) {
  SmallVector<ByteCopy, 8> here;
  for (const auto& [where, bytes] : copies) {
    if (where == device && bytes.bytes > 0) here.push_back(bytes);
  }
  return here;
}

/// Makes all copies but those on `left_out`.
void copy(const DeviceCopies& copies, std::optional<Device> left_out = {}) {
  for (const auto* first = copies.begin(); first != copies.end(); ++first) {
    const Device device = first->first;
    if (device == left_out ||
        std::any_of(copies.begin(), first, [&](const auto& done) { return done.first == device; }))
      continue;
    if (device.is_cpu()) {
      for (const ByteCopy& bytes : copies_on(device, copies)) std::memcpy(bytes.to, bytes.from, bytes.bytes);
    } else if constexpr (with_cuda) {
      Run run;
      cuda::enter(device, run);
      exchange_on_gpu(run, copies_on(device, copies), {}, nullptr);
    }
  }
}

}  // namespace

Replayer::Replayer(Program program)
    : program_(std::move(program)), is_written_(program_.written()), slot_values_(program_.slots.size()) {
  std::set<int> gpus;
  for (size_t b = 0; b < program_.buffers.size(); ++b) {
    const Buffer& buffer = program_.buffers[b];
    if (buffer.device.is_cuda()) gpus.insert(buffer.device.index());
    if (buffer.hold) held_[buffer.hold->storage.get()] = static_cast<int>(b);
    // A plan sees only the alignment of an address, and arenas are aligned.
    storages_.push_back(buffer.hold ? buffer.hold->storage : borrow_storage(buffer.device, nullptr, buffer.bytes));
  }
  if (gpus.size() == 1) gpu_ = Device::cuda(*gpus.begin());

  compile_side_by_side();
  std::vector<int64_t> workspace_bytes;
  for (const Instruction& instruction : program_.instructions) {
    plans_.push_back(instruction.primitive
                         ? plan_for({*instruction.primitive, operands_of(instruction), {}, instruction.device})
                         : nullptr);
    workspace_bytes.push_back(gpu_ && !instruction.is_host_work ? plans_.back()->workspace_bytes : 0);
  }
  memory_ = plan_memory(program_, workspace_bytes);
  unbind();
}

/// The plans are dropped, but their kernels stay loaded.
void Replayer::compile_side_by_side() const {
  if constexpr (with_cuda) {
    std::vector<const Instruction*> fused;
    for (const Instruction& instruction : program_.instructions) {
      if (instruction.device.is_cuda() && is_fused_expression(instruction)) fused.push_back(&instruction);
    }
    std::atomic<size_t> next = 0;
    constexpr int64_t worth_a_thread = 1 << 20;
    cpu::parallel_for(std::ssize(fused), worth_a_thread, [&](int64_t /*begin*/, int64_t /*end*/) {
      for (size_t i = next++; i < fused.size(); i = next++) {
        Run unused;
        cuda::enter(fused[i]->device, unused);
        (void)fused[i]->primitive->prepare_cuda(operands_of(*fused[i]));
      }
    });
  }
}

bool Replayer::fits(const Arenas& arenas) const {
  return std::all_of(memory_.arena_bytes.begin(), memory_.arena_bytes.end(), [&](const auto& need) {
    const auto arena = arenas.find(need.first.index());
    return arena != arenas.end() && arena->second->bytes >= need.second;
  });
}

void Replayer::enlarge(Arenas& arenas) const {
  for (const auto& [device, bytes] : memory_.arena_bytes) {
    if (arenas.contains(device.index()) && arenas[device.index()]->bytes >= bytes) continue;
    arenas.erase(device.index());
    Ref<Storage> arena = allocate_storage(device, bytes);
    arenas[device.index()] = std::move(arena);
  }
}

int64_t Replayer::arena_bytes() const {
  int64_t total = 0;
  for (const auto& [device, bytes] : memory_.arena_bytes) total += bytes;
  return total;
}

void Replayer::unbind() {
  graph_ = nullptr;
  storages_.clear();
}

void Replayer::bind(const Arenas& arenas) {
  if (!storages_.empty()) return;
  for (const Buffer& buffer : program_.buffers) {
    if (buffer.mirror && !buffer.mirror->storage)
      buffer.mirror->storage = allocate_storage(buffer.device, buffer.bytes);
  }
  for (size_t b = 0; b < program_.buffers.size(); ++b) {
    // A held storage is reached through another, so that the Hold stays its only reference here.
    const Buffer& buffer = program_.buffers[b];
    std::byte* data = buffer.hold ? buffer.hold->storage->data : nullptr;
    if (buffer.mirror) data = buffer.mirror->storage->data;
    if (memory_.offsets[b] >= 0) data = address_of(buffer.device, memory_.offsets[b], arenas);
    storages_.push_back(borrow_storage(buffer.device, data, buffer.bytes));
  }
  if (!gpu_) return;
  try {
    if (!slots_on_gpu_)
      slots_on_gpu_ = allocate_storage(*gpu_, static_cast<int64_t>(slot_values_.size() * sizeof(int64_t)));
    graph_ = graph_for(arenas);
  } catch (...) {
    unbind();
    throw;
  }
}

std::vector<Operand> Replayer::operands_of(const Instruction& instruction) const {
  std::vector<Operand> operands;
  for (const Use& use : instruction.uses) {
    operands.push_back(use.buffer != none ? Operand{storages_[use.buffer].get(), &use.layout, use.access} : Operand());
  }
  return operands;
}

std::byte* Replayer::address_of(Device device, int64_t offset, const Arenas& arenas) const {
  const auto block = program_.gradient_blocks.find(device.index());
  const int64_t in_block = block != program_.gradient_blocks.end() ? block->second->bytes : 0;
  return offset < in_block ? block->second->data + offset : arenas.at(device.index())->data + (offset - in_block);
}

PlanPtr Replayer::graph_for(const Arenas& arenas) const {
  std::vector<GraphNode> nodes;
  std::vector<std::vector<Touch>> touches;
  for (size_t i = 0; i < program_.instructions.size(); ++i) {
    const Instruction& instruction = program_.instructions[i];
    if (instruction.is_host_work) continue;
    GraphNode& node = nodes.emplace_back(GraphNode{instruction.primitive->name(), plans_[i], {}, {}, nullptr, {}});
    std::vector<Touch>& touched = touches.emplace_back();
    for (const Operand& operand : operands_of(instruction)) {
      node.data.push_back(operand.defined() ? operand.address() : nullptr);
      if (operand.defined())
        touched.push_back(touch_of(operand.address(), bytes_spanned(*operand.layout), operand.access != Access::read));
    }
    for (const Number& number : instruction.numbers) {
      node.arguments.push_back(
          {number.bits, number.slot != none ? reinterpret_cast<int64_t*>(slots_on_gpu_->data) + number.slot : nullptr});
    }
    if (memory_.workspace_offsets[i] < 0) continue;
    node.workspace = address_of(*gpu_, memory_.workspace_offsets[i], arenas);
    touched.push_back(touch_of(node.workspace, plans_[i]->workspace_bytes, true));
  }
  std::vector<std::vector<size_t>> dependencies = find_dependencies(touches);
  for (size_t i = 0; i < nodes.size(); ++i) nodes[i].dependencies = std::move(dependencies[i]);
  if constexpr (with_cuda) {
    if (!nodes.empty()) return make_graph(*gpu_, std::move(nodes));
  }
  return nullptr;
}

bool Replayer::accepts(const Arguments& arguments) const {
  for (size_t i = 0; i < arguments.spans.size(); ++i) {
    const auto held = held_.find(arguments.spans[i].storage);
    if (held != held_.end() && (is_written_[i] || is_written_[held->second])) return false;
  }
  return true;
}

bool Replayer::is_last_owner() const {
  return std::any_of(program_.buffers.begin(), program_.buffers.end(), [](const Buffer& buffer) {
    return buffer.kind == Buffer::Kind::external && buffer.hold->storage->unique();
  });
}

void Replayer::run_alone(const Instruction& instruction) {
  const std::vector<Operand> operands = operands_of(instruction);
  if (!instruction.primitive) {
    slot_values_[instruction.numbers[0].slot] = CpuScalar::bits_of(operands[0]);
    return;
  }
  SmallVector<HostValue, 8> values;
  for (const Number& number : instruction.numbers)
    values.push_back({number.slot != none ? slot_values_[number.slot] : number.bits});
  dispatch({*instruction.primitive, operands, values, instruction.device});
}

void Replayer::refresh_mirrors() {
  for (const Instruction& cast : program_.refreshes) {
    const Hold& weight = *program_.buffers[cast.uses.front().buffer].hold;
    const Mirror& mirror = *program_.buffers[cast.uses.back().buffer].mirror;
    if (mirror.version != weight.storage->version || weight.may_change_unseen()) run_alone(cast);
  }
}

void Replayer::launch_graph([[maybe_unused]] const DeviceCopies& inward) {
  if constexpr (with_cuda) {
    Run run;
    cuda::enter(*gpu_, run);
    exchange_on_gpu(run, copies_on(*gpu_, inward), slot_values_, reinterpret_cast<int64_t*>(slots_on_gpu_->data));
    graph_->run(run);
  }
}

std::vector<Tensor> Replayer::run(const Arguments& arguments) {
  // Whatever can fail for lack of memory comes before the step has any effect.
  std::vector<Tensor> results;
  DeviceCopies inward;
  DeviceCopies outward;
  for (size_t i = 0; i < arguments.spans.size(); ++i) {
    const Span& span = arguments.spans[i];
    if (memory_.offsets[i] < 0) continue;
    std::byte* given = span.storage->data + span.begin;
    inward.push_back({span.storage->device, {storages_[i]->data, given, span.end - span.begin}});
    if (is_written_[i]) outward.push_back({span.storage->device, {given, storages_[i]->data, span.end - span.begin}});
  }
  std::vector<std::pair<Tensor, Tensor>> scattered;
  for (const Use& result : program_.results) {
    Tensor& tensor = results.emplace_back();
    if (result.buffer == none) continue;
    const Tensor source = make_tensor(storages_[result.buffer], result.layout);
    tensor = allocate_like(source);
    if (is_dense(result.layout)) {
      outward.push_back({tensor.device(), {reads(tensor).address(), reads(source).address(), tensor.nbytes()}});
    } else {
      scattered.emplace_back(tensor, source);
    }
  }

  refresh_mirrors();
  // Beforehand, since a replay that throws may have written some of them.
  for (size_t b = 0; b < program_.buffers.size(); ++b) {
    const bool is_argument = b < arguments.spans.size();
    if (is_written_[b] && (is_argument || program_.buffers[b].hold))
      ++(is_argument ? arguments.spans[b].storage : program_.buffers[b].hold->storage.get())->version;
  }

  for (const int slot : program_.draw_order) slot_values_[slot] = program_.slots[slot]->next();
  // An observer, such as a profiler, is shown each launch.
  const bool uses_graph = graph_ && !is_observed();
  copy(inward, uses_graph ? gpu_ : std::nullopt);
  for (const Instruction& instruction : program_.instructions) {
    if (instruction.is_host_work || !uses_graph) run_alone(instruction);
  }
  if (uses_graph) launch_graph(inward);
  copy(outward);
  for (const auto& [tensor, source] : scattered) copy_into(tensor, source);

  for (const Instruction& cast : program_.refreshes) {
    program_.buffers[cast.uses.back().buffer].mirror->version =
        program_.buffers[cast.uses.front().buffer].hold->storage->version;
  }
  return results;
}

}  // namespace reel::detail::capture
