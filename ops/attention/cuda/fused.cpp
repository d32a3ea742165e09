#include <algorithm>
#include <array>

#include "reel/autograd/apply.h"
#include "reel/autograd/views.h"
#include "reel/compiler/expr/copy.h"
#include "reel/ops/attention/cuda/buckets.h"
#include "reel/ops/attention/cuda/one_query.h"
#include "reel/ops/attention/cuda/primitive.h"
#include "reel/ops/attention/cuda/tiles.h"
#include "reel/ops/attention/routes.h"
#include "reel/tensor/settings.h"

namespace reel::detail {
namespace {

using cuda::AttentionPass;
using cuda::AttentionProblem;
using Slot = AttentionProblem::Slot;
using enum AttentionProblem::Slot;
using Tensors = std::array<Tensor, slots>;

/// cuDNN scales the scores before it subtracts their maximum, which turns a row of far lower values into NaN.
constexpr double lowest_bias = -30000;

bool may_be_fused(const AttentionCall& call) {
  const auto is_head_size = [](int64_t size) { return size > 0 && size % 8 == 0 && size <= 256; };
  const bool has_lengths_per_head = call.is_grouped && call.scores.size() == 3 && call.visibility.has_lengths();
  return is_half(call.query.dtype()) && is_head_size(call.query.size(-1)) && is_head_size(call.value.size(-1)) &&
         call.scores.numel() > 0 && std::max(call.queries(), call.keys()) < (int64_t{1} << 30) && call.dropout_p < 1 &&
         call.scale > 0 && !has_lengths_per_head;
}

/// Whether cuDNN's built-in band and padding masks express the visibility.
bool has_built_in_visibility(const AttentionCall& call) {
  const Visibility& seen = call.visibility;
  const bool band_may_miss = (seen.align_last || seen.keys_before != Visibility::all) && call.queries() > call.keys();
  return !band_may_miss && !(seen.align_last && call.dropout_p > 0);
}

/// Whose kernels take a call, and how they get its restrictions. A bias for each score holds them all.
struct Method {
  bool is_for_tiles;
  tile::Bias bias;
};

Method method_for(const AttentionCall& call) {
  using enum tile::Bias;
  const Tensor& mask = call.mask;
  const bool is_built_in = has_built_in_visibility(call);
  const bool masks_keys = mask.defined() && (mask.dim() < 2 || mask.size(-2) == 1 || mask.stride(-2) == 0) &&
                          is_built_in && !call.visibility.has_lengths() && !is_recorded({mask});
  if (masks_keys && suits_attention_tiles(call, for_each_key)) return {true, for_each_key};
  const tile::Bias bias = mask.defined() || !is_built_in ? for_each_score : none;
  return {suits_attention_tiles(call, bias), bias};
}

/// The mask alone, for one query.
Tensor bias_of_keys(AttentionCall call) {
  if (call.mask.dim() > 1) call.mask = call.mask.narrow(-2, 0, 1);
  call.scores.end()[-2] = 1;
  call.visibility = {};
  return additive_mask(call, call.query.dtype(), lowest_bias);
}

/// One query that sees all the keys that are filled, with no gradient.
bool is_plain_decoding(const AttentionCall& call) {
  const Visibility& seen = call.visibility;
  return call.queries() == 1 && !call.mask.defined() && call.dropout_p == 0 && !seen.query_lengths.defined() &&
         seen.keys_before == Visibility::all && (seen.keys_after == Visibility::all || seen.align_last) &&
         !is_recorded({call.query, call.key, call.value}) && gpu::kernels() != "vendor";
}

/// A tensor that broadcasts with the scores, as [batch or 1, heads or 1, rows, columns].
Tensor with_four_dimensions(Tensor tensor, const AttentionCall& call) {
  const auto rank = static_cast<int64_t>(call.scores.size());
  while (tensor.dim() < rank) tensor = tensor.unsqueeze(0);
  if (rank > 4) {
    Shape shape = tensor.shape();
    if (Shape(shape.begin(), shape.end() - 3).numel() > 1) std::copy_n(call.scores.begin(), rank - 3, shape.begin());
    return tensor.expand(shape).flatten(0, -4);
  }
  while (tensor.dim() < 4) tensor = tensor.unsqueeze(call.is_grouped || rank == 2 ? 0 : 1);
  return tensor;
}

/// A query, key or value with these leading sizes, whose rows are dense and start at multiples of 16 bytes.
Tensor readable(Tensor tensor, int64_t batch, int64_t heads) {
  if (tensor.size(0) != batch || tensor.size(1) != heads) tensor = tensor.expand({batch, heads, -1, -1});
  bool fits = tensor.stride(3) == 1 && reads(tensor).alignment() == 16;
  for (int64_t d = 0; d < 3; ++d) {
    fits = fits && (tensor.size(d) == 1 || (tensor.stride(d) >= tensor.size(3) && tensor.stride(d) % 8 == 0));
  }
  if (fits) return tensor;
  return tensor.is_contiguous() ? tensor.clone() : tensor.contiguous();
}

cuda::AttentionTensor described(const Shape& shape, const Strides& strides) {
  cuda::AttentionTensor result;
  int64_t packed_stride = 1;
  for (size_t d = 4; d-- > 0;) {
    result.sizes[d] = shape[d];
    result.strides[d] = shape[d] == 1 ? packed_stride : strides[d];
    packed_stride = result.strides[d] * shape[d];
  }
  return result;
}

cuda::AttentionTensor described(const Shape& shape) { return described(shape, contiguous_strides(shape)); }

/// Dense, with heads and positions in `model`'s order: merging the heads afterwards is then a view.
cuda::AttentionTensor ordered_like(const Tensor& model, int64_t head_size) {
  const Shape shape{model.size(0), model.size(1), model.size(2), head_size};
  if (model.stride(1) >= model.stride(2)) return described(shape);
  return described(shape, {shape[2] * shape[1] * head_size, head_size, shape[1] * head_size, 1});
}

AttentionProblem problem_of(const AttentionCall& call, const Method& method, const Tensors& tensors) {
  const Visibility& seen = call.visibility;
  const Tensor& q = tensors[query];
  const bool is_training = is_recorded({q, tensors[key], tensors[value], tensors[bias]});
  const bool is_all_in_bias = method.bias == tile::Bias::for_each_score;
  const bool trains_bias = is_recorded({tensors[bias]});
  const auto count = [](int64_t keys) { return keys == Visibility::all ? -1 : static_cast<int32_t>(keys); };

  AttentionProblem problem{.is_bfloat16 = q.dtype() == bfloat16,
                           .scale = static_cast<float>(call.scale),
                           .dropout = static_cast<float>(call.dropout_p),
                           .deterministic = are_deterministic_algorithms_enabled(),
                           .is_for_tiles = method.is_for_tiles};
  if (!is_all_in_bias) {
    problem.keys_before = count(seen.keys_before);
    problem.keys_after = count(seen.keys_after);
    problem.align_last = seen.align_last;
  } else if (seen.keys_after == 0 && !seen.align_last && !trains_bias) {
    problem.keys_after = 0;  // The bias says so too, but this skips half of the tiles.
  }

  auto& layouts = problem.tensors;
  for (const Slot slot : {query, key, value, bias}) {
    if (tensors[slot].defined()) layouts[slot] = described(tensors[slot].shape(), tensors[slot].strides());
  }
  if (trains_bias) layouts[bias_grad] = layouts[bias];
  layouts[out] = ordered_like(q, tensors[value].size(3));
  // Without lengths cuDNN's backward pass scores the unused part of its last tile as 0, which can overflow into NaN.
  const bool has_partial_tile = call.keys() % 128 != 0 || call.queries() == 1;
  if ((seen.has_lengths() && !is_all_in_bias) || (is_training && has_partial_tile && !method.is_for_tiles)) {
    layouts[query_lengths] = layouts[key_lengths] = described({q.size(0), 1, 1, 1});
  }
  if (call.dropout_p > 0) layouts[seed] = layouts[offset] = described({1, 1, 1, 1});
  if (!is_training) return problem;

  layouts[statistics] = described({q.size(0), q.size(1), q.size(2), 1});
  layouts[out_grad] = layouts[out];
  layouts[query_grad] = ordered_like(q, q.size(3));
  layouts[key_grad] = ordered_like(tensors[key], q.size(3));
  layouts[value_grad] = ordered_like(tensors[value], tensors[value].size(3));
  if (trains_bias && method.is_for_tiles) {  // They leave the sum over the batch or the heads to the caller.
    const Shape scores{q.size(0), q.size(1), call.queries(), call.keys()};
    const int64_t stride = tile::Attention::bias_grad_stride(call.keys());
    layouts[bias_grad] = described(scores, contiguous_strides({scores[0], scores[1], scores[2], stride}));
  }
  return problem;
}

/// Undefined if the problem has no such tensor.
Tensor allocate_slot(const AttentionProblem& problem, Slot slot, DType dtype, Device device) {
  if (!problem.has(slot)) return {};
  const auto& [sizes, strides] = problem.tensors[slot];
  return allocate(Shape(sizes.begin(), sizes.end()), Strides(strides.begin(), strides.end()), dtype, device);
}

void launch_pass(const AttentionProblem& problem, AttentionPass pass, const Tensors& tensors) {
  const size_t first_written = pass == AttentionPass::forward ? out : query_grad;
  std::array<Operand, slots> operands;
  for (size_t i = 0; i < slots; ++i) operands[i] = i < first_written ? reads(tensors[i]) : writes(tensors[i]);
  launch(FusedAttention(problem, pass, tensors[query].device()), operands);
}

/// cuDNN's lengths are int32, and at least 1: the rows of an empty item are cleared afterwards.
void fill_lengths(const Tensors& tensors, const Visibility& seen) {
  static const Formula at_least_one(
      "attention lengths", [](Value queries, Value keys) { return Values{maximum(queries, 1), maximum(keys, 1)}; });
  evaluate_into(
      {tensors[query_lengths], tensors[key_lengths]}, at_least_one,
      {lengths_or(seen.query_lengths, tensors[query].size(2)), lengths_or(seen.key_lengths, tensors[key].size(2))},
      {.dtype = int64, .shape = tensors[key_lengths].shape(), .device = tensors[query].device()});
}

/// The kernels use a long run of counters, and a draw owns only one block. So the draw makes a separate seed for them.
void fill_seed(const Tensors& tensors) {
  static const Formula derive("attention seed", [](Value own_seed, Value own_offset) {
    const auto word = [&](int index) { return random_bits(own_seed, own_offset, index); };
    return Values{(word(0) & 0x7fffffff) * (int64_t{1} << 32) + word(1), word(2) & 0x3ffffffc};
  });
  const RandomDraw random = draw();
  evaluate_into({tensors[seed], tensors[offset]}, derive,
                {Input::moving(random.seed, int64), Input::moving(random.offset, int64)},
                {.dtype = int64, .shape = tensors[seed].shape(), .device = tensors[seed].device()});
}

/// bool [batch or 1, heads or 1, queries, 1]: whether a query sees no key. Undefined if no query can be fully masked.
Tensor fully_masked_queries(const Tensors& tensors, const Visibility& seen) {
  if (tensors[bias].defined()) {
    static const Formula by_bias("attention masked rows", [](Value term) { return max_of(term) == minus_infinity; });
    return evaluate(by_bias, {tensors[bias]}, {.over = {3}, .outputs = {{Per::row, bool_}}});
  }
  if (!seen.has_lengths()) return {};
  static const Formula by_lengths("attention masked rows",
                                  [](Value i, Value queries, Value keys, Value before, Value after, Value align_last) {
                                    const Value own = i + align_last * (keys - queries);
                                    return i >= queries || maximum(own - before, 0) > minimum(own + after, keys - 1);
                                  });
  const int64_t queries = tensors[query].size(2);
  return evaluate(by_lengths,
                  {Input::coordinate(2), lengths_or(seen.query_lengths, queries),
                   lengths_or(seen.key_lengths, tensors[key].size(2)), Input::exact(seen.keys_before),
                   Input::exact(seen.keys_after), Input::exact(seen.align_last ? 1 : 0)},
                  {.dtype = int64, .outputs = {{Per::element, bool_}}, .shape = {1, 1, queries, 1}});
}

/// cuDNN promises nothing for a fully masked query. A huge sum gives it weights of 0 in the backward pass.
void clear_masked_rows(const Tensors& tensors, const Tensor& masked) {
  static const Formula replace("attention clear",
                               [](Value x, Value is_fully_masked, Value by) { return where(is_fully_masked, by, x); });
  evaluate_into({tensors[out]}, replace, {tensors[out], masked, 0});
  if (tensors[statistics].defined()) evaluate_into({tensors[statistics]}, replace, {tensors[statistics], masked, 1e30});
}

/// Nor does it promise to write the gradients of padding.
void clear_padding(const Tensor& grad, const Tensor& lengths) {
  static const Formula clear("attention clear", [](Value x, Value i, Value length) { return where(i < length, x, 0); });
  evaluate_into({grad}, clear, {grad, Input::coordinate(2), Input::exact(lengths)});
}

autograd::Grads fused_gradients(const autograd::Backward& pass, const AttentionProblem& problem, bool is_padded) {
  Tensors tensors;
  for (size_t slot = 0; slot < out_grad; ++slot) {
    if (problem.has(static_cast<Slot>(slot))) tensors[slot] = pass.saved(slot);
  }
  const Tensor& grad = pass.grad();
  const auto allocate_grad = [&](Slot slot) { return allocate_slot(problem, slot, grad.dtype(), grad.device()); };
  tensors[out_grad] = grad;
  if (!same_strides(grad.shape(), grad.strides(), tensors[out].strides()) || reads(grad).alignment() < 16) {
    tensors[out_grad] = allocate_grad(out_grad);
    copy_into(tensors[out_grad], grad);
  }
  for (const Slot slot : {query_grad, key_grad, value_grad, bias_grad}) tensors[slot] = allocate_grad(slot);
  launch_pass(problem, AttentionPass::backward, tensors);
  if (is_padded) {
    clear_padding(tensors[query_grad], tensors[query_lengths]);
    clear_padding(tensors[key_grad], tensors[key_lengths]);
    clear_padding(tensors[value_grad], tensors[key_lengths]);
  }
  if (problem.has(bias_grad)) tensors[bias_grad] = sum_to(tensors[bias_grad], tensors[bias].shape());
  return {tensors[query_grad], tensors[key_grad], tensors[value_grad], tensors[bias_grad]};
}

/// Its passes compile side by side.
bool cudnn_takes(const AttentionProblem& problem, Device device) {
  const FusedAttention backward(problem, AttentionPass::backward, device);
  if (problem.has(out_grad)) backward.start_graph();
  const bool has_forward = FusedAttention(problem, AttentionPass::forward, device).is_supported();
  return (!problem.has(out_grad) || backward.is_supported()) && has_forward;
}

Tensor fused_attention(const AttentionCall& call, const Method& method) {
  const Device device = call.query.device();
  const DType dtype = call.query.dtype();
  const size_t rank = call.scores.size();
  const int64_t heads = rank > 3 || call.is_grouped ? call.scores[rank - 3] : 1;
  const int64_t batch = Shape(call.scores.begin(), call.scores.end() - 2).numel() / heads;
  // Both are dimensions of a grid. cuDNN builds such a graph, and fails only when its backward pass runs.
  if (std::max(batch, heads) > UINT16_MAX) return {};

  Tensors tensors;
  tensors[query] = readable(with_four_dimensions(call.query, call), batch, heads);
  for (const auto& [slot, given] : {std::pair{key, &call.key}, {value, &call.value}}) {
    const Tensor shared = with_four_dimensions(*given, call);
    tensors[slot] = readable(shared, batch, shared.size(1));
  }
  Visibility seen;
  if (method.bias == tile::Bias::for_each_score) {
    tensors[bias] = with_four_dimensions(additive_mask(call, dtype, lowest_bias), call).contiguous();
  } else {
    if (call.mask.defined()) tensors[bias] = with_four_dimensions(bias_of_keys(call), call).contiguous();
    seen = call.visibility;
    for (Tensor* lengths : {&seen.query_lengths, &seen.key_lengths}) {
      if (lengths->defined()) *lengths = with_four_dimensions(*lengths, call);
    }
  }

  const auto in_shape_of_call = [&](const Tensor& output) {
    Shape shape = call.scores;
    shape.back() = output.size(3);
    return rank == 4 ? output : output.reshape(shape);
  };
  if (is_plain_decoding(call)) {
    const Tensor output = attend_one_query(tensors[query], tensors[key], tensors[value], seen.key_lengths, call.scale);
    if (output.defined()) return in_shape_of_call(output);
  }

  const AttentionProblem problem = problem_of(call, method, tensors);
  if (!method.is_for_tiles && !cudnn_takes(problem, device)) return {};

  for (const Slot slot : {query_lengths, key_lengths}) tensors[slot] = allocate_slot(problem, slot, int32, device);
  for (const Slot slot : {seed, offset}) tensors[slot] = allocate_slot(problem, slot, int64, device);
  tensors[out] = allocate_slot(problem, out, dtype, device);
  tensors[statistics] = allocate_slot(problem, statistics, float32, device);
  if (problem.has(key_lengths)) fill_lengths(tensors, seen);
  if (problem.has(seed)) fill_seed(tensors);
  launch_pass(problem, AttentionPass::forward, tensors);
  const bool clears_by_itself = problem.has(bias) && method.is_for_tiles;
  if (const Tensor masked = clears_by_itself ? Tensor() : fully_masked_queries(tensors, seen); masked.defined())
    clear_masked_rows(tensors, masked);

  const Tensor output = autograd::record({.name = attention_op,
                                          .inputs = {tensors[query], tensors[key], tensors[value], tensors[bias]},
                                          .saved = TensorList(tensors.begin(), tensors.begin() + out_grad),
                                          .once_differentiable = true},
                                         tensors[out], [problem, is_padded = seen.has_lengths()](const auto& pass) {
                                           return fused_gradients(pass, problem, is_padded);
                                         });
  return in_shape_of_call(output);
}

Tensor attention_in_buckets(const AttentionCall& call) {
  if (!may_be_fused(call)) return {};
  const Method method = method_for(call);
  const bool may_pad = !method.is_for_tiles && !is_plain_decoding(call);
  const std::optional<AttentionCall> padded = may_pad ? padded_to_bucket(call) : std::nullopt;
  const Tensor output = padded ? fused_attention(*padded, method_for(*padded)) : Tensor();
  return output.defined() ? output.narrow(-2, 0, call.queries()) : fused_attention(call, method);
}

const FusedAttentionRoute::Registration route(fused_attention_route, Tier::preferred, attention_in_buckets);

}  // namespace
}  // namespace reel::detail
