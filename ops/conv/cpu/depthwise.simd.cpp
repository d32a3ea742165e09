#include "reel/ops/conv/cpu/depthwise.h"

#include "reel/backend/cpu/simd.h"

namespace reel::detail::cpu {
namespace {

constexpr int64_t width = lanes<float>;

/// A tile of sums in registers. Each vector of the filter serves all its positions. Only a single one may be partial.
template <int positions, int vectors>
[[gnu::always_inline]] inline void correlate_tile(const DepthwiseRun& run, const float* source, const float* filter,
                                                  const float* bias, float* target, int64_t count) {
  const auto each = [](const auto& body) REEL_INLINED { for_each_register<positions, vectors>(body); };
  Floats sums[positions][vectors] = {};
  for (const DepthwiseRun::Tap& tap : run.taps) {
    Floats weights[vectors];
    REEL_UNROLLED
    for (int v = 0; v < vectors; ++v) weights[v] = load(filter + tap.filter + v * width, count);
    each([&, first = source + tap.source](int p, int v)
             REEL_INLINED { sums[p][v] += load(first + p * run.source_step + v * width, count) * weights[v]; });
  }
  if (bias != nullptr) each([&](int p, int v) REEL_INLINED { sums[p][v] += load(bias + v * width, count); });
  each([&](int p, int v) REEL_INLINED { store(target + p * run.target_step + v * width, sums[p][v], count); });
}

/// Calls `body(vectors, channel, count)` for all channels, `most` vectors at a time while they last.
template <int most, class Body>
[[gnu::always_inline]] inline void for_each_strip(int64_t channels, const Body& body) {
  int64_t channel = 0;
  for (; channel + most * width <= channels; channel += most * width)
    body(std::integral_constant<int, most>(), channel, width);
  for (; channel + width <= channels; channel += width) body(std::integral_constant<int, 1>(), channel, width);
  if (channel < channels) body(std::integral_constant<int, 1>(), channel, channels - channel);
}

template <int positions>
[[gnu::noinline]] void correlate_positions(const DepthwiseRun& given, int64_t first, const float* source,
                                           const float* filter, const float* bias, float* target) {
  const DepthwiseRun run = given;  // so that the compiler knows that no store changes it
  source += first * run.source_step;
  target += run.target + first * run.target_step;
  for_each_strip<positions == 1 ? 4 : 2>(run.channels, [&](auto vectors, int64_t channel, int64_t count) REEL_INLINED {
    correlate_tile<positions, vectors>(run, source + channel, filter + channel,
                                       bias != nullptr ? bias + channel : nullptr, target + channel, count);
  });
}

/// Each vector of the gradient serves that many taps.
template <int taps>
[[gnu::noinline]] void add_to_taps(const DepthwiseRun& given, size_t first, const float* source, const float* gradient,
                                   float* filter) {
  const DepthwiseRun run = given;
  const DepthwiseRun::Tap* tap = &run.taps[first];
  for_each_strip<4>(run.channels, [&](auto vectors, int64_t channel, int64_t count) REEL_INLINED {
    Floats sums[vectors][taps] = {};
    for (int64_t p = 0; p < run.positions; ++p) {
      const float* left = source + p * run.source_step + channel;
      const float* right = gradient + run.target + p * run.target_step + channel;
      for_each_register<vectors, taps>([&](int v, int t) REEL_INLINED {
        sums[v][t] += load(left + tap[t].source + v * width, count) * load(right + v * width, count);
      });
    }
    for_each_register<vectors, taps>([&](int v, int t) REEL_INLINED {
      float* total = filter + tap[t].filter + channel + v * width;
      store(total, load(total, count) + sums[v][t], count);
    });
  });
}

}  // namespace

template <Isa isa>
void correlate_run(const DepthwiseRun& run, const float* source, const float* filter, const float* bias,
                   float* target) {
  int64_t first = 0;
  for (; first + 4 <= run.positions; first += 4) correlate_positions<4>(run, first, source, filter, bias, target);
  for (; first < run.positions; ++first) correlate_positions<1>(run, first, source, filter, bias, target);
}

template <Isa isa>
void add_filter_gradient(const DepthwiseRun& run, const float* source, const float* gradient, float* filter) {
  size_t first = 0;
  for (; first + 3 <= run.taps.size(); first += 3) add_to_taps<3>(run, first, source, gradient, filter);
  for (; first < run.taps.size(); ++first) add_to_taps<1>(run, first, source, gradient, filter);
}

template void correlate_run<this_isa>(const DepthwiseRun&, const float*, const float*, const float*, float*);
template void add_filter_gradient<this_isa>(const DepthwiseRun&, const float*, const float*, float*);

}  // namespace reel::detail::cpu
