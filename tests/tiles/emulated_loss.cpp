// The product that stores cross-entropy's gradient, on the emulator, against float64.
#include <reel/reel.h>

#include "products.h"
#include "reel/ops/loss/cuda/product_loss.kernel.h"

using namespace reel;
using namespace reel::testing;
using detail::BFloat16;
using detail::StorePorts;

namespace {

struct PlainStore {
  static constexpr int sums = 0;
  struct Columns {};
  struct Sides {};
  using Totals = float[1][8];

  static void prepare(Columns& /*columns*/, const StorePorts& /*ports*/, int /*column*/) {}
  static void prefetch(const StorePorts& /*ports*/, int64_t /*row*/, int /*column*/) {}
  static void load(Sides& /*sides*/, const StorePorts& /*ports*/, int64_t /*row*/, int /*column*/) {}
  static void store(const tile::Chunk& results, const Columns& /*columns*/, const Sides& /*sides*/, Totals& /*totals*/,
                    const StorePorts& ports, int64_t row, int column) {
    std::memcpy(static_cast<void*>(static_cast<BFloat16*>(ports.at[0].address) + row * ports.at[0].row_stride + column),
                &results, sizeof(results));
  }
};

/// Class 3 has the bias `outlier`. Every fifth row does not count.
void check_loss(int rows, int classes, float outlier) {
  using Kernel = Setup<BFloat16, tile::loss_shape, false, false>;
  constexpr int depth = 72;
  constexpr tile::TileShape shape = Kernel::shape;
  const int padded = (classes + 7) / 8 * 8;
  tile::Problem problem{.rows = rows, .columns = padded, .depth = depth};
  const Factors term{{problem.across, 1, rows, depth}, classes};
  std::vector<BFloat16> a;
  std::vector<BFloat16> b;
  std::vector<BFloat16> bias;
  std::vector<int64_t> labels;
  for (int i = 0; i < rows * depth; ++i) a.emplace_back(term.a.of_tap(i / depth, 0, i % depth));
  for (int i = 0; i < classes * depth; ++i) b.emplace_back(term.b_at(i / depth, 0, i % depth));
  for (int column = 0; column < padded; ++column) bias.emplace_back(column == 3 ? outlier : bias_at(column));
  for (int row = 0; row < rows; ++row) labels.push_back(row % 5 == 4 ? -1 : (row * 37 + classes - 1) % classes);

  const int parts = (padded - 1) / shape.columns + 1;
  std::vector<BFloat16> out(static_cast<size_t>(rows) * padded, BFloat16(NAN));
  std::vector<float> losses(rows, NAN);
  std::vector<float> factors(rows, NAN);
  std::vector<float> workspace(tile::LossScratch::bytes(rows, parts) / sizeof(float), NAN);
  const tile::LossRows all{out.data(),    a.data(),       b.data(),         bias.data(), labels.data(),
                           losses.data(), factors.data(), workspace.data(), padded,      depth,
                           depth,         rows,           classes,          depth,       parts};
  problem.bias = bias.data();
  problem.ports.sums = workspace.data();
  problem.ports.at[0] = {out.data(), padded, {}};
  const EmulatedMap maps[] = {term.a.map(shape.a_box_lines(), false), term.b_map(shape.b_box_lines(false), false)};
  const int blocks = (rows - 1) / tile::LossRows::per_block + 1;
  const int32_t* const needs_repeat = tile::LossScratch(workspace.data(), rows).needs_repeat();

  Emulator::element_bytes = 2;
  Emulator::launch(blocks, 0, [&] { tile::RowOfLoss<Emulator>(all).choose_shift(); });
  for (const int32_t* is_wanted : {static_cast<const int32_t*>(nullptr), needs_repeat}) {
    problem.is_wanted = is_wanted;
    Emulator::launch(
        2, shape.shared_bytes(false),
        [&] { tile::Block<Emulator, Kernel, PlainStore, tile::Exponentials>(problem).run(maps); }, 2);
    CHECK_FALSE(Emulator::has_failed());
    if (is_wanted == nullptr || *is_wanted != 0)
      Emulator::launch(blocks, 0, [&] { tile::RowOfLoss<Emulator>(all).finish(); });
  }
  CHECK_EQ(*needs_repeat, outlier > 100 ? 1 : 0);

  std::vector<double> exact;
  std::vector<double> gradient;
  for (int i = 0; i < rows * classes; ++i) {
    exact.push_back(term.result_at(problem, i / classes, i % classes) + float{bias[i % classes]});
    gradient.push_back(float{out[i / classes * padded + i % classes]} * factors[i / classes]);
  }
  const Tensor logits = tensor(exact, {.dtype = float64}).view({rows, -1}).requires_grad_();
  const Tensor want = cross_entropy(logits, tensor(labels), {.ignore_index = -1, .reduction = "none"});
  const Tensor wanted_gradient = autograd::grad({want.sum()}, {logits})[0].flatten();
  CHECK(((tensor(losses) - want).abs() <= want * 1e-5 + 1e-12).all().item<bool>());
  CHECK(((tensor(gradient) - wanted_gradient).abs() <= wanted_gradient.abs() * 0x1.1p-8 + 1e-12).all().item<bool>());
}

}  // namespace

TEST_CASE("an emulated product stores cross-entropy's gradient, and repeats if a loss is huge") {
  const DefaultDevice cpu(Device::cpu());
  for (const float outlier : {0.0F, 160.0F}) {
    CAPTURE(outlier);
    check_loss(outlier > 0 ? 70 : 270, 357, outlier);
  }
}
