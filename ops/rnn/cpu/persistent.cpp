// All steps of a float32 layer in one launch. The recurrent weight is packed once, and each thread takes some of the
// sequences through every step, so no thread waits for another between steps.
#include <algorithm>

#include "reel/backend/cpu/direct_products.h"
#include "reel/backend/cpu/parallel.h"
#include "reel/backend/cpu/scratch.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/rnn/cpu/cells.h"
#include "reel/ops/rnn/recurrence.h"
#include "reel/tensor/layout.h"

namespace reel::detail::rnn {
namespace {

enum Slot : uint8_t { lengths, weight_hh, gates };
namespace forward_slot {
enum : uint8_t { bias_ih = 3, bias_hh, h, c, output, old_h, extra };
}
namespace backward_slot {
enum : uint8_t { old_h = 3, extra, d_output, dh, dc, d_gates, d_hidden_gates };
}

/// The sequences [begin, end) in one direction.
struct Share {
  int64_t direction;
  int64_t begin;
  int64_t end;
};

class Steps {
 public:
  explicit Steps(const Node& node) : layer_(node.core_as<PersistentRecurrence>()), operands_(node.operands) {}

  [[nodiscard]] int64_t workspace_bytes() const {
    return packs_ ? directions_ * panels_ * panel_width_ * terms_ * int64_t{sizeof(float)} : 0;
  }

  void operator()(const Run& run) const {
    if (packs_) pack(run);
    const int64_t cost = steps_ * gate_rows_ * (hidden_ / 16 + 2);
    cpu::parallel_for(directions_ * batch_, cost, [&](int64_t begin, int64_t end) {
      for (int64_t d = begin / batch_; d * batch_ < end; ++d) {
        const Share share{d, std::max<int64_t>(begin - d * batch_, 0), std::min(end - d * batch_, batch_)};
        layer_.is_backward ? backward(run, share) : forward(run, share);
      }
    });
  }

 private:
  /// The row at these leading coordinates, or null if the operand is absent.
  template <class... Coordinates>
  [[nodiscard]] float* row(const Run& run, size_t slot, Coordinates... coordinates) const {
    if (run.data[slot] == nullptr) return nullptr;
    const int64_t* stride = operands_[slot].strides().data();
    int64_t offset = 0;
    ((offset += coordinates * *stride++), ...);
    return run.at<float>(slot) + offset;
  }

  [[nodiscard]] int64_t stride(size_t slot, size_t dim) const { return operands_[slot].strides()[dim]; }

  [[nodiscard]] bool is_active(const Run& run, int64_t time, int64_t sequence) const {
    return run.data[lengths] == nullptr || time < run.at<const int64_t>(lengths)[sequence * stride(lengths, 0)];
  }

  [[nodiscard]] float* panel(const Run& run, int64_t direction, int64_t number) const {
    return static_cast<float*>(run.workspace) + (direction * panels_ + number) * panel_width_ * terms_;
  }

  void pack(const Run& run) const {
    cpu::parallel_for(directions_ * panels_, panel_width_ * terms_, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t d = i / panels_;
        const int64_t first = i % panels_ * panel_width_;
        const int64_t count = std::min(panel_width_, columns_ - first);
        float* target = panel(run, d, i % panels_);
        if (!layer_.is_backward) {
          transpose_to_panel_(row(run, weight_hh, d, first), stride(weight_hh, 1), count, terms_, target, panel_width_);
          continue;
        }
        for (int64_t term = 0; term < terms_; ++term)
          std::copy_n(row(run, weight_hh, d, term) + first, count, target + term * panel_width_);
      }
    });
  }

  /// `step` is a product with the weight, or in the forward pass its transpose, that lacks only that factor.
  void multiply(const Run& run, int64_t direction, const cpu::DirectProduct& step) const {
    // This is parallel only if there is a single sequence.
    cpu::parallel_for(panels_, step.m * terms_ * panel_width_ / 4, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        cpu::DirectProduct part = step;
        const int64_t first = i * panel_width_;
        part.n = std::min(panel_width_, columns_ - first);
        part.k = terms_;
        part.c += first;
        part.b = packs_               ? panel(run, direction, i)
                 : layer_.is_backward ? row(run, weight_hh, direction) + first
                                      : row(run, weight_hh, direction, first);
        part.b_leading = packs_ ? panel_width_ : stride(weight_hh, 1);
        multiply_(part);
      }
    });
  }

  void forward(const Run& run, const Share& share) const {
    using namespace forward_slot;
    const auto [d, begin, end] = share;
    const cpu::Scratch<float> recurrent((end - begin) * gate_rows_, false);
    for (int64_t step = 0; step < steps_; ++step) {
      const int64_t t = d == 0 ? step : steps_ - 1 - step;
      multiply(run, d,
               {.m = end - begin,
                .a = row(run, h, d, begin),
                .a_row_stride = stride(h, 1),
                .c = recurrent.data(),
                .c_leading = gate_rows_});
      for (int64_t b = begin; b < end; ++b) {
        float* state = row(run, h, d, b);
        if (float* saved = row(run, old_h, d, t, b)) std::copy_n(state, hidden_, saved);
        if (!is_active(run, t, b)) {
          std::fill_n(row(run, output, d, t, b), hidden_, 0.0F);
          continue;
        }
        advance_row_({layer_.spec.cell, layer_.spec.clip, hidden_, row(run, gates, d, t, b), row(run, extra, d, t, b)},
                     recurrent.data() + (b - begin) * gate_rows_, row(run, bias_ih, d), row(run, bias_hh, d), state,
                     row(run, c, d, b));
        std::copy_n(state, hidden_, row(run, output, d, t, b));
      }
    }
  }

  void backward(const Run& run, const Share& share) const {
    using namespace backward_slot;
    const auto [d, begin, end] = share;
    const size_t d_recurrent = operands_[d_hidden_gates].defined() ? d_hidden_gates : d_gates;
    for (int64_t step = steps_; step-- > 0;) {
      const int64_t t = d == 0 ? step : steps_ - 1 - step;
      for (int64_t b = begin; b < end; ++b) {
        if (!is_active(run, t, b)) {
          for (const size_t slot : {size_t{d_gates}, d_recurrent})
            std::fill_n(row(run, slot, d, t, b), gate_rows_, 0.0F);
          continue;
        }
        float* d_state = row(run, dh, d, b);
        if (const float* incoming = row(run, d_output, d, t, b)) {
          for (int64_t j = 0, along = stride(d_output, 3); j < hidden_; ++j) d_state[j] += incoming[j * along];
        }
        backpropagate_row_(
            {layer_.spec.cell, layer_.spec.clip, hidden_, row(run, gates, d, t, b), row(run, extra, d, t, b)},
            row(run, old_h, d, t, b), d_state, row(run, dc, d, b), row(run, d_gates, d, t, b),
            row(run, d_hidden_gates, d, t, b));
      }
      multiply(run, d,
               {.m = end - begin,
                .a = row(run, d_recurrent, d, t, begin),
                .a_row_stride = stride(d_recurrent, 2),
                .c = row(run, dh, d, begin),
                .c_leading = stride(dh, 1),
                .beta = 1});
    }
  }

  PersistentRecurrence layer_;
  std::vector<Use> operands_;
  int64_t directions_ = operands_[gates].shape()[0];
  int64_t steps_ = operands_[gates].shape()[1];
  int64_t batch_ = operands_[gates].shape()[2];
  int64_t hidden_ = layer_.sizes.hidden;
  int64_t gate_rows_ = gate_count(layer_.spec.cell) * hidden_;
  /// The sizes of a step's product.
  int64_t terms_ = layer_.is_backward ? gate_rows_ : hidden_;
  int64_t columns_ = layer_.is_backward ? hidden_ : gate_rows_;
  /// That of a tile of registers, so that a tile reads one run of memory.
  int64_t panel_width_ = cpu::chosen_isa() == cpu::Isa::avx512 ? 64 : 16;
  int64_t panels_ = ceil_div(columns_, panel_width_);
  /// A stream that is fed a sample at a time would spend longer on packing than on its product.
  bool packs_ = steps_ * batch_ > 16;

  void (*multiply_)(const cpu::DirectProduct&) = packs_ || layer_.is_backward
                                                     ? REEL_FOR_THIS_CPU(cpu::multiply_by_rows)
                                                     : REEL_FOR_THIS_CPU(cpu::multiply_by_columns);
  decltype(&transpose_to_panel<cpu::Isa::baseline>) transpose_to_panel_ = REEL_FOR_THIS_CPU(transpose_to_panel);
  decltype(&advance_row<cpu::Isa::baseline>) advance_row_ = REEL_FOR_THIS_CPU(advance_row);
  decltype(&backpropagate_row<cpu::Isa::baseline>) backpropagate_row_ = REEL_FOR_THIS_CPU(backpropagate_row);
};

bool accepts(const Node& node) {
  const Use& all_gates = node.operands[gates];
  return all_gates.dtype() == float32 && all_gates.shape().numel() > 0;
}

PlanPtr build(const Node& node) {
  Steps steps(node);
  const int64_t workspace_bytes = steps.workspace_bytes();
  return make_plan("cpu", workspace_bytes, std::move(steps));
}

const Register<PersistentRecurrence> kernel(
    {.name = "persistent", .platform = Platform::cpu, .accepts = accepts, .build = build});

}  // namespace
}  // namespace reel::detail::rnn
