#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "reel/tensor/tensor.h"

// Discrete Fourier transforms, of any length. Integers and half types are transformed in float32.
namespace reel::fft {

struct FftOptions {
  std::optional<int64_t> n{};  ///< the length of the signal, to which it is cut or padded with zeros
  int64_t dim = -1;
  std::string norm = "backward";  ///< the direction that divides by n: also "forward"; or "ortho", for √n in both
};

[[nodiscard]] Tensor fft(const Tensor& input, const FftOptions& options = {});
[[nodiscard]] Tensor ifft(const Tensor& input, const FftOptions& options = {});
/// The n / 2 + 1 frequencies from 0 of a real signal, and back. irfft takes n to be even unless it is given.
[[nodiscard]] Tensor rfft(const Tensor& input, const FftOptions& options = {});
[[nodiscard]] Tensor irfft(const Tensor& input, const FftOptions& options = {});
/// The real spectrum of a Hermitian signal that is given by its first half, and back.
[[nodiscard]] Tensor hfft(const Tensor& input, const FftOptions& options = {});
[[nodiscard]] Tensor ihfft(const Tensor& input, const FftOptions& options = {});

struct FftnOptions {
  Shape s{};   ///< a length for each of `dim`; -1 keeps the input's
  Dims dim{};  ///< the last two for the forms that end in 2; else the last of `s`, or all
  std::string norm = "backward";
};

/// Over several dimensions. The real forms halve the last of them.
[[nodiscard]] Tensor fft2(const Tensor& input, const FftnOptions& options = {});
[[nodiscard]] Tensor ifft2(const Tensor& input, const FftnOptions& options = {});
[[nodiscard]] Tensor rfft2(const Tensor& input, const FftnOptions& options = {});
[[nodiscard]] Tensor irfft2(const Tensor& input, const FftnOptions& options = {});
[[nodiscard]] Tensor fftn(const Tensor& input, const FftnOptions& options = {});
[[nodiscard]] Tensor ifftn(const Tensor& input, const FftnOptions& options = {});
[[nodiscard]] Tensor rfftn(const Tensor& input, const FftnOptions& options = {});
[[nodiscard]] Tensor irfftn(const Tensor& input, const FftnOptions& options = {});

struct ShiftOptions {
  Dims dim{};  ///< all by default
};

/// Moves frequency 0 to the middle, and back.
[[nodiscard]] Tensor fftshift(const Tensor& input, const ShiftOptions& options = {});
[[nodiscard]] Tensor ifftshift(const Tensor& input, const ShiftOptions& options = {});

struct FrequencyOptions {
  double d = 1;  ///< the time between samples
  std::optional<DType> dtype{};
  std::optional<Device> device{};
};

/// The frequencies of fft's and rfft's results for a signal of length `n`.
[[nodiscard]] Tensor fftfreq(int64_t n, const FrequencyOptions& options = {});
[[nodiscard]] Tensor rfftfreq(int64_t n, const FrequencyOptions& options = {});

}  // namespace reel::fft
