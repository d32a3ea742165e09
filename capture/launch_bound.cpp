#include "reel/capture/launch_bound.h"

#include "reel/runtime/cpu_scalar.h"

namespace reel::detail::capture {

void launch_bound(const NumberedLaunch& call, const std::function<Storage*(int)>& storage_of,
                  std::vector<int64_t>& slot_values) {
  SmallVector<Operand, 12> operands;
  for (const Use& use : call.uses)
    operands.push_back(use.defined() ? Operand{storage_of(use.buffer), &use.layout, use.access} : Operand());
  if (dynamic_cast<const ReadScalar*>(&call.primitive) != nullptr) {
    slot_values[call.slots[0]] = CpuScalar::bits_at(operands[0].address(), operands[0].dtype());
    return;
  }
  SmallVector<HostValue, 8> values;
  for (const int slot : call.slots) values.push_back({slot_values[slot]});
  const BackwardOpScope direction(call.is_backward ? call.primitive.name() : "");
  launch({call.primitive, operands, values, call.device});
}

}  // namespace reel::detail::capture
