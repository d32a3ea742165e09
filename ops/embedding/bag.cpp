#include "reel/ops/composite.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/elementwise/require.h"
#include "reel/ops/embedding/embedding.h"
#include "reel/ops/embedding/lookup.h"
#include "reel/ops/index/index.h"
#include "reel/ops/index/selection.h"
#include "reel/ops/sort/sort.h"

namespace reel {
namespace {

using namespace detail;

constexpr const char* op = "embedding_bag";

struct Bags {
  int64_t count;
  Tensor of_ids;  ///< the bag of each id, or `count` if it is in none
};

Bags bags_of(const Tensor& ids, const EmbeddingBagOptions& options) {
  const Tensor places = arange(ids.numel(), {.device = ids.device()});
  if (ids.dim() == 2) {
    if (options.offsets.defined()) fail(op, "the rows of input {} are the bags, so it takes no offsets", ids.shape());
    return {ids.size(0), floor_divide(places, ids.size(1))};
  }
  const Tensor offsets = positions_for(op, "offsets", options.offsets, ids);
  check_rank(op, "offsets", offsets, 1);
  const int64_t count = offsets.numel() - (options.include_last_offset ? 1 : 0);
  if (count < 0) fail(op, "with include_last_offset, offsets must not be empty");
  if (offsets.numel() == 0) return {0, zeros_like(places)};
  require((offsets[0] == 0) & (offsets[-1] <= ids.numel()) & (offsets.slice(0, 0, -1) <= offsets.slice(0, 1)).all(),
          "embedding_bag: offsets must start at 0, never fall, and stay within input");
  return {count, (searchsorted(offsets, places, {.right = true}) - 1).clamp_min(0)};
}

}  // namespace

Tensor embedding_bag(const Tensor& input, const Tensor& weight, const EmbeddingBagOptions& options) {
  return composite(op, {{"weight", weight}}, [&] {
    const int mode = choose(op, "mode", options.mode, {"sum", "mean", "max"});
    check_floating(op, "weight", weight);
    check_rank(op, "input", input, 1, 2);
    const Tensor ids = positions_for(op, "input", input, weight);
    Tensor rows =
        widened(look_up_rows(op, ids.flatten(), weight,
                             {options.padding_idx, options.max_norm, options.norm_type, options.scale_grad_by_freq}));
    if (options.per_sample_weights.defined()) {
      if (mode != 0) fail(op, "per_sample_weights needs mode \"sum\", not \"{}\"", options.mode);
      check_shape_is(op, "per_sample_weights", options.per_sample_weights, input.shape());
      rows = rows * options.per_sample_weights.flatten().unsqueeze(1).to(rows.dtype());
    }
    auto [count, bags] = bags_of(ids, options);
    if (options.padding_idx) {
      bags = where(ids.flatten() == (*options.padding_idx + weight.size(0)) % weight.size(0), count, bags);
    }
    Tensor totals = rows.new_zeros({count + 1, weight.size(1)});
    totals = mode == 2 ? index_reduce(totals, 0, bags, rows, "amax", {.include_self = false})
                       : totals.index_add_(0, bags, rows);
    if (mode == 1)
      totals = totals / bags.new_zeros({count + 1}).index_add_(0, bags, ones_like(bags)).clamp_min(1).unsqueeze(1);
    return totals.narrow(0, 0, count).to(weight.dtype());
  });
}

}  // namespace reel
