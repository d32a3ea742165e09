#pragma once

#include <optional>

#include "reel/tensor/tensor.h"

// Random tensors. An element's value depends on the generator's state and on its place in row-major order, not on the
// device, the strides or the number of threads. Tensor::uniform_, normal_ and bernoulli_ fill in place.
namespace reel {

/// TensorOptions, led by the generator to draw from instead of default_generator().
struct RandomOptions {
  std::optional<Generator> generator{};
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  bool requires_grad = false;
  std::optional<MemoryFormat> memory_format{};
};

struct GeneratorOptions {
  std::optional<Generator> generator{};
};

/// Uniform on [0, 1).
[[nodiscard]] Tensor rand(const Shape& shape, const RandomOptions& options = {});
[[nodiscard]] Tensor rand_like(const Tensor& input, const RandomOptions& options = {});

/// Normal, with mean 0 and variance 1.
[[nodiscard]] Tensor randn(const Shape& shape, const RandomOptions& options = {});
[[nodiscard]] Tensor randn_like(const Tensor& input, const RandomOptions& options = {});

/// Whole numbers from `low`, or 0, up to but without `high`. randint gives int64 by default.
[[nodiscard]] Tensor randint(int64_t high, const Shape& shape, const RandomOptions& options = {});
[[nodiscard]] Tensor randint(int64_t low, int64_t high, const Shape& shape, const RandomOptions& options = {});
[[nodiscard]] Tensor randint_like(const Tensor& input, int64_t high, const RandomOptions& options = {});
[[nodiscard]] Tensor randint_like(const Tensor& input, int64_t low, int64_t high, const RandomOptions& options = {});

/// 0 to n − 1 in random order; int64 by default.
[[nodiscard]] Tensor randperm(int64_t n, const RandomOptions& options = {});

/// 1 with each element's probability, else 0.
[[nodiscard]] Tensor bernoulli(const Tensor& input, const GeneratorOptions& options = {});

/// Normal, with a mean and a standard deviation that broadcast; one at least is a tensor. No gradient flows through the
/// result: distributions::Normal::rsample is for that.
[[nodiscard]] Tensor normal(const TensorOrScalar& mean, const TensorOrScalar& std,
                            const GeneratorOptions& options = {});
[[nodiscard]] Tensor normal(double mean, double std, const Shape& shape, const RandomOptions& options = {});

/// `num_samples` int64 positions for each row of `input`, a vector or matrix of weights that need not sum to 1.
/// Weights that are negative, not finite or all 0 throw: at once on the CPU, at the next synchronization on the GPU.
[[nodiscard]] Tensor multinomial(const Tensor& input, int64_t num_samples, const MultinomialOptions& options = {});

}  // namespace reel
