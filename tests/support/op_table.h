#pragma once

#include <functional>
#include <string>
#include <vector>

#include "support/testing.h"

// The table of ops. Each family adds its rows:
//
//   OP_TABLE("pool") {
//     return {{"max_pool2d", [](In x) { return max_pool2d(x[0], 2); }, {real({2, 3, 6, 6})}, {.route = "cudnn"}}};
//   }
//
// On both devices, and on the GPU under both "auto" and "vendor" kernels, each row gets: gradcheck; gradgradcheck;
// results and gradients in every floating-point dtype and with strided inputs against the CPU's float64; a check for
// leaks; and a check that no launch writes outside its outputs. Without a GPU its kernels are compiled by NVRTC.
// Every call starts from the same seed and from fresh copies of the inputs.
namespace reel::testing {

using In = const TensorList&;

/// An input, drawn from [low, high). The real ones are exact in bfloat16, and distinct as far as that allows.
struct Sample {
  Shape shape{};
  double low = -1;
  double high = 1;
  DType dtype = float64;  ///< float64 stands for the dtype under test
  bool differentiable = true;
  MemoryFormat format = contiguous_format;
};

inline Sample real(const Shape& shape, double low = -1, double high = 1) { return {shape, low, high}; }
inline Sample real(const Shape& shape, MemoryFormat format) { return {.shape = shape, .format = format}; }
/// Real, but without a gradient.
inline Sample fixed(const Shape& shape, double low = -1, double high = 1) { return {shape, low, high, float64, false}; }
inline Sample integers(const Shape& shape, double low, double high) { return {shape, low, high, int64, false}; }
inline Sample mask(const Shape& shape) { return {shape, 0, 2, bool_, false}; }

struct RowOptions {
  /// The op has no second derivative, and must say so.
  bool once_differentiable = false;
  /// "cudnn" or "cublas": under "vendor" kernels in float32 a launch must take this route.
  std::string route{};
  /// Too large for a full Jacobian, so only compared across dtypes and devices. For sizes that reach other kernels.
  bool large = false;
};

struct OpRow {
  template <class Call>
  OpRow(std::string row_name, Call function, std::vector<Sample> samples, RowOptions row_options = {})
      : name(std::move(row_name)),
        call([function](In x) { return TensorList{function(x)}; }),
        inputs(std::move(samples)),
        options(std::move(row_options)) {}

  std::string name;
  std::function<TensorList(In)> call;  ///< given as a function that returns a Tensor or a TensorList
  std::vector<Sample> inputs;
  RowOptions options;
};

/// Checks the rows on the default device.
void check_rows(const std::vector<OpRow>& rows);

}  // namespace reel::testing

#define OP_TABLE(family) REEL_OP_TABLE(family, DOCTEST_ANONYMOUS(op_rows_))
#define REEL_OP_TABLE(family, rows)                                       \
  static std::vector<reel::testing::OpRow> rows();                        \
  DEVICE_TEST("op table: " family) { reel::testing::check_rows(rows()); } \
  static std::vector<reel::testing::OpRow> rows()
