#include <typeinfo>

#include "reel/runtime/allocate.h"
#include "reel/runtime/backend.h"
#include "reel/runtime/observer.h"
#include "reel/runtime/per_thread.h"
#include "reel/runtime/plan_cache.h"
#include "reel/runtime/watch.h"
#include "reel/tensor/settings.h"

namespace reel::detail {
namespace {

thread_local Observer* innermost_observer = nullptr;

/// Changes the innermost observer while it lives.
class ObserverScope {
 public:
  explicit ObserverScope(Observer* observer) : previous_(std::exchange(innermost_observer, observer)) {}
  ~ObserverScope() { innermost_observer = previous_; }
  ObserverScope(const ObserverScope&) = delete;
  ObserverScope& operator=(const ObserverScope&) = delete;

 private:
  Observer* previous_;
};

void write_key(Key& key, const Launch& launch) {
  const int switches = (are_deterministic_algorithms_enabled() ? 4 : 0) + (gpu::is_tf32_allowed() ? 2 : 0) +
                       (prefers_vendor(launch.device) ? 1 : 0);
  key << &typeid(launch.primitive) << launch.device.index() * 8 + switches;
  for (const Operand& operand : launch.operands) {
    if (!operand.defined()) {
      key << int64_t{-1};
      continue;
    }
    const Layout& layout = *operand.layout;
    key << (layout.shape.size() << 16 | static_cast<size_t>(layout.dtype) << 8 | operand.alignment());
    key.words.append(layout.shape.begin(), layout.shape.end());
    key.words.append(layout.strides.begin(), layout.strides.end());
  }
  launch.primitive.describe(key);
}

}  // namespace

PlanPtr Primitive::prepare_cpu(Operands /*operands*/) const { fail(name(), "this route does not run on the CPU"); }
PlanPtr Primitive::prepare_cuda(Operands /*operands*/) const { fail(name(), "this route does not run on a GPU"); }

const std::shared_ptr<const Plan>& plan_for(const Launch& launch) {
  Key key;
  write_key(key, launch);
  auto& cache = per_thread<PlanCache>();  // like the vendor handles that plans use, so a lookup takes no lock
  if (const auto* plan = cache.find(key)) return *plan;

  const ObserverScope unobserved(nullptr);  // tuning launches work of its own
  const WatcherScope unwatched(nullptr);
  if constexpr (with_cuda) {
    Run unused;
    if (launch.device.is_cuda()) cuda::enter(launch.device, unused);
  }
  const Primitive& primitive = launch.primitive;
  PlanPtr plan =
      launch.device.is_cpu() ? primitive.prepare_cpu(launch.operands) : primitive.prepare_cuda(launch.operands);
  if (!plan) fail(primitive.name(), "no kernel on {} can serve these shapes and dtypes", launch.device);
  return cache.insert(key, std::move(plan));
}

void execute(const Launch& launch) {
  const std::shared_ptr<const Plan> plan = plan_for(launch);
  Ref<Storage> workspace;
  if (plan->workspace_bytes > 0) workspace = allocate_storage(launch.device, plan->workspace_bytes);

  SmallVector<void*, 16> data;
  for (const Operand& operand : launch.operands) {
    data.push_back(operand.defined() ? operand.address() : nullptr);
    if (operand.access != Access::read) operand.storage->version.fetch_add(1, std::memory_order_relaxed);
  }
  SmallVector<Argument, 8> arguments;
  for (const HostValue& value : launch.values) arguments.push_back({value.bits});

  IndexFault fault{};
  Run run{
      data.data(), arguments.data(), workspace ? workspace->data : nullptr, nullptr, {&fault, launch.primitive.name()}};
  if constexpr (with_cuda) {
    if (launch.device.is_cuda()) cuda::enter(launch.device, run);
  }
  plan->run(run);
  throw_if_flagged(fault);
}

void throw_if_flagged(volatile IndexFault& fault) {
  const char* op = fault.op;
  if (op == nullptr) return;
  const int64_t index = fault.index;
  const int64_t size = fault.size;
  fault.op = nullptr;
  if (size < 0) throw Error(op);  // A check of values, whose launch is named by its message.
  fail(op, "index {} is out of range for size {}", index, size);
}

void dispatch(const Launch& launch) {
  Observer* observer = innermost_observer;
  if (observer == nullptr) {
    execute(launch);
    return;
  }
  const ObserverScope outer(observer->outer_);
  observer->on_launch(launch);
}

void launch(const Primitive& primitive, Operands operands, std::span<const HostValue> values) {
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
  dispatch({primitive, operands, values, *device});
}

Observer::Observer() : outer_(std::exchange(innermost_observer, this)) {}
Observer::~Observer() { innermost_observer = outer_; }

void Observer::proceed(const Launch& launch) { dispatch(launch); }

void Observer::on_host_effect(std::string_view what, std::string_view remedy) {
  if (outer_ != nullptr) outer_->on_host_effect(what, remedy);
}

bool is_observed() { return innermost_observer != nullptr; }

void note_host_effect(std::string_view what, std::string_view remedy) {
  if (innermost_observer != nullptr) innermost_observer->on_host_effect(what, remedy);
}

}  // namespace reel::detail
