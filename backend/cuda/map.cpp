#include <algorithm>
#include <cctype>

#include "reel/backend/cuda/map_source.h"
#include "reel/backend/cuda/nvrtc.h"
#include "reel/compiler/select/kernel.h"
#include "reel/compiler/select/parts.h"
#include "reel/compiler/select/select.h"
#include "reel/tensor/layout.h"

// Maps loop nests to the GPU's threads. The choices follow from the layouts alone, so results are deterministic.
namespace reel::detail::cuda {
namespace {

constexpr int largest_batch = 4;

int power_of_two(int64_t wanted, int lowest, int highest) {
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(wanted, lowest, highest))));
}

/// Enough elements for a 16-byte access to the narrowest of the ports that run along `dim`.
int vector_width(const LoopNest& nest, size_t dim) {
  int64_t narrowest = 8;
  for (const auto* ports : {&nest.inputs, &nest.outputs}) {
    for (const Port& port : *ports) {
      if (port.is_memory() && port.strides[dim] != 0) narrowest = std::min(narrowest, element_size(port.dtype));
    }
  }
  return power_of_two(std::min(16 / narrowest, nest.shape[dim]), 1, 8);
}

/// Whether an output of elementwise work cannot be stored in vectors, so that a warp would touch a sector for each of
/// its narrow elements.
bool has_scattered_stores(const LoopNest& nest) {
  const auto is_scattered = [&](const Port& port) {
    const int64_t unit = vector_width(nest, nest.rank() - 1);
    const auto is_astride = [&](int64_t stride) { return stride % unit != 0; };
    return is_half(port.dtype) && port.strides.back() == 1 &&
           (port.alignment() < 2 * unit || nest.shape.back() < unit ||
            std::any_of(port.strides.begin(), port.strides.end() - 1, is_astride));
  };
  return nest.loops.empty() && nest.rank() > 1 && nest.shape[0] >= 64 &&
         std::ranges::any_of(nest.outputs, is_scattered) && std::ranges::none_of(nest.outputs, &Port::is_packed);
}

int64_t vectors_in(const LoopNest& nest, const ThreadLayout& mapping, size_t first, size_t end) {
  int64_t count = 1;
  for (size_t d = first; d < end; ++d)
    count *= d == mapping.vector_dim ? ceil_div(nest.shape[d], mapping.width) : nest.shape[d];
  return count;
}

/// As many as fit, for a row that is too long for the registers.
std::vector<TermId> inputs_to_park(const LoopNest& nest, const ThreadLayout& mapping) {
  std::vector<TermId> parked;
  constexpr int64_t reserved = 9 << 10;  // for merging lanes, and for the driver
  int64_t bytes = reserved;
  for (TermId id = 0; id < nest.graph.size(); ++id) {
    const auto reads = [&](const RowLoop& loop) { return std::ranges::count(loop.varying, id) > 0; };
    if (nest.graph[id].op != Op::input || std::ranges::count_if(nest.loops, reads) < 2) continue;
    const Port& port = nest.port_of(id);
    const int64_t more = parked_bytes(nest, mapping, id);
    // What all rows share stays in the caches by itself.
    if (!port.is_memory() || port.is_packed || port.strides[0] == 0 || port.strides[mapping.vector_dim] == 0 ||
        mapping.width * element_size(port.dtype) < 4 || bytes + more > properties().shared_memory_per_block)
      continue;
    parked.push_back(id);
    bytes += more;
  }
  return parked;
}

/// Parking a later term spares the loops after it the arithmetic that leads there.
std::vector<TermId> successors_of(const LoopNest& nest, TermId input) {
  std::vector<TermId> successors(nest.loops.size(), no_term);
  std::vector<bool> is_per_row = nest.varies;
  is_per_row.flip();
  TermId parked = input;
  for (size_t loop = 0; loop + 1 < nest.loops.size() && is_half(nest.port_of(input).dtype); ++loop) {
    for (const TermId id : nest.terms_of(nest.loops[loop], parked)) {
      const auto needs_input = [&](const RowLoop& later) {
        return std::ranges::count(nest.terms_of(later, id), input) > 0;
      };
      const bool is_rounded = nest.graph[id].op == Op::cast && is_half(static_cast<DType>(nest.graph[id].detail));
      if (id > parked && is_rounded && nest.graph.reachable({&id, 1}, is_per_row)[input] &&
          std::ranges::none_of(std::span(nest.loops).subspan(loop + 1), needs_input))
        successors[loop] = parked = id;
    }
  }
  return successors;
}

ThreadLayout assign_threads(const LoopNest& nest) {
  const int64_t resident_threads = int64_t{1024} * properties().multiprocessors;
  const bool along_rows = !nest.loops.empty() && (nest.row_is_inner || nest.rows() == 1);
  ThreadLayout mapping;
  mapping.vector_dim = (along_rows ? nest.rank() : nest.outer_rank) - 1;
  // A small sum down columns, such as the one that joins a split row's parts, is bound by latency: it takes as long as
  // one thread's loop.
  const bool is_small = !nest.loops.empty() && !along_rows && nest.rows() * nest.row_length() <= resident_threads;
  mapping.width = is_small ? 1 : vector_width(nest, mapping.vector_dim);
  if (has_scattered_stores(nest)) {  // Neighbouring threads then take neighbouring elements.
    mapping.vector_dim = 0;
    mapping.width = 4;
  }
  mapping.groups = vectors_in(nest, mapping, 0, nest.outer_rank);
  mapping.row_vectors = vectors_in(nest, mapping, nest.outer_rank, nest.rank());
  if (nest.loops.empty()) return mapping;

  const int64_t per_part = ceil_div(mapping.row_vectors, nest.splits);
  const int64_t lanes_for_one_batch = ceil_div(per_part, largest_batch);
  if (along_rows) {
    // A warp reads whole cache lines. Rows that are read more than once get enough lanes to stay in registers.
    const int most = nest.loops.size() > 1 || mapping.groups * 256 < resident_threads ? 512 : 256;
    // With very few rows, the time is that of one thread.
    const bool is_idle = mapping.groups * nest.splits * 16 <= properties().multiprocessors;
    mapping.lanes = power_of_two(is_idle ? per_part : lanes_for_one_batch, power_of_two(per_part, 1, 32), most);
  } else {
    // At least 8 neighbouring groups share a block, for the same reason.
    const int across = power_of_two(mapping.groups, 1, mapping.groups * 8 * nest.splits >= resident_threads ? 32 : 8);
    mapping.lanes = power_of_two(std::min(lanes_for_one_batch, 2 * resident_threads / mapping.groups), 1, 256 / across);
  }
  mapping.threads = std::max(mapping.lanes, 256);
  // A small sum waits for memory once for each batch. One batch then covers a part from each multiprocessor.
  const int most_in_batch = is_small ? 2 * largest_batch : largest_batch;
  mapping.batch = static_cast<int>(std::clamp<int64_t>(ceil_div(per_part, mapping.lanes), 1, most_in_batch));
  mapping.holds_row = per_part <= int64_t{mapping.lanes} * mapping.batch && nest.splits == 1;
  if (along_rows && std::ranges::any_of(nest.outputs, &Port::is_column_sum)) {
    // As many as fit at once. Each element that a thread holds takes about five registers, or ten with many sums.
    const bool has_many_sums = std::ranges::count(nest.outputs, true, &Port::is_column_sum) > 3;
    const int held = mapping.batch * mapping.width * (has_many_sums ? 2 : 1);
    mapping.resident = std::max<int>((held <= 8 ? 1024 : (held <= 16 ? 512 : 256)) / mapping.threads, 1);
  } else if (along_rows && nest.loops.size() > 1 && !mapping.holds_row && nest.splits == 1) {
    mapping.parked = inputs_to_park(nest, mapping);
    if (mapping.parked.size() == 1) mapping.successors = successors_of(nest, mapping.parked[0]);
  }
  return mapping;
}

int64_t launched_blocks(const ThreadLayout& mapping) {
  return mapping.resident > 0 ? std::min(mapping.blocks(), int64_t{mapping.resident} * properties().multiprocessors)
                              : mapping.blocks();
}

/// Rows are split when they are too few to fill the GPU, and long enough to pay for the launches that join the parts.
int64_t splits_for(const LoopNest& nest) {
  const ThreadLayout mapping = assign_threads(nest);
  const int64_t resident_blocks = 2048 / mapping.threads * properties().multiprocessors;
  // On a nearly idle GPU, much arithmetic is worth splitting however few its bytes are.
  constexpr int64_t least_terms = 1 << 19;
  int64_t terms = 0;
  for (const RowLoop& loop : nest.loops) {
    constexpr int64_t terms_of_argmax = 16;
    const auto is_argmax = [&](TermId id) { return nest.graph[id].op == Op::argmax_of; };
    terms += nest.row_length() *
             (std::ssize(loop.varying) + terms_of_argmax * std::ranges::count_if(loop.reductions, is_argmax));
  }
  const bool is_laborious = terms >= least_terms && mapping.blocks() * 8 <= properties().multiprocessors;
  const int64_t batches = mapping.row_vectors / mapping.lanes / (is_laborious ? 1 : largest_batch);
  if (mapping.blocks() * 2 > resident_blocks || batches < (is_laborious ? 4 : 8)) return 1;
  // Sums down columns saturate the memory bandwidth with a quarter of the blocks, which leaves fewer parts to join.
  const int64_t wanted_blocks = mapping.vector_dim < nest.outer_rank ? resident_blocks / 4 : resident_blocks;
  return std::clamp<int64_t>(wanted_blocks / mapping.blocks(), 2, is_laborious ? batches : batches / 2);
}

class MapKernel {
 public:
  MapKernel(const std::string& entry, const LoopNest& nest, const ThreadLayout& mapping) {
    MapSource source = write_map(entry, nest, mapping);
    kernel_ = CompiledKernel("reel::detail::" + entry, source.text);
    grid_ = {launched_blocks(mapping), mapping.threads, static_cast<int>(nest.splits)};
    grid_.shared_bytes = source.shared_bytes;
    grid_.overlaps = true;
    words_ = source.words;
    bindings_ = std::move(source.bindings);
  }

  void launch(const Run& run) const {
    SmallVector<int64_t, 64> words = words_;
    for (const auto& [word, port] : bindings_) {
      if (!port) {
        std::memcpy(&words[word], &run.guard, sizeof(IndexGuard));
      } else if (port->is_memory()) {
        words[word] = reinterpret_cast<int64_t>(port->address(run));
      } else {
        std::memcpy(&words[word], &run.arguments[port->number.slot], sizeof(Argument));
      }
    }
    void* parameters[] = {words.data()};
    kernel_.launch(grid_, stream_of(run), parameters);
  }

 private:
  CompiledKernel kernel_;
  Grid grid_;
  SmallVector<int64_t, 64> words_;
  std::vector<MapSource::Binding> bindings_;
};

/// A formula's name may be a user's, so only its letters and digits reach the source.
std::string entry_name(std::string_view name) {
  std::string entry = "reel_";
  for (const char c : name.substr(0, 64)) entry += c > 0 && std::isalnum(c) != 0 ? c : '_';
  return entry;
}

PlanPtr build(const Node& node);

PlanPtr with_column_sums(const Node& node) {
  const LoopNest whole(node.map);
  const ThreadLayout mapping = assign_threads(whole);
  const auto is_dense_row = [&](const Port& port) {
    return !port.is_column_sum || is_dense(node.map.use_of(port).layout);
  };
  if (!whole.row_is_inner || !std::ranges::all_of(node.map.outputs, is_dense_row) || !mapping.holds_row ||
      mapping.lanes < 2)
    return then_sum_columns(node, std::nullopt, build);
  return then_sum_columns(node, launched_blocks(mapping), [&](const Node& parts) {
    return make_plan("nvrtc", 0,
                     [kernel = MapKernel(entry_name(node.name()), LoopNest(parts.map), mapping)](const Run& run) {
                       kernel.launch(run);
                     });
  });
}

/// An output of a large map along rows that itself runs across them, so that each element would go to another sector.
std::optional<size_t> crosswise_output(const Region& map) {
  constexpr int64_t least_elements = 1 << 20;
  if (map.reduced.size() != 1 || map.shape.numel() < least_elements) return {};
  const auto output = std::ranges::find_if(map.outputs, [&](const Port& port) {
    return !port.per_row && !port.is_column_sum && !port.is_packed && port.strides[map.reduced[0]] > 1 &&
           std::ranges::count(port.strides, 1) > 0;
  });
  if (output == map.outputs.end() || !LoopNest(map).row_is_inner) return {};
  return output - map.outputs.begin();
}

/// That output goes along the rows into the workspace, and a copy transposes it.
PlanPtr then_transposed(const Node& node, size_t output) {
  const Region& map = node.map;
  Port target = map.outputs[output];
  Strides order = target.strides;
  for (int64_t& stride : order) stride += 1;
  order[map.reduced[0]] = 1;
  Port staged{.buffer = target.buffer,
              .dtype = target.dtype,
              .strides = port_strides(map.shape, strides_like(map.shape, order)),
              .is_fresh = true};
  Node first = node;
  first.map.outputs[output] = staged;
  const std::shared_ptr<const Plan> rows = build(first);

  const int slot = std::exchange(target.buffer, 1);
  staged.buffer = 0;
  const std::shared_ptr<const Plan> copy =
      select_plan(Node::of(Region::copy(map.shape, staged, target), node.device, {"transpose"}));
  const int last_slot = std::ranges::max(node.uses(), {}, &Use::buffer).buffer;
  const int64_t bytes = round_up(map.shape.numel() * element_size(staged.dtype), 256);
  return make_plan("nvrtc", bytes + rows->workspace_bytes, [=](const Run& run) {
    SmallVector<void*, 32> data(run.data, run.data + last_slot + 1);
    const std::array copied{run.workspace, std::exchange(data[slot], run.workspace)};
    rows->run({data.data(), run.arguments, static_cast<std::byte*>(run.workspace) + bytes, run.stream, run.guard});
    copy->run({copied.data(), run.arguments, nullptr, run.stream, run.guard});
  });
}

PlanPtr build(const Node& node) {
  if (const std::optional<size_t> output = crosswise_output(node.map)) return then_transposed(node, *output);
  if (node.map.has_column_sums()) return with_column_sums(node);
  const LoopNest whole(node.map);
  const NestSequence sequence = split_rows(whole, splits_for(whole));
  std::vector<MapKernel> kernels;
  kernels.reserve(sequence.nests.size());
  for (const LoopNest& nest : sequence.nests) kernels.emplace_back(entry_name(node.name()), nest, assign_threads(nest));
  return make_plan("nvrtc", sequence.workspace_bytes, [kernels = std::move(kernels)](const Run& run) {
    for (const MapKernel& kernel : kernels) kernel.launch(run);
  });
}

const Register<Map> generated({.name = "generated", .platform = Platform::cuda, .build = build});

}  // namespace
}  // namespace reel::detail::cuda
