// A product with many rows, in tiles of the result that stay in the cache. A tile goes through its store at once, so a
// result that only the store reads never reaches memory.
#include <algorithm>
#include <optional>

#include "reel/backend/cpu/parallel.h"
#include "reel/backend/cpu/scratch.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/linear/cpu/float_product.h"
#include "reel/ops/linear/cpu/stores.h"
#include "reel/tensor/layout.h"
#include "reel/tensor/settings.h"

namespace reel::detail {
namespace {

/// How one dimension of the result is cut.
struct Cut {
  /// Into about so many parts.
  void divide(int64_t parts) {
    step = std::min(round_up(ceil_div(size, parts), granule), size);
    count = ceil_div(size, step);
  }
  [[nodiscard]] bool is_finest() const { return step <= granule; }
  void refine() { divide(ceil_div(size, round_up(step, granule) - granule)); }

  int64_t size;
  int64_t granule;  ///< a whole number of the kernel's tiles of registers
  int64_t step = 0;
  int64_t count = 0;
};

class TiledProduct : FloatProduct {
 public:
  TiledProduct(const Node& node, bool runs_store)
      : FloatProduct(node, runs_store ? node.operands : node.uses()),
        is_staged_(runs_store && !node.stores[0].keeps_result) {
    choose_tiles();
    if (runs_store) store_.emplace(node, down_.step, across_.step);
  }

  void operator()(const Run& run) const {
    cpu::parallel_for(tiles(), tile_cost(), [&](int64_t begin, int64_t end) {
      const cpu::Scratch<float> staged(is_staged_ ? down_.step * across_.step : 0, false);
      for (int64_t number = begin; number < end; ++number) {
        const int64_t row = number / across_.count % down_.count * down_.step;
        const int64_t column = number % across_.count * across_.step;
        const cpu::Rectangle tile{row, column, std::min(down_.step, shape.m - row),
                                  std::min(across_.step, shape.n - column)};
        const cpu::DirectProduct product =
            part(run, number / (down_.count * across_.count), tile, is_staged_ ? staged.data() : nullptr);
        REEL_FOR_THIS_CPU(cpu::multiply_in_panels)(product, shape.b.transposed);
        if (store_) store_->run(run, tile, product.c);
      }
    });
  }

 private:
  [[nodiscard]] int64_t tiles() const { return shape.batch * down_.count * across_.count; }
  [[nodiscard]] int64_t tile_cost() const { return down_.step * across_.step * (shape.k + 8) / 16; }

  /// Each tile packs its own parts of the factors, so tiles are as large as the cache and an even load on the threads
  /// allow.
  void choose_tiles() {
    // With narrow vectors, a deep tile's arithmetic is slow enough for the third-level cache.
    const bool is_slow = cpu::chosen_isa() != cpu::Isa::avx512 && shape.k >= 512;
    if (is_slow) across_.granule = 16;
    const int64_t tallest = is_staged_ ? 1024 : 2048;  // A staged tile should fit the scratch memory that is kept.
    down_.divide(ceil_div(shape.m, is_slow ? tallest : 384));
    across_.divide(ceil_div(shape.n, is_slow ? 1024 : 512));
    const int64_t threads = get_num_threads();
    const int64_t most_uneven = std::max<int64_t>(4 * threads, 32);
    while (tiles() % threads != 0 && tiles() < most_uneven && tile_cost() >= 2 * cpu::min_work_per_thread) {
      Cut& longer = across_.is_finest() || (down_.step > across_.step && !down_.is_finest()) ? down_ : across_;
      if (longer.is_finest()) return;
      longer.refine();
    }
  }

  Cut down_{shape.m, 12};
  Cut across_{shape.n, 64};
  std::optional<cpu::TileStore> store_;
  bool is_staged_;
};

/// OpenBLAS is quicker for a few columns, and knows the processors for which reel has only 128-bit vectors.
bool accepts(const Node& node) {
  const Use& b = node.operands[MatrixProduct::b];
  return FloatProduct::takes(node) && !has_few_rows(node) && !is_deep(node) &&
         (is_half(b.dtype()) || (b.shape().back() >= 8 && cpu::chosen_isa() != cpu::Isa::baseline));
}

bool accepts_stores(const Node& node) { return only_redirects(node) || cpu::TileStore::takes(node); }

PlanPtr build(const Node& node) {
  return make_plan("cpu", 0, TiledProduct(node, !node.stores.empty() && !only_redirects(node)));
}

const Register<MatrixProduct> kernel({.name = "panels",
                                      .platform = Platform::cpu,
                                      .is_untimed = true,
                                      .accepts = accepts,
                                      .accepts_stores = accepts_stores,
                                      .build = build});

}  // namespace
}  // namespace reel::detail
