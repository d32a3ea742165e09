#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "reel/tensor/device.h"
#include "reel/tensor/dtype.h"
#include "reel/tensor/generator.h"
#include "reel/tensor/scalar.h"
#include "reel/tensor/shape.h"

// The options of those ops that are also methods of Tensor. Names, order and defaults are PyTorch's.
namespace reel {
namespace detail {

/// Leads an options struct that is overloaded with Dims, so that `{0, 1}` cannot initialise it.
struct NamedFieldsOnly {
  constexpr NamedFieldsOnly() {}  // NOLINT(modernize-use-equals-default): must not be an aggregate
};

}  // namespace detail

/// For new tensors. What is left out comes from the op's model tensor or values, else float32 on default_device().
struct TensorOptions {
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  bool requires_grad = false;
  std::optional<MemoryFormat> memory_format{};
};

struct AlphaOptions {
  Scalar alpha = 1;  ///< multiplies the second operand
};

struct ValueOptions {
  Scalar value = 1;  ///< multiplies the product or quotient
};

struct DivOptions {
  std::string rounding_mode{};  ///< "" for true division, "floor" or "trunc"
};

struct NanToNumOptions {
  double nan = 0;
  std::optional<double> posinf{};  ///< the largest finite value by default
  std::optional<double> neginf{};
};

struct KeepdimOptions {
  detail::NamedFieldsOnly named{};
  bool keepdim = false;
};

struct SumOptions {
  detail::NamedFieldsOnly named{};
  bool keepdim = false;
  std::optional<DType> dtype{};
};

struct VarianceOptions {
  detail::NamedFieldsOnly named{};
  double correction = 1;
  bool keepdim = false;
};

struct DTypeOptions {
  std::optional<DType> dtype{};
};

struct DiagonalOptions {
  int64_t offset = 0;
  int64_t dim1 = 0;
  int64_t dim2 = 1;
};

struct TriangleOptions {
  int64_t diagonal = 0;
};

struct SliceOptions {
  int64_t step = 1;
};

struct AsStridedOptions {
  std::optional<int64_t> storage_offset{};  ///< the input's by default
};

struct RollOptions {
  Dims dims{};  ///< none rolls the flattened tensor
};

struct RepeatInterleaveOptions {
  std::optional<int64_t> dim{};
  std::optional<int64_t> output_size{};  ///< avoids synchronizing to sum a tensor of repeats
};

struct SortOptions {
  int64_t dim = -1;
  bool descending = false;
  bool stable = false;
};

struct TopkOptions {
  int64_t dim = -1;
  bool largest = true;
  bool sorted = true;
};

struct IndexPutOptions {
  bool accumulate = false;
};

struct ScatterReduceOptions {
  bool include_self = true;  ///< whether an element that receives values counts among them
};

struct UniformOptions {
  double from = 0;
  double to = 1;
  std::optional<Generator> generator{};
};

struct NormalOptions {
  double mean = 0;
  double std = 1;
  std::optional<Generator> generator{};
};

struct BernoulliOptions {
  double p = 0.5;
  std::optional<Generator> generator{};
};

struct MultinomialOptions {
  bool replacement = false;
  std::optional<Generator> generator{};
};

}  // namespace reel
