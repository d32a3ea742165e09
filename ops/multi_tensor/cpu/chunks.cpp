#include <algorithm>
#include <bit>

#include "reel/compiler/select/kernel.h"
#include "reel/ops/multi_tensor/narrowed.kernel.h"
#include "reel/ops/multi_tensor/primitive.h"
#include "reel/ops/multi_tensor/rounding.kernel.h"
#include "reel/tensor/dispatch.h"

namespace reel::detail {
namespace {

// Small enough for all streams to stay in the first-level cache while half types are widened.
constexpr int32_t chunk_size = 1024;

template <class Half>
void round_chunk(float* values, int64_t count, int64_t step, int item, int64_t first) {
  for (int64_t start = 0; start < count; start += RoundingNoise::elements) {
    const RoundingNoise noise(step, item, first + start);
    for (int i = 0; i < RoundingNoise::elements && start + i < count; ++i)
      values[start + i] = noise.round<Half>(values[start + i], i);
  }
}

/// Runs the rule over one chunk of item number `index`, and returns its folded terms.
template <class T>
double run_chunk(const RuleType& rule, const RuleInput& input, const TableItem& item, int index, int64_t first) {
  using Real = Math<T>;
  const RuleType::OnCpu& code = same_type<Real, float> ? rule.in_float : rule.in_double;
  const int64_t count = std::min<int64_t>(chunk_size, item.count - first);
  const auto is_widened = [&](int s) { return is_half_type<T> && s < rule.narrow_streams && item.data[s] != nullptr; };

  alignas(64) Real scratch[max_streams][chunk_size];
  alignas(64) Real terms[chunk_size];
  void* streams[max_streams];
  for (int s = 0; s < rule.streams; ++s) {
    streams[s] = scratch[s];
    if (is_widened(s)) {
      std::copy_n(static_cast<const T*>(item.data[s]) + first, count, scratch[s]);
    } else if (s == gradient_stream && item.is_narrowed) {
      const NarrowedGradient gradient{item.data[s], item.count};
      std::transform(gradient.values() + first, gradient.values() + first + count, scratch[s],
                     [factor = gradient.factor()](float value) { return value * factor; });
    } else if (item.data[s] == nullptr) {
      std::fill_n(scratch[s], count, Real{0});
    } else {
      streams[s] = static_cast<Real*>(item.data[s]) + first;
    }
  }
  Real* const master = is_half_type<T> && item.twin != nullptr ? static_cast<Real*>(item.twin) + first : nullptr;
  if constexpr (is_half_type<T>) {
    if (master != nullptr) std::transform(master, master + count, scratch[0], scratch[0], value_of_master<T>);
  }
  if (!code.apply(input, streams, terms, count)) return 0;
  if constexpr (is_half_type<T>) {
    if (master != nullptr) std::copy_n(scratch[0], count, master);
    if ((input.switches & rounds_stochastically) != 0) round_chunk<T>(scratch[0], count, input.step, index, first);
  }
  for (int s = 0; s < rule.streams; ++s) {
    if (!is_widened(s) || !rule.writes(s)) continue;
    std::transform(scratch[s], scratch[s] + count, static_cast<T*>(item.data[s]) + first,
                   [](Real value) { return convert<T>(value); });
  }
  for (int64_t i = 0; same_type<T, float> && item.twin != nullptr && i < count; ++i)
    static_cast<uint16_t*>(item.twin)[first + i] = item.mirrored(static_cast<const float*>(streams[0])[i]);
  if (!rule.reduces) return 0;
  const auto padded = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
  std::fill(terms + count, terms + padded, Real{0});
  return code.fold_terms(input, terms, padded);
}

using ChunkRunner = double (*)(const RuleType&, const RuleInput&, const TableItem&, int, int64_t);

void run_tables(const Tables& tables, ChunkRunner run_one) {
  const RuleType& rule = *tables.rule;
  const TableHeader& header = tables.header;
  const double scalar = header.scalar.read();
  const auto change = [&](void* gradient, int64_t count, int64_t first) {
    if (tables.gradient_rule == nullptr) return;
    run_one(*tables.gradient_rule, tables.groups.back().input(1, header.total.read()),
            {{gradient}, nullptr, count, 0, false, false, nullptr}, 0, first);
  };
  for (const TableItem& item : tables.items) {
    if (item.is_narrowed) change(&(NarrowedGradient{item.data[gradient_stream], item.count}.factor() = 1), 1, 0);
  }
  if (rule.counts_steps) {
    if (scalar != 0) return;
    for (const TableItem& item : tables.items) {
      if (item.step != nullptr) ++*item.step;
    }
  }
  cpu::parallel_for(header.chunks, int64_t{chunk_size} * rule.streams, [&](int64_t begin, int64_t end) {
    for (auto chunk = static_cast<int>(begin); chunk < end; ++chunk) {
      const auto index = static_cast<size_t>(item_of_chunk(tables.ends.data(), header.items, chunk));
      const TableItem& item = tables.items[index];
      const RuleInput input =
          tables.groups[static_cast<size_t>(item.group)].input(item.step != nullptr ? *item.step : 1, scalar);
      const int64_t first = int64_t{chunk_size} * (chunk - (index > 0 ? tables.ends[index - 1] : 0));
      if (!item.is_narrowed) change(item.data[gradient_stream], item.count, first);
      const double folded = run_one(rule, input, item, static_cast<int>(index), first);
      if (rule.reduces) header.partials[chunk] = folded;
    }
  });
  if (!rule.reduces) return;
  const RuleInput input = tables.groups[0].input(1, scalar);
  double folded = 0;
  for (int chunk = 0; chunk < header.chunks; ++chunk) folded = rule.fold(input, folded, header.partials[chunk]);
  header.total.write(rule.finish(input, header.accumulates != 0 ? header.total.read() : 0, folded));
}

PlanPtr build(const Node& node) {
  const ChunkRunner run_one = dispatch_floating(node.operands[MultiTensorPrimitive::first_item_operand].dtype(),
                                                []<class T>() -> ChunkRunner { return run_chunk<T>; });
  const Tables tables(node, chunk_size);
  return make_plan("cpu", tables.workspace_bytes(),
                   [tables, run_one](const Run& run) { run_tables(tables.bound_to(run), run_one); });
}

const Register<MultiTensorPrimitive> kernel(
    {.name = "chunks", .platform = Platform::cpu, .accepts_stores = stores_only_mirrors, .build = build});

}  // namespace
}  // namespace reel::detail
