#include <unordered_set>

#include "reel/autograd/node.h"
#include "reel/nn/inspect.h"
#include "reel/tensor/checks.h"

namespace reel::nn {

ParameterCheck check_parameters(const Module& model, const Tensor& loss) {
  constexpr const char* op = "check_parameters";
  detail::check_defined(op, "loss", loss);
  const auto node_of = [](const Tensor& tensor) { return detail::node_of(detail::edge_of(tensor)); };
  const NamedTensors parameters = model.named_parameters();
  std::unordered_set<const detail::TapeNode*> registered;
  for (const auto& [name, parameter] : parameters) registered.insert(node_of(parameter));

  ParameterCheck check;
  std::unordered_set<const detail::TapeNode*> reached;
  std::vector<const detail::Entry*> open;
  const auto reach = [&](const detail::TapeNode* node, const std::string& user) {
    if (node == nullptr || !reached.insert(node).second) return;
    if (!node->is_leaf) {
      open.push_back(static_cast<const detail::Entry*>(node));
    } else if (const auto& leaf = static_cast<const detail::Leaf&>(*node);
               leaf.is_collecting && !registered.contains(node)) {
      check.unregistered.push_back({leaf.form.shape, leaf.form.dtype, user});
    }
  };
  reach(node_of(loss), "the loss");
  while (!open.empty()) {
    const detail::Entry& entry = *open.back();
    open.pop_back();
    if (!entry.backward)
      detail::fail(op, "the tape of {} has been freed; make the check before backward()", entry.name);
    for (const detail::Entry::Input& input : entry.inputs) reach(detail::node_of(input.edge), entry.name);
  }
  for (const auto& [name, parameter] : parameters) {
    if (parameter.requires_grad() && !reached.contains(node_of(parameter))) check.unreached.push_back(name);
  }
  return check;
}

std::string to_string(const ParameterCheck& check) {
  if (check.ok()) return "the loss reaches every trainable parameter, and no other leaf";
  std::string text;
  if (!check.unregistered.empty())
    text += "never registered with child() or parameter(), so neither trained nor saved:";
  for (const UnregisteredLeaf& leaf : check.unregistered) {
    text += fmt::format("\n  {} {}, used by {}", leaf.dtype, leaf.shape, leaf.used_by);
  }
  if (!check.unreached.empty()) text += fmt::format("{}not reached by the loss:", text.empty() ? "" : "\n");
  for (const std::string& name : check.unreached) text += "\n  " + name;
  return text;
}

}  // namespace reel::nn
