#pragma once

#include "tiles/random.h"
// Last, for its macros.
#include "kernels.h"

namespace reel::testing {

template <class T>
inline constexpr DType dtype_for =
    sizeof(T) == 4 ? float32 : (detail::same_type<T, detail::BFloat16> ? bfloat16 : float16);

inline Tensor exact(const Tensor& tensor) { return tensor.defined() ? tensor.to(float64) : tensor; }
inline Tensor pixels_of(const Tensor& images) { return images.permute({0, 2, 3, 1}).reshape({-1, images.size(1)}); }

/// An epilogue with a part of each kind: tanh(result) * gate + shift, and the sums of its columns.
template <class T, int Width>
struct GateEpilogue {
  enum Port : uint8_t { out, gate, shift };
  using Vector = detail::Pack<T, Width>;
  using Columns = Vector;
  using Sides = Vector;
  using Totals = float[1][Width];
  static constexpr int sums = 1;

  static T* at(const detail::StorePorts& ports, Port port, int64_t row, int column) {
    return static_cast<T*>(ports.at[port].address) + row * ports.at[port].row_stride + column;
  }
  static void prepare(Columns& shifts, const detail::StorePorts& ports, int column) {
    shifts.load(at(ports, shift, 0, column), 1, Width);
  }
  static void prefetch(const detail::StorePorts& /*ports*/, int64_t /*row*/, int /*column*/) {}
  static void load(Sides& gates, const detail::StorePorts& ports, int64_t row, int column) {
    gates.load(at(ports, gate, row, column), 1, Width);
  }

  template <class Results>
  static Vector store(const Results& results, const Columns& shifts, const Sides& gates, Totals& totals,
                      const detail::StorePorts& ports, int64_t row, int column) {
    const auto inputs = detail::bits_as<std::array<T, Width>>(results);
    Vector outputs;
    for (int v = 0; v < Width; ++v) {
      const float value = std::tanh(float{inputs[v]}) * float{gates.get(v)} + float{shifts.get(v)};
      outputs.put(v, value);
      totals[0][v] += value;
    }
    outputs.store(at(ports, out, row, column), 1, Width);
    return outputs;
  }
};

/// The operands of a GateEpilogue, and what it should make of them.
class Gate {
 public:
  /// `result` is the kernel's in float64, as [rows, columns]. Each of `parts` blocks leaves its sums.
  Gate(const Tensor& result, DType dtype, int64_t parts = 0)
      : out_(full(result.shape(), NAN, {.dtype = dtype})),
        gate_(rand_like(out_) + 0.5),
        shift_(randn({result.size(1)}, {.dtype = dtype})),
        sums_(full({parts, result.size(1)}, NAN)),
        want_(result.tanh() * gate_ + shift_) {}

  [[nodiscard]] const Tensor& want() const { return want_; }

  [[nodiscard]] detail::StorePorts ports() const {
    const int64_t columns = out_.size(1);
    return {address_of<float>(sums_),
            {{address_of(out_), columns, {}}, {address_of(gate_), columns, {}}, {address_of(shift_), 0, {}}}};
  }

  void check() const {
    const double tolerance = out_.dtype() == bfloat16 ? 1e-2 : out_.dtype() == float16 ? 2e-3 : 1e-5;
    CHECK_CLOSE(out_, want_, tolerance);
    CHECK((out_ - want_).abs().max().item<double>() < 10 * tolerance);
    if (sums_.numel() > 0) CHECK_CLOSE(sums_.sum(0), want_.sum(0), tolerance / 10);
  }

 private:
  Tensor out_;
  Tensor gate_;
  Tensor shift_;
  Tensor sums_;
  Tensor want_;
};

}  // namespace reel::testing
