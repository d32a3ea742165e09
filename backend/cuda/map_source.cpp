#include "reel/backend/cuda/map_source.h"

#include <algorithm>
#include <map>

#include "reel/backend/cuda/nvrtc.h"
#include "reel/tensor/layout.h"

// Generates the CUDA source of a loop nest. Term 7 is called t7: an array over the thread's rows if it is per row, else
// a local of the loop over a vector's elements. x7 holds what input term 7 has loaded, and c2 is the coordinate in
// dimension 2.
namespace reel::detail::cuda {
namespace {

/// The multiplier and shift with which peel_off divides by `size`.
int64_t magic_for(int64_t size) {
  const auto divisor = static_cast<uint64_t>(std::clamp<int64_t>(size, 1, INT32_MAX));
  const auto shift = static_cast<uint64_t>(std::bit_width(divisor - 1));
  return static_cast<int64_t>(shift << 32 | ((((uint64_t{1} << shift) - divisor) << 32) / divisor + 1));
}

/// A constant, a cast or a scalar function, given its operands' names with commas between them.
std::string term_source(const Term& term, std::string_view operands, bool is_rough) {
  const char* type = type_name(term.type);
  if (term.op == Op::constant) {
    return fmt::format("{}({}(int64_t({}UL)))", type, is_floating_point(term.type) ? "bits_as<double>" : "",
                       static_cast<uint64_t>(term.detail));
  }
  if (term.op == Op::cast)
    return fmt::format("rounded_as<{}, {}>({})", type, type_name(static_cast<DType>(term.detail)), operands);
  if (term.op == Op::sigmoid && term.type == float32) return fmt::format("quick_sigmoid<{}>({})", is_rough, operands);
  if ((term.op == Op::exp || term.op == Op::erf) && term.type == float32 && is_rough)
    return fmt::format("rough_{}({})", name_of(term.op), operands);
  return fmt::format("math::{}({})", name_of(term.op), operands);
}

/// Rough exponentials serve if all that is stored for each element hides them, and there is such an output.
bool may_be_rough(const LoopNest& nest) {
  const auto is_for_elements = [&](const Port& port) {
    return !port.is_column_sum && (!port.per_row || nest.loops.empty());
  };
  return std::ranges::any_of(nest.outputs, is_for_elements) && std::ranges::all_of(nest.outputs, [&](const Port& port) {
           return !is_for_elements(port) || hides_rough_math(port);
         });
}

class Writer {
 public:
  Writer(const LoopNest& nest, const ThreadLayout& mapping)
      : nest_(nest),
        graph_(nest.graph),
        map_(mapping),
        along_rows_(mapping.vector_dim >= nest.outer_rank),
        is_ragged_(nest.shape[mapping.vector_dim] % mapping.width != 0),
        is_rough_(may_be_rough(nest)) {
    for (size_t i = 0; i < nest.outputs.size(); ++i) {
      if (nest.outputs[i].is_column_sum) column_sums_.push_back(i);
    }
  }

  MapSource write(const std::string& entry) {
    locate_rows();
    if (map_.holds_row && !nest_.loops.empty()) load_batch(all_varying(), "first");
    if (map_.resident > 0 && map_.holds_row) prefetch_next_row();
    for (size_t stage = 0; stage < nest_.row_terms.size(); ++stage) {
      for (const TermId id : nest_.row_terms[stage]) compute_per_row(id);
      if (stage < nest_.loops.size()) write_loop(stage);
    }
    store_rows();
    if (map_.resident > 0) line("}}");
    if (!column_sums_.empty()) store_column_sums();
    const bool has_bits =
        std::ranges::any_of(nest_.inputs, &Port::is_packed) || std::ranges::any_of(nest_.outputs, &Port::is_packed);
    source_.text =
        fmt::format(R"(#include "reel/backend/cuda/{}.cuh"
namespace reel::detail {{
using I = {};
constexpr int V = {}, R = {}, B = {};
extern "C" __global__ void __launch_bounds__({}{}) {}(const __grid_constant__ Array<int64_t, {}> p) {{
overlap_launch();
{}{}}}
}})",
                    has_bits ? "bits" : "map", fits_32_bits() ? "uint32_t" : "uint64_t", map_.width,
                    along_rows_ ? 1 : map_.width, map_.batch, map_.threads,
                    map_.resident > 0 ? fmt::format(", {}", map_.resident) : (map_.parked.empty() ? "" : ", 2"), entry,
                    source_.words.size(), declarations_, body_);
    return std::move(source_);
  }

 private:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    body_ += fmt::vformat(text_of_format(format), fmt::make_format_args(args...)) + '\n';
  }

  std::string word(int64_t value) {
    source_.words.push_back(value);
    return fmt::format("p.at[{}]", source_.words.size() - 1);
  }

  /// A constant that is declared once, at the top, however often it is asked for.
  std::string named(const std::string& name, std::string_view type, const std::function<std::string()>& value) {
    if (declarations_.find(fmt::format(" {} =", name)) == std::string::npos)
      declarations_ += fmt::format("const auto {} = ({}){};\n", name, type, value());
    return name;
  }

  std::string number(const std::string& name, int64_t value) {
    return named(name, "I", [&] { return word(value); });
  }

  std::string bound_word(const std::optional<Port>& port) {
    source_.bindings.push_back({source_.words.size(), port});
    return word(0);
  }

  /// The two words of an Argument or the IndexGuard, as an initializer.
  std::string bound_pair(const std::optional<Port>& port, std::string_view first_type, std::string_view second_type) {
    const std::string first = bound_word(port);
    return fmt::format("{{({}){}, ({}){}}}", first_type, first, second_type, word(0));
  }

  [[nodiscard]] std::string name_of_port(const Port& port) const {
    const bool is_input = &port >= nest_.inputs.data() && &port < nest_.inputs.data() + nest_.inputs.size();
    return is_input ? fmt::format("in{}", &port - nest_.inputs.data())
                    : fmt::format("out{}", &port - nest_.outputs.data());
  }

  [[nodiscard]] bool fits_32_bits() const {
    // With room for the steps that a loop takes past its end.
    constexpr int64_t limit = INT32_MAX - (1 << 26);
    const auto fits = [&](const Port& port) { return extent({nest_.shape, port.strides}) < limit; };
    return nest_.rows() * std::max<int64_t>(map_.lanes, nest_.splits) < limit && nest_.row_length() < limit &&
           std::all_of(nest_.inputs.begin(), nest_.inputs.end(), fits) &&
           std::all_of(nest_.outputs.begin(), nest_.outputs.end(), fits);
  }

  std::string stride(const Port& port, size_t d) {
    return port.strides[d] <= 1 ? fmt::format("I{{{}}}", port.strides[d])
                                : number(fmt::format("{}_stride{}", name_of_port(port), d), port.strides[d]);
  }

  std::string offset(const Port& port) {
    std::string sum = "I{0}";
    for (size_t d = 0; d < nest_.rank(); ++d) {
      if (port.strides[d] != 0) sum += fmt::format(" + c{} * {}", d, stride(port, d));
    }
    if (port.per_row && nest_.splits > 1) sum += fmt::format(" + blockIdx.y * {}", number("rows", nest_.rows()));
    return sum;
  }

  std::string base(const Port& port) {
    const std::string type = fmt::format("{}*", type_name(port.is_packed ? uint8 : port.dtype));
    return named(name_of_port(port), type, [&] { return bound_word(port); });
  }

  std::string address(const Port& port) { return fmt::format("{} + ({})", base(port), offset(port)); }

  /// Whether each vector of this port starts at a multiple of `elements`.
  [[nodiscard]] bool keeps_multiples(const Port& port, int64_t elements) const {
    for (size_t d = 0; d < nest_.rank(); ++d) {
      if (d == map_.vector_dim ? port.strides[d] != 1 : port.strides[d] % elements != 0) return false;
    }
    return nest_.splits == 1 || !port.per_row || nest_.rows() % elements == 0;
  }

  [[nodiscard]] bool is_aligned(const Port& port) const {
    const int64_t bytes = std::min<int64_t>(16, map_.width * element_size(port.dtype));
    return bytes >= 4 && port.alignment() >= bytes && keeps_multiples(port, bytes / element_size(port.dtype));
  }

  [[nodiscard]] bool is_vector(const Port& port) const { return port.strides[map_.vector_dim] != 0; }

  static std::string pack_type(const Port& port, std::string_view width) {
    return port.is_packed ? fmt::format("Bits<{}>", width) : fmt::format("Pack<{}, {}>", type_name(port.dtype), width);
  }

  std::string pack_type(const Port& port) const { return pack_type(port, is_vector(port) ? "V" : "1"); }

  /// `verb` is "load" or "store".
  void move(std::string_view pack, std::string_view verb, const Port& port) {
    if (port.is_packed && map_.width == 8 && !is_ragged_ && keeps_multiples(port, 8)) {
      line("{}.{}_byte({} + ({}) / 8);", pack, verb, base(port), offset(port));
    } else if (port.is_packed) {
      line("{}.{}({}, {}, {}, {});", pack, verb, base(port), offset(port), stride(port, map_.vector_dim),
           is_vector(port) ? "count" : "1");
    } else if (!is_vector(port)) {
      line("{}.{}({}, 0, 1);", pack, verb, address(port));
    } else if (is_aligned(port)) {
      line("{}.{}_aligned({}, count);", pack, verb, address(port));
    } else {
      line("{}.{}({}, {}, count);", pack, verb, address(port), stride(port, map_.vector_dim));
    }
  }

  /// Declares the coordinates of dimensions [first, end) from their flat number, and how many elements the vector has.
  void split_coordinates(std::string_view flat, size_t first, size_t end) {
    line("I rest{} = {};", first, flat);
    for (size_t d = end; d-- > first;) {
      const bool is_vector_dim = d == map_.vector_dim;
      const int64_t steps = is_vector_dim ? ceil_div(nest_.shape[d], map_.width) : nest_.shape[d];
      std::string step = fmt::format("rest{}", first);
      if (d > first) {
        const std::string size = number(fmt::format("steps{}", d), steps);
        step = fmt::format("peel_off({}, {}, {})", step, size,
                           named(fmt::format("magic{}", d), "int64_t", [&] { return word(magic_for(steps)); }));
      }
      line("const I c{} = {}{};", d, step, is_vector_dim ? " * V" : "");
      if (is_vector_dim)
        line("const int count = {};",
             is_ragged_ ? fmt::format("math::minimum<I>(V, {} - c{})", number("length", nest_.shape[d]), d) : "V");
    }
  }

  void locate_rows() {
    const int per_block = map_.threads / map_.lanes;
    line("const I lane = threadIdx.x {} {};", along_rows_ ? "%" : "/", along_rows_ ? map_.lanes : per_block);
    for (const size_t output : column_sums_) line("float s{}[B][V] = {{}};", output);
    // Other kernels go forward. A map that goes backward finds in the L2 cache what the one before it wrote last, and
    // leaves there what the one after it reads first.
    const std::string blocks = number("blocks", map_.blocks());
    if (map_.resident == 0) {
      line("const I block = {}blockIdx.x;", nest_.splits == 1 ? blocks + " - 1 - " : "");
    } else {
      line("for (I block = {0} - 1 - blockIdx.x; block < {0}; block -= gridDim.x) {{", blocks);
    }
    line("I group = block * {} + threadIdx.x {} {};", per_block, along_rows_ ? "/" : "%",
         along_rows_ ? map_.lanes : per_block);
    line("const bool live = group < {};", number("groups", map_.groups));
    // A spare thread must still take part in the merges, so it loops over an empty row.
    line("if (!live) {};", map_.lanes == 1 ? "return" : "group = 0");
    split_coordinates("group", 0, nest_.outer_rank);
    if (nest_.loops.empty()) return;
    line("const I end = live ? {} : 0;", number("row_vectors", map_.row_vectors));
    line("const I first = lane{};", nest_.splits > 1 ? fmt::format(" + blockIdx.y * {}", map_.lanes) : "");
    line("const I step = {}{};", map_.lanes, nest_.splits > 1 ? " * gridDim.y" : "");
  }

  [[nodiscard]] std::string value(TermId id) const {
    return fmt::format("t{}{}", id, nest_.varies[id] ? "" : along_rows_ ? "[0]" : "[v]");
  }

  std::string input_value(TermId id) {
    const Port& port = nest_.port_of(id);
    const char* type = type_name(graph_[id].type);
    if (port.kind == Port::Kind::number) {
      return named(name_of_port(port), type, [&] {
        return fmt::format("Argument{}.{}()", bound_pair(port, "int64_t", "const int64_t*"),
                           is_floating_point(port.dtype) ? "real" : "integer");
      });
    }
    if (port.kind == Port::Kind::position) {
      // Told that the low bits are clear, the compiler computes one Philox block for four elements.
      const bool is_round = keeps_multiples(port, map_.width);
      return fmt::format("(int64_t({}){}) + v * int64_t({})", offset(port), is_round ? " & -int64_t{V}" : "",
                         stride(port, map_.vector_dim));
    }
    return fmt::format("convert<{}>(x{}{}.get({}))", type, id, nest_.varies[id] ? "[b]" : "",
                       is_vector(port) ? "v" : "0");
  }

  /// A position against a row's index, as for a class label. In 32 bits that is one instruction for each element, not
  /// three. Empty for any other term.
  std::string position_test(const Term& term) {
    if (term.op != Op::eq || !fits_32_bits()) return {};
    const auto [position, index] = std::pair(term.arguments[0], term.arguments[1]);
    if (graph_[position].op != Op::input || nest_.port_of(position).kind != Port::Kind::position ||
        graph_[position].type != int64 || nest_.varies[index])
      return {};
    const Port& port = nest_.port_of(position);
    return fmt::format("narrowed_index({}) - ({}) == v * {}", value(index), offset(port),
                       stride(port, map_.vector_dim));
  }

  std::string formula(TermId id) {
    const Term& term = graph_[id];
    if (id == successor_) return fmt::format("convert<{}>(x{}[b].get(v))", type_name(term.type), id);
    if (std::string test = position_test(term); !test.empty()) return test;
    std::string operands;
    for (const TermId operand : term.operands()) operands += (operands.empty() ? "" : ", ") + value(operand);
    if (term.op == Op::input) return input_value(id);
    if (term.op != Op::index_in_range) return term_source(term, operands, is_rough_);
    const std::string guard =
        named("guard", "IndexGuard", [&] { return "IndexGuard" + bound_pair({}, "IndexFault*", "const char*"); });
    const bool may_be_spare = nest_.varies[id] || !along_rows_;
    return fmt::format("{}{}.admits({})", may_be_spare ? "v < count && " : "", guard, operands);
  }

  [[nodiscard]] bool is_loaded(TermId id) const { return graph_[id].op == Op::input && nest_.port_of(id).is_memory(); }

  void compute_per_row(TermId id) {
    if (is_loaded(id)) {
      line("{} x{};", pack_type(nest_.port_of(id)), id);
      move(fmt::format("x{}", id), "load", nest_.port_of(id));
    }
    line("{} t{}[R];", type_name(graph_[id].type), id);
    line("REEL_UNROLL for (int v = 0; v < R; ++v) t{}[v] = {};", id, formula(id));
  }

  [[nodiscard]] std::vector<TermId> all_varying() const {
    std::vector<TermId> ids;
    for (TermId id = 0; id < graph_.size(); ++id) {
      if (nest_.varies[id]) ids.push_back(id);
    }
    return ids;
  }

  void open_batch(std::string_view start) {
    line("REEL_UNROLL for (int b = 0; b < B; ++b) if ({} + b * step < end) {{", start);
    split_coordinates(fmt::format("{} + b * step", start), nest_.outer_rank, nest_.rank());
  }

  /// All loads of a batch come before its arithmetic, so that they are in flight together.
  void load_batch(const std::vector<TermId>& ids, std::string_view start) {
    for (const TermId id : ids) {
      if (is_loaded(id)) line("{} x{}[B];", pack_type(nest_.port_of(id)), id);
      if (id == successor_) line("Pack<{}, V> x{}[B];", parked_type(id), id);
    }
    open_batch(start);
    for (const TermId id : ids) {
      if (parking_.contains(id)) {
        move_parked(id, "load", start);
      } else if (is_loaded(id)) {
        move(fmt::format("x{}[b]", id), "load", nest_.port_of(id));
      }
    }
    line("}}");
    for (const TermId id : map_.parked) {
      if (parking_.contains(id) || std::ranges::count(ids, id) == 0) continue;
      parking_[id] = std::exchange(source_.shared_bytes, source_.shared_bytes + parked_bytes(nest_, map_, id));
      line("REEL_UNROLL for (int b = 0; b < B; ++b) if ({} + b * step < end)", start);
      move_parked(id, "store", start);
    }
  }

  [[nodiscard]] const char* parked_type(TermId id) const {
    return type_name(is_loaded(id) ? nest_.port_of(id).dtype : static_cast<DType>(graph_[id].detail));
  }

  /// A thread reads only what it has parked itself, so no barrier is needed.
  void move_parked(TermId id, std::string_view verb, std::string_view start) {
    line("x{}[b].{}_aligned(({}*)(parking() + {}) + ({} + b * step) * V, V);", id, verb, parked_type(id),
         number(fmt::format("parked{}", id), parking_.at(id)), start);
  }

  [[nodiscard]] std::string accumulator_type(TermId id) const {
    constexpr const char* totals[] = {"SumOf", "ProdOf", "MaxOf", "MinOf"};
    const char* type = type_name(graph_[graph_[id].arguments[0]].type);
    if (graph_[id].op == Op::argmax_of) return fmt::format("Argmax<{}>", type);
    return fmt::format("Total<{}, {}>", totals[static_cast<int>(graph_[id].op) - static_cast<int>(Op::sum_of)], type);
  }

  void set_output(size_t output) {
    line("y{}.{}({}));", output, nest_.outputs[output].is_packed ? "set(v, convert<bool>" : "put(v, ",
         value(graph_.outputs[output]));
  }

  /// Wide enough for every element that set_output is called with, also if the port has only one.
  void declare_output(size_t output, std::string_view width) {
    line("{} y{};", pack_type(nest_.outputs[output], width), output);
  }

  void write_loop(size_t stage) {
    const RowLoop& loop = nest_.loops[stage];
    const std::vector<TermId> varying = nest_.terms_of(loop, successor_);
    const TermId successor = map_.successors.empty() ? no_term : map_.successors[stage];
    for (const TermId id : loop.reductions) line("{} a{}[R];", accumulator_type(id), id);
    if (map_.holds_row) {
      line("{{ const I start = first;");
    } else {
      line("for (I start = first; start < end; start += B * step) {{");
      load_batch(varying, "start");
    }
    open_batch("start");
    std::vector<size_t> stores;
    std::ranges::set_difference(loop.stores, column_sums_, std::back_inserter(stores));
    for (const size_t output : stores) declare_output(output, "V");
    if (successor != no_term) line("Pack<{}, V> x{}[B];", parked_type(successor), successor);
    line("REEL_UNROLL for (int v = 0; v < V; ++v) {{");
    for (const TermId id : varying) line("const {} t{} = {};", type_name(graph_[id].type), id, formula(id));
    if (successor != no_term) line("x{0}[b].put(v, t{0});", successor);
    for (const TermId id : loop.reductions) {
      const std::span<const TermId> operands = graph_[id].operands();
      line("if (v < count) a{}[v % R].add({}{});", id, value(operands[0]),
           operands.size() > 1 ? ", " + value(operands[1]) : "");
    }
    for (const size_t output : loop.stores) {
      nest_.outputs[output].is_column_sum ? line("s{}[b][v] += {};", output, value(graph_.outputs[output]))
                                          : set_output(output);
    }
    line("}}");
    for (const size_t output : stores) move(fmt::format("y{}", output), "store", nest_.outputs[output]);
    if (successor != no_term) {
      parking_[successor_ = successor] = parking_.at(map_.parked[0]);
      move_parked(successor, "store", "start");
    }
    line("}}}}");
    for (const TermId id : loop.reductions) {
      line("{} t{}[R];", type_name(graph_[id].type), id);
      line("REEL_UNROLL for (int v = 0; v < R; ++v) {{");
      line("merge_across<{}, {}, {}>(a{}[v]);", map_.lanes, along_rows_ ? 1 : map_.threads / map_.lanes, map_.threads,
           id);
      line("t{0}[v] = a{0}[v].result(); }}", id);
    }
  }

  void store_rows() {
    line("if (live && lane == 0) {{");
    for (size_t output = 0; output < nest_.outputs.size(); ++output) {
      if (!nest_.outputs[output].per_row) continue;
      declare_output(output, "R");
      line("REEL_UNROLL for (int v = 0; v < R; ++v)");
      set_output(output);
      move(fmt::format("y{}", output), "store", nest_.outputs[output]);
    }
    line("}}");
  }

  /// The blocks are too few to hide the memory's latency by taking turns.
  void prefetch_next_row() {
    if (nest_.outer_rank > 1) return;
    line("if (block >= gridDim.x && lane % 2 == 0) {{");
    line("const I c0 = group - gridDim.x * {};", map_.threads / map_.lanes);
    open_batch("first");
    for (const Port& port : nest_.inputs) {
      if (port.is_memory() && !port.is_packed && port.strides[0] != 0 && is_vector(port))
        line("prefetch_to_l2({});", address(port));
    }
    line("}}}}");
  }

  void store_column_sums() {
    line("const I part = blockIdx.x * {};", number("part_stride", std::ssize(column_sums_) * nest_.row_length()));
    line("REEL_UNROLL for (int b = 0; b < B; ++b) {{");
    split_coordinates(fmt::format("lane + b * {}", map_.lanes), nest_.outer_rank, nest_.rank());
    for (const size_t output : column_sums_) {
      const Port& port = nest_.outputs[output];
      line("merge_rows<{}, {}>(s{}[b]);", map_.lanes, map_.threads, output);
      line("if (threadIdx.x < {0} && lane + b * {0} < row_vectors)", map_.lanes);
      line("REEL_UNROLL for (int v = 0; v < V; ++v) if (v < count) ({})[part + v * {}] = s{}[b][v];", address(port),
           stride(port, map_.vector_dim), output);
    }
    line("}}");
  }

  const LoopNest& nest_;
  const Graph& graph_;
  const ThreadLayout& map_;
  bool along_rows_;  ///< whether a vector's elements belong to one row, rather than to neighbouring rows
  bool is_ragged_;   ///< whether some vectors are cut short
  bool is_rough_;
  std::vector<size_t> column_sums_;    ///< positions among the outputs
  std::map<TermId, int64_t> parking_;  ///< where the terms that are parked so far lie
  TermId successor_ = no_term;         ///< the one that has taken the parked input's place
  MapSource source_;
  std::string declarations_;
  std::string body_;
};

}  // namespace

std::string terms_source(const Graph& graph, const std::vector<bool>& is_wanted, bool is_rough,
                         const std::function<std::string(TermId)>& spelled) {
  std::string source;
  for (TermId id = 0; id < graph.size(); ++id) {
    if (!is_wanted[id]) continue;
    std::string operands;
    for (const TermId operand : graph[id].operands())
      operands += fmt::format("{}t{}", operands.empty() ? "" : ", ", operand);
    const std::string value = spelled(id);
    source +=
        fmt::format("const auto t{} = {};\n", id, value.empty() ? term_source(graph[id], operands, is_rough) : value);
  }
  return source;
}

std::string scalar_source(const Graph& graph, const std::function<std::string(size_t)>& input) {
  return terms_source(graph, std::vector(graph.size(), true), false,
                      [&](TermId id) { return graph[id].op == Op::input ? input(graph[id].detail) : ""; });
}

int64_t parked_bytes(const LoopNest& nest, const ThreadLayout& mapping, TermId input) {
  return round_up(mapping.row_vectors * mapping.width * element_size(nest.port_of(input).dtype), 16);
}

MapSource write_map(const std::string& entry, const LoopNest& nest, const ThreadLayout& mapping) {
  return Writer(nest, mapping).write(entry);
}

}  // namespace reel::detail::cuda
