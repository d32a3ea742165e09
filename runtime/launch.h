#pragma once

#include <initializer_list>
#include <memory>
#include <span>

#include "reel/runtime/plan.h"
#include "reel/runtime/primitive.h"

namespace reel::detail {

/// Runs `primitive` on the device of its operands, which must be the same for all, and counts the writes.
/// Empty operands are passed on: the caller leaves out a launch that its plan could not take.
void launch(const Primitive& primitive, Operands operands, std::span<const HostValue> values = {});
inline void launch(const Primitive& primitive, std::initializer_list<Operand> operands,
                   std::initializer_list<HostValue> values = {}) {
  launch(primitive, Operands(operands.begin(), operands.size()), std::span(values.begin(), values.size()));
}

/// The same for a primitive that an op can do without. False, with nothing done, if no kernel takes it.
bool try_launch(const Primitive& primitive, std::initializer_list<Operand> operands);

/// One call of launch().
struct Launch {
  const Primitive& primitive;
  Operands operands;
  std::span<const HostValue> values;
  Device device;
};

/// Passes a launch through this thread's observers, and runs it. The operands may be on several devices.
void launch(const Launch& call);

/// Gives `run` its stream and fault record, and runs the plan unobserved. `name` lives for ever.
void run_plan(const Plan& plan, Device device, const char* name, Run run);

/// The plan for a launch, from this thread's bounded cache. Making one may be slow: it compiles and tunes.
const std::shared_ptr<const Plan>& plan_for(const Launch& call);
const std::shared_ptr<const Plan>& plan_for(const Primitive& primitive, Uses operands, Device device);

}  // namespace reel::detail
