#include "reel/backend/cuda/epilogue.h"

#include "reel/backend/cuda/map_source.h"
#include "reel/backend/cuda/nvrtc.h"

namespace reel::detail::cuda {
namespace {

/// A kernel keeps several vectors of sides in registers.
constexpr int64_t most_side_bytes = 32;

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

/// The store's region, which also writes the result if that is kept.
std::optional<Region> region_for(const Node& node, size_t result) {
  const Use& use = node.operands[result];
  const Port computed = Port::over(use, Port::Kind::result);
  if (node.stores.empty()) return Region::copy(use.shape(), computed, Port::over(use));
  if (node.stores.size() > 1 || node.stores[0].result != result) return {};
  Region region = node.stores[0].region;
  if (node.stores[0].keeps_result) region.write(Port::over(use), region.read(computed));
  return region;
}

}  // namespace

std::optional<Epilogue> Epilogue::of(const Node& node, size_t result, size_t column_dim, int width) {
  std::optional<Region> region = region_for(node, result);
  if (!region || region->inputs.size() + region->outputs.size() > StorePorts::most ||
      region->shape[column_dim] % width != 0)
    return {};
  Epilogue made(std::move(*region), width);
  int64_t side_bytes = 0;
  for (size_t i = 0; i < made.region_.inputs.size() + made.region_.outputs.size(); ++i) {
    const Port& port = made.port(i);
    const std::optional<int64_t> row_stride = row_stride_of(made.region_.shape, port.strides, column_dim);
    if (!row_stride || port.is_packed) return {};
    made.walks_.push_back({*row_stride, port.strides[column_dim]});
    if (!port.is_memory() || made.walks_[i].column_stride == 0) continue;
    const int64_t bytes = width * element_size(port.dtype);
    const int64_t alignment = std::min<int64_t>(bytes, 16);
    if (made.walks_[i].column_stride != 1 || port.alignment() < alignment ||
        *row_stride * element_size(port.dtype) % alignment != 0)
      return {};
    side_bytes += made.is_side(i) ? bytes : 0;
  }
  return side_bytes <= most_side_bytes ? std::optional(std::move(made)) : std::nullopt;
}

const Port& Epilogue::port(size_t i) const {
  return i < region_.inputs.size() ? region_.inputs[i] : region_.outputs[i - region_.inputs.size()];
}

/// Values that are broadcast come from the cache, so they are loaded late.
bool Epilogue::is_side(size_t i) const {
  return i < region_.inputs.size() && port(i).is_memory() && walks_[i].row_stride != 0 && walks_[i].column_stride != 0;
}

std::string Epilogue::pack_type(size_t i) const {
  const bool is_vector = i >= region_.inputs.size() || walks_[i].column_stride != 0;
  return fmt::format("Pack<{}, {}>", type_name(port(i).dtype), is_vector ? width_ : 1);
}

std::string Epilogue::move(size_t i, std::string_view pack, std::string_view verb) const {
  const bool is_vector = walks_[i].column_stride != 0;
  const std::string address = fmt::format("static_cast<{0}*>(ports.address[{1}]) + row * ports.row_stride[{1}]{2}",
                                          type_name(port(i).dtype), i, is_vector ? " + column" : "");
  const int count = is_vector ? width_ : 1;
  return count * element_size(port(i).dtype) >= 4 ? fmt::format("{}.{}_aligned({}, {});\n", pack, verb, address, count)
                                                  : fmt::format("{}.{}({}, 1, {});\n", pack, verb, address, count);
}

std::string Epilogue::input_value(size_t i) const {
  const Port& input = port(i);
  const char* type = type_name(math_dtype(input.dtype));
  if (input.kind == Port::Kind::number) return fmt::format("n{}", i);
  if (input.kind == Port::Kind::position)
    return fmt::format("row * ports.row_stride[{}] + (column + v) * int64_t({})", i, walks_[i].column_stride);
  return fmt::format("convert<{}>({}x{}.get({}))", type, is_side(i) ? "sides." : "", i,
                     walks_[i].column_stride != 0 ? "v" : "0");
}

std::string Epilogue::definition() const {
  std::string sides;
  std::string early;
  std::string late;
  for (size_t i = 0; i < region_.inputs.size(); ++i) {
    const Port& input = port(i);
    if (is_side(i)) {
      sides += fmt::format("{} x{};\n", pack_type(i), i);
      early += move(i, fmt::format("sides.x{}", i), "load");
    } else if (input.is_memory()) {
      late += fmt::format("{} x{};\n", pack_type(i), i) + move(i, fmt::format("x{}", i), "load");
    } else if (input.kind == Port::Kind::result) {
      late += fmt::format("{0} x{1};\nmemcpy(&x{1}, &results, sizeof(results));\n", pack_type(i), i);
    } else if (input.kind == Port::Kind::number) {
      late += fmt::format("const {0} n{1} = ports.number[{1}].{2}();\n", type_name(math_dtype(input.dtype)), i,
                          is_floating_point(input.dtype) ? "real" : "integer");
    }
  }
  std::string each = scalar_source(region_.graph, [&](size_t i) { return input_value(i); });
  std::string stores;
  for (size_t o = 0; o < region_.outputs.size(); ++o) {
    late += fmt::format("{} y{};\n", pack_type(region_.inputs.size() + o), o);
    each += fmt::format("y{}.put(v, t{});\n", o, region_.graph.outputs[o]);
    stores += move(region_.inputs.size() + o, fmt::format("y{}", o), "store");
  }
  return fmt::format(R"(struct Epilogue {{
struct Sides {{
{}}};
static void load(Sides& sides, const StorePorts& ports, int64_t row, int column) {{
{}}}
template <class Results>
static void store(const Results& results, const Sides& sides, const StorePorts& ports, int64_t row, int column) {{
{}REEL_UNROLL for (int v = 0; v < {}; ++v) {{
{}}}
{}}}
}};
)",
                     sides, early, late, width_, each, stores);
}

StorePorts Epilogue::bind(const Run& run) const {
  StorePorts ports{};
  for (size_t i = 0; i < walks_.size(); ++i) {
    ports.row_stride[i] = walks_[i].row_stride;
    if (port(i).is_memory()) ports.address[i] = port(i).address(run);
    if (port(i).kind == Port::Kind::number) ports.number[i] = run.arguments[port(i).number.slot];
  }
  return ports;
}

}  // namespace reel::detail::cuda
