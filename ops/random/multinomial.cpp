#include <cmath>

#include "reel/compiler/expr/formula.h"
#include "reel/ops/elementwise/require.h"
#include "reel/ops/random/random.h"
#include "reel/ops/sort/sort.h"
#include "reel/tensor/checks.h"

namespace reel {

using namespace detail;

namespace {

/// A number in (0, 1) made of all 32 bits: with 24, a vocabulary's rarest words would be drawn far too often.
Value open_uniform(Value seed, Value offset, Value index) { return (random_bits(seed, offset, index) + 0.5) * 0x1p-32; }

Inputs with_draw(const Tensor& values, const std::optional<Generator>& generator) {
  const RandomDraw words = draw(generator);
  return {values, Input::moving(words.seed, int64), Input::moving(words.offset, int64), Input::flat_index()};
}

void check_weights(const Tensor& weights, int64_t needed) {
  static const Formula formula(
      "are_weights", [](Value w, Value least) { return sum_of(!(w >= 0) || isinf(w)) == 0 && sum_of(w > 0) >= least; });
  require(
      evaluate(formula, {weights, Input::exact(needed)}, {.over = weights.dim() - 1, .outputs = {{Per::row, bool_}}}),
      "multinomial: the weights must be finite and not negative, and each row needs one above 0 (without "
      "replacement, one for each sample)");
}

/// Each category arrives after an exponentially distributed time, at the rate of its weight; the first to arrive are
/// the sample.
Tensor by_race(const Tensor& weights, int64_t count, const std::optional<Generator>& generator) {
  static const Formula speed("multinomial", [](Value w, Value seed, Value offset, Value index) {
    return where(w > 0, log(w) - log(-log1p(-minimum(open_uniform(seed, offset, index), 1 - 0x1p-24))), -INFINITY);
  });
  const Tensor keys = evaluate(speed, with_draw(weights, generator), {.dtype = math_dtype(weights.dtype())});
  return count == 1 ? keys.argmax(-1, {.keepdim = true}) : keys.topk(count).indices;
}

Tensor by_inversion(const Tensor& weights, int64_t count, const std::optional<Generator>& generator) {
  static const Formula point("multinomial", [](Value total, Value seed, Value offset, Value index) {
    return total * (cast(random_bits(seed, offset, index), float64) + 0.5) * 0x1p-32;
  });
  const Tensor bounds = weights.cumsum(-1, {.dtype = float64});
  const Tensor totals = bounds.narrow(-1, -1, 1);
  return searchsorted(bounds, evaluate(point, with_draw(totals, generator), {.shape = {count}}), {.right = true});
}

}  // namespace

Tensor multinomial(const Tensor& input, int64_t num_samples, const MultinomialOptions& options) {
  check_floating("multinomial", "input", input);
  check_rank("multinomial", "input", input, 1, 2);
  if (num_samples <= 0) fail("multinomial", "num_samples must be positive, not {}", num_samples);
  check_shape("multinomial", {input.dim() == 2 ? input.size(0) : 1, num_samples});
  const int64_t needed = options.replacement ? 1 : num_samples;
  if (needed > input.size(-1)) {
    fail("multinomial", "cannot draw {} different categories from input {}", needed, input.shape());
  }
  const Tensor weights = input.detach();
  check_weights(weights, needed);
  return (needed == num_samples ? by_race : by_inversion)(weights, num_samples, options.generator);
}

Tensor Tensor::multinomial(int64_t num_samples, const MultinomialOptions& options) const {
  return reel::multinomial(*this, num_samples, options);
}

}  // namespace reel
