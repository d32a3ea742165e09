#include <algorithm>
#include <numeric>

#include "reel/backend/cuda/tile/plan.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/linear/product_sum.h"
#include "reel/tensor/layout.h"
#include "reel/tensor/settings.h"

// Products on Hopper: one with any store, a sum of several, and a small weight's gradient. For others cuBLASLt is as
// fast, and needs no compiling.
namespace reel::detail {
namespace {

using enum MatrixProduct::Slot;

/// Below this many results a store saves only its launch.
constexpr int64_t least_results = 1 << 18;

/// Of a product with alpha 1 and beta 0.
std::optional<tile::Factors> factors_of(Uses operands) {
  const DType dtype = operands[a].dtype();
  if (!tile::is_supported() || !(is_half(dtype) || (dtype == float32 && gpu::is_tf32_allowed())) ||
      operands[out].dtype() != dtype || operands[row_sums].defined())
    return {};
  const ProductShape shape(operands);
  const int64_t unit = tile::chunk_bytes / element_size(dtype);
  const auto is_aligned = [&](size_t slot, int64_t leading) {
    return !operands[slot].defined() || (operands[slot].alignment() == 16 && leading % unit == 0);
  };
  if (shape.batch != 1 || shape.a.transposed || shape.m * shape.n < least_results || shape.m < 64 ||
      std::max({shape.m, shape.n, shape.k}) > 1 << 30 || !is_aligned(a, shape.a.leading) || !is_aligned(b, 0) ||
      !is_aligned(bias, 0))
    return {};
  const bool has_column_lines = !shape.b.transposed;
  const int64_t leading = shape.b.leading;
  return tile::Factors{
      .dtype = dtype,
      .problem = {.rows = static_cast<int32_t>(shape.m),
                  .columns = static_cast<int32_t>(shape.n),
                  .depth = static_cast<int32_t>(shape.k)},
      .a_operand = a,
      .a = tile::Lines{shape.m, shape.a.leading, shape.k},
      .b_operand = b,
      .b = has_column_lines ? tile::Lines{shape.k, leading, shape.n} : tile::Lines{shape.n, leading, shape.k},
      .is_b_transposed = has_column_lines};
}

std::optional<tile::Factors> factors_of_sum(const Node& node) {
  const size_t terms = node.core_as<ProductSum>().terms;
  if (terms > tile::most_terms) return {};
  // The kernel skips the zeros of the short terms that come first.
  std::vector<size_t> by_depth(terms);
  std::iota(by_depth.begin(), by_depth.end(), 0);
  std::ranges::stable_sort(by_depth, {},
                           [&](size_t term) { return node.operands[ProductSum::slot_of_a(term)].shape().back(); });
  std::optional<tile::Factors> all;
  for (const size_t term : by_depth) {
    std::optional<tile::Factors> own = factors_of(ProductSum::product_of(node.operands, term));
    if (!own || tile::needs_repacking(*own) || (all && own->is_b_transposed != all->is_b_transposed)) return {};
    own->a_operand = ProductSum::slot_of_a(term);
    own->b_operand = own->a_operand + 1;
    if (all) {
      all->problem.later_depths[all->later_terms.size()] = own->problem.depth;
      all->later_terms.push_back({own->a_operand, std::get<tile::Lines>(own->a), own->b_operand, own->b});
    } else {
      all = own;
    }
  }
  return all;
}

std::optional<tile::Job> job_for(const Node& node) {
  const bool is_sum = node.is<ProductSum>();
  if (!is_sum && !node.core_as<MatrixProduct>().is_plain()) return {};
  const std::optional<tile::Factors> factors = is_sum ? factors_of_sum(node) : factors_of(node.operands);
  std::optional<cuda::Epilogue> epilogue =
      factors ? tile::epilogue_of(node, out, node.operands[out].shape().size() - 1) : std::nullopt;
  if (!epilogue) return {};
  const size_t bias_operand = is_sum ? size_t{ProductSum::bias} : size_t{bias};
  return tile::Job{*factors, node.operands[bias_operand].defined() ? std::optional(bias_operand) : std::nullopt,
                   std::move(*epilogue)};
}

PlanPtr build(const Node& node) {
  const std::optional<tile::Job> job = job_for(node);
  return job ? tile::prepare(*job, node) : nullptr;
}

const Register<MatrixProduct> kernel(
    {.name = "tiles",
     .platform = Platform::cuda,
     .sums_in_stores = true,
     .reverses = true,
     .accepts = [](const Node& node) { return !node.stores.empty() && !node.stores[0].region.is_copy(); },
     .accepts_stores = [](const Node& node) { return job_for(node).has_value(); },
     .build = build});
const Register<ProductSum> sum_kernel({.name = "tiles",
                                       .platform = Platform::cuda,
                                       .sums_in_stores = true,
                                       .reverses = true,
                                       .accepts = [](const Node& node) { return job_for(node).has_value(); },
                                       .accepts_stores = [](const Node& /*node*/) { return true; },
                                       .build = build});

/// A weight's gradient with so few results that the GPU is filled only by splitting the depth. The kernel's rows are
/// the result's columns.
std::optional<tile::Factors> split_factors_for(const Node& node) {
  constexpr int64_t least_depth = 2048;
  constexpr int64_t most_results = 1 << 17;
  const Uses operands = node.operands;
  if (!tile::is_supported() || !is_half(operands[a].dtype()) || !is_plain_product(node) || operands[bias].defined())
    return {};
  const ProductShape shape(operands);
  const auto has_lines = [&](size_t slot, const MatrixWalk& walk) {
    return operands[slot].alignment() == 16 && walk.leading % 8 == 0;
  };
  if (shape.batch != 1 || !shape.a.transposed || shape.b.transposed || !has_lines(a, shape.a) ||
      !has_lines(b, shape.b) || shape.out.leading != shape.n || shape.k < least_depth || shape.k > 1 << 30 ||
      shape.m * shape.n > most_results)
    return {};
  const tile::Factors factors{.dtype = operands[a].dtype(),
                              .problem = {.rows = static_cast<int32_t>(shape.n),
                                          .columns = static_cast<int32_t>(shape.m),
                                          .depth = static_cast<int32_t>(shape.k)},
                              .a_operand = b,
                              .a = tile::Lines{shape.k, shape.b.leading, shape.n},
                              .b_operand = a,
                              .b = {shape.k, shape.a.leading, shape.m},
                              .is_b_transposed = true};
  return tile::can_split(factors, node, out) ? std::optional(factors) : std::nullopt;
}

const Register<MatrixProduct> split_kernel(
    {.name = "split tiles",
     .platform = Platform::cuda,
     .reverses = true,
     .accepts = [](const Node& node) { return split_factors_for(node).has_value(); },
     .accepts_stores = [](const Node& /*node*/) { return true; },
     .build = [](const Node& node) -> PlanPtr { return tile::prepare_split(*split_factors_for(node), node, out); }});

}  // namespace
}  // namespace reel::detail
