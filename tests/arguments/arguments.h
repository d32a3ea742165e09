#pragma once

#include <string>
#include <vector>

#include "support/testing.h"

// The table of bad arguments. A row is one good call, whose arguments come from `a`:
//
//   OP(conv1d, a.real({2, 3, 6}, ranked | floating), a.real({4, 3, 3}, ranked | floating), {}, {.stride =
//   a.positive(1)})
//
// The call is then repeated with each argument spoilt in each way. Where the argument's kind rules that way out, the op
// must throw a reel::Error that names it. Elsewhere it may also work, forward and backward, but nothing else may
// happen.
namespace reel::testing {

/// What an op demands of a tensor, besides being defined and on the device of the others.
using Needs = unsigned;
inline constexpr Needs has_dims = 1;
inline constexpr Needs few_dims = 2;  ///< three more would be too many
inline constexpr Needs ranked = has_dims | few_dims;
inline constexpr Needs fits = 4;  ///< its last size must agree with another argument
inline constexpr Needs floating = 8;
inline constexpr Needs integral = 16;
inline constexpr Needs in_range = 32;  ///< its values are positions or lengths
inline constexpr Needs optional = 64;
inline constexpr Needs anywhere = 128;  ///< it may be on another device

class Arguments {
 public:
  struct Fault {
    std::string description{};
    bool must_refuse = false;
    bool is_misplaced = false;
  };

  /// Spoils the argument that is asked for `slot`-th in its `way`-th way.
  Arguments(int slot, int way) : slot_(slot), way_(way) {}

  /// float32 between 0 and 1, with a gradient.
  Tensor real(const Shape& shape, Needs needs = 0) { return next_tensor(shape, float32, needs, true); }
  Tensor fixed(const Shape& shape, Needs needs = 0) { return next_tensor(shape, float32, needs, false); }
  /// These hold ones.
  Tensor whole(const Shape& shape, Needs needs = 0) { return next_tensor(shape, int64, needs, false); }
  Tensor index(const Shape& shape, Needs needs = 0) { return whole(shape, needs | integral | in_range | anywhere); }
  Tensor mask(const Shape& shape, Needs needs = 0) { return next_tensor(shape, bool_, needs | integral, false); }

  int64_t integer(int64_t good) { return next_integer(good, INT64_MIN, INT64_MAX); }
  /// A dimension or a position, in a small tensor.
  int64_t dim(int64_t good) { return next_integer(good, -9, 9); }
  int64_t positive(int64_t good) { return next_integer(good, 1, INT64_MAX); }
  int64_t count(int64_t good) { return next_integer(good, 0, INT64_MAX); }
  /// A size of the result. Views take -1.
  int64_t size(int64_t good, int64_t lowest = 0) { return next_integer(good, lowest, int64_t{1} << 61); }
  double number(double good) { return next_number(good, false); }
  double probability(double good) { return next_number(good, true); }
  std::string choice(const std::string& good);

  [[nodiscard]] int slots() const { return next_slot_; }
  [[nodiscard]] int tensors() const { return tensors_; }
  /// Without a description if there is no such way.
  [[nodiscard]] const Fault& fault() const { return fault_; }

  /// In place of a slot: spoils all tensors alike, which gets past the checks that compare them.
  static constexpr int all_tensors = -1;
  static constexpr int none = -2;

 private:
  Tensor next_tensor(const Shape& shape, DType dtype, Needs needs, bool has_gradient);
  int64_t next_integer(int64_t good, int64_t lowest, int64_t highest);
  double next_number(double good, bool is_probability);

  int slot_;
  int way_;
  int next_slot_ = 0;
  int tensors_ = 0;
  Fault fault_;
};

struct BadArgumentRow {
  const char* name;
  TensorList (*call)(Arguments& a);
  const char* built_on = nullptr;  ///< the ops whose names its errors may have instead, between spaces
};
using BadArgumentRows = std::vector<BadArgumentRow>;

BadArgumentRows elementwise_rows();
BadArgumentRows tensor_rows();
BadArgumentRows layer_rows();
BadArgumentRows composite_rows();
BadArgumentRows module_rows();

/// The tensors in an op's result that could have a gradient.
template <class Result>
TensorList tensors_in(const Result& result) {
  if constexpr (std::is_same_v<Result, Tensor>) {
    return {result};
  } else if constexpr (std::is_same_v<Result, std::vector<Tensor>>) {
    return result;
  } else if constexpr (requires { result.values; }) {
    return {result.values};
  } else if constexpr (requires { result.output; }) {
    return {result.output};
  } else if constexpr (requires { result.h; }) {
    return {result.h, result.c};
  } else {
    return {};
  }
}

}  // namespace reel::testing

#define BUILT_ON(other, name, ...) \
  {name, [](reel::testing::Arguments& a) { return reel::testing::tensors_in(__VA_ARGS__); }, other}
#define ROW(name, ...) BUILT_ON(nullptr, name, __VA_ARGS__)
#define OP(function, ...) ROW(#function, function(__VA_ARGS__))
#define METHOD(method, self, ...) ROW(#method, (self).method(__VA_ARGS__))
