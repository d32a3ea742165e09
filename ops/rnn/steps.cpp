#include "reel/backend/portable/launch.h"
#include "reel/compiler/expr/copy.h"
#include "reel/ops/linear/gemm.h"
#include "reel/ops/rnn/recurrence.h"
#include "reel/ops/rnn/step.kernel.h"

namespace reel::detail::rnn {
namespace {

/// Zeros for one step's product with `weight`, or with its transpose.
Tensor step_buffer(const Sizes& sizes, const Tensor& weight, int64_t dim) {
  if (!weight.defined()) return {};
  Tensor buffer = allocate({weight.size(0), sizes.batch, weight.size(dim)}, weight.dtype(), weight.device());
  fill_with(buffer, 0);
  return buffer;
}

template <template <class> class Kernel, class... Operands>
void launch_step(const char* name, const Spec& spec, Cell cell, const Sizes& sizes, int64_t step,
                 const Recurrence& recurrence, const Operands&... operands) {
  const StepShape shape{sizes.steps, sizes.batch, cell == Cell::identity ? sizes.state : sizes.hidden};
  const KernelShape launch{
      .name = name, .items = spec.directions * shape.batch * shape.width, .cost = 64, .partial = true};
  dispatch_floating(recurrence.gates.dtype(), [&]<class T>() {
    launch_kernel(launch, Kernel<T>{cell, spec.clip, shape}, HostValue::integer(step), recurrence.lengths, operands...);
  });
}

}  // namespace

void recur_in_steps(const Spec& spec, const Sizes& sizes, const Recurrence& recurrence,
                    const ForwardRecurrence& forward) {
  const bool projects = recurrence.weight_hr.defined();
  const Tensor none;
  const Tensor weight_hh = transposed(recurrence.weight_hh);
  const Tensor weight_hr = projects ? transposed(recurrence.weight_hr) : none;
  const Tensor recurrent = step_buffer(sizes, recurrence.weight_hh, 1);
  const Tensor unprojected = step_buffer(sizes, recurrence.weight_hr, 2);
  const Tensor projected = step_buffer(sizes, recurrence.weight_hr, 1);

  for (int64_t step = 0; step < sizes.steps; ++step) {
    gemm_into(recurrent, forward.h, weight_hh);
    launch_step<Step>("rnn_step", spec, spec.cell, sizes, step, recurrence, recurrence.gates, recurrent,
                      forward.bias_ih, forward.bias_hh, projects ? unprojected : forward.h, forward.c,
                      projects ? recurrence.unprojected : forward.output, projects ? none : recurrence.old_h,
                      recurrence.extra);
    if (!projects) continue;
    gemm_into(projected, unprojected, weight_hr);
    launch_step<Step>("rnn_step", spec, Cell::identity, sizes, step, recurrence, none, projected, none, none, forward.h,
                      none, forward.output, recurrence.old_h, none);
  }
}

void recur_in_steps(const Spec& spec, const Sizes& sizes, const Recurrence& recurrence,
                    const BackwardRecurrence& backward) {
  const bool projects = recurrence.weight_hr.defined();
  const Tensor none;
  const Tensor d_recurrent = step_buffer(sizes, recurrence.weight_hh, 1);
  const Tensor d_unprojected = step_buffer(sizes, recurrence.weight_hr, 2);
  const Tensor d_projected = step_buffer(sizes, recurrence.weight_hr, 1);

  for (int64_t step = sizes.steps - 1; step >= 0; --step) {
    if (projects) {
      launch_step<StepBackward>("rnn_step_backward", spec, Cell::identity, sizes, step, recurrence, none, none, none,
                                backward.d_output, backward.dh, none, backward.d_projected, none, d_projected);
      gemm_into(d_unprojected, d_projected, recurrence.weight_hr);
    }
    launch_step<StepBackward>("rnn_step_backward", spec, spec.cell, sizes, step, recurrence, recurrence.gates,
                              recurrence.old_h, recurrence.extra, projects ? none : backward.d_output,
                              projects ? d_unprojected : backward.dh, backward.dc, backward.d_gates,
                              backward.d_hidden_gates, d_recurrent);
    gemm_into(backward.dh, d_recurrent, recurrence.weight_hh, {.beta = 1});
  }
}

}  // namespace reel::detail::rnn
