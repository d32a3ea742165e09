#include "reel/capture/replayer.h"

#include <algorithm>
#include <set>

#include "reel/capture/launch_bound.h"
#include "reel/capture/precompile.h"
#include "reel/compiler/schedule/dependencies.h"
#include "reel/runtime/cpu_scalar.h"
#include "reel/runtime/streams.h"

namespace reel::detail::capture {
namespace {

/// A tensor that is not an argument is staged only up to this size, and only if no more than this many have moved.
constexpr int64_t small_bytes = 1 << 20;
constexpr size_t most_staged = 16;

MemoryRange range_of(const void* address, int64_t bytes, bool is_write) {
  const auto begin = reinterpret_cast<uintptr_t>(address);
  return {begin, begin + bytes, is_write};
}

/// A copy must not write back over gaps, which another thread may own, nor cost much more than the elements do.
bool may_stage(const Trace::Usage& usage) {
  const int64_t span = usage.end - usage.begin;
  if (usage.is_written) return usage.largest_dense == span && span <= small_bytes;
  return (usage.is_argument || span <= small_bytes) && span <= std::max<int64_t>(4 * usage.largest, 64 << 10);
}

std::optional<Device> only_gpu_of(const Program& program) {
  std::set<int> gpus;
  for (const Buffer& buffer : program.buffers) {
    if (buffer.device.is_cuda()) gpus.insert(buffer.device.index());
  }
  return gpus.size() == 1 ? std::optional(Device::cuda(*gpus.begin())) : std::nullopt;
}

}  // namespace

Replayer::Replayer(Program program, const Trace& trace, bool is_resized)
    : program_(std::move(program)),
      gpu_(only_gpu_of(program_)),
      placement_{GradientBlocks::of(program_), std::vector<bool>(program_.buffers.size())},
      mirrors_(program_.refreshes.size()),
      is_moving_(program_.slots),
      addresses_(program_.buffers.size()) {
  const Use* result = program_.results.data();
  for (int b = 0; b < std::ssize(trace.buffers); ++b) {
    const Trace::Usage& usage = trace.usages[b];
    const bool is_on_gpu = trace.buffers[b].device == gpu_;
    if (trace.is_output(b)) {
      bound_.push_back({result++->buffer, b, 0, true, true, is_on_gpu, false});
      placement_.is_staged[bound_.back().buffer] = is_on_gpu;
    } else if (trace.buffers[b].kind == Buffer::Kind::external) {
      bound_.push_back({b, b, usage.begin - trace.bindings.buffers[b].base, usage.is_written, false,
                        is_on_gpu && may_stage(usage), usage.is_argument});
    }
  }
  for (const Node& node : program_.nodes) {
    steps_.push_back(step_for(program_, node));
    if (node.is<ReadScalar>()) is_moving_[node.numbers[0].slot] = true;
  }
  for (const Node& node : program_.refreshes) {
    refreshes_.push_back(step_for(program_, node));
    // It runs before staged tensors are copied in.
    std::ranges::find(bound_, node.map.inputs[0].buffer, &Bound::buffer)->may_stage = false;
  }
  for (int slot = 0; slot < program_.slots; ++slot) {
    if (trace.sources[slot]) is_moving_[slot] = true;
    if (is_moving_[slot]) moving_slots_.push_back(slot);
  }

  Precompiler precompiler(steps_.size(), [&](size_t i) {
    const NodeLaunch& node = steps_[i].launch;
    return Precompiler::Job{node.primitive.get(), node.uses, node.device};
  });
  if (!is_resized) precompiler.compile_from(0);
  const auto make_plan = [](Step& step) {
    step.plan = plan_for(*step.launch.primitive, step.launch.uses, step.launch.device);
  };
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (!program_.nodes[i].is<ReadScalar>()) make_plan(steps_[i]);
    precompiler.has_planned(i);
  }
  std::ranges::for_each(refreshes_, make_plan);
  plan();
}

Replayer::Step Replayer::step_for(const Program& program, const Node& node) {
  Step step{NodeLaunch(node), {}, nullptr, program.is_host_work(node), node.is_backward};
  for (const Number& number : step.launch.numbers) step.slots.push_back(number.slot);
  return step;
}

void Replayer::plan() {
  std::vector<int64_t> workspace_bytes;
  for (const Step& step : steps_) workspace_bytes.push_back(step.plan ? step.plan->workspace_bytes : 0);
  memory_ = plan_memory(program_, workspace_bytes, placement_);
}

int64_t Replayer::arena_bytes() const {
  int64_t total = 0;
  for (const auto& [device, bytes] : memory_.arena_bytes) total += bytes;
  return total;
}

bool Replayer::reads_scalar(size_t slot) const {
  return std::ranges::any_of(steps_,
                             [&](const Step& step) { return !step.plan && std::cmp_equal(step.slots[0], slot); });
}

bool Replayer::has_hazard(const Bindings& bindings) {
  by_address_.clear();
  for (const Bound& bound : bound_) {
    if (!bound.is_output) by_address_.push_back(&bound);
  }
  const auto begin_of = [&](const Bound* bound) { return bindings.buffers[bound->binding].address() + bound->skipped; };
  std::ranges::sort(by_address_, {}, begin_of);
  const std::byte* end_of_any = nullptr;
  const std::byte* end_of_written = nullptr;
  for (const Bound* bound : by_address_) {
    const std::byte* end = begin_of(bound) - bound->skipped + program_.buffers[bound->buffer].bytes;
    if (begin_of(bound) < std::min(end, bound->is_written ? end_of_any : end_of_written)) return true;
    end_of_any = std::max(end_of_any, end);
    if (bound->is_written) end_of_written = std::max(end_of_written, end);
  }
  return false;
}

void Replayer::find_mirrors(const Bindings& bindings) {
  for (size_t i = 0; i < mirrors_.size(); ++i) {
    const Use& weight = refreshes_[i].launch.uses.front();
    const Binding& binding = bindings.buffers[weight.buffer];
    const int64_t offset = binding.base + weight.layout.offset * element_size(weight.dtype());
    if (mirrors_[i] && mirrors_[i]->is_of(*binding.storage, offset)) continue;
    mirrors_[i] = nullptr;
    mirrors_[i] =
        Mirror::of(*binding.storage, offset, weight.shape().numel(), refreshes_[i].launch.uses.back().dtype());
  }
}

void Replayer::note_movement(const Bindings& bindings) {
  SmallVector<const Bound*, most_staged> moved;
  size_t others = 0;
  for (Bound& bound : bound_) {
    if (bound.is_output || !bound.may_stage || placement_.is_staged[bound.buffer]) continue;
    std::byte* const address = bindings.buffers[bound.binding].address();
    if (std::exchange(bound.last_address, address) == address || !has_run_) continue;
    moved.push_back(&bound);
    others += bound.is_argument ? 0 : 1;
  }
  bool is_replanned = false;
  for (const Bound* bound : moved) {
    if (bound->is_argument || others <= most_staged) placement_.is_staged[bound->buffer] = is_replanned = true;
  }
  if (is_replanned) plan();

  const size_t moving_before = moving_slots_.size();
  for (int slot = 0; slot < std::ssize(last_slots_); ++slot) {
    if (is_moving_[slot] || last_slots_[slot] == bindings.slots[slot]) continue;
    is_moving_[slot] = true;
    moving_slots_.push_back(slot);
  }
  last_slots_ = bindings.slots;
  if (moving_slots_.size() > moving_before) slots_on_gpu_ = {};
  if (is_replanned || !slots_on_gpu_) graphs_.clear();
  if (!slots_on_gpu_) slots_on_gpu_ = allocate_storage(*gpu_, std::ssize(moving_slots_) * int64_t{sizeof(int64_t)});
  has_run_ = true;
}

const Replayer::Space& Replayer::space_of(Device device) const {
  return *std::ranges::find(spaces_, device, &Space::device);
}

std::byte* Replayer::address_of(Device device, int64_t offset) const {
  const Space& space = space_of(device);
  return offset < space.gradient_bytes ? space.gradient_block->data + offset
                                       : space.arena + (offset - space.gradient_bytes);
}

std::byte* Replayer::address_of(const Use& use) const {
  return use.defined() ? addresses_[use.buffer] + use.layout.offset * element_size(use.dtype()) : nullptr;
}

std::byte* Replayer::workspace_of(size_t step) const {
  const int64_t offset = memory_.workspace_offsets[step];
  return offset >= 0 ? address_of(steps_[step].launch.device, offset) : nullptr;
}

void Replayer::place_buffers(const Bindings& bindings, bool stages) {
  for (size_t b = 0; b < addresses_.size(); ++b) {
    if (memory_.offsets[b] >= 0) addresses_[b] = address_of(program_.buffers[b].device, memory_.offsets[b]);
  }
  for (const Bound& bound : bound_) {
    if (!stages || !placement_.is_staged[bound.buffer])
      addresses_[bound.buffer] = bindings.buffers[bound.binding].address();
  }
  for (size_t i = 0; i < mirrors_.size(); ++i)
    addresses_[refreshes_[i].launch.uses.back().buffer] = mirrors_[i]->storage->data;
}

void Replayer::prepare(const Bindings& bindings, StepMemory& memory) {
  if (gpu_) note_movement(bindings);
  find_mirrors(bindings);
  spaces_.clear();
  for (const auto& [device, bytes] : memory_.arena_bytes) {
    const int64_t gradient_bytes = placement_.gradients.bytes_on(device);
    spaces_.push_back({device, gradient_bytes,
                       gradient_bytes > 0 ? memory.gradient_block(device, gradient_bytes).get() : nullptr,
                       memory.arena(device, bytes).data});
    order_access(memory.arena(device, bytes), true);
    if (gradient_bytes > 0) order_access(*spaces_.back().gradient_block, true);
  }
  for (const Bound& bound : bound_) {
    Storage& storage = *bindings.buffers[bound.binding].storage;
    if (bound.is_output && storage.data == nullptr) give_memory(storage);
    order_access(storage, bound.is_written);
  }

  // An observer, such as a profiler, is shown each launch.
  graph_ = nullptr;
  if (!gpu_ || is_observed()) return;
  place_buffers(bindings, true);
  graph_key_.clear();
  for (size_t b = 0; b < addresses_.size(); ++b) {
    if (program_.buffers[b].device.is_cuda()) graph_key_.push_back(addresses_[b]);
  }
  for (const Space& space : spaces_) graph_key_.push_back(space.device.is_cuda() ? space.arena : nullptr);
  if (PlanPtr* graph = graphs_.find(graph_key_)) {
    if (!*graph) *graph = make_graph(bindings);
    graph_ = graph->get();
  }
}

PlanPtr Replayer::make_graph(const Bindings& bindings) const {
  std::vector<int64_t*> slot_addresses(program_.slots);
  for (size_t i = 0; i < moving_slots_.size(); ++i)
    slot_addresses[moving_slots_[i]] = reinterpret_cast<int64_t*>(slots_on_gpu_->data) + i;

  const std::vector<bool> is_written = program_.written();
  std::vector<BoundPlan> plans;
  std::vector<std::vector<MemoryRange>> ranges;
  for (size_t i = 0; i < steps_.size(); ++i) {
    const Step& step = steps_[i];
    if (step.is_host_work) continue;
    BoundPlan& bound =
        plans.emplace_back(BoundPlan{step.launch.primitive->name(), step.plan, {}, {}, workspace_of(i), {}});
    bound.is_background = program_.nodes[i].is_background;
    std::vector<MemoryRange>& touched = ranges.emplace_back();
    for (const Use& use : step.launch.uses) {
      std::byte* const address = address_of(use);
      bound.data.push_back(address);
      if (!use.defined()) continue;
      if (!is_written[use.buffer]) bound.constants.push_back(address);
      const int64_t bytes = extent(use.layout) * element_size(use.dtype());
      bound.bytes += bytes;
      touched.push_back(range_of(address, bytes, use.writes()));
    }
    // These keep their order as if each wrote to the null address.
    if (program_.nodes[i].effects().is_ordered()) touched.push_back(range_of(nullptr, 1, true));
    if (bound.workspace != nullptr) touched.push_back(range_of(bound.workspace, step.plan->workspace_bytes, true));
    for (const int slot : step.slots) bound.arguments.push_back({bindings.slots[slot], slot_addresses[slot]});
  }
  std::vector<std::vector<size_t>> dependencies = find_dependencies(ranges);
  for (size_t i = 0; i < plans.size(); ++i) plans[i].dependencies = std::move(dependencies[i]);
  return plans.empty() ? nullptr : gpu_backend->make_graph(*gpu_, std::move(plans));
}

void Replayer::run_step(const Step& step, std::byte* workspace, Bindings& bindings) {
  const NodeLaunch& node = step.launch;
  if (is_observed()) {
    std::map<int, Ref<Storage>> aliases;
    const auto storage_of = [&](int b) {
      if (!aliases.contains(b))
        aliases[b] = borrow_storage(program_.buffers[b].device, addresses_[b], program_.buffers[b].bytes);
      return aliases[b].get();
    };
    return launch_bound({*node.primitive, node.uses, step.slots, node.device, step.is_backward}, storage_of,
                        bindings.slots);
  }
  data_.clear();
  for (const Use& use : node.uses) data_.push_back(address_of(use));
  if (!step.plan) {
    bindings.slots[step.slots[0]] = CpuScalar::bits_at(data_[0], node.uses[0].dtype());
    return;
  }
  arguments_.clear();
  for (const int slot : step.slots) arguments_.push_back({bindings.slots[slot]});
  run_plan(*step.plan, node.device, node.primitive->name(), {data_.data(), arguments_.data(), workspace});
}

void Replayer::run_graph(Bindings& bindings) {
  const auto exchange = [&](const Run& run, bool is_inward, std::span<const int64_t> values) {
    copies_.clear();
    for (const Bound& bound : bound_) {
      if (!placement_.is_staged[bound.buffer] || memory_.offsets[bound.buffer] < 0) continue;
      std::byte* const own = bindings.buffers[bound.binding].address() + bound.skipped;
      std::byte* const staged = addresses_[bound.buffer] + bound.skipped;
      const int64_t bytes = program_.buffers[bound.buffer].bytes - bound.skipped;
      if (bytes > 0 && (is_inward ? !bound.is_output : bound.is_written))
        copies_.push_back(is_inward ? ByteCopy{staged, own, bytes} : ByteCopy{own, staged, bytes});
    }
    gpu_backend->exchange(run, copies_, values, reinterpret_cast<int64_t*>(slots_on_gpu_->data));
  };
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (steps_[i].is_host_work) run_step(steps_[i], workspace_of(i), bindings);
  }
  moving_values_.clear();
  for (const int slot : moving_slots_) moving_values_.push_back(bindings.slots[slot]);
  Run run;
  gpu_backend->enter(*gpu_, run);
  exchange(run, true, moving_values_);
  graph_->run(run);
  exchange(run, false, {});
}

void Replayer::run(Bindings& bindings) {
  for (const auto& [buffer, offset] : placement_.gradients.offsets) {
    Storage* const block = space_of(program_.buffers[buffer].device).gradient_block;
    if (block != nullptr) move_storage(*bindings.buffers[buffer].storage, block, offset);
  }
  if (graph_ == nullptr) place_buffers(bindings, false);
  for (size_t i = 0; i < mirrors_.size(); ++i) {
    const Binding& weight = bindings.buffers[refreshes_[i].launch.uses.front().buffer];
    const bool is_stale = mirrors_[i]->version != weight.version || is_volatile(*weight.storage);
    order_access(*mirrors_[i]->storage, is_stale || weight.storage->version != weight.version);
    if (is_stale) run_step(refreshes_[i], nullptr, bindings);
  }
  if (graph_ != nullptr) {
    run_graph(bindings);
  } else {
    for (size_t i = 0; i < steps_.size(); ++i) run_step(steps_[i], workspace_of(i), bindings);
  }
  for (const auto& [buffer, offset] : placement_.gradients.offsets) {
    if (const auto completion = program_.buffers[buffer].completion)
      bindings.buffers[buffer].storage->completion = completion;
  }
  for (size_t i = 0; i < mirrors_.size(); ++i)
    mirrors_[i]->version = bindings.buffers[refreshes_[i].launch.uses.front().buffer].storage->version;
}

}  // namespace reel::detail::capture
