#include <reel/reel.h>

#include "arguments/arguments.h"

#define REDUCTION(name, needs) OP(name, a.real({2, 3}, needs)), OP(name, a.real({2, 3}, needs), {a.dim(1), a.dim(0)})
#define BOTH(name, needs, ...) \
  OP(name, a.real({2, 3}, needs), __VA_ARGS__), METHOD(name##_, a.fixed({2, 3}, needs), __VA_ARGS__)

namespace reel::testing {
namespace {

float blob[6];

BadArgumentRows creation_rows() {
  return {
      OP(empty, {a.size(2), a.size(3)}),
      OP(zeros, {a.size(2), a.size(3)}),
      OP(ones, {a.size(2), a.size(3)}),
      OP(full, {a.size(2), a.size(3)}, a.number(1), {.dtype = int32}),
      OP(empty_like, a.real({2, 3, 2, 2}, ranked), {.memory_format = channels_last}),
      OP(zeros_like, a.real({3})),
      OP(ones_like, a.real({3}, floating), {.requires_grad = true}),
      OP(full_like, a.whole({3}), a.number(1)),
      METHOD(new_empty, a.real({3}), {a.size(2)}),
      METHOD(new_zeros, a.real({3}), {a.size(2)}),
      METHOD(new_ones, a.real({3}), {a.size(2)}),
      METHOD(new_full, a.real({3}), {a.size(2)}, a.number(1)),
      OP(tensor, {a.number(1), a.number(2)}, {.dtype = int32}),
      ROW("from_blob", from_blob(blob, {a.size(2), 3}, {.strides = Strides{a.count(3), 1}}).numel()),
      OP(arange, a.integer(0), a.integer(4), a.integer(1)),
      OP(arange, a.number(0), a.number(4), a.number(1)),
      OP(linspace, a.number(0), a.number(1), a.size(3), {.dtype = int64}),
      OP(logspace, a.number(0), a.number(1), a.size(3), {.base = a.number(2)}),
      OP(eye, a.size(2), a.size(3)),
      OP(meshgrid, {a.real({2}, few_dims), a.real({3}, few_dims)}, {.indexing = a.choice("xy")}),
      OP(clone, a.real({3})),
      METHOD(to, a.real({3}), float64),
      METHOD(to, a.real({3}), Device::cpu()),
      METHOD(to, a.real({2, 3, 2, 2}, ranked), channels_last),
      METHOD(to, full({2}, a.number(1), {.dtype = float64}), int32),
      METHOD(cpu, a.real({3})),
      ROW("cuda", gpu::is_available() ? a.real({3}).cuda() : tensor(a.number(1))),
      METHOD(type_as, a.real({3}, anywhere), a.whole({2}, anywhere)),
      METHOD(contiguous, a.real({2, 3, 2, 2}, ranked), channels_last),
      METHOD(copy_, a.fixed({2, 3}, fits | anywhere), a.real({3}, fits | few_dims | anywhere)),
      METHOD(fill_, a.whole({3}), a.number(1)),
      METHOD(zero_, a.fixed({3})),
      BUILT_ON("Tensor", "to_vector", a.real({3}).to_vector<float>()),
      ROW("item", a.real({1}, fits).item<int>()),
      METHOD(requires_grad_, a.fixed({3}, floating)),
      ROW("grad", a.real({3}).grad().defined()),
      METHOD(detach, a.real({3})),
      METHOD(detach_, a.real({3})),
  };
}

BadArgumentRows random_rows() {
  using distributions::Categorical;
  using distributions::Normal;
  return {
      OP(rand, {a.size(2), a.size(3)}),
      OP(randn, {a.size(2), a.size(3)}),
      OP(rand_like, a.real({3}, floating)),
      OP(randn_like, a.real({3}, floating)),
      OP(randint, a.integer(0), a.positive(5), {a.size(3)}),
      OP(randint_like, a.real({3}), a.integer(0), a.positive(5)),
      OP(randperm, a.size(4)),
      OP(bernoulli, a.fixed({3}, floating)),
      OP(normal, a.fixed({3}, fits | floating), a.fixed({3}, fits | floating)),
      OP(normal, a.number(0), a.number(1), {a.size(3)}),
      OP(multinomial, a.fixed({2, 3}, ranked | floating), a.size(2, 1)),
      OP(multinomial, a.fixed({2, 3}, ranked | floating), a.size(2, 1), {.replacement = true}),
      METHOD(uniform_, a.fixed({3}, floating), {.from = a.number(0), .to = a.number(1)}),
      METHOD(normal_, a.fixed({3}, floating), {.mean = a.number(0), .std = a.number(1)}),
      METHOD(bernoulli_, a.fixed({3}), {.p = a.probability(0.5)}),
      ROW("Normal::sample", Normal(a.real({3}, fits), a.real({3}, fits)).sample({a.size(2)})),
      BUILT_ON("new_full", "Normal::rsample", Normal(a.real({3}), a.number(1)).rsample({a.size(2)})),
      ROW("Normal::log_prob", Normal(a.real({3}, fits), 1).log_prob(a.real({3}, fits))),
      ROW("Normal::cdf", Normal(a.real({3}, fits), 1).cdf(a.real({3}, fits))),
      ROW("Normal::entropy", Normal(0, a.real({3})).entropy()),
      ROW("Normal::variance", Normal(0, a.real({3})).variance()),
      ROW("Categorical::sample", Categorical({.probs = a.real({2, 3}, has_dims | floating)}).sample({a.size(2)})),
      BUILT_ON("gather", "Categorical::log_prob",
               Categorical({.logits = a.real({2, 3}, has_dims)}).log_prob(a.whole({2}, fits | in_range | anywhere))),
      ROW("Categorical::entropy", Categorical({.logits = a.real({2, 3}, has_dims)}).entropy()),
      ROW("Categorical::probs", Categorical({.logits = a.real({2, 3}, has_dims)}).probs()),
      OP(kl_divergence, Normal(rand({3}), 1), Normal(rand({a.dim(3) == 3 ? 3 : 4}), 1)),
  };
}

BadArgumentRows view_rows() {
  return {
      METHOD(view, a.real({2, 3}, fits), {a.size(3, -1), a.size(2, -1)}),
      METHOD(view_as, a.real({2, 3}, fits | anywhere), a.real({6}, fits | anywhere)),
      OP(reshape, a.real({2, 3}, fits), {a.size(3, -1), a.size(2, -1)}),
      METHOD(reshape_as, a.real({2, 3}, fits | anywhere), a.real({6}, fits | anywhere)),
      OP(flatten, a.real({2, 3, 2}), a.dim(0), a.dim(1)),
      OP(unflatten, a.real({2, 6}, has_dims), a.dim(1), {a.size(2, -1), a.size(3, -1)}),
      OP(squeeze, a.real({2, 1})),
      OP(squeeze, a.real({2, 1}), a.dim(1)),
      OP(unsqueeze, a.real({2, 3}), a.dim(1)),
      OP(permute, a.real({2, 3}, ranked), {a.dim(1), a.dim(0)}),
      OP(transpose, a.real({2, 3}), a.dim(1), a.dim(0)),
      OP(t, a.real({2, 3}, few_dims)),
      METHOD(mT, a.real({2, 3})),
      OP(movedim, a.real({2, 3}), a.dim(1), a.dim(0)),
      METHOD(expand, a.real({1, 3}, fits | few_dims), {a.size(2, -1), a.size(3, -1)}),
      METHOD(expand_as, a.real({1, 3}, fits | few_dims | anywhere), a.real({2, 3}, fits | anywhere)),
      OP(broadcast_to, a.real({1, 3}, fits | few_dims), {a.size(2, -1), a.size(3, -1)}),
      OP(broadcast_tensors, {a.real({1, 3}, fits | anywhere), a.real({2, 3}, fits | anywhere)}),
      OP(narrow, a.real({2, 3}, has_dims), a.dim(1), a.dim(1), a.size(2)),
      OP(narrow, a.real({2, 3}, has_dims | anywhere), 1, a.index({}), 2),
      OP(select, a.real({2, 3}, has_dims), a.dim(1), a.dim(1)),
      OP(slice, a.real({2, 3}, has_dims), a.dim(0), a.integer(1), a.integer(2), {.step = a.positive(1)}),
      OP(diagonal, a.real({2, 3}, has_dims), {.offset = a.integer(1), .dim1 = a.dim(0), .dim2 = a.dim(1)}),
      METHOD(unfold, a.real({4, 3}), a.dim(0), a.size(2), a.positive(1)),
      OP(chunk, a.real({4, 3}, has_dims), a.positive(2), a.dim(0)),
      OP(split, a.real({4, 3}, has_dims), a.positive(2), a.dim(0)),
      OP(split, a.real({2, 3}, has_dims | fits), {a.size(1), a.size(2)}, a.dim(1)),
      OP(unbind, a.real({2, 3}, has_dims), a.dim(1)),
      OP(cat, {a.real({2, 3}, ranked | fits), a.real({1, 3}, ranked | fits)}, a.dim(0)),
      OP(stack, {a.real({2, 3}, ranked | fits), a.real({2, 3}, ranked | fits)}, a.dim(0)),
      OP(tile, a.real({2, 3}), {a.size(2), a.size(2)}),
      METHOD(repeat, a.real({2, 3}, few_dims), {a.size(2), a.size(2)}),
      OP(repeat_interleave, a.real({2, 3}), a.size(2), {.dim = a.dim(1)}),
      OP(repeat_interleave, a.real({2, 3}), a.whole({3}, fits | few_dims | integral | anywhere), {.dim = 1}),
      OP(repeat_interleave, a.real({2, 3}), a.whole({3}, anywhere), {.dim = 1, .output_size = a.size(3)}),
      OP(flip, a.real({2, 3}), {a.dim(0), a.dim(1)}),
      OP(roll, a.real({2, 3}), a.integer(1), {.dims = a.dim(1)}),
      OP(roll, a.real({2, 3}), a.integer(1)),
      BOTH(tril, has_dims, {.diagonal = a.integer(1)}),
      BOTH(triu, has_dims, {.diagonal = a.integer(1)}),
      OP(diag, a.real({3}, ranked), {.diagonal = a.size(1, -1000)}),
      OP(diag, a.real({2, 3}, ranked), {.diagonal = a.integer(1)}),
      OP(diag_embed, a.real({2, 3}, has_dims), {.offset = a.size(1, -1000), .dim1 = a.dim(1), .dim2 = a.dim(2)}),
      OP(trace, a.real({2, 3}, ranked)),
  };
}

BadArgumentRows index_rows() {
  return {
      METHOD(index, a.real({2, 3}, has_dims), {a.dim(1), Slice{a.integer(0), a.integer(2), a.positive(1)}}),
      METHOD(index, a.real({2, 3}, has_dims | anywhere), {a.index({2}, fits), a.index({2}, fits)}),
      METHOD(index, a.real({2, 3}, has_dims | fits | anywhere), {a.mask({2, 3}, fits | anywhere)}),
      BOTH(index_put, has_dims, {a.index({2})}, a.real({2, 3}, fits | few_dims), {.accumulate = true}),
      BOTH(index_put, has_dims | anywhere, {a.mask({2, 3}, fits | anywhere)}, a.number(1)),
      OP(gather, a.real({2, 3}, few_dims | anywhere), a.dim(0), a.index({2, 3}, ranked | fits)),
      BOTH(scatter, few_dims, a.dim(0), a.index({2, 3}, ranked | fits), a.real({2, 3}, ranked)),
      OP(scatter, a.fixed({2, 3}, anywhere), 0, a.index({2, 3}), a.number(1), {.reduce = a.choice("add")}),
      BOTH(scatter_add, few_dims, a.dim(0), a.index({2, 3}, ranked | fits), a.real({2, 3}, ranked)),
      OP(index_select, a.real({2, 3}, anywhere), a.dim(0), a.index({2}, few_dims)),
      BOTH(index_add, fits, a.dim(0), a.index({2}, few_dims | fits), a.real({2, 3}, ranked | fits),
           {.alpha = a.number(2)}),
      BOTH(index_copy, fits, a.dim(0), a.index({1}, few_dims | fits), a.real({1, 3}, ranked | fits)),
      BOTH(index_fill, anywhere, a.dim(0), a.index({2}, few_dims), a.number(1)),
      OP(take_along_dim, a.real({2, 3}, ranked | anywhere), a.whole({2, 3}, ranked | fits | integral | anywhere),
         {.dim = a.dim(0)}),
      OP(masked_select, a.real({2, 3}, fits | anywhere), a.mask({3}, fits | anywhere)),
      OP(nonzero, a.real({2, 3})),
      OP(one_hot, a.index({3}), {.num_classes = a.size(2, -1)}),
      OP(one_hot, a.whole({3}, integral)),
      OP(bincount, a.whole({3}, ranked | integral),
         {.weights = a.fixed({3}, ranked | fits | optional), .minlength = a.size(2)}),
  };
}

BadArgumentRows reduction_rows() {
  return {
      REDUCTION(sum, 0),
      REDUCTION(prod, 0),
      REDUCTION(mean, floating),
      REDUCTION(amax, 0),
      REDUCTION(amin, 0),
      OP(argmax, a.real({2, 3})),
      OP(argmin, a.real({2, 3})),
      OP(argmax, a.real({2, 3}), a.dim(1)),
      OP(argmin, a.real({2, 3}), a.dim(1)),
      REDUCTION(all, 0),
      REDUCTION(any, 0),
      REDUCTION(count_nonzero, 0),
      REDUCTION(logsumexp, 0),
      REDUCTION(var, floating),
      REDUCTION(var_mean, floating),
      OP(std, a.real({2, 3}, floating), a.dim(1), {.correction = a.number(1)}),
      OP(sum, a.whole({2, 3})),
      OP(prod, a.whole({2, 3})),
      OP(max, a.real({2, 3})),
      OP(min, a.real({2, 3})),
      OP(max, a.real({2, 3}), a.dim(1)),
      OP(min, a.real({2, 3}), a.dim(1)),
      OP(vector_norm, a.real({2, 3}, floating), a.dim(1), {.ord = a.number(3)}),
      OP(normalize, a.real({2, 3}, floating), {.p = a.number(2), .dim = a.dim(1), .eps = a.number(1e-9)}),
      OP(cosine_similarity, a.real({2, 3}, fits), a.real({2, 3}, fits), {.dim = a.dim(1), .eps = a.number(1e-9)}),
      OP(cumsum, a.real({2, 3}), a.dim(1)),
      OP(cumprod, a.real({2, 3}), a.dim(1)),
      OP(cumsum, a.whole({3}), 0),
      OP(cumprod, a.whole({3}), 0),
      OP(sort, a.real({2, 3}), {.dim = a.dim(1)}),
      OP(argsort, a.real({2, 3}), {.dim = a.dim(1)}),
      OP(topk, a.real({2, 3}), a.size(2), {.dim = a.dim(1)}),
      OP(kthvalue, a.real({2, 3}), a.size(2, 1), {.dim = a.dim(1)}),
      OP(median, a.real({2, 3})),
      OP(median, a.real({2, 3}), a.dim(1)),
      OP(unique, a.fixed({2, 3})),
      BUILT_ON("index_select", "unique_all", unique_all(a.fixed({2, 3}), {.dim = a.dim(1)})),
      OP(searchsorted, a.fixed({2, 3}, ranked), a.fixed({2, 2}, ranked), {.side = a.choice("left")}),
      BUILT_ON("new_full", "searchsorted",
               searchsorted(a.fixed({3}, has_dims), a.number(1), {.sorter = a.index({3}, ranked | fits | optional)})),
  };
}

BadArgumentRows product_rows() {
  return {
      OP(matmul, a.real({2, 2, 3}, has_dims | fits), a.real({3, 4}, has_dims)),
      OP(matmul, a.whole({2, 3}, has_dims | fits), a.whole({3}, has_dims | fits)),
      OP(mm, a.real({2, 3}, ranked | fits), a.real({3, 4}, ranked)),
      OP(bmm, a.real({2, 2, 3}, ranked | fits), a.real({2, 3, 4}, ranked)),
      OP(mv, a.real({2, 3}, ranked | fits), a.real({3}, ranked | fits)),
      OP(dot, a.real({3}, ranked | fits), a.real({3}, ranked | fits)),
      OP(outer, a.real({2}, ranked), a.real({3}, ranked)),
      OP(addmm, a.real({4}, fits | few_dims), a.real({2, 3}, ranked | fits), a.real({3, 4}, ranked | fits),
         {.beta = a.number(1), .alpha = a.number(1)}),
      OP(baddbmm, a.real({4}, fits | few_dims), a.real({2, 2, 3}, ranked | fits), a.real({2, 3, 4}, ranked | fits)),
      OP(linear, a.real({2, 3}, has_dims | fits), a.real({4, 3}, ranked | fits),
         a.real({4}, fits | few_dims | optional)),
      OP(einsum, a.choice("ij,kj->ik"), {a.real({2, 3}, ranked | fits), a.real({4, 3}, ranked | fits)}),
      OP(einsum, "...ii->...", {a.real({2, 3, 3}, has_dims | fits)}),
  };
}

}  // namespace

BadArgumentRows tensor_rows() {
  BadArgumentRows all;
  for (const auto rows : {creation_rows, random_rows, view_rows, index_rows, reduction_rows, product_rows}) {
    for (const BadArgumentRow& row : rows()) all.push_back(row);
  }
  return all;
}

}  // namespace reel::testing
