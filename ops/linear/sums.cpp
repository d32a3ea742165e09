#include <algorithm>

#include "reel/compiler/passes/accesses.h"
#include "reel/compiler/passes/pipeline.h"
#include "reel/compiler/passes/rewrite.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/linear/product_sum.h"
#include "reel/ops/linear/rewrites.h"

// A sum of products is one product over all their depths. So an adapter joins its layer, and the gradients of an input
// that several layers share are never stored apart.
namespace reel::detail {
namespace {

/// A deeper product takes far longer than reading its result back.
constexpr int64_t most_depth_to_save = 2048;

/// A node's operands, as those of a ProductSum.
std::vector<Use> as_sum(const Node& node) {
  using enum MatrixProduct::Slot;
  if (node.is<ProductSum>()) return node.operands;
  if (!is_plain_product(node) || node.operands[out].shape().size() != 2) return {};
  return {node.operands[out], node.operands[bias], node.operands[a], node.operands[b]};
}

int64_t depth_of(Uses sum) {
  int64_t depth = 0;
  for (size_t i = ProductSum::first_factor; i < sum.size(); i += 2) depth += sum[i].shape().back();
  return depth;
}

class ProductSums {
 public:
  explicit ProductSums(Program& program) : program_(program), nodes_(program.nodes), accesses_(program) {}

  void improve(int c) {
    const Region& map = nodes_[c].map;
    if (!nodes_[c].device.is_cuda() || map.inputs.size() != 2 || map.graph.size() != 3 || map.outputs.size() != 1 ||
        map.graph[map.graph.outputs[0]].op != Op::add)
      return;
    const std::optional<Addend> first = addend(map.inputs[0], c);
    const std::optional<Addend> second = first ? addend(map.inputs[1], c) : std::nullopt;
    if (!second || first->product == second->product || !pairs_whole_buffers(program_, nodes_[c])) return;
    // The sum takes the later one's place, where it is stored as before.
    const auto [early, late] =
        std::minmax(*first, *second, [](const Addend& x, const Addend& y) { return x.product < y.product; });
    std::optional<Node> sum = joined(early.product, late.product);
    if (!sum) return;

    const Port& kept = &late == &*first ? map.inputs[0] : map.inputs[1];
    Node rest = nodes_[c];
    rest.map = Region::copy(map.shape, kept, map.outputs[0]);
    for (const int copy : early.copies) accesses_.replace(copy, {});
    accesses_.replace(early.product, {});
    accesses_.replace(late.product, std::move(*sum));
    accesses_.replace(c, std::move(rest));
  }

 private:
  /// The nodes that make an input of the sum, and nothing else.
  struct Addend {
    int product;
    std::vector<int> copies;
  };

  [[nodiscard]] std::optional<Addend> addend(const Port& input, int reader) const {
    const int p = input.is_memory() ? accesses_.sole_writer(input.buffer) : no_node;
    if (p == no_node || p > reader || accesses_.is_visible(input.buffer) || accesses_.readers(input.buffer).size() != 1)
      return {};
    const Node& node = nodes_[p];
    if (const std::vector<Use> operands = as_sum(node); !operands.empty()) {
      const Use& result = operands[ProductSum::out];
      return result.dtype() == input.dtype && program_.covers(result) ? std::optional(Addend{p, {}}) : std::nullopt;
    }
    const Region& map = node.map;
    if (!map.is_copy() || map.outputs[0].dtype != input.dtype ||
        (input.dtype != float32 && input.dtype != map.inputs[0].dtype))
      return {};
    std::optional<Addend> source = addend(map.inputs[0], p);
    if (!source || !pairs_whole_buffers(program_, node)) return {};
    source->copies.push_back(p);
    return source;
  }

  [[nodiscard]] std::optional<Node> joined(int early, int late) const {
    const std::vector<Use> moved = as_sum(nodes_[early]);
    std::vector<Use> all = as_sum(nodes_[late]);
    const Layout& result = all[ProductSum::out].layout;
    const Layout& other = moved[ProductSum::out].layout;
    if (result.shape != other.shape || result.strides != other.strides || result.dtype != other.dtype ||
        (all[ProductSum::bias].defined() && moved[ProductSum::bias].defined()) ||
        std::min(depth_of(all), depth_of(moved)) > most_depth_to_save ||
        !accesses_.inputs_unchanged(moved, early, late))
      return {};
    if (moved[ProductSum::bias].defined()) all[ProductSum::bias] = moved[ProductSum::bias];
    all.insert(all.begin() + ProductSum::first_factor, moved.begin() + ProductSum::first_factor, moved.end());
    const auto core = std::make_shared<ProductSum>((all.size() - ProductSum::first_factor) / 2);
    Node sum{.core = core,
             .operands = std::move(all),
             .device = nodes_[late].device,
             .ops = {core->name()},
             .is_backward = nodes_[late].is_backward};
    return has_own_kernel(sum) ? std::optional(std::move(sum)) : std::nullopt;
  }

  const Program& program_;
  const std::vector<Node>& nodes_;
  Accesses accesses_;
};

const RegisterRewrite rewrite(2, "sum_products", sum_products);

}  // namespace

void sum_products(Program& program) {
  ProductSums sums(program);
  for (int i = 0; i < std::ssize(program.nodes); ++i) sums.improve(i);
  program.close_gaps();
}

}  // namespace reel::detail
