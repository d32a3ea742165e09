#include "reel/ops/linear/cuda/chain.cuh"

#include <algorithm>

#include "reel/backend/cuda/epilogue.h"
#include "reel/backend/cuda/function.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/linear/product_chain.h"
#include "reel/tensor/layout.h"
#include "reel/tensor/settings.h"

namespace reel::detail {
namespace {

using enum MatrixProduct::Slot;

/// Each takes half a KiB of the kernel's four for parameters.
constexpr size_t most_links = 7;
/// Wider products are bound by arithmetic, which the tile kernel does faster.
constexpr int64_t most_width = 128;
constexpr int64_t most_shared_bytes = 88 << 10;
/// With fewer, staging the weights takes longer than the products.
constexpr int64_t least_rows = 1 << 14;
/// For what a thread holds over all links: their totals, and the largest of their epilogues.
constexpr int64_t most_registers = 72;

struct Link {
  int64_t depth;
  int64_t columns;
  ChainLink blank;
  cuda::Epilogue epilogue;

  [[nodiscard]] int64_t groups() const { return ceil_div(columns, ChainInput::group); }
  [[nodiscard]] int64_t shared_bytes() const {
    return groups() * ChainInput::group * (2 * round_up(depth, ChainInput::group) + 4);
  }
};

int64_t shared_bytes_of(const std::vector<Link>& links) {
  int64_t bytes = 0;
  for (const Link& link : links) bytes += link.shared_bytes();
  return bytes;
}

/// None if the kernel cannot run them all.
std::vector<Link> links_of(const Node& node) {
  const auto& chain = node.core_as<ProductChain>();
  const Use& input = node.operands[a];
  if (gpu::kernels() == "vendor" || cuda::properties().architecture < 80 || !is_half(input.dtype()) ||
      chain.links() > most_links || input.shape()[0] < least_rows || input.shape()[0] > 1 << 30 ||
      input.alignment() < 16 || input.strides()[0] % 8 != 0 || input.strides()[1] != 1)
    return {};
  std::vector<Link> links;
  int64_t totals = 0;
  int64_t largest = 0;
  for (size_t i = 0; i < chain.links(); ++i) {
    const Node link = ProductChain::link_of(node, i);
    const Use& weight = link.operands[b];
    const Port& carried = link.stores[0].target();
    const int width = weight.shape()[1] % 8 == 0 ? 8 : 1;
    std::optional<cuda::Epilogue> epilogue = cuda::Epilogue::of(
        link, out, {.column_dim = 1, .width = width, .carries = true, .writes_carried = chain.is_read_later[i]});
    if (epilogue && width == 1 && (i + 1 < chain.links() || epilogue->sums() > 0)) return {};
    if (!epilogue || std::ranges::max(weight.shape()) > most_width || link.operands[out].dtype() != input.dtype() ||
        carried.dtype != input.dtype())
      return {};
    links.push_back({weight.shape()[0],
                     weight.shape()[1],
                     {nullptr, nullptr, weight.strides()[0], weight.strides()[1], {}},
                     std::move(*epilogue)});
    const Link& made = links.back();
    totals += 8 * made.groups() * made.epilogue.sums();
    largest = std::max<int64_t>(
        largest, made.epilogue.registers(static_cast<int>(2 * made.groups())) - 8 * made.epilogue.sums());
  }
  return shared_bytes_of(links) <= most_shared_bytes && totals + largest <= most_registers ? links
                                                                                           : std::vector<Link>();
}

cuda::Function<ChainInput, ArrayArgument<ChainLink>> compile(const std::vector<Link>& links, DType dtype) {
  const char* type = cuda::type_name(dtype);
  std::string definitions;
  std::string chain = "ChainEnd";
  for (size_t i = links.size(); i-- > 0;) {
    definitions += fmt::format("namespace link{} {{\n{}}}\n", i, links[i].epilogue.definition());
    chain = fmt::format("Links<{}, {}, {}, link{}::Epilogue, {}>", type, links[i].depth, links[i].columns, i, chain);
  }
  return cuda::Function<ChainInput, ArrayArgument<ChainLink>>(
      {"reel/ops/linear/cuda/chain.cuh", fmt::format("product_chain<{}, Chain, {}>", type, links.size()),
       fmt::format("{}using Chain = {};\n", definitions, chain)});
}

PlanPtr build(const Node& node) {
  const std::vector<Link> links = links_of(node);
  const Use& input = node.operands[a];
  const auto kernel = compile(links, input.dtype());
  const cuda::Grid grid{.blocks = std::min(int64_t{ChainInput::resident} * cuda::properties().multiprocessors,
                                           ceil_div(input.shape()[0], ChainInput::threads / 32 * ChainInput::band)),
                        .threads = ChainInput::threads,
                        .shared_bytes = shared_bytes_of(links),
                        .overlaps = true};
  // Each link has its own part of the workspace, for its sums and for the map that finishes them.
  std::vector<std::shared_ptr<const Plan>> finishes;
  std::vector<int64_t> offsets{0};
  for (const Link& link : links) {
    PlanPtr done = make_plan("nvrtc", link.epilogue.workspace_bytes(grid.blocks), [](const Run& /*run*/) {});
    finishes.push_back(link.epilogue.finish(std::move(done), node, grid.blocks));
    offsets.push_back(offsets.back() + round_up(finishes.back()->workspace_bytes, 256));
  }
  return make_plan("nvrtc", offsets.back(),
                   [=, leading = input.strides()[0], rows = static_cast<int32_t>(input.shape()[0])](const Run& run) {
                     const auto run_of = [&](size_t i) {
                       return Run{run.data, run.arguments, static_cast<std::byte*>(run.workspace) + offsets[i],
                                  run.stream, run.guard};
                     };
                     std::array<ChainLink, most_links> bound;
                     for (size_t i = 0; i < links.size(); ++i) {
                       bound[i] = links[i].blank;
                       bound[i].b = run.data[ProductChain::slot(i, b)];
                       bound[i].bias = run.data[ProductChain::slot(i, bias)];
                       bound[i].ports = links[i].epilogue.bind(run_of(i));
                     }
                     kernel.launch(grid, cuda::stream_of(run), {run.data[a], leading, rows}, {bound.data()});
                     for (size_t i = 0; i < links.size(); ++i) finishes[i]->run(run_of(i));
                   });
}

const Register<ProductChain> kernel({.name = "chain",
                                     .platform = Platform::cuda,
                                     .is_untimed = true,
                                     .sums_in_stores = true,
                                     .accepts = [](const Node& node) { return !links_of(node).empty(); },
                                     .accepts_stores = [](const Node& /*node*/) { return true; },
                                     .build = build});

}  // namespace
}  // namespace reel::detail
