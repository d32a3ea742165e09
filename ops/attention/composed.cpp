#include "reel/autograd/apply.h"
#include "reel/ops/attention/routes.h"
#include "reel/ops/dropout/dropout.h"
#include "reel/ops/linear/linear.h"

namespace reel::detail {
namespace {

/// The formula of additive_mask, given what the mask adds where a key is seen.
Formula masking(Value (*term)(Value mask, Value floor)) {
  return {"attention mask", [term](Value mask, Value floor, Value i, Value j, Value queries, Value keys, Value before,
                                   Value after, Value align_last) {
            const Value ahead = j - i - align_last * (keys - queries);
            const Value is_seen = i < queries && j < keys && ahead >= -before && ahead <= after;
            return where(is_seen, term(mask, floor), minus_infinity);
          }};
}

/// softmax(scores * scale + mask), but 0 in a row that is all -infinity.
Tensor masked_softmax(const Tensor& scores, const Tensor& mask, double scale) {
  static const Formula formula(
      "attention softmax",
      [](Value score, Value term, Value factor) {
        const Value x = score * factor + term;
        const Value largest = max_of(x);
        const Value is_fully_masked = largest == minus_infinity;
        const Value e = exp(x - where(is_fully_masked, 0, largest));
        return e * (1 / where(is_fully_masked, 1, sum_of(e)));
      },
      [](Value /*score*/, Value /*term*/, Value factor, Value y, Value grad) {
        const Value x_grad = y * (grad - sum_of(grad * y));
        return Values{x_grad * factor, x_grad};
      });
  return apply(formula, {scores, mask.defined() ? Input(mask) : Input(0), scale},
               {.dtype = scores.dtype(), .over = {scores.dim() - 1}});
}

/// a @ b, where each of b's heads serves a group of a's. The group's rows are stacked, so b is not repeated.
Tensor grouped_matmul(const Tensor& a, const Tensor& b, bool is_grouped) {
  if (!is_grouped || a.size(-3) == b.size(-3)) return matmul(a, b);
  const int64_t group = a.size(-3) / b.size(-3);
  const Tensor stacked = a.unflatten(-3, {b.size(-3), group}).flatten(-3, -2);
  return matmul(stacked, b).unflatten(-2, {group, a.size(-2)}).flatten(-4, -3);
}

}  // namespace

Tensor additive_mask(const AttentionCall& call, DType dtype, double floor) {
  static const Formula of_flags = masking([](Value mask, Value /*floor*/) { return where(mask, 0, minus_infinity); });
  static const Formula of_terms =
      masking([](Value mask, Value lowest) { return where(mask < lowest && mask > minus_infinity, lowest, mask); });
  const Visibility& seen = call.visibility;
  const auto rank = static_cast<int64_t>(call.scores.size());
  Shape shape(call.scores.size() - 2, 1);
  shape.append(call.scores.end() - 2, call.scores.end());
  return apply(call.mask.defined() && call.mask.dtype() == bool_ ? of_flags : of_terms,
               {call.mask.defined() ? Input(call.mask) : Input(0), floor, Input::coordinate(rank - 2),
                Input::coordinate(rank - 1), lengths_or(seen.query_lengths, call.queries()),
                lengths_or(seen.key_lengths, call.keys()), Input::exact(seen.keys_before),
                Input::exact(seen.keys_after), Input::exact(seen.align_last ? 1 : 0)},
               {.dtype = dtype, .shape = shape, .device = call.query.device()});
}

AttentionWithWeights composed_attention(const AttentionCall& call) {
  const Autocast as_given(bfloat16, {.enabled = false});
  const DType dtype = math_dtype(call.query.dtype());
  Tensor weights = grouped_matmul(call.query.to(dtype), call.key.to(dtype).mT(), call.is_grouped);
  if (weights.shape() != call.scores) weights = weights.expand(call.scores);
  if (weights.numel() > 0) {
    const bool is_plain = !call.visibility.has_band() && !call.visibility.has_lengths() &&
                          (!call.mask.defined() || call.mask.is_floating_point());
    weights = masked_softmax(weights, is_plain ? call.mask : additive_mask(call, dtype), call.scale);
    if (call.dropout_p > 0) weights = dropout(weights, {.p = call.dropout_p});
  }
  return {grouped_matmul(weights, call.value.to(dtype), call.is_grouped).to(call.query.dtype()), weights};
}

}  // namespace reel::detail
