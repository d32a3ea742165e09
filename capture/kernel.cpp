#include "reel/capture/kernel.h"

#include <algorithm>

#include "reel/compiler/expr/primitive.h"
#include "reel/runtime/allocate.h"
#include "reel/runtime/backend.h"

namespace reel::detail::capture {
namespace {

using End = Kernel::End;

/// A typed expression with its ports. Only the operands' alignment is left open.
class FusedExpression final : public PrimitiveOf<FusedExpression> {
 public:
  FusedExpression(const char* label, Problem problem) : name_(label), problem_(std::move(problem)) {}

  [[nodiscard]] const char* name() const override { return name_; }
  void describe(Key& key) const override { key << id_; }
  [[nodiscard]] PlanPtr prepare_cpu(Operands operands) const override {
    return cpu::prepare_expression(nest(operands));
  }
  REEL_IF_CUDA([[nodiscard]] PlanPtr prepare_cuda(Operands operands)
                   const override { return cuda::prepare_expression(name_, nest(operands)); })
  [[nodiscard]] const Problem& unaligned_problem() const { return problem_; }

 private:
  [[nodiscard]] LoopNest nest(Operands operands) const {
    Problem problem = problem_;
    for (auto* ports : {&problem.inputs, &problem.outputs}) {
      for (Port& port : *ports) {
        if (port.is_memory()) port.alignment = operands[port.index].alignment();
      }
    }
    return LoopNest(problem);
  }

  static inline std::atomic<uint64_t> next_id_ = 0;
  uint64_t id_ = next_id_++;
  const char* name_;
  Problem problem_;
};

std::optional<Problem> problem_of(const Instruction& instruction) {
  if (const auto* fused = dynamic_cast<const FusedExpression*>(instruction.primitive.get()))
    return fused->unaligned_problem();
  const auto* expression = dynamic_cast<const Expression*>(instruction.primitive.get());
  if (expression == nullptr || expression->shape.numel() == 0) return {};
  const Ref<Storage> anywhere = borrow_storage(Device::cpu(), nullptr, 0);
  std::vector<Operand> operands;
  for (const Use& use : instruction.uses)
    operands.push_back(use.buffer != none ? Operand{anywhere.get(), &use.layout} : Operand());
  return expression->problem(operands);
}

bool has_reduction(const Graph& graph) {
  for (TermId id = 0; id < graph.size(); ++id) {
    if (is_reduction(graph[id].op)) return true;
  }
  return false;
}

/// A run of a kernel's dimensions through which all of its ends step evenly.
struct Axis {
  int64_t size;
  size_t innermost_dim;
  int64_t reach = 0;  ///< the largest coordinate that the other space gets to
};

}  // namespace

bool is_fused_expression(const Instruction& instruction) {
  return dynamic_cast<const FusedExpression*>(instruction.primitive.get()) != nullptr;
}

std::optional<Kernel> Kernel::of(const Instruction& instruction) {
  const std::optional<Problem> found = problem_of(instruction);
  if (!found) return {};
  const Problem& problem = *found;

  Kernel kernel{problem.graph,
                {},
                {},
                problem.shape,
                problem.over,
                instruction.device,
                instruction.ops,
                instruction.ops_before_rows};
  const auto end_of = [&](const Port& port) {
    End end{.kind = End::Kind::position,
            .dtype = port.dtype,
            .strides = port.strides,
            .per_row = port.per_row,
            .is_packed = port.is_packed};
    for (size_t d = 0; d < problem.shape.size(); ++d) end.strides[d] *= problem.shape[d] > 1 ? 1 : 0;
    if (port.kind == Port::Kind::argument) {
      end.kind = End::Kind::number;
      end.number = instruction.numbers[port.index];
    } else if (port.is_memory()) {
      end.kind = End::Kind::memory;
      end.buffer = instruction.uses[port.index].buffer;
      end.offset = instruction.uses[port.index].layout.offset;
    }
    return end;
  };
  std::transform(problem.inputs.begin(), problem.inputs.end(), std::back_inserter(kernel.inputs), end_of);
  std::transform(problem.outputs.begin(), problem.outputs.end(), std::back_inserter(kernel.outputs), end_of);
  kernel.tidy();
  std::sort(kernel.over.begin(), kernel.over.end());
  // Reductions over no dimension would take on the rows of whatever they joined.
  if (!kernel.has_rows() && has_reduction(kernel.graph)) return {};
  return kernel;
}

Problem Kernel::problem() const {
  Problem made{graph, {}, {}, shape, over};
  int64_t operands = 0;
  int64_t arguments = 0;
  const auto port_of = [&](const End& end) {
    Port port{.kind = Port::Kind::position,
              .dtype = end.dtype,
              .strides = end.strides,
              .per_row = end.per_row,
              .is_packed = end.is_packed};
    if (end.kind != End::Kind::position) {
      port.kind = end.is_memory() ? Port::Kind::operand : Port::Kind::argument;
      port.index = end.is_memory() ? operands++ : arguments++;
    }
    return port;
  };
  for (const End& end : inputs) made.inputs.push_back(port_of(end));
  for (const End& end : outputs) made.outputs.emplace_back(port_of(end)).is_fresh = !reads(end.buffer);
  return made;
}

Instruction Kernel::to_instruction() const {
  Instruction instruction{std::make_shared<FusedExpression>(joined_name(ops), problem()),
                          uses(),
                          {},
                          device,
                          device.is_cpu(),
                          ops,
                          ops_before_rows};
  for (const End& end : inputs) {
    if (end.kind == End::Kind::number) instruction.numbers.push_back(end.number);
  }
  return instruction;
}

std::vector<Use> Kernel::uses() const {
  std::vector<Use> all;
  for (const End& end : inputs) {
    if (end.is_memory()) all.push_back({end.buffer, layout_of(end), Access::read});
  }
  for (const End& end : outputs) all.push_back({end.buffer, layout_of(end), Access::write});
  return all;
}

bool Kernel::reads(int buffer) const { return std::ranges::count(inputs, buffer, &End::buffer) > 0; }

bool Kernel::covers(const Program& program, const End& end) const {
  const Layout layout = layout_of(end);
  return layout.shape == shape && program.covers({end.buffer, layout});
}

TermId Kernel::read(const End& end) {
  const auto position = static_cast<size_t>(
      std::find_if(inputs.begin(), inputs.end(), [&](const End& other) { return other.matches(end); }) -
      inputs.begin());
  if (position == inputs.size()) inputs.emplace_back(end).per_row = false;
  return graph.add_input(position, math_dtype(end.dtype));
}

void Kernel::tidy() {
  std::vector<size_t> used;
  graph = graph.pruned(used);
  const std::vector<End> before = std::exchange(inputs, {});
  for (const size_t position : used) inputs.push_back(before[position]);
  const bool has_row_output = std::any_of(outputs.begin(), outputs.end(), [](const End& end) { return end.per_row; });
  if (!has_row_output && !has_reduction(graph)) over.clear();
  for (End& output : outputs) output.per_row = output.per_row && has_rows();
}

void Kernel::drop_outputs(const std::function<bool(size_t)>& is_dropped) {
  for (size_t i = outputs.size(); i-- > 0;) {
    if (!is_dropped(i)) continue;
    outputs.erase(outputs.begin() + static_cast<ptrdiff_t>(i));
    graph.outputs.erase(graph.outputs.begin() + static_cast<ptrdiff_t>(i));
  }
  tidy();
}

Kernel Kernel::with_read(TermId term, const End& end) const {
  Kernel changed = *this;
  changed.graph = {};
  const std::vector<TermId> ids = changed.graph.splice(
      graph, [&](TermId id, const Term& /*original*/) { return id == term ? changed.read(end) : no_term; });
  for (const TermId output : graph.outputs) changed.graph.outputs.push_back(ids[output]);
  changed.tidy();
  return changed;
}

std::optional<Kernel> Kernel::moved_to(const Shape& space, const End& own, const End& seen) const {
  if (!is_dense({shape, own.strides}) || own.dtype != seen.dtype || seen.offset < own.offset) return {};
  Kernel moved = *this;
  moved.shape = space;
  std::vector<End*> ends;
  for (auto* list : {&moved.inputs, &moved.outputs}) {
    for (End& end : *list) ends.push_back(&end);
  }

  std::vector<Axis> axes;
  Dims dims;
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] > 1) dims.push_back(static_cast<int64_t>(d));
  }
  std::sort(dims.begin(), dims.end(), [&](int64_t a, int64_t b) { return own.strides[a] < own.strides[b]; });
  for (const size_t d : dims) {
    const auto continues = [&](const End* end) {
      return end->strides[d] == end->strides[axes.back().innermost_dim] * axes.back().size;
    };
    if (axes.empty() || !std::all_of(ends.begin(), ends.end(), continues)) axes.push_back({1, d});
    axes.back().size *= shape[d];
  }

  std::reverse(axes.begin(), axes.end());

  // Each step in the other space, and its start, must be steps along these axes that never carry into the next.
  std::vector<Strides> strides(ends.size(), Strides(space.size(), 0));
  int64_t start = seen.offset - own.offset;
  for (Axis& axis : axes) {
    const int64_t unit = own.strides[axis.innermost_dim];
    axis.reach = start / unit;
    start %= unit;
    for (End* end : ends) {
      if (axis.reach > 0 && end->kind == End::Kind::position) return {};
      end->offset += axis.reach * end->strides[axis.innermost_dim];
    }
  }
  for (size_t d = 0; d < space.size(); ++d) {
    if (seen.strides[d] == 0) continue;
    const auto axis = std::find_if(
        axes.begin(), axes.end(), [&](const Axis& each) { return own.strides[each.innermost_dim] <= seen.strides[d]; });
    if (axis == axes.end() || seen.strides[d] % own.strides[axis->innermost_dim] != 0) return {};
    const int64_t step = seen.strides[d] / own.strides[axis->innermost_dim];
    axis->reach += step * (space[d] - 1);
    for (size_t e = 0; e < ends.size(); ++e) strides[e][d] = step * ends[e]->strides[axis->innermost_dim];
  }
  if (start != 0 || std::any_of(axes.begin(), axes.end(), [](const Axis& axis) { return axis.reach >= axis.size; }))
    return {};
  for (size_t e = 0; e < ends.size(); ++e) ends[e]->strides = strides[e];
  return moved;
}

std::optional<Kernel> Kernel::recipe_for(size_t index) const {
  if (outputs[index].per_row) return {};
  Kernel recipe{{}, {}, {outputs[index]}, shape, {}, device, ops};
  const std::vector<TermId> ids = recipe.graph.splice(graph, [&](TermId id, const Term& term) {
    if (term.op == Op::input) return recipe.read(inputs[term.detail]);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].per_row && graph.outputs[i] == id && outputs[i].dtype == term.type) return recipe.read(outputs[i]);
    }
    return no_term;
  });
  recipe.graph.outputs = {ids[graph.outputs[index]]};
  recipe.tidy();
  if (has_reduction(recipe.graph)) return {};
  return recipe;
}

Layout Kernel::layout_of(const End& end) const {
  if (end.is_packed) return {{ceil_div(shape.numel(), 8)}, {1}, 0, uint8};
  Layout layout{shape, end.strides, end.offset, end.dtype};
  for (size_t d = 0; d < shape.size(); ++d) layout.shape[d] = end.strides[d] == 0 ? 1 : shape[d];
  return layout;
}

int64_t Kernel::traffic() const {
  constexpr int64_t longest_held_row = 8192;
  const LoopNest nest(problem());
  const bool is_held = nest.row_is_inner && nest.row_length() <= longest_held_row;
  return nest.loops.size() <= 1 || is_held ? nest.operand_bytes() : split_rows(nest, 2).operand_bytes();
}

}  // namespace reel::detail::capture
