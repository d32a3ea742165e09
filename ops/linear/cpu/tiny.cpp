// Batches of tiny products, such as rotations of points.
#include "reel/ops/linear/cpu/tiny.h"

#include "reel/backend/cpu/parallel.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/linear/cpu/stores.h"

namespace reel::detail::cpu {

using enum MatrixProduct::Slot;

bool is_batch_of_tiny(const Node& product) {
  constexpr int64_t fewest_products = 16;
  constexpr int64_t most_terms = 216;
  const std::vector<Use> operands = product.uses();
  const ProductShape shape(operands);
  return shape.batch >= fewest_products && is_plain_product(product) && !operands[bias].defined() &&
         operands[b].dtype() == operands[out].dtype() && (shape.m == 1 || shape.out.leading == shape.n) &&
         std::max({extent_of(shape.a, shape.m, shape.k), extent_of(shape.b, shape.k, shape.n), shape.m * shape.n}) <=
             tiny_extent &&
         shape.m * shape.n * shape.k <= most_terms;
}

namespace {

PlanPtr build(const Node& node) {
  return make_plan("cpu", 0, [shape = ProductShape(node.uses()), dtype = node.operands[out].dtype()](const Run& run) {
    parallel_for(shape.batch, shape.m * shape.n + shape.k * (shape.m + shape.n), [&](int64_t begin, int64_t end) {
      REEL_FOR_THIS_CPU(multiply_in_lanes)(shape, dtype, run, begin, end);
    });
  });
}

const Register<MatrixProduct> kernel({.name = "lanes",
                                      .platform = Platform::cpu,
                                      .is_untimed = true,
                                      .accepts = is_batch_of_tiny,
                                      .accepts_stores = only_redirects,
                                      .build = build});

}  // namespace
}  // namespace reel::detail::cpu
