#include <algorithm>

#include "reel/compiler/passes/accesses.h"
#include "reel/compiler/passes/pipeline.h"
#include "reel/compiler/select/kernel.h"
#include "reel/compiler/select/parts.h"
#include "reel/ops/linear/product_chain.h"
#include "reel/ops/linear/rewrites.h"

// The layers of a narrow network, and their input gradients, take no longer than moving their rows through memory. In a
// chain each row is read once.
namespace reel::detail {
namespace {

using enum MatrixProduct::Slot;

/// A node that moves up past others holds its result for longer. Where the backward pass starts, that raises the peak.
constexpr size_t most_links_past_others = 2;

/// The node with a store that does not keep its result, if it is a product that can have that.
std::optional<Node> as_link(Node node) {
  if (!is_plain_product(node) || node.operands[out].shape().size() != 2) return {};
  std::optional<Region> region = whole_store_of(node, out);
  if (region->outputs[0].per_row || region->outputs[0].is_packed) {  // Then the result itself is what it hands on.
    std::swap(region->outputs.front(), region->outputs.back());
    std::swap(region->graph.outputs.front(), region->graph.outputs.back());
  }
  node.stores = {{out, false, std::move(*region)}};
  node.operands[out].buffer = no_buffer;
  return node;
}

class Chains {
 public:
  explicit Chains(Program& program) : nodes_(program.nodes), accesses_(program) {}

  void improve(int c) {
    if (!nodes_[c].is<MatrixProduct>() || !nodes_[c].device.is_cuda()) return;
    const Use input = nodes_[c].operands[a];
    const int p = accesses_.sole_writer(input.buffer);
    if (p == no_node || p > c || (!nodes_[p].is<ProductChain>() && !nodes_[p].is<MatrixProduct>())) return;
    std::optional<Node> chain = nodes_[p].is<ProductChain>() ? nodes_[p] : as_link(nodes_[p]);
    std::optional<Node> link = as_link(nodes_[c]);
    if (!chain || !link || !may_move_up(*link, p, c, chain->stores.size() + 1)) return;
    const Store& last = chain->stores.back();
    if (!last.target().matches(Port::over(input)) || last.region.shape != input.shape()) return;

    std::vector<bool> is_read =
        chain->is<ProductChain>() ? chain->core_as<ProductChain>().is_read_later : std::vector{true};
    is_read.back() = accesses_.is_visible(input.buffer) || accesses_.readers(input.buffer).size() > 1;
    is_read.push_back(true);
    link->operands[a].buffer = no_buffer;
    link->stores[0].result = chain->operands.size();
    chain->operands.insert(chain->operands.end(), link->operands.begin(), link->operands.end());
    chain->stores.push_back(std::move(link->stores[0]));
    chain->core = std::make_shared<ProductChain>(std::move(is_read));
    chain->ops = {chain->core->name()};
    chain->origin = -1;
    if (!has_own_kernel(*chain)) return;
    accesses_.replace(c, {});
    accesses_.replace(p, std::move(*chain));
  }

 private:
  /// Whether node `c` could run within node `p`, of which it reads only its factor `a`.
  [[nodiscard]] bool may_move_up(const Node& link, int p, int c, size_t links) const {
    const bool passes_others =
        std::any_of(nodes_.begin() + p + 1, nodes_.begin() + c, [](const Node& node) { return node.core != nullptr; });
    const std::vector<Use> uses = link.uses();
    for (size_t i = 0; i < uses.size(); ++i) {
      const int buffer = uses[i].buffer;
      if (i == a || buffer == no_buffer) continue;
      if (uses[i].writes() ? !accesses_.is_untouched(buffer, p - 1, c)
                           : any_between(accesses_.writers(buffer), p - 1, c))
        return false;
    }
    return (!passes_others || links <= most_links_past_others) &&
           accesses_.inputs_unchanged(link.stores[0].region, p, c);
  }

  const std::vector<Node>& nodes_;
  Accesses accesses_;
};

const RegisterRewrite rewrite(RegisterRewrite::after_fusion, "chain_products", chain_products);

}  // namespace

void chain_products(Program& program) {
  Chains chains(program);
  for (int i = 0; i < std::ssize(program.nodes); ++i) chains.improve(i);
  program.close_gaps();
}

}  // namespace reel::detail
