#include "reel/runtime/launch.h"

#include <algorithm>

#include "reel/runtime/allocate.h"
#include "reel/runtime/backend.h"
#include "reel/runtime/kept_plan.h"
#include "reel/runtime/key_cache.h"
#include "reel/runtime/observer.h"
#include "reel/runtime/per_thread.h"
#include "reel/runtime/route.h"
#include "reel/runtime/streams.h"
#include "reel/tensor/settings.h"

namespace reel::detail {
namespace {

/// A small model needs 50 plans for each shape of its input, and on a GPU making those again takes milliseconds.
using PlanCache = KeyCache<std::shared_ptr<const Plan>, 16384>;

/// The settings on which the choice of a plan depends.
int switches_for(Device device) {
  return (are_deterministic_algorithms_enabled() ? 4 : 0) + (gpu::is_tf32_allowed() ? 2 : 0) +
         (is_enabled(Tier::on_request, device) ? 1 : 0);
}

/// `T` is Operand or Use, which give the same key.
template <class T>
void write_key(Key& key, const Primitive& primitive, std::span<const T> operands, Device device) {
  key << &typeid(primitive) << device.index() * 8 + switches_for(device);
  for (const T& operand : operands) {
    if (!operand.defined()) {
      key << int64_t{-1};
      continue;
    }
    key << (operand.shape().size() << 16 | static_cast<size_t>(operand.dtype()) << 8 | operand.alignment());
    for (size_t d = 0; d < operand.shape().size(); ++d) key << operand.shape()[d] << operand.strides()[d];
  }
  primitive.describe(key);
}

Uses as_uses(Uses operands) { return operands; }
std::vector<Use> as_uses(Operands operands) { return uses_of(operands); }

/// Null if no kernel takes the primitive. That is cached too.
template <class T>
const std::shared_ptr<const Plan>& find_plan(const Primitive& primitive, std::span<const T> operands, Device device) {
  Key key;
  write_key(key, primitive, operands, device);
  auto& cache = per_thread<PlanCache>();  // like the vendor handles that plans use, so a lookup takes no lock
  if (const auto* plan = cache.find(key)) return *plan;

  const ObserverScope unobserved(nullptr);  // tuning launches work of its own
  return cache.insert(key, backend_of(device).prepare(primitive, as_uses(operands), device));
}

template <class T>
const std::shared_ptr<const Plan>& needed_plan(const Primitive& primitive, std::span<const T> operands, Device device) {
  const std::shared_ptr<const Plan>& plan = find_plan(primitive, operands, device);
  if (!plan) fail(primitive.name(), "no kernel on {} can serve these shapes and dtypes", device);
  return plan;
}

[[gnu::always_inline]] inline std::byte* unobserved_address(const Operand& operand) {
  check_computed(operand);
  order_access(*operand.storage, operand.access != Access::read);
  return operand.storage->data + operand.byte_offset();
}

/// Threads may write to separate views of one storage, but a new result needs no atomic addition.
void count_write(Storage& storage) {
  if (storage.unique()) {
    storage.version.store(storage.version.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  } else {
    storage.version.fetch_add(1, std::memory_order_relaxed);
  }
}

/// No observer is left by now.
void execute(const Plan& plan, const Launch& call) {
  Ref<Storage> workspace;
  if (plan.workspace_bytes > 0) workspace = allocate_storage(call.device, plan.workspace_bytes);

  SmallVector<void*, 16> data;
  for (const Operand& operand : call.operands) {
    data.push_back(operand.defined() ? unobserved_address(operand) : nullptr);
    if (operand.defined() && operand.access != Access::read) count_write(*operand.storage);
  }
  SmallVector<Argument, 8> arguments;
  for (const HostValue& value : call.values) arguments.push_back({value.bits});
  run_plan(plan, call.device, call.primitive.name(),
           {data.data(), arguments.data(), workspace ? workspace->data : nullptr});
}

Device common_device(const Primitive& primitive, Operands operands) {
  std::optional<Device> device;
  for (const Operand& operand : operands) {
    if (!operand.defined()) continue;
    if (device && *device != operand.device()) {
      fail(primitive.name(), "one tensor is on device {} and another on {}; move one with to()", *device,
           operand.device());
    }
    device = operand.device();
  }
  if (!device) fail(primitive.name(), "all of its tensors are undefined");
  return *device;
}

}  // namespace

void check_computed(const Operand& operand) {
  if (const auto complete = operand.storage->completion.load()) complete(*operand.storage);
  if (operand.storage->deferral == nullptr) return;
  fail("capture",
       "a tensor {} has no values: the captured step that made it has failed, or is still running on another thread",
       operand.shape());
}

std::byte* Operand::address() const {
  notify(&Observer::on_host_access, *storage, access != Access::read);
  return unobserved_address(*this);
}

std::vector<Use> uses_of(Operands operands) {
  std::vector<Use> uses(operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    const Operand& operand = operands[i];
    if (!operand.defined()) continue;
    uses[i] = {static_cast<int>(i),
               {operand.shape(), operand.strides(), 0, operand.dtype()},
               operand.access,
               operand.alignment()};
  }
  return uses;
}

const std::shared_ptr<const Plan>& plan_for(const Launch& call) {
  return needed_plan(call.primitive, call.operands, call.device);
}

const std::shared_ptr<const Plan>& plan_for(const Primitive& primitive, Uses operands, Device device) {
  return needed_plan(primitive, operands, device);
}

void run_plan(const Plan& plan, Device device, const char* name, Run run) {
  IndexFault fault{};
  run.guard = {&fault, name};
  if (device.is_cuda()) gpu_backend->enter(device, run);
  plan.run(run);
  throw_if_flagged(fault);
}

void throw_if_flagged(volatile IndexFault& fault) {
  const char* op = fault.op;
  if (op == nullptr) return;
  const int64_t index = fault.index;
  const int64_t size = fault.size;
  fault.op = nullptr;
  if (size == -2) throw Error(fmt::format("{}: item {} of the batch", op, index));  // A failed require_each().
  if (size < 0) throw Error(op);  // A failed require(): the launch's name is the message.
  fail(op, "index {} is out of range for size {}", index, size);
}

void launch(const Launch& call) {
  Observer* observer = Observer::innermost;
  if (observer == nullptr) {
    const std::shared_ptr<const Plan> plan = plan_for(call);  // Running it may fill the cache.
    return execute(*plan, call);
  }
  const ObserverScope outer(observer->outer());
  observer->on_launch(call);
}

void KeptPlan::launch(const Launch& call) {
  const auto is_aligned = [](const Operand& operand) { return !operand.defined() || operand.alignment() == 16; };
  if (is_observed() || !std::ranges::all_of(call.operands, is_aligned)) return detail::launch(call);
  if (const int switches = switches_for(call.device); !plan_ || switches != switches_) {
    plan_ = plan_for(call);
    switches_ = switches;
  }
  execute(*plan_, call);
}

void launch(const Primitive& primitive, Operands operands, std::span<const HostValue> values) {
  launch({primitive, operands, values, common_device(primitive, operands)});
}

bool try_launch(const Primitive& primitive, std::initializer_list<Operand> operands) {
  const Operands given(operands.begin(), operands.size());
  const Device device = common_device(primitive, given);
  if (!find_plan(primitive, given, device)) return false;
  launch({primitive, given, {}, device});
  return true;
}

}  // namespace reel::detail
