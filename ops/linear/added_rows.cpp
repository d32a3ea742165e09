#include <algorithm>

#include "reel/compiler/ir/size_rules.h"
#include "reel/compiler/passes/accesses.h"
#include "reel/compiler/passes/pipeline.h"
#include "reel/compiler/passes/rewrite.h"
#include "reel/ops/index/rows.h"
#include "reel/ops/linear/primitive.h"
#include "reel/ops/linear/rewrites.h"

// Adding rows to a table is linear, so it commutes with a product. In message passing, the last layer on the edges then
// runs on the nodes, and so does the input's gradient of the first.
namespace reel::detail {
namespace {

using enum MatrixProduct::Slot;

constexpr int64_t least_rows_per_sum = 4;
/// Before each AddRows, for the nodes that replace it.
constexpr int gaps = 3;

/// The columns of `columns`, a weight or a bias, that go with the part `values` of `result`.
std::optional<Layout> part_of(const Layout& columns, const Layout& values, const Layout& result) {
  const int64_t first = values.offset - result.offset;
  if (values.strides != result.strides || values.shape[0] != result.shape[0] || first < 0 ||
      first + values.shape[1] > result.shape[1])
    return {};
  Layout part = columns;
  part.shape.back() = values.shape[1];
  part.offset += first * part.strides.back();
  return part;
}

/// The rows of `factor`, once they are added up as those of `table` are. Nothing if AddRows cannot read them.
std::optional<Layout> sums_of(const Layout& factor, const Layout& table) {
  if (factor.strides[1] != 1 || (factor.strides[0] | factor.shape[1] | factor.offset) % 4 != 0 || table.shape[1] == 1)
    return {};
  return Layout{{table.shape[0], factor.shape[1]}, {factor.shape[1], 1}, 0, float32};
}

Layout across_rows(const Layout& table, const Layout& row) {
  return {table.shape, {0, row.strides[0]}, row.offset, float32};
}

Region zeros_in(const Use& use) {
  Region region{.graph = {}, .inputs = {}, .outputs = {}, .shape = use.shape(), .reduced = {}};
  region.write(Port::over(use), region.graph.add({.op = Op::constant, .type = float32}));
  return region;
}

/// Each row of the table gets the bias once for each row that is added to it. The lists start with those counts.
Region adding_bias(const Use& table, const Use& lists, Use shift) {
  Region region{.graph = {}, .inputs = {}, .outputs = {}, .shape = table.shape(), .reduced = {}};
  shift.layout = derive<across_rows>(table.layout, shift.layout);
  const TermId count = region.graph.add_rounded(
      region.read(Port::over({lists.buffer, derive<down_rows<int32>>(table.layout)})), float32);
  const TermId all = region.graph.add({Op::mul, {count, region.read(Port::over(shift)), no_term}, 0, float32});
  region.write(Port::over(table),
               region.graph.add({Op::add, {region.read(Port::over(table)), all, no_term}, 0, float32}));
  return region;
}

/// Whether node `c` could add the rows of the factor of product `p`, in the place of its result.
bool commutes(const Program& program, const Accesses& accesses, int p, int c) {
  const Node& adding = program.nodes[c];
  if (c < p || !adding.is<AddRows>()) return false;
  const std::vector<Use>& operands = program.nodes[p].operands;
  const Use& table = adding.operands[AddRows::table];
  const Use& values = adding.operands[AddRows::values];
  return values.buffer == operands[out].buffer && values.dtype() == float32 &&
         adding.operands[AddRows::lists].layout.offset == 0 &&
         values.shape()[0] >= least_rows_per_sum * table.shape()[0] && table.shape()[0] > 1 &&
         operands[a].shape()[1] <= 2 * values.shape()[1] && operands[a].base_alignment == 16 &&
         accesses.inputs_unchanged(operands, p, c + 1) && derive<sums_of>(operands[a].layout, table.layout) &&
         derive<part_of>(operands[b].layout, values.layout, operands[out].layout);
}

void exchange(Program& program, Accesses& accesses, int p, int c) {
  const std::vector<Use> operands = program.nodes[p].operands;
  Node adding = program.nodes[c];
  const Use table = adding.operands[AddRows::table];
  const auto part = [&](Use use) {
    use.layout = *derive<part_of>(use.layout, adding.operands[AddRows::values].layout, operands[out].layout);
    return use;
  };
  const auto put = [&](int position, Node node) {
    node.device = adding.device;
    node.is_backward = adding.is_backward;
    node.origin = -1;
    accesses.replace(position, std::move(node));
  };
  const Layout layout = *derive<sums_of>(operands[a].layout, table.layout);
  const int sums = add_buffer_for(program, layout, adding.device);
  if (operands[bias].defined())
    put(c - 3, Node::of(adding_bias(table, adding.operands[AddRows::lists], part(operands[bias])), {}, {"bias"}));
  put(c - 2, Node::of(zeros_in({sums, layout}), {}, {"fill"}));
  put(c, {.core = std::make_shared<MatrixProduct>(1, 1),
          .operands = {table, {sums, layout}, part(operands[b]), {}, {}},
          .ops = {"gemm"}});
  adding.operands[AddRows::table] = {sums, layout, Access::update};
  adding.operands[AddRows::values] = operands[a];
  put(c - 1, adding);
}

const RegisterRewrite rewrite(0, "add_rows_first", add_rows_first);

}  // namespace

void add_rows_first(Program& program) {
  open_gaps(program, gaps, [](const Node& node) { return node.is<AddRows>(); });
  Accesses accesses(program);
  for (int p = 0; p < std::ssize(program.nodes); ++p) {
    const Node& node = program.nodes[p];
    if (!is_plain_product(node)) continue;
    const Use& result = node.operands[out];
    const NodeSet readers = accesses.readers(result.buffer);
    if (result.shape().size() != 2 || node.operands[a].dtype() != float32 || node.operands[b].dtype() != float32 ||
        !accesses.is_temporary_of(result.buffer, p) || readers.empty() ||
        !std::ranges::all_of(readers, [&](int c) { return commutes(program, accesses, p, c); }))
      continue;
    for (const int c : readers) exchange(program, accesses, p, c);
    accesses.replace(p, {});
  }
  program.close_gaps();
}

}  // namespace reel::detail
