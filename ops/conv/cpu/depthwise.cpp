// A depthwise convolution does so little arithmetic that copying patches would take most of its time. With the channels
// last, it reads and writes the images where they lie, and leaves out the taps that fall on padding.
#include "reel/ops/conv/cpu/depthwise.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "reel/backend/cpu/parallel.h"
#include "reel/backend/cpu/scratch.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/conv/cpu/tiling.h"
#include "reel/ops/conv/primitive.h"
#include "reel/ops/window/window.h"
#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

using namespace cpu;

/// A correlation, cut into runs. They are numbered row by row.
class Sweep {
 public:
  explicit Sweep(const Correlation& correlation) : whole_(correlation) {
    constexpr int64_t longest_run = 48;
    for (int64_t column = 0; column < whole_.target.size[3]; ++column) {
      const Range taps = taps_within(3, column);
      if (pieces_.empty() || pieces_.back().taps != taps || pieces_.back().positions == longest_run)
        pieces_.push_back({column, 0, taps});
      ++pieces_.back().positions;
    }
  }

  [[nodiscard]] int64_t runs() const { return whole_.target.positions() / whole_.target.size[3] * std::ssize(pieces_); }
  [[nodiscard]] int64_t filter_elements() const { return taps_ * whole_.groups; }
  [[nodiscard]] int64_t cost() const { return whole_.target.positions() * whole_.groups * (taps_ + 4) / 8; }

  void pack_filter(const float* filter, float* packed) const {
    if (taps_ > 0) copy_box(filter + whole_.filter.offset, filter_strides(), packed, packed_strides(), filter_size());
  }
  void unpack_filter(const float* packed, float* filter) const {
    copy_box(packed, packed_strides(), filter + whole_.filter.offset, filter_strides(), filter_size());
  }

  /// For one of that many equal parts of the runs.
  template <class Visit>
  void for_each_run(int64_t part, int64_t parts, const Visit& visit) const {
    const Scratch<DepthwiseRun::Tap> taps(taps_, false);
    const int64_t end = runs() * (part + 1) / parts;
    const Box& size = whole_.target.size;
    for (int64_t number = runs() * part / parts; number < end;) {
      const int64_t row = number / std::ssize(pieces_);
      Quad at{row / size[2] / size[1], row / size[2] % size[1], row % size[2], 0};
      const Range deep = taps_within(1, at[1]);
      const Range high = taps_within(2, at[2]);
      for (auto piece = pieces_.begin() + number % std::ssize(pieces_); piece != pieces_.end() && number < end;
           ++piece, ++number) {
        at[3] = piece->column;
        visit(DepthwiseRun{.taps = list_taps(at, {deep, high, piece->taps}, taps.data()),
                           .target = offset_in(whole_.target, at),
                           .positions = piece->positions,
                           .channels = whole_.groups,
                           .source_step = whole_.step[3] * whole_.source.strides[3],
                           .target_step = whole_.target.strides[3]});
      }
    }
  }

 private:
  struct Range {
    int64_t begin;
    int64_t end;

    bool operator==(const Range&) const = default;
  };

  /// What a run is in each row.
  struct Piece {
    int64_t column;
    int64_t positions;
    Range taps;
  };

  static int64_t offset_in(const Subarray& image, const Quad& at) {
    return image.offset + at[0] * image.strides[0] + at[1] * image.strides[1] + at[2] * image.strides[2] +
           at[3] * image.strides[3];
  }

  /// Those along dimension `d` that do not fall on padding.
  [[nodiscard]] Range taps_within(size_t d, int64_t position) const {
    const int64_t start = whole_.first[d] + position * whole_.step[d];
    const auto first_from = [&](int64_t place) {
      return std::clamp<int64_t>(-floor_quotient(start - place, whole_.tap_step[d]), 0, whole_.filter.size[d - 1]);
    };
    return {first_from(0), first_from(whole_.source.size[d])};
  }

  [[nodiscard]] std::span<const DepthwiseRun::Tap> list_taps(const Quad& at, const std::array<Range, 3>& ranges,
                                                             DepthwiseRun::Tap* list) const {
    const auto place = [&](size_t d, int64_t tap) {
      return whole_.first[d] + at[d] * whole_.step[d] + tap * whole_.tap_step[d];
    };
    const Box packed = packed_strides();
    size_t count = 0;
    for (int64_t z = ranges[0].begin; z < ranges[0].end; ++z) {
      for (int64_t y = ranges[1].begin; y < ranges[1].end; ++y) {
        for (int64_t x = ranges[2].begin; x < ranges[2].end; ++x) {
          list[count++] = {offset_in(whole_.source, {at[0], place(1, z), place(2, y), place(3, x)}),
                           z * packed[1] + y * packed[2] + x * packed[3]};
        }
      }
    }
    return {list, count};
  }

  [[nodiscard]] Box filter_size() const {
    const Box& size = whole_.filter.size;
    return {1, size[0], size[1], size[2], whole_.groups};
  }
  [[nodiscard]] Box filter_strides() const {
    const Box& strides = whole_.filter.strides;
    return {0, strides[0], strides[1], strides[2], whole_.filter_group_stride};
  }
  [[nodiscard]] Box packed_strides() const {
    const Box size = filter_size();
    return {0, size[2] * size[3] * size[4], size[3] * size[4], size[4], 1};
  }

  Correlation whole_;
  int64_t taps_ = whole_.filter.size[0] * whole_.filter.size[1] * whole_.filter.size[2];
  std::vector<Piece> pieces_;
};

/// The phases of a strided gradient interleave in memory, so they take turns in small parts.
void correlate(const std::vector<Sweep>& phases, const float* source, const float* filter, const float* bias,
               float* target, float* packed) {
  int64_t cost = 0;
  for (float* next = packed; const Sweep& phase : phases) {
    phase.pack_filter(filter, next);
    next += phase.filter_elements();
    cost += phase.cost();
  }
  const int64_t parts = ceil_div(cost, min_work_per_thread);
  const auto correlate_one = REEL_FOR_THIS_CPU(correlate_run);
  parallel_for(parts, min_work_per_thread, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      for (const float* next = packed; const Sweep& phase : phases) {
        phase.for_each_run(part, parts,
                           [&](const DepthwiseRun& run) { correlate_one(run, source, next, bias, target); });
        next += phase.filter_elements();
      }
    }
  });
}

PlanPtr filter_gradient(const Sweep& sweep) {
  // The number of partial sums does not depend on the threads, so neither does the result.
  const auto shares = static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp<int64_t>(sweep.runs() / 8, 1, 32)));
  const int64_t elements = sweep.filter_elements();
  return make_plan("cpu", shares * elements * int64_t{sizeof(float)}, [=](const Run& run) {
    auto* const sums = static_cast<float*>(run.workspace);
    const auto add_one = REEL_FOR_THIS_CPU(add_filter_gradient);
    parallel_for(shares, sweep.cost() / shares, [&](int64_t begin, int64_t end) {
      std::fill(sums + begin * elements, sums + end * elements, 0.0F);
      for (int64_t share = begin; share < end; ++share) {
        sweep.for_each_run(share, shares, [&](const DepthwiseRun& part) {
          add_one(part, run.at<const float>(0), run.at<const float>(2), sums + share * elements);
        });
      }
    });
    add_shares(sums, elements, shares, elements);
    sweep.unpack_filter(sums, run.at<float>(1));
  });
}

bool accepts(const Node& node) {
  const ConvProblem problem = node.core_as<Convolution>().problem(node.operands);
  const auto suits = [&](const ConvArray& image) { return image.size[1] == problem.groups && image.stride[1] == 1; };
  return node.operands[0].dtype() == float32 && problem.groups >= 8 && suits(problem.input) && suits(problem.output);
}

PlanPtr build(const Node& node) {
  const auto& convolution = node.core_as<Convolution>();
  const ConvProblem problem = convolution.problem(node.operands);
  if (convolution.pass() == ConvPass::backward_filter) return filter_gradient(Sweep(forward_correlation(problem)));
  const bool backward_data = convolution.pass() == ConvPass::backward_data;
  std::vector<Sweep> phases;
  int64_t filter_elements = 0;
  for (const Correlation& phase :
       backward_data ? backward_correlations(problem) : std::vector{forward_correlation(problem)})
    filter_elements += phases.emplace_back(phase).filter_elements();
  return make_plan("cpu", filter_elements * int64_t{sizeof(float)},
                   [backward_data, phases = std::move(phases)](const Run& run) {
                     correlate(phases, run.at<const float>(backward_data ? 2 : 0), run.at<const float>(1),
                               run.at<const float>(conv_bias_operand), run.at<float>(backward_data ? 0 : 2),
                               static_cast<float*>(run.workspace));
                   });
}

const Register<Convolution> kernel(
    {.name = "depthwise", .platform = Platform::cpu, .is_untimed = true, .accepts = accepts, .build = build});

}  // namespace
}  // namespace reel::detail
