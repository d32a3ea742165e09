#include "reel/capture/replayer.h"

#include <algorithm>
#include <set>

#include "reel/backend/cpu/parallel.h"
#include "reel/compiler/expr/copy.h"
#include "reel/compiler/schedule/dependencies.h"
#include "reel/runtime/cpu_scalar.h"
#include "reel/runtime/observer.h"

namespace reel::detail::capture {
namespace {

int64_t bytes_spanned(const Layout& layout) { return extent(layout) * element_size(layout.dtype); }

MemoryRange range_of(const void* address, int64_t bytes, bool is_write) {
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
    } else {
      Run run;
      gpu_backend->enter(device, run);
      gpu_backend->exchange(run, copies_on(device, copies), {}, nullptr);
    }
  }
}

}  // namespace

Replayer::Replayer(Program program, Bindings bindings)
    : program_(std::move(program)),
      bindings_(std::move(bindings)),
      launches_(program_.nodes.begin(), program_.nodes.end()),
      refreshes_(program_.refreshes.begin(), program_.refreshes.end()),
      is_written_(program_.written()),
      slot_values_(program_.slots) {
  std::set<int> gpus;
  for (const Buffer& buffer : program_.buffers) {
    if (buffer.device.is_cuda()) gpus.insert(buffer.device.index());
  }
  if (gpus.size() == 1) gpu_ = Device::cuda(*gpus.begin());
  for (const auto& [buffer, shared] : bindings_.storages) held_[shared->storage.get()] = buffer;

  compile_in_parallel();
  std::vector<int64_t> workspace_bytes;
  for (size_t i = 0; i < launches_.size(); ++i) {
    const NodeLaunch& node = launches_[i];
    const bool is_host_work = program_.is_host_work(program_.nodes[i]);
    if (is_host_work) host_work_.push_back(i);
    plans_.push_back(program_.nodes[i].is<ReadScalar>() ? nullptr : plan_for(*node.primitive, node.uses, node.device));
    workspace_bytes.push_back(gpu_ && !is_host_work ? plans_.back()->workspace_bytes : 0);
  }
  memory_ = plan_memory(program_, workspace_bytes, bindings_.gradients);
}

/// Only fills the cache of compiled kernels: the plans are dropped.
void Replayer::compile_in_parallel() const {
  std::vector<const NodeLaunch*> maps;
  for (size_t i = 0; i < launches_.size(); ++i) {
    if (launches_[i].device.is_cuda() && program_.nodes[i].is<Map>()) maps.push_back(&launches_[i]);
  }
  std::atomic<size_t> next = 0;
  constexpr int64_t worth_a_thread = 1 << 20;
  cpu::parallel_for(std::ssize(maps), worth_a_thread, [&](int64_t /*begin*/, int64_t /*end*/) {
    for (size_t i = next++; i < maps.size(); i = next++)
      (void)gpu_backend->prepare(*maps[i]->primitive, maps[i]->uses, maps[i]->device);
  });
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
  std::vector<std::byte*> addresses(program_.buffers.size());
  for (const auto& [b, shared] : bindings_.storages) addresses[b] = shared->storage->data;
  for (const auto& [b, mirror] : bindings_.mirrors) {
    if (!mirror->storage) mirror->storage = allocate_storage(program_.buffers[b].device, program_.buffers[b].bytes);
    addresses[b] = mirror->storage->data;
  }
  for (size_t b = 0; b < program_.buffers.size(); ++b) {
    // A shared storage is used through a borrowed alias, so that the recordings keep only one reference to it.
    const Buffer& buffer = program_.buffers[b];
    if (memory_.offsets[b] >= 0) addresses[b] = address_of(buffer.device, memory_.offsets[b], arenas);
    storages_.push_back(borrow_storage(buffer.device, addresses[b], buffer.bytes));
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

std::vector<Operand> Replayer::operands_of(const NodeLaunch& node) const {
  std::vector<Operand> operands;
  for (const Use& use : node.uses) {
    operands.push_back(use.defined() ? Operand{storages_[use.buffer].get(), &use.layout, use.access} : Operand());
  }
  return operands;
}

std::byte* Replayer::address_of(Device device, int64_t offset, const Arenas& arenas) const {
  const auto block = bindings_.gradient_blocks.find(device.index());
  const int64_t in_block = block != bindings_.gradient_blocks.end() ? block->second->bytes : 0;
  return offset < in_block ? block->second->data + offset : arenas.at(device.index())->data + (offset - in_block);
}

PlanPtr Replayer::graph_for(const Arenas& arenas) const {
  std::vector<BoundPlan> plans;
  std::vector<std::vector<MemoryRange>> ranges;
  for (size_t i = 0; i < launches_.size(); ++i) {
    if (program_.is_host_work(program_.nodes[i])) continue;
    const NodeLaunch& node = launches_[i];
    BoundPlan& bound = plans.emplace_back(BoundPlan{node.primitive->name(), plans_[i], {}, {}, nullptr, {}});
    std::vector<MemoryRange>& touched = ranges.emplace_back();
    for (const Operand& operand : operands_of(node)) {
      bound.data.push_back(operand.defined() ? operand.address() : nullptr);
      if (operand.defined())
        touched.push_back(range_of(operand.address(), bytes_spanned(*operand.layout), operand.access != Access::read));
    }
    // Collectives keep their order as if each wrote to the null address.
    if (program_.nodes[i].effects().communicates) touched.push_back(range_of(nullptr, 1, true));
    for (const Number& number : node.numbers) {
      bound.arguments.push_back({number.bits, number.slot != no_slot
                                                  ? reinterpret_cast<int64_t*>(slots_on_gpu_->data) + number.slot
                                                  : nullptr});
    }
    if (memory_.workspace_offsets[i] < 0) continue;
    bound.workspace = address_of(*gpu_, memory_.workspace_offsets[i], arenas);
    touched.push_back(range_of(bound.workspace, plans_[i]->workspace_bytes, true));
  }
  std::vector<std::vector<size_t>> dependencies = find_dependencies(ranges);
  for (size_t i = 0; i < plans.size(); ++i) plans[i].dependencies = std::move(dependencies[i]);
  return plans.empty() ? nullptr : gpu_backend->make_graph(*gpu_, std::move(plans));
}

bool Replayer::accepts(const Arguments& arguments) const {
  for (size_t i = 0; i < arguments.spans.size(); ++i) {
    const auto held = held_.find(arguments.spans[i].storage);
    if (held != held_.end() && (is_written_[i] || is_written_[held->second])) return false;
  }
  return true;
}

bool Replayer::is_last_owner() const {
  return std::ranges::any_of(bindings_.storages, [&](const auto& bound) {
    return program_.buffers[bound.first].kind == Buffer::Kind::external && bound.second->storage->unique();
  });
}

void Replayer::run_alone(const NodeLaunch& node) {
  const std::vector<Operand> operands = operands_of(node);
  if (dynamic_cast<const ReadScalar*>(node.primitive.get()) != nullptr) {
    slot_values_[node.numbers[0].slot] = CpuScalar::bits_of(operands[0]);
    return;
  }
  SmallVector<HostValue, 8> values;
  for (const Number& number : node.numbers)
    values.push_back({number.slot != no_slot ? slot_values_[number.slot] : number.bits});
  launch({*node.primitive, operands, values, node.device});
}

void Replayer::refresh_mirrors() {
  for (const NodeLaunch& cast : refreshes_) {
    const Storage& weight = bindings_.storage_of(cast.uses.front().buffer);
    if (bindings_.mirrors[cast.uses.back().buffer]->version != weight.version || is_volatile(weight)) run_alone(cast);
  }
}

void Replayer::launch_graph(const DeviceCopies& inward) {
  Run run;
  gpu_backend->enter(*gpu_, run);
  gpu_backend->exchange(run, copies_on(*gpu_, inward), slot_values_, reinterpret_cast<int64_t*>(slots_on_gpu_->data));
  graph_->run(run);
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
    if (!result.defined()) continue;
    const Tensor source = make_tensor(storages_[result.buffer], result.layout);
    tensor = allocate_like(source);
    if (is_dense(result.layout)) {
      outward.push_back({tensor.device(), {reads(tensor).address(), reads(source).address(), tensor.nbytes()}});
    } else {
      scattered.emplace_back(tensor, source);
    }
  }

  refresh_mirrors();
  // Versions are raised first, since a replay that throws may already have written to some storages.
  for (size_t b = 0; b < arguments.spans.size(); ++b) arguments.spans[b].storage->version += is_written_[b] ? 1 : 0;
  for (const auto& [b, shared] : bindings_.storages) {
    if (is_written_[b]) ++shared->storage->version;
  }
  for (const int slot : bindings_.draw_order) slot_values_[slot] = bindings_.slots[slot]->next();
  // An observer, such as a profiler, is shown each launch.
  const bool uses_graph = graph_ && !is_observed();
  copy(inward, uses_graph ? gpu_ : std::nullopt);
  if (uses_graph) {
    for (const size_t i : host_work_) run_alone(launches_[i]);
    launch_graph(inward);
  } else {
    for (const NodeLaunch& node : launches_) run_alone(node);
  }
  copy(outward);
  for (const auto& [tensor, source] : scattered) copy_into(tensor, source);

  for (const NodeLaunch& cast : refreshes_)
    bindings_.mirrors[cast.uses.back().buffer]->version = bindings_.storage_of(cast.uses.front().buffer).version;
  return results;
}

}  // namespace reel::detail::capture
