#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "reel/tensor/tensor.h"

namespace reel::detail {

/// Ends the effect of this thread's innermost SkipInit. Loading weights calls it: what is built or initialised after
/// that has no file to fill it.
void resume_init();

}  // namespace reel::detail

namespace reel::nn {

/// The dtype of new modules' parameters: that of this thread's innermost DefaultDType, else float32.
[[nodiscard]] DType default_dtype();

/// While it lives, the modules that this thread builds come out as after `to(dtype)`.
class DefaultDType {
 public:
  [[nodiscard]] explicit DefaultDType(DType dtype);
  ~DefaultDType();
  DefaultDType(const DefaultDType&) = delete;
  DefaultDType& operator=(const DefaultDType&) = delete;

 private:
  DType previous_;
};

/// nn::init does nothing on this thread until the guard ends or weights are loaded into a module. New modules hold
/// garbage meanwhile, ready for weights from a file.
class SkipInit {
 public:
  [[nodiscard]] SkipInit();
  ~SkipInit();
  SkipInit(const SkipInit&) = delete;
  SkipInit& operator=(const SkipInit&) = delete;

 private:
  bool previous_;
};

/// Each function whose name ends in `_` fills a tensor in place, unseen by the tape, and returns it.
namespace init {

struct UniformOptions {
  double a = 0;
  double b = 1;
  std::optional<Generator> generator{};
};

struct TruncNormalOptions {
  double mean = 0;
  double std = 1;
  double a = -2;  ///< the bounds are values, not multiples of `std`
  double b = 2;
  std::optional<Generator> generator{};
};

struct GainOptions {
  double gain = 1;
  std::optional<Generator> generator{};
};

struct KaimingOptions {
  double a = 0;                 ///< the negative slope, for "leaky_relu"
  std::string mode = "fan_in";  ///< or "fan_out"
  std::string nonlinearity = "leaky_relu";
  std::optional<Generator> generator{};
};

struct SparseOptions {
  double std = 0.01;
  std::optional<Generator> generator{};
};

struct DiracOptions {
  int64_t groups = 1;
};

struct CalculateGainOptions {
  double param = 0.01;  ///< the negative slope, for "leaky_relu"
};

struct Fans {
  int64_t fan_in;
  int64_t fan_out;
};

/// Whether a SkipInit is in effect on this thread. Initialisation that does not go through nn::init should ask.
[[nodiscard]] bool is_skipped();

/// For "linear", "conv1d" to "conv_transpose3d", "sigmoid", "tanh", "relu", "leaky_relu" and "selu".
[[nodiscard]] double calculate_gain(std::string_view nonlinearity, const CalculateGainOptions& options = {});
/// Of a weight [out, in, ...].
[[nodiscard]] Fans calculate_fans(const Tensor& tensor);

Tensor constant_(const Tensor& tensor, Scalar value);
Tensor zeros_(const Tensor& tensor);
Tensor ones_(const Tensor& tensor);
/// The identity matrix.
Tensor eye_(const Tensor& tensor);
/// The convolution weight that passes its input on unchanged.
Tensor dirac_(const Tensor& tensor, const DiracOptions& options = {});

Tensor uniform_(const Tensor& tensor, const UniformOptions& options = {});
Tensor normal_(const Tensor& tensor, const NormalOptions& options = {});
Tensor trunc_normal_(const Tensor& tensor, const TruncNormalOptions& options = {});
Tensor xavier_uniform_(const Tensor& tensor, const GainOptions& options = {});
Tensor xavier_normal_(const Tensor& tensor, const GainOptions& options = {});
Tensor kaiming_uniform_(const Tensor& tensor, const KaimingOptions& options = {});
Tensor kaiming_normal_(const Tensor& tensor, const KaimingOptions& options = {});
/// Orthonormal rows, or columns if there are more rows, of the tensor seen as [size(0), all the rest].
Tensor orthogonal_(const Tensor& tensor, const GainOptions& options = {});
/// Normal values, with that fraction of each column set to zero.
Tensor sparse_(const Tensor& tensor, double sparsity, const SparseOptions& options = {});

}  // namespace init
}  // namespace reel::nn
