#pragma once

#include "reel/backend/portable/math.kernel.h"
#include "reel/ops/window/lanes.kernel.h"

// Local response normalisation of an array [outer, channels, inner], for both devices. A thread takes a run of
// channels and keeps it, with the runs on both sides, in registers. The backward pass computes the denominators again,
// so each direction is one pass over memory and only the input is saved.
namespace reel::detail {

inline constexpr int lrn_run = 8;
/// The backward pass reads `size - 1` channels to each side.
inline constexpr int lrn_max_size = lrn_run + 1;

struct LrnProblem {
  Extent inner;
  Extent runs;
  int64_t channels;
  double alpha;  ///< already divided by the size
  double beta;
  double k;
};

/// With `whole_runs`, the channels are contiguous and each run is aligned and complete.
template <class T, class Int, bool whole_runs>
class LrnRun {
 public:
  /// `size` is a compile-time constant on the GPU, which then drops the loads and sums that the window does not reach.
  LrnRun(const LrnProblem& problem, int size, Int item)
      : problem_(problem), before_(size / 2), after_((size - 1) / 2), stride_(static_cast<Int>(problem.inner.size)) {
    const Int lane = problem.inner.peel(item);
    first_ = problem.runs.peel(item) * lrn_run;
    offset_ = (item * static_cast<Int>(problem.channels) + first_) * stride_ + lane;
  }

  template <class Store = StoreRounded>
  void forward(const T* input, T* output, const Store& store = {}) const {
    Window x;
    load(input, before_, x);
    Real y[lrn_run];
    REEL_UNROLL
    for (int i = 0; i < lrn_run; ++i) y[i] = x[lrn_run + i] * power(denominator(x, lrn_run + i), -beta());
    store_run(output, y, store);
  }

  // With s the denominator: dx = dy · s^−β − 2αβ · x · Σ dy · x · s^(−β−1), over the channels whose window holds x.
  template <class Store = StoreRounded>
  void backward(const T* input, const T* gradient, T* result, const Store& store = {}) const {
    Window x;
    Window dy;
    load(input, before_ + after_, x);
    load(gradient, before_, dy);
    Window direct = {};
    Window shared = {};
    REEL_UNROLL
    for (int i = lrn_run - reach; i < 2 * lrn_run + reach; ++i) {
      if (i < lrn_run - after_ || i >= 2 * lrn_run + before_) continue;
      const Real s = denominator(x, i);
      const Real scaled = dy[i] * power(s, -beta() - 1);
      direct[i] = scaled * s;
      shared[i] = scaled * x[i];
    }
    const Real factor = 2 * static_cast<Real>(problem_.alpha) * beta();
    Real dx[lrn_run];
    REEL_UNROLL
    for (int i = lrn_run; i < 2 * lrn_run; ++i) {
      Real sum = 0;
      REEL_UNROLL
      for (int j = -reach; j <= reach; ++j) {
        if (j >= -after_ && j <= before_) sum += shared[i + j];
      }
      dx[i - lrn_run] = direct[i] - factor * x[i] * sum;
    }
    store_run(result, dx, store);
  }

 private:
  using Real = Math<T>;
  using Window = Real[3 * lrn_run];
  static constexpr int reach = lrn_max_size / 2;

  [[nodiscard]] Real beta() const { return static_cast<Real>(problem_.beta); }
  [[nodiscard]] bool holds(Int channel) const { return channel >= 0 && channel < static_cast<Int>(problem_.channels); }

  static Real power(Real base, Real exponent) {
#ifdef __CUDACC_RTC__
    if constexpr (same_type<Real, float>) return __powf(base, exponent);
#endif
    return math::pow(base, exponent);
  }

  [[nodiscard]] Real denominator(const Window& x, int i) const {
    Real sum = 0;
    REEL_UNROLL
    for (int j = -reach; j <= reach; ++j) {
      if (j >= -before_ && j <= after_) sum += x[i + j] * x[i + j];
    }
    return static_cast<Real>(problem_.k) + static_cast<Real>(problem_.alpha) * sum;
  }

  /// The run and at least `margin` channels to each side, with zeros beyond the ends.
  void load(const T* data, int margin, Window& values) const {
    REEL_UNROLL
    for (int start = -lrn_run; start <= lrn_run; start += lrn_run) {
      Neighbours<T, lrn_run> run = {};
      if constexpr (whole_runs) {
        if (holds(first_ + start)) run = Neighbours<T, lrn_run>::load(data + offset_ + start);
      } else {
        REEL_UNROLL
        for (int i = start; i < start + lrn_run; ++i) {
          if (i >= -margin && i < lrn_run + margin && holds(first_ + i))
            run.at[i - start] = data[offset_ + i * stride_];
        }
      }
      REEL_UNROLL
      for (int i = 0; i < lrn_run; ++i) values[lrn_run + start + i] = convert<Real>(run.at[i]);
    }
  }

  template <class Store>
  void store_run(T* data, const Real (&values)[lrn_run], const Store& store) const {
    if constexpr (whole_runs) {
      store(data, offset_, values);
    } else {
      REEL_UNROLL
      for (int i = 0; i < lrn_run; ++i) {
        const Real single[] = {values[i]};
        if (holds(first_ + i)) store(data, offset_ + i * stride_, single);
      }
    }
  }

  const LrnProblem& problem_;
  int before_;
  int after_;
  Int stride_;
  Int first_ = 0;
  Int offset_ = 0;
};

}  // namespace reel::detail
