#include "reel/autograd/complex.h"
#include "reel/ops/composite.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/elementwise/require.h"
#include "reel/ops/fft/fft.h"
#include "reel/ops/pad/pad.h"
#include "reel/ops/patches/patches.h"
#include "reel/ops/signal/signal.h"

namespace reel {
namespace {

using namespace detail;

/// How a signal is cut into frames.
struct Framing {
  template <class Options>
  Framing(const char* op, const Tensor& input, int64_t n_fft, const Options& options)
      : hop(options.hop_length.value_or(n_fft / 4)), norm(options.normalized ? "ortho" : "backward") {
    const int64_t length = options.win_length.value_or(n_fft);
    if (n_fft < 1 || n_fft > INT32_MAX) fail(op, "n_fft must be from 1 to 2^31, but is {}", n_fft);
    if (hop < 1 || hop > INT32_MAX) fail(op, "hop_length must be from 1 to 2^31, but is {}", hop);
    if (length < 1 || length > n_fft) fail(op, "win_length must be from 1 to n_fft, {}, but is {}", n_fft, length);
    window = options.window.defined() ? options.window : input.new_ones({length}, {real_dtype(input.dtype())});
    check_shape_is(op, "window", window, {length});
    check_same_device(op, {{"input", input}, {"window", window}});
    if (length < n_fft) window = pad(window, {(n_fft - length) / 2, (n_fft - length + 1) / 2});
  }

  int64_t hop;
  std::string norm;
  Tensor window;  ///< [n_fft]
};

/// [batch, n_fft, frames] -> [batch, length].
Tensor overlap_added(const Tensor& frames, int64_t hop) {
  const int64_t length = frames.size(1) + hop * (frames.size(2) - 1);
  return by_parts(frames, [&](const Tensor& part) {
    return fold(part, {1, length}, {1, frames.size(1)}, {.stride = {1, hop}}).view({frames.size(0), length});
  });
}

}  // namespace

Tensor stft(const Tensor& input, int64_t n_fft, const StftOptions& options) {
  constexpr const char* op = "stft";
  return composite(op, {{"input", input}}, [&] {
    check_rank(op, "input", input, 1, 2);
    if (!input.is_complex()) check_floating(op, "input", input);
    const Framing framing(op, input, n_fft, options);
    const int64_t margin = options.center ? n_fft / 2 : 0;
    if (input.size(-1) + 2 * margin < n_fft) fail(op, "input {} is too short for n_fft = {}", input.shape(), n_fft);
    const Tensor padded =
        margin == 0 ? input : pad(input.unsqueeze(-2), {margin, margin}, {.mode = options.pad_mode}).squeeze(-2);
    const Tensor frames = widened(padded).unfold(-1, n_fft, framing.hop) * framing.window;
    const bool is_onesided = options.onesided.value_or(!frames.is_complex());
    if (is_onesided && frames.is_complex()) fail(op, "the spectrum of a complex signal or window cannot be onesided");
    return (is_onesided ? fft::rfft : fft::fft)(frames, {.norm = framing.norm}).mT();
  });
}

Tensor istft(const Tensor& input, int64_t n_fft, const IstftOptions& options) {
  constexpr const char* op = "istft";
  return composite(op, {{"input", input}}, [&] {
    check_rank(op, "input", input, 2, 3);
    if (!input.is_complex()) fail(op, "input must be complex, as stft gives it, but is {}", input.dtype());
    const Framing framing(op, input, n_fft, options);
    const bool is_onesided = options.onesided.value_or(input.size(-2) != n_fft);
    if (const int64_t wanted = is_onesided ? n_fft / 2 + 1 : n_fft; input.size(-2) != wanted || input.size(-1) == 0) {
      fail(op, "input {} must have {} frequencies for n_fft = {}, and a frame", input.shape(), wanted, n_fft);
    }
    if (options.return_complex ? is_onesided : framing.window.is_complex()) {
      fail(op, "a complex window needs return_complex, and that needs a spectrum that is not onesided");
    }
    if (options.length && *options.length < 1) fail(op, "length must be positive, but is {}", *options.length);

    const Tensor window = framing.window.unsqueeze(1);
    const Tensor spectra = input.dim() == 2 ? input.unsqueeze(0) : input;
    const Tensor frames = (options.return_complex ? fft::ifft : fft::irfft)(spectra, {n_fft, 1, framing.norm});
    const Tensor sums = overlap_added(frames * window.conj(), framing.hop);
    const Tensor weights = overlap_added(window.abs().square().expand({1, n_fft, input.size(-1)}), framing.hop);
    const int64_t start = options.center ? n_fft / 2 : 0;
    const int64_t kept = options.length ? std::min(*options.length, sums.size(1) - start) : sums.size(1) - 2 * start;
    require(weights.narrow(1, start, kept) > 1e-11,
            "istft: the windows leave a sample uncovered; use a shorter hop_length");
    Tensor signal = sums.narrow(1, start, kept) / weights.narrow(1, start, kept);
    if (options.length && *options.length > kept) signal = pad(signal, {0, *options.length - kept});
    return input.dim() == 2 ? signal.squeeze(0) : signal;
  });
}

}  // namespace reel
