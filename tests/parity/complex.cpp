#include "reel/ops/complex/complex.h"

#include "parity/parity.h"
#include "reel/ops/fft/fft.h"
#include "reel/ops/signal/signal.h"

namespace reel::parity {
namespace {

fft::FftOptions along_one(Args& a) {
  return {a.integer_if_given("n"), a.integer("dim", -1), a.text("norm", "backward")};
}
fft::FftnOptions along_many(Args& a) { return {a.integers("s"), a.integers("dim"), a.text("norm", "backward")}; }
std::optional<bool> onesided(Args& a) { return a.has("onesided") ? std::optional(a.flag("onesided")) : std::nullopt; }

TensorList run_stft(Args& a) {
  const Tensor result =
      stft(a.tensor("input"), a.integer("n_fft"),
           {a.integer_if_given("hop_length"), a.integer_if_given("win_length"), a.tensor("window"),
            a.flag("center", true), a.text("pad_mode", "reflect"), a.flag("normalized"), onesided(a)});
  return {a.flag("return_complex", true) ? result : view_as_real(result)};
}

const Functions complex_numbers{
    PARITY("angle", angle(x())),
    PARITY("conj", conj(x())),
    PARITY("imag", imag(x())),
    PARITY("real", real(x())),
    PARITY("sgn", sgn(x())),
    PARITY("view_as_real", view_as_real(x())),
    // As in PyTorch, it refuses pairs with gaps.
    PARITY("view_as_complex", view_as_complex(x().clone().contiguous())),
    PARITY("complex", complex(a.tensor("real"), a.tensor("imag"))),
    PARITY("polar", polar(a.tensor("abs"), a.tensor("angle"))),
    PARITY("fft.fft", fft::fft(x(), along_one(a))),
    PARITY("fft.ifft", fft::ifft(x(), along_one(a))),
    PARITY("fft.rfft", fft::rfft(x(), along_one(a))),
    PARITY("fft.irfft", fft::irfft(x(), along_one(a))),
    PARITY("fft.hfft", fft::hfft(x(), along_one(a))),
    PARITY("fft.ihfft", fft::ihfft(x(), along_one(a))),
    PARITY("fft.fft2", fft::fft2(x(), along_many(a))),
    PARITY("fft.fftn", fft::fftn(x(), along_many(a))),
    PARITY("fft.ifft2", fft::ifft2(x(), along_many(a))),
    PARITY("fft.ifftn", fft::ifftn(x(), along_many(a))),
    PARITY("fft.rfft2", fft::rfft2(x(), along_many(a))),
    PARITY("fft.rfftn", fft::rfftn(x(), along_many(a))),
    PARITY("fft.irfft2", fft::irfft2(x(), along_many(a))),
    PARITY("fft.irfftn", fft::irfftn(x(), along_many(a))),
    PARITY("fft.fftshift", fft::fftshift(x(), {a.integers("dim")})),
    PARITY("fft.ifftshift", fft::ifftshift(x(), {a.integers("dim")})),
    {"stft", run_stft},
    PARITY("istft", istft(x(), a.integer("n_fft"),
                          {a.integer_if_given("hop_length"), a.integer_if_given("win_length"), a.tensor("window"),
                           a.flag("center", true), a.flag("normalized"), onesided(a), a.integer_if_given("length"),
                           a.flag("return_complex")})),
};

}  // namespace
}  // namespace reel::parity
