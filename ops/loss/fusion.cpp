#include <algorithm>

#include "reel/compiler/ir/size_rules.h"
#include "reel/compiler/passes/accesses.h"
#include "reel/compiler/passes/passes.h"
#include "reel/compiler/passes/pipeline.h"
#include "reel/compiler/passes/rewrite.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/loss/product_loss.h"
#include "reel/tensor/layout.h"

// A language model's logits are its largest tensor, and cross-entropy reads and writes them all. But their gradient is
// their exponentials, which the product can store, times a number for each row, which the next products can apply to
// their much smaller result or factor.
namespace reel::detail {
namespace {

using enum MatrixProduct::Slot;

/// Below this, the pass through the logits takes less than the launches that replace it.
constexpr int64_t least_logits = 1 << 23;
constexpr int64_t least_classes_per_depth = 4;
/// On each side of a node, for those that join it.
constexpr int gaps = 2;
constexpr int64_t vector_width = 8;

/// Whether the result is dense along the classes, and the factors along the depth, in whole vectors.
bool suits_kernels(const Layout& result, const Layout& left, const Layout& right) {
  const int64_t all = left.shape[1] | left.strides[0] | right.strides[1] | left.offset | right.offset;
  return all % vector_width == 0 && result.strides[1] == 1 && left.strides[1] == 1 && right.strides[0] == 1 &&
         std::max({result.shape[0], result.shape[1], left.shape[1]}) <= 1 << 30;
}

Layout padded(const Layout& vector) { return {{round_up(vector.shape[0], vector_width)}, {1}, 0, vector.dtype}; }
Layout at_start(const Layout& vector) { return {vector.shape, {1}, 0, vector.dtype}; }

Layout padded_rows(const Layout& matrix) {
  const int64_t columns = round_up(matrix.shape[1], vector_width);
  return {{matrix.shape[0], columns}, {columns, 1}, 0, matrix.dtype};
}

/// `view`, which is a whole matrix or its transpose, once the rows of that are padded.
Layout among_padding(Layout view) {
  for (int64_t& stride : view.strides) stride = stride > 1 ? round_up(stride, vector_width) : stride;
  return view;
}

bool is_transpose(const Layout& of, const Layout& other) {
  return other.shape == Shape{of.shape[1], of.shape[0]} && other.strides == Strides{of.strides[1], of.strides[0]} &&
         other.offset == of.offset;
}

Layout first_column(const Layout& matrix) {
  return {{matrix.shape[0], 1}, {matrix.strides[0], 0}, matrix.offset, matrix.dtype};
}
Layout dense_column(const Layout& matrix) { return {{matrix.shape[0], 1}, {1, 0}, 0, matrix.dtype}; }

bool is_formula(const Node& node, const char* name) { return node.is<Map>() && node.ops == std::vector{name}; }

/// `value` times `by`, but 0 if that is, since a row that does not count may hold NaN.
TermId scaled(Graph& graph, TermId value, TermId by) {
  const TermId zero = graph.add({.op = Op::constant, .type = float32});
  return graph.add({Op::where,
                    {graph.add({Op::eq, {by, zero, no_term}, 0, bool_}), zero,
                     graph.add({Op::mul, {value, by, no_term}, 0, float32})},
                    0,
                    float32});
}

Region scaling_rows(const Use& from, const Use& scales, const Use& to) {
  Region region{.graph = {}, .inputs = {}, .outputs = {}, .shape = from.shape(), .reduced = {}};
  const TermId value = region.read(Port::over(from));
  const TermId by = region.read(Port::over({scales.buffer, derive<down_rows<float32>>(from.layout)}));
  region.write(Port::over(to), scaled(region.graph, value, by));
  return region;
}

/// A map over the logits as one over their first column, for the terms that do not need them. It has no outputs yet.
struct RowTerms {
  explicit RowTerms(const Region& of)
      : map(of), region{{}, {}, {}, derive<first_column>(of.layout_of(of.inputs[0])).shape, {}} {
    ids = region.splice(map, [&](TermId id) {
      const Port* port = map.port_of(id);
      if (port == nullptr) return no_term;
      return port->strides[1] == 0 ? region.read(moved(*port))
                                   : region.graph.add({.op = Op::constant, .type = map.graph[id].type});
    });
  }

  [[nodiscard]] Port moved(Port port) const {
    port.strides = derive<first_column>(map.layout_of(port)).strides;
    port.per_row = false;
    return port;
  }

  /// The formula's last term for which `is_it` holds.
  template <class Test>
  [[nodiscard]] TermId find(const Test& is_it) const {
    TermId id = map.graph.size() - 1;
    while (!is_it(map.graph[id])) --id;
    return id;
  }

  const Region& map;
  Region region;
  std::vector<TermId> ids;
};

class LossFusion {
 public:
  explicit LossFusion(Program& program) : program_(program), nodes_(program.nodes), accesses_(program) {}

  bool improve(int p) {
    if (!is_plain_product(nodes_[p])) return false;
    const Use logits = nodes_[p].operands[out];
    const NodeSet readers = accesses_.readers(logits.buffer);
    if (readers.size() != 2 || !pays(nodes_[p]) || !accesses_.is_temporary_of(logits.buffer, p)) return false;
    const int forward = *readers.begin();
    const int backward = *readers.rbegin();
    if (!reads_rows(forward, plain_loss_name, logits) || !reads_rows(backward, plain_gradient_name, logits) ||
        !accesses_.inputs_unchanged(nodes_[p].operands, p, forward) || !scales_can_move(backward, logits) ||
        !derive<suits_kernels>(logits.layout, nodes_[p].operands[a].layout, nodes_[p].operands[b].layout))
      return false;

    const size_t buffers = program_.buffers.size();
    Node fused{.core = std::make_shared<ProductLoss>(), .operands = nodes_[p].operands, .device = nodes_[p].device};
    fused.ops = {fused.core->name()};
    fused.operands.resize(ProductLoss::labels);
    fused.operands[out] = new_tensor(derive<padded_rows>(logits.layout), fused.device, Access::write);
    for (const DType dtype : {int64, float32, float32})
      fused.operands.push_back(new_column(logits, dtype, dtype == int64 ? Access::read : Access::write));
    const Use shift = fused.operands[bias];
    if (shift.defined()) fused.operands[bias] = new_tensor(derive<padded>(shift.layout), fused.device, Access::read);
    if (!has_own_kernel(fused)) {
      program_.buffers.resize(buffers);
      return false;
    }
    accesses_.replace(p, {});
    if (shift.defined()) {
      const Use start{fused.operands[bias].buffer, derive<at_start>(shift.layout)};
      put(p, Region::copy(shift.shape(), Port::over(shift), Port::over(start)), fused, "copy");
    }
    replace_forward(forward, fused);
    replace_backward(backward, logits, fused);
    return true;
  }

 private:
  [[nodiscard]] bool pays(const Node& product) const {
    const Use& logits = product.operands[out];
    return logits.shape().size() == 2 && logits.shape()[0] > 1 && logits.shape().numel() >= least_logits &&
           logits.shape()[1] >= least_classes_per_depth * product.operands[a].shape()[1] && program_.covers(logits);
  }

  [[nodiscard]] bool reads_rows(int position, const char* formula, const Use& logits) const {
    const Region& map = nodes_[position].map;
    // The gradient's map has rows only if it is recorded, for a second derivative.
    return is_formula(nodes_[position], formula) && map.shape == logits.shape() &&
           map.inputs[0].matches(Port::over(logits)) && map.reduced == (formula == plain_loss_name ? Dims{1} : Dims());
  }

  /// Whether each product that reads the gradient has it as its left factor, as it lies or transposed.
  [[nodiscard]] bool scales_can_move(int backward, const Use& logits) const {
    const Port& gradient = nodes_[backward].map.outputs[0];
    Port alike = Port::over(logits);
    alike.buffer = gradient.buffer;
    return gradient.matches(alike) && accesses_.is_temporary_of(gradient.buffer, backward) &&
           std::ranges::all_of(accesses_.readers(gradient.buffer), [&](int reader) {
             const Node& node = nodes_[reader];
             if (node.is<Map>()) return true;
             if (!is_plain_product(node) || node.operands[a].buffer != gradient.buffer ||
                 node.operands[b].buffer == gradient.buffer)
               return false;
             return has_rows_of(node.operands[a], logits)
                        ? !node.operands[bias].defined() && program_.covers(node.operands[out])
                        : derive<is_transpose>(logits.layout, node.operands[a].layout) &&
                              program_.covers(node.operands[b]);
           });
  }

  static bool has_rows_of(const Use& factor, const Use& logits) {
    return factor.shape() == logits.shape() && factor.strides() == logits.strides();
  }

  Use new_tensor(const Layout& dense, Device device, Access access) {
    return {add_buffer_for(program_, dense, device), dense, access};
  }

  Use new_column(const Use& logits, DType dtype, Access access) {
    Layout matrix = logits.layout;
    matrix.dtype = dtype;
    return new_tensor(derive<dense_column>(matrix), program_.buffers[logits.buffer].device, access);
  }

  void put(int position, Region region, const Node& model, const char* op) {
    region.prune();
    Node made = Node::of(std::move(region), model.device, {op});
    made.is_backward = model.is_backward;
    accesses_.replace(position, std::move(made));
  }

  /// The labels' check and their count stay a map, which also marks the rows that do not count.
  void replace_forward(int position, const Node& fused) {
    const Node forward = nodes_[position];
    const Region& map = forward.map;
    RowTerms rows(map);
    Graph& graph = rows.region.graph;
    const TermId counts = rows.ids[rows.find([](const Term& term) { return term.op == Op::logical_and; })];
    const TermId check = rows.find([](const Term& term) { return term.op == Op::index_in_range; });
    const TermId label = rows.ids[map.graph[check].arguments[0]];
    const TermId none = graph.add({.op = Op::constant, .detail = -1, .type = int64});
    rows.region.write(Port::over(fused.operands[ProductLoss::labels]),
                      graph.add({Op::where, {counts, label, none}, 0, int64}));
    accesses_.replace(position, {});
    for (size_t i = 0; i < map.outputs.size(); ++i) {
      const Term& value = map.graph[map.graph.outputs[i]];
      if (value.op != Op::where) continue;  // That is a row's peak or ratio, which only the gradient needed.
      const Port target = rows.moved(map.outputs[i]);
      if (map.graph[value.arguments[1]].op == Op::sub) {
        put(position, Region::copy(rows.region.shape, Port::over(fused.operands[ProductLoss::losses]), target), forward,
            "copy");
      } else {
        rows.region.write(target, rows.ids[map.graph.outputs[i]]);
      }
    }
    put(position - 2, std::move(rows.region), forward, "cross_entropy");
    accesses_.replace(position - 1, fused);
  }

  void replace_backward(int position, const Use& logits, const Node& fused) {
    const auto exponentials = [&](const Use& view) {
      return Use{fused.operands[out].buffer, derive<among_padding>(view.layout)};
    };
    const Node backward = nodes_[position];
    RowTerms rows(backward.map);
    const TermId at_label = rows.find([&](const Term& term) {
      const Port* first = term.op == Op::eq ? backward.map.port_of(term.arguments[0]) : nullptr;
      return first != nullptr && first->kind == Port::Kind::position;
    });
    const TermId picking =
        rows.find([&](const Term& term) { return term.op == Op::where && term.arguments[0] == at_label; });
    const Use scales = new_column(logits, float32, Access::read);
    const TermId factor = rows.region.read(Port::over(fused.operands[ProductLoss::factors]));
    rows.region.write(Port::over(scales),
                      scaled(rows.region.graph, factor, rows.ids[backward.map.graph[picking].arguments[1]]));
    put(position - 1, std::move(rows.region), backward, "cross_entropy_backward");

    // This is left for maps, such as the sum for a bias.
    const int gradient = backward.map.outputs[0].buffer;
    put(position, scaling_rows(exponentials(logits), scales, {gradient, logits.layout}), backward, "scale_rows");
    for (const int reader : NodeSet(accesses_.readers(gradient))) {
      if (nodes_[reader].is<Map>()) continue;
      Node product = nodes_[reader];
      const bool scales_result = has_rows_of(product.operands[a], logits);
      product.operands[a] = exponentials(product.operands[a]);
      product.origin = -1;
      Use& small = product.operands[scales_result ? out : b];
      const Use given = small;
      small.buffer = add_twin_of(program_, given.buffer);
      small.base_alignment = 16;
      if (scales_result) {
        put(reader + 1, scaling_rows(small, scales, given), backward, "scale_rows");
      } else {
        put(reader - 1, scaling_rows(given, scales, small), backward, "scale_rows");
      }
      accesses_.replace(reader, std::move(product));
    }
  }

  Program& program_;
  const std::vector<Node>& nodes_;
  Accesses accesses_;
};

const RegisterRewrite rewrite(0, "fuse_cross_entropy", fuse_cross_entropy);

}  // namespace

void fuse_cross_entropy(Program& program) {
  if (std::ranges::none_of(program.nodes, [](const Node& node) { return is_formula(node, plain_gradient_name); }))
    return;
  open_gaps(program, gaps, [](const Node& node) { return node.is<MatrixProduct>() || node.is<Map>(); });
  LossFusion fusion(program);
  bool has_fused = false;
  for (int i = 0; i < std::ssize(program.nodes); ++i) has_fused = fusion.improve(i) || has_fused;
  program.close_gaps();
  if (has_fused) drop_dead_work(program);
}

}  // namespace reel::detail
