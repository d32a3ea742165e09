#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "reel/tensor/tensor.h"

// Spectrograms, and the windows and filters that go with them.
namespace reel {

struct StftOptions {
  std::optional<int64_t> hop_length{};  ///< n_fft / 4 by default
  std::optional<int64_t> win_length{};  ///< n_fft by default; a shorter window is padded on both sides
  Tensor window{};                      ///< [win_length]; ones by default
  bool center = true;                   ///< pads the signal so that frame t is centred on sample t · hop_length
  std::string pad_mode = "reflect";
  bool normalized = false;         ///< divides by √n_fft
  std::optional<bool> onesided{};  ///< keeps the n_fft / 2 + 1 frequencies from 0; by default for real signals
};

/// The short-time Fourier transform: [length] or [batch, length] -> complex [..., frequencies, frames].
[[nodiscard]] Tensor stft(const Tensor& input, int64_t n_fft, const StftOptions& options = {});

struct IstftOptions {
  std::optional<int64_t> hop_length{};
  std::optional<int64_t> win_length{};
  Tensor window{};
  bool center = true;
  bool normalized = false;
  std::optional<bool> onesided{};   ///< by default unless there are n_fft frequencies
  std::optional<int64_t> length{};  ///< to which the signal is cut or padded with zeros
  bool return_complex = false;
};

/// The inverse of stft, by least squares. Windows that leave a sample uncovered throw: on a GPU, at the next
/// synchronization.
[[nodiscard]] Tensor istft(const Tensor& input, int64_t n_fft, const IstftOptions& options = {});

struct WindowOptions {
  bool periodic = true;  ///< drops the last point of a symmetric window that is one longer, as stft needs
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  bool requires_grad = false;
};

struct HammingWindowOptions {
  bool periodic = true;
  double alpha = 0.54;
  double beta = 0.46;
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  bool requires_grad = false;
};

struct KaiserWindowOptions {
  bool periodic = true;
  double beta = 12;
  std::optional<DType> dtype{};
  std::optional<Device> device{};
  bool requires_grad = false;
};

[[nodiscard]] Tensor hann_window(int64_t window_length, const WindowOptions& options = {});
[[nodiscard]] Tensor bartlett_window(int64_t window_length, const WindowOptions& options = {});
[[nodiscard]] Tensor blackman_window(int64_t window_length, const WindowOptions& options = {});
[[nodiscard]] Tensor hamming_window(int64_t window_length, const HammingWindowOptions& options = {});
[[nodiscard]] Tensor kaiser_window(int64_t window_length, const KaiserWindowOptions& options = {});

struct MelOptions {
  std::string norm{};             ///< "slaney" gives all triangles one area, and not one height
  std::string mel_scale = "htk";  ///< or "slaney", which is linear below 1 kHz
  std::optional<DType> dtype{};
  std::optional<Device> device{};
};

/// torchaudio's triangular filters [n_freqs, n_mels] from `f_min` to `f_max` hertz, for the frequencies of a one-sided
/// stft.
[[nodiscard]] Tensor melscale_fbanks(int64_t n_freqs, double f_min, double f_max, int64_t n_mels, int64_t sample_rate,
                                     const MelOptions& options = {});

}  // namespace reel
