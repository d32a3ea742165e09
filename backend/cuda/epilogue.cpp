#include "reel/backend/cuda/epilogue.h"

#include <algorithm>

#include "reel/backend/cuda/map_source.h"
#include "reel/backend/cuda/nvrtc.h"
#include "reel/compiler/select/parts.h"
#include "reel/tensor/layout.h"

namespace reel::detail::cuda {
namespace {

/// With four Sides. A kernel needs the rest for its own sums.
constexpr int most_registers = 128;

/// The step from one row to the next, if one stride will do.
std::optional<int64_t> row_stride_of(const Shape& shape, const Strides& strides, size_t column_dim) {
  int64_t stride = 0;
  int64_t rows = 1;
  for (size_t d = shape.size(); d-- > 0;) {
    if (d == column_dim || shape[d] == 1) continue;
    if (rows == 1) stride = strides[d];
    if (strides[d] != stride * rows) return {};
    rows *= shape[d];
  }
  return stride;
}

bool sums_down_columns(const Region& store, size_t column_dim) {
  for (size_t d = 0; d < store.shape.size(); ++d) {
    const bool is_summed = std::ranges::count(store.reduced, static_cast<int64_t>(d)) > 0;
    if (store.shape[d] > 1 && is_summed == (d == column_dim)) return false;
  }
  return true;
}

/// Whether rounding the term to a half type cannot change it.
bool is_exact_in(const Region& region, TermId id, DType dtype, int depth = 0) {
  const Term& term = region.graph[id];
  const auto is_exact = [&](TermId operand) { return is_exact_in(region, operand, dtype, depth + 1); };
  if (!is_half(dtype) || term.type != float32 || depth > 2) return false;
  if (term.op == Op::input) return region.port_of(id)->dtype == dtype;
  if (term.op == Op::cast) return static_cast<DType>(term.detail) == dtype;
  if (term.op == Op::where) return is_exact(term.arguments[1]) && is_exact(term.arguments[2]);
  return term.op == Op::relu ? is_exact(term.arguments[0]) : term.op == Op::constant && term.detail == 0;
}

}  // namespace

Epilogue::Epilogue(Region store, const Calls& calls) : store_(std::move(store)), elements_(store_), calls_(calls) {
  elements_.outputs.clear();
  elements_.graph.outputs.clear();
  for (size_t i = 0; i < store_.outputs.size(); ++i) {
    if (!store_.outputs[i].per_row) elements_.write(store_.outputs[i], store_.graph.outputs[i]);
  }
  // The summands pass through the pruning as outputs without ports.
  for (TermId id = 0; id < store_.graph.size(); ++id) {
    if (is_reduction(store_.graph[id].op)) elements_.graph.outputs.push_back(store_.graph[id].arguments[0]);
  }
  elements_.prune();
  summands_.assign(elements_.graph.outputs.begin() + std::ssize(elements_.outputs), elements_.graph.outputs.end());
}

std::optional<Epilogue> Epilogue::of(const Node& node, size_t result, const Calls& calls) {
  std::optional<Region> store = whole_store_of(node, result);
  if (!store || store->shape[calls.column_dim] % calls.width != 0 ||
      (store->has_rows() && !sums_down_columns(*store, calls.column_dim)))
    return {};
  Epilogue made(std::move(*store), calls);
  if (made.ports() > StorePorts::most) return {};
  for (size_t i = 0; i < made.ports(); ++i) {
    const Strides& strides = made.port(i).strides;
    const std::optional<int64_t> row_stride = row_stride_of(made.store_.shape, strides, calls.column_dim);
    if (!row_stride) return {};
    made.walks_.push_back({*row_stride, strides[calls.column_dim]});
    if (!made.can_move(i)) return {};
  }
  return made.registers(4) <= most_registers ? std::optional(std::move(made)) : std::nullopt;
}

const Port& Epilogue::port(size_t i) const {
  return i < elements_.inputs.size() ? elements_.inputs[i] : elements_.outputs[i - elements_.inputs.size()];
}

bool Epilogue::can_move(size_t i) const {
  const auto [row_stride, column_stride] = walks_[i];
  if (port(i).is_packed) {
    const bool takes_half_bytes = i < elements_.inputs.size() || calls_.are_paired;
    return column_stride == 1 && row_stride != 0 && row_stride % 8 == 0 && port(i).offset == 0 &&
           (calls_.width == 8 || (calls_.width == 4 && takes_half_bytes));
  }
  if (!port(i).is_memory() || column_stride == 0) return true;
  const int64_t alignment = std::min<int64_t>(calls_.width * element_size(port(i).dtype), 16);
  return column_stride == 1 && port(i).alignment() >= alignment &&
         row_stride * element_size(port(i).dtype) % alignment == 0;
}

bool Epilogue::is_side(size_t i) const {
  return i < elements_.inputs.size() && port(i).is_memory() && walks_[i].row_stride != 0;
}

std::vector<bool> Epilogue::varying_terms() const {
  std::vector<bool> varies;
  for (TermId id = 0; id < elements_.graph.size(); ++id) {
    const Term& term = elements_.graph[id];
    varies.push_back(term.op == Op::input
                         ? port(term.detail).kind == Port::Kind::result || walks_[term.detail].row_stride != 0
                         : std::ranges::any_of(term.operands(), [&](TermId operand) { return varies[operand]; }));
  }
  return varies;
}

std::vector<TermId> Epilogue::column_terms() const {
  std::vector<bool> is_fixed = varying_terms();
  is_fixed.flip();
  const std::vector<bool> is_needed = elements_.graph.reachable(elements_.graph.outputs, is_fixed);
  std::vector<TermId> ids;
  for (TermId id = 0; id < elements_.graph.size(); ++id) {
    if (is_needed[id] && is_fixed[id] && elements_.graph[id].op != Op::constant) ids.push_back(id);
  }
  return ids;
}

int Epilogue::registers(int sides) const {
  int64_t count = int64_t{sums()} * calls_.width;
  for (const TermId id : column_terms()) {
    const std::vector<bool> is_needed = elements_.graph.reachable({&id, 1});
    bool is_vector = false;
    for (TermId input = 0; input <= id; ++input) {
      const Term& term = elements_.graph[input];
      is_vector = is_vector || (is_needed[input] && term.op == Op::input && walks_[term.detail].column_stride != 0);
    }
    count += is_vector ? calls_.width : 1;
  }
  for (size_t i = 0; i < elements_.inputs.size(); ++i) {
    const bool is_vector = !port(i).is_packed && walks_[i].column_stride != 0;
    if (is_side(i)) count += sides * ceil_div((is_vector ? calls_.width : 1) * element_size(port(i).dtype), 4);
  }
  return static_cast<int>(count);
}

int Epilogue::instructions() const {
  constexpr int of_function = 8;
  constexpr int of_random_bits = 20;
  const std::vector<bool> varies = varying_terms();
  int count = sums() + static_cast<int>(elements_.outputs.size());
  for (TermId id = 0; id < elements_.graph.size(); ++id) {
    const Op op = elements_.graph[id].op;
    if (varies[id]) count += op == Op::random_bits ? of_random_bits : (typing_of(op) == Typing::real ? of_function : 1);
  }
  return count;
}

std::string Epilogue::pack_type(size_t i) const {
  if (port(i).is_packed) return fmt::format("Bits<{}>", calls_.width);
  const bool is_vector = i >= elements_.inputs.size() || walks_[i].column_stride != 0;
  return fmt::format("Pack<{}, {}>", type_name(port(i).dtype), is_vector ? calls_.width : 1);
}

/// Ports that lie alike share the arithmetic, which has 32 bits if that is enough.
std::string Epilogue::address(size_t i) const {
  const auto alike = std::ranges::find(walks_, walks_[i].row_stride, &Walk::row_stride) - walks_.begin();
  const char* index = extent(elements_.layout_of(port(i))) < INT32_MAX ? "uint32_t" : "int64_t";
  return fmt::format(
      "static_cast<{}*>(ports.at[{}].address) + (({} + {}) >> {})",
      type_name(port(i).is_packed ? uint8 : port(i).dtype), i,
      walks_[i].row_stride != 0 ? fmt::format("{0}(row) * {0}(ports.at[{1}].row_stride)", index, alike) : "0",
      walks_[i].column_stride != 0 ? "column" : "0", port(i).is_packed ? 3 : 0);
}

std::string Epilogue::move(size_t i, std::string_view pack, std::string_view verb) const {
  if (port(i).is_packed) {
    return calls_.width == 8 ? fmt::format("{}.{}_byte({});\n", pack, verb, address(i))
                             : fmt::format("{}.{}_half_byte({}, column & 4);\n", pack, verb, address(i));
  }
  const int count = walks_[i].column_stride != 0 ? calls_.width : 1;
  const int64_t bytes = count * element_size(port(i).dtype);
  if (calls_.streams && verb == "store" && bytes % 16 == 0) return fmt::format("{}.stream_to({});\n", pack, address(i));
  return bytes >= 4 ? fmt::format("{}.{}_aligned({}, {});\n", pack, verb, address(i), count)
                    : fmt::format("{}.{}({}, 1, {});\n", pack, verb, address(i), count);
}

std::string Epilogue::input_value(size_t i) const {
  const Port& input = port(i);
  const char* type = type_name(math_dtype(input.dtype));
  if (input.kind == Port::Kind::number)
    return fmt::format("{}(ports.at[{}].number.{}())", type, i, is_floating_point(input.dtype) ? "real" : "integer");
  if (input.kind == Port::Kind::position) {
    const auto [row_stride, column_stride] = walks_[i];
    // Told that the low bits are clear, the compiler computes one Philox block for four elements.
    const bool is_round = column_stride == 1 && row_stride % calls_.width == 0;
    return fmt::format("((({}column * int64_t({})) & -int64_t({})) + v * int64_t({}))",
                       row_stride != 0 ? fmt::format("row * ports.at[{}].row_stride + ", i) : "", column_stride,
                       is_round ? calls_.width : 1, column_stride);
  }
  return fmt::format("convert<{}>({}x{}.get({}))", type, is_side(i) ? "sides." : "", i,
                     walks_[i].column_stride != 0 ? "v" : "0");
}

std::string Epilogue::prepare_body() const {
  std::string loads;
  for (size_t i = 0; i < elements_.inputs.size(); ++i) {
    if (port(i).is_memory() && !is_side(i))
      loads += fmt::format("{} x{};\n", pack_type(i), i) + move(i, fmt::format("x{}", i), "load");
  }
  const std::vector<TermId> ids = column_terms();
  std::string each = terms_source(elements_.graph, elements_.graph.reachable(ids), false, [&](TermId id) {
    return elements_.port_of(id) != nullptr ? input_value(elements_.graph[id].detail) : "";
  });
  for (const TermId id : ids) each += fmt::format("columns.t{0}[v] = t{0};\n", id);
  return fmt::format("{}REEL_UNROLL for (int v = 0; v < {}; ++v) {{\n{}}}\n", loads, calls_.width, each);
}

std::string Epilogue::store_body() const {
  const Graph& graph = elements_.graph;
  std::string before;
  for (size_t i = 0; i < elements_.inputs.size(); ++i) {
    if (port(i).kind == Port::Kind::result)
      before += fmt::format("{0} x{1};\nmemcpy(&x{1}, &results, sizeof(results));\n", pack_type(i), i);
  }
  std::vector<bool> is_held(graph.size());
  for (const TermId id : column_terms()) is_held[id] = true;
  const bool is_rough = std::ranges::all_of(elements_.outputs, hides_rough_math);
  std::string each = terms_source(graph, graph.reachable(graph.outputs, is_held), is_rough, [&](TermId id) {
    if (is_held[id]) return fmt::format("columns.t{}[v]", id);
    if (graph[id].op == Op::cast &&
        is_exact_in(elements_, graph[id].arguments[0], static_cast<DType>(graph[id].detail)))
      return fmt::format("t{}", graph[id].arguments[0]);
    return graph[id].op == Op::input ? input_value(graph[id].detail) : "";
  });
  std::string after;
  std::string ending;
  for (size_t o = 0; o < elements_.outputs.size(); ++o) {
    const size_t i = elements_.inputs.size() + o;
    const Port* source = elements_.port_of(graph.outputs[o]);
    const bool is_result = source != nullptr && source->kind == Port::Kind::result && source->dtype == port(i).dtype;
    const std::string pack = is_result ? fmt::format("x{}", graph[graph.outputs[o]].detail) : fmt::format("y{}", o);
    if (!is_result) {
      before += fmt::format("{} {};\n", pack_type(i), pack);
      each += fmt::format("{}.{}(v, t{});\n", pack, port(i).is_packed ? "set" : "put", graph.outputs[o]);
    }
    if (o > 0 || calls_.writes_carried) after += move(i, pack, "store");
    if (o == 0 && calls_.carries) ending = fmt::format("return {};\n", pack);
  }
  for (size_t s = 0; s < summands_.size(); ++s) each += fmt::format("totals[{}][v] += t{};\n", s, summands_[s]);
  return fmt::format("{}REEL_UNROLL for (int v = 0; v < {}; ++v) {{\n{}}}\n{}", before, calls_.width, each,
                     after + ending);
}

std::string Epilogue::definition() const {
  std::string columns;
  for (const TermId id : column_terms())
    columns += fmt::format("{} t{}[{}];\n", type_name(elements_.graph[id].type), id, calls_.width);
  std::string sides;
  std::string prefetches;
  std::string loads;
  for (size_t i = 0; i < elements_.inputs.size(); ++i) {
    if (!is_side(i)) continue;
    sides += fmt::format("{} x{};\n", pack_type(i), i);
    prefetches += fmt::format("prefetch_to_l2({});\n", address(i));
    loads += move(i, fmt::format("sides.x{}", i), "load");
  }
  return fmt::format(R"(struct Epilogue {{
static constexpr int sums = {};
using Totals = float[{}][{}];
struct Columns {{
{}}};
struct Sides {{
{}}};
static void prepare(Columns& columns, const StorePorts& ports, int column) {{
{}}}
static void prefetch(const StorePorts& ports, int64_t row, int column) {{
{}}}
static void load(Sides& sides, const StorePorts& ports, int64_t row, int column) {{
{}}}
template <class Results>
static auto store(const Results& results, const Columns& columns, const Sides& sides, Totals& totals,
                  const StorePorts& ports, int64_t row, int column) {{
{}}}
}};
)",
                     sums(), std::max(sums(), 1), calls_.width, columns, sides, prepare_body(), prefetches, loads,
                     store_body());
}

StorePorts Epilogue::bind(const Run& run) const {
  StorePorts bound{};
  for (size_t i = 0; i < walks_.size(); ++i) {
    bound.at[i].row_stride = walks_[i].row_stride;
    if (port(i).is_memory()) bound.at[i].address = port(i).address(run);
    if (port(i).kind == Port::Kind::number) bound.at[i].number = run.arguments[port(i).number.slot];
  }
  bound.sums = static_cast<float*>(run.workspace);
  return bound;
}

int64_t Epilogue::workspace_bytes(int64_t parts) const {
  return parts * sums() * store_.shape[calls_.column_dim] * element_size(float32);
}

PlanPtr Epilogue::finish(PlanPtr kernel, const Node& node, int64_t parts) const {
  return store_.has_rows() ? then_finish_rows(std::move(kernel), node, store_, parts) : std::move(kernel);
}

}  // namespace reel::detail::cuda
