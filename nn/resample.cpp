#include "reel/nn/resample.h"

#include "reel/ops/window/window.h"

namespace reel::nn {

std::string Upsample::extra_repr() const {
  std::string factors;
  for (const double factor : options.scale_factor) factors += fmt::format("{}{}", factors.empty() ? "" : ", ", factor);
  if (options.scale_factor.size() > 1) factors = "(" + factors + ")";
  return fmt::format("{}, mode='{}'",
                     factors.empty() ? "size=" + detail::tuple_text(options.size, 0) : "scale_factor=" + factors,
                     options.mode);
}

PadNd::PadNd(size_t rank, const Sizes& amounts, PadOptions given)
    : padding(amounts.size() == 1 ? Shape(2 * rank, amounts[0]) : Shape(amounts)), options(std::move(given)) {
  if (padding.size() != 2 * rank) {
    detail::fail("pad", "a layer for {} dimensions takes 1 or {} amounts, not {}", rank, 2 * rank, amounts);
  }
}

std::string PadNd::extra_repr() const {
  const auto value = options.value.to<double>();
  const std::string amounts = detail::tuple_text(padding, 0);
  return value == 0 ? amounts : fmt::format("padding={}, value={}", amounts, value);
}

}  // namespace reel::nn
