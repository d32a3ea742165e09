#pragma once

#include "reel/backend/portable/math.kernel.h"

// A rule says what happens to one element of several tensors of one shape, its streams: a parameter, its gradient and
// their moments, say. It is written once for both devices, as a template over the type in which it computes:
//
//   template <class Real>
//   struct Shrink : Rule {
//     static constexpr const char* header = "reel/optim/rules.kernel.h";
//     static constexpr int values = 1;
//     Real factor;
//     void prepare(const RuleInput& input) { factor = input.values[0]; }  // once for thousands of elements
//     void operator()(Real (&x)[1]) const { x[0] *= factor; }
//   };
//
// multi_tensor.h runs a rule over many tensors in one launch.
namespace reel::detail {

inline constexpr int max_streams = 5;
inline constexpr int max_rule_values = 5;
/// Of an optimizer's rule.
inline constexpr int gradient_stream = 1;

struct RuleInput {
  double values[max_rule_values];  ///< of the tensor's group, like the switches
  uint32_t switches;
  int64_t step;   ///< the tensor's count with this step, if the rule counts
  double scalar;  ///< the launch's scalar operand, or 0

  [[nodiscard]] bool is_on(int bit) const { return ((switches >> bit) & 1U) != 0; }
};

/// The defaults of a rule.
struct Rule {
  /// An absent stream reads as 0, and what is written to it is dropped.
  static constexpr int streams = 1;
  /// This many leading streams have the dtype of the first. The others are float32 if that is a half type.
  static constexpr int narrow_streams = 1;
  /// One bit for each stream that the rule changes.
  static constexpr uint32_t written = 1;
  static constexpr int values = 0;
  /// Each tensor may have an int64 count that the launch advances. A scalar other than 0 then cancels the whole launch.
  static constexpr bool counts_steps = false;
  /// operator() returns a term, which is 0 for zeros. The terms of all elements of all tensors go through `fold(a, b)`,
  /// whose identity is 0, and `finish(total so far, folded terms)` gives the launch's total.
  static constexpr bool reduces = false;
  /// It multiplies all elements of its one stream by the same number.
  static constexpr bool scales = false;

  /// Whether the prepared rule would change nothing.
  [[nodiscard]] bool idle() const { return false; }
  template <class T>
  [[nodiscard]] T fold(T a, T b) const {
    return a + b;
  }
  [[nodiscard]] double finish(double earlier, double folded) const { return earlier + folded; }
};

/// A float32 or float64 in the device's memory.
struct ScalarOperand {
  void* data;
  int64_t is_double;

  [[nodiscard]] double read() const {
    if (data == nullptr) return 0;
    return is_double != 0 ? *static_cast<const double*>(data) : *static_cast<const float*>(data);
  }
  void write(double value) const {
    if (is_double != 0) {
      *static_cast<double*>(data) = value;
    } else {
      *static_cast<float*>(data) = static_cast<float>(value);
    }
  }
};

/// The streams of one tensor.
struct TableItem {
  void* data[max_streams];
  int64_t* step;
  int64_t count;
  int32_t group;
  bool mirror_is_float16;  ///< or else bfloat16
  bool is_narrowed;        ///< its gradient is a NarrowedGradient, whose factor the launch writes
  /// If not null, the first stream in another type. The mirror of a float32 stream gets its new values, rounded. The
  /// master of a half type keeps them in float32.
  void* twin;

  [[nodiscard]] uint16_t mirrored(float value) const {
    return mirror_is_float16 ? bits_as<uint16_t>(convert<Float16>(value)) : bits_as<uint16_t>(convert<BFloat16>(value));
  }
};

/// In a group's switches, above those of its rule: a first stream of a half type is rounded stochastically.
inline constexpr uint32_t rounds_stochastically = 1U << 31;

struct TableGroup {
  Argument values[max_rule_values];
  uint32_t switches;

  [[nodiscard]] RuleInput input(int64_t step, double scalar) const {
    RuleInput result{{}, switches, step, scalar};
    REEL_UNROLL
    for (int i = 0; i < max_rule_values; ++i) result.values[i] = values[i].real();
    return result;
  }
};

/// What all tensors of a launch share. Their elements are cut into chunks, none of which spans two tensors.
struct TableHeader {
  ScalarOperand scalar;
  ScalarOperand total;
  double* partials;  ///< one for each chunk, if the rule reduces
  int32_t items;
  int32_t chunks;
  int32_t chunk_size;
  int32_t accumulates;  ///< the total holds that of an earlier launch
  int32_t last_group;
};

/// The tensor that a chunk belongs to. `ends` counts the chunks up to and with each tensor.
inline int item_of_chunk(const int32_t* ends, int items, int chunk) {
  int low = 0;
  for (int high = items - 1; low < high;) {
    const int middle = (low + high) / 2;
    if (chunk < ends[middle]) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

inline constexpr int multi_tensor_threads = 256;

}  // namespace reel::detail
