#include "reel/ops/multi_tensor/fusion.h"

#include <algorithm>
#include <map>

#include "reel/compiler/passes/accesses.h"
#include "reel/compiler/passes/pipeline.h"
#include "reel/ops/multi_tensor/primitive.h"
#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

constexpr size_t first_item = MultiTensorPrimitive::first_item_operand;

/// Whether it is an optimizer's step that no flag can cancel, and that has room for another rule.
bool takes_rule(const Node& node) {
  if (!node.is<MultiTensorPrimitive>()) return false;
  const auto& step = node.core_as<MultiTensorPrimitive>();
  return step.rule->counts_steps && step.rule->narrow_streams > gradient_stream &&
         !step.rule->writes(gradient_stream) && !node.operands[0].defined() && !node.operands[1].defined() &&
         step.switches_of_group.size() < max_table_groups;
}

/// Whether it only changes single tensors, all alike.
bool changes_elements(const Node& node) {
  if (!node.is<MultiTensorPrimitive>()) return false;
  const auto& change = node.core_as<MultiTensorPrimitive>();
  return change.operands_per_item() == 1 && !change.rule->reduces && change.switches_of_group.size() == 1;
}

/// The step in node `late`, with the rule of node `early`, if that changes just its gradients.
std::optional<Node> with_rule(const Program& program, const Accesses& accesses, int early, int late) {
  const Node& change = program.nodes[early];
  const Use& scalar = change.operands[0];
  if (scalar.defined() && any_between(accesses.writers(scalar.buffer), early, late)) return {};
  std::map<std::pair<int, int64_t>, const Layout*> changed;
  for (const Use& use : std::span(change.operands).subspan(first_item)) {
    if (!accesses.is_untouched(use.buffer, early, late) ||
        !changed.emplace(std::pair(use.buffer, use.layout.offset), &use.layout).second)
      return {};
  }

  Node both = program.nodes[late];
  auto core = std::make_shared<MultiTensorPrimitive>(both.core_as<MultiTensorPrimitive>());
  for (size_t i = first_item + gradient_stream; i < both.operands.size(); i += core->operands_per_item()) {
    Use& gradient = both.operands[i];
    const auto found = changed.extract({gradient.buffer, gradient.layout.offset});
    if (!found || !same_arrangement(*found.mapped(), gradient.layout)) return {};
    gradient.access = Access::update;
  }
  if (!changed.empty()) return {};
  core->gradient_rule = change.core_as<MultiTensorPrimitive>().rule;
  core->switches_of_group.push_back(change.core_as<MultiTensorPrimitive>().switches_of_group[0]);
  both.core = std::move(core);
  both.operands[1] = scalar;
  both.numbers.insert(both.numbers.end(), change.numbers.begin(), change.numbers.end());
  both.ops.insert(both.ops.begin(), change.ops.begin(), change.ops.end());
  both.origin = -1;
  return both;
}

const RegisterRewrite rewrite(3, "clip_in_steps", clip_in_steps);

}  // namespace

void clip_in_steps(Program& program) {
  Accesses accesses(program);
  for (int late = 0; late < std::ssize(program.nodes); ++late) {
    if (!takes_rule(program.nodes[late])) continue;
    const NodeSet& writers = accesses.writers(program.nodes[late].operands[first_item + gradient_stream].buffer);
    const std::optional<int> early = last_before(writers, late);
    if (!early || !changes_elements(program.nodes[*early])) continue;
    if (std::optional<Node> both = with_rule(program, accesses, *early, late)) {
      accesses.replace(*early, {});
      accesses.replace(late, std::move(*both));
    }
  }
  program.close_gaps();
}

}  // namespace reel::detail
