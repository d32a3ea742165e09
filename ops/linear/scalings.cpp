#include <algorithm>
#include <map>

#include "reel/compiler/ir/size_rules.h"
#include "reel/compiler/passes/accesses.h"
#include "reel/compiler/passes/pipeline.h"
#include "reel/compiler/passes/rewrite.h"
#include "reel/ops/linear/primitive.h"
#include "reel/ops/linear/rewrites.h"

// An adapter's result is scaled, and so is its gradient. Both are as large as the layer's, whereas what lies between
// the adapter's products is thin.
namespace reel::detail {
namespace {

using enum MatrixProduct::Slot;

constexpr int64_t least_elements = 1 << 18;
constexpr int64_t least_ratio = 8;

/// The map's input, if it only multiplies that by a number. float16 lacks the range for scaling in another place.
const Port* scaled_input(const Program& program, const Node& node) {
  const Region& map = node.map;
  if (!node.is<Map>() || map.inputs.size() != 2 || map.shape.numel() < least_elements) return nullptr;
  const Port* input = map.inputs[0].kind == Port::Kind::number ? &map.inputs[1] : map.inputs.data();
  if (std::ranges::count(map.inputs, Port::Kind::number, &Port::kind) != 1 ||
      (input->dtype != bfloat16 && input->dtype != float32) || input->dtype != map.outputs[0].dtype ||
      !pairs_whole_buffers(program, node))
    return nullptr;
  const Term& top = map.graph[map.graph.outputs[0]];
  const auto is_input = [&](TermId id) { return map.port_of(id) == input; };
  const auto is_number = [&](TermId id) {
    if (map.graph[id].op == Op::cast) id = map.graph[id].arguments[0];
    return map.port_of(id) != nullptr && !is_input(id);
  };
  return top.op == Op::mul && std::ranges::any_of(top.operands(), is_input) &&
                 std::ranges::any_of(top.operands(), is_number)
             ? input
             : nullptr;
}

Layout without_strides(const Layout& layout) { return space_of(layout.shape); }

class Scalings {
 public:
  explicit Scalings(Program& program) : program_(program), nodes_(program.nodes), accesses_(program) {}

  void improve(int c) {
    const Port* input = scaled_input(program_, nodes_[c]);
    if (input != nullptr && !move_to_writer(c, *input)) move_to_readers(c, *input);
  }

 private:
  [[nodiscard]] bool is_small(const Use& use, const Node& scaling) const {
    return use.shape().numel() * least_ratio <= scaling.map.shape.numel() && program_.covers(use);
  }

  /// Whether the node is only a product, and has a gap on each side.
  [[nodiscard]] bool is_free_product(int position) const {
    const Node& node = nodes_[position];
    return is_plain_product(node) && !node.operands[bias].defined() && !nodes_[position - 1].core &&
           !nodes_[position + 1].core;
  }

  /// A product can scale it as it stores it.
  [[nodiscard]] bool is_product(const Use& use) const {
    const int writer = accesses_.sole_writer(use.buffer);
    return writer != no_node && nodes_[writer].is<MatrixProduct>();
  }

  /// In the gap at `position`, does to `from` what `scaling` does to its input.
  void insert(int position, const Node& scaling, const Use& from, int to) {
    Region map = scaling.map;
    map.shape = from.shape();
    for (Port& port : map.inputs) {
      if (port.is_memory()) {
        port = Port::over(from);
      } else {
        port.strides = derive<without_strides>(from.layout).strides;
      }
    }
    map.outputs[0] = Port::over({to, from.layout});
    Node made = Node::of(std::move(map), scaling.device, scaling.ops);
    made.is_backward = scaling.is_backward;
    accesses_.replace(position, std::move(made));
  }

  void scale_factor(int position, Use& factor, const Node& scaling) {
    const Number number = std::ranges::find(scaling.map.inputs, Port::Kind::number, &Port::kind)->number;
    const std::tuple key(factor.buffer, number.slot, number.bits);
    const auto known = scaled_.find(key);
    if (known != scaled_.end() && known->second.position <= position &&
        !any_between(accesses_.writers(factor.buffer), known->second.position - 1, position)) {
      factor.buffer = known->second.buffer;
    } else {
      const int buffer = add_twin_of(program_, factor.buffer);
      insert(position - 1, scaling, factor, buffer);
      scaled_[key] = {position, buffer};
      factor.buffer = buffer;
    }
    factor.base_alignment = 16;
  }

  bool move_to_writer(int c, const Port& input) {
    const int p = accesses_.sole_writer(input.buffer);
    const int target = nodes_[c].map.outputs[0].buffer;
    if (p == no_node || p > c || !is_free_product(p) || accesses_.is_visible(input.buffer) ||
        accesses_.readers(input.buffer).size() != 1 || accesses_.is_visible(target) ||
        !accesses_.is_untouched(target, p - 1, c) || !numbers_are_set(c, p) ||
        nodes_[p].operands[a].dtype() != input.dtype || nodes_[p].operands[b].dtype() != input.dtype)
      return false;
    Node product = nodes_[p];
    const auto small = std::ranges::find_if(product.operands.begin() + a, product.operands.begin() + b + 1,
                                            [&](const Use& factor) { return is_small(factor, nodes_[c]); });
    if (small == product.operands.begin() + b + 1) return false;
    scale_factor(p, *small, nodes_[c]);
    product.operands[out].buffer = target;
    accesses_.replace(c, {});
    accesses_.replace(p, std::move(product));
    return true;
  }

  [[nodiscard]] bool numbers_are_set(int c, int position) const {
    return std::ranges::all_of(nodes_[c].map.inputs, [&](const Port& port) {
      return port.is_memory() || accesses_.is_unchanged(port, position - 1, c);
    });
  }

  /// Which operand of product `reader` could be scaled in the place of the factor in `buffer`.
  [[nodiscard]] std::optional<size_t> stand_in(int reader, int buffer, const Node& scaling) const {
    const Node& node = nodes_[reader];
    if (!is_free_product(reader) || std::ranges::count(node.operands, buffer, &Use::buffer) != 1) return {};
    const size_t other = node.operands[a].buffer == buffer ? b : a;
    const DType dtype = scaling.map.outputs[0].dtype;
    const auto serves = [&](size_t slot) {
      return node.operands[slot].dtype() == dtype && is_small(node.operands[slot], scaling);
    };
    if (serves(out) && !(serves(other) && is_product(node.operands[other]))) return out;
    return serves(other) ? std::optional(other) : std::nullopt;
  }

  void move_to_readers(int c, const Port& input) {
    const Node scaling = nodes_[c];
    const int scaled = scaling.map.outputs[0].buffer;
    const NodeSet readers = accesses_.readers(scaled);
    const auto can_take = [&](int reader) { return reader > c && stand_in(reader, scaled, scaling); };
    if (!accesses_.is_temporary_of(scaled, c) || readers.empty() ||
        !accesses_.inputs_unchanged(scaling.map, c, *readers.rbegin() + 1) || !std::ranges::all_of(readers, can_take))
      return;
    for (const int reader : readers) {
      Node product = nodes_[reader];
      const size_t slot = *stand_in(reader, scaled, scaling);
      Use& large = *std::ranges::find(product.operands, scaled, &Use::buffer);
      large.buffer = input.buffer;
      large.base_alignment = input.base_alignment;
      Use& small = product.operands[slot];
      if (slot == out) {
        const int target = std::exchange(small.buffer, add_twin_of(program_, small.buffer));
        insert(reader + 1, scaling, {small.buffer, small.layout}, target);
      } else {
        scale_factor(reader, small, scaling);
      }
      accesses_.replace(reader, std::move(product));
    }
    accesses_.replace(c, {});
  }

  struct Scaled {
    int position;
    int buffer;
  };

  Program& program_;
  std::vector<Node>& nodes_;
  Accesses accesses_;
  std::map<std::tuple<int, int, int64_t>, Scaled> scaled_;  ///< by buffer and number
};

const RegisterRewrite rewrite(1, "move_scalings", move_scalings);

}  // namespace

void move_scalings(Program& program) {
  open_gaps(program, 1, [](const Node& node) { return node.is<MatrixProduct>(); });
  Scalings scalings(program);
  for (int i = 0; i < std::ssize(program.nodes); ++i) scalings.improve(i);
  program.close_gaps();
}

}  // namespace reel::detail
