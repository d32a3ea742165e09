#include "reel/ops/linear/linear.h"
#include "support/op_table.h"

using namespace reel;
using namespace reel::testing;

OP_TABLE("linear") {
  const RowOptions cublas{.route = "cublas"};
  const RowOptions large{.route = "cublas", .large = true};
  const auto product = [](In x) { return matmul(x[0], x[1]); };
  const auto layer = [](In x) { return linear(x[0], x[1], x[2]); };
  return {
      {"matmul", product, {real({3, 4}), real({4, 2})}, cublas},
      {"matmul, rows of a batch", product, {real({2, 3, 4}), real({4, 2})}, cublas},
      {"matmul, shared left factor", product, {real({5, 4}), real({2, 4, 1})}, cublas},
      {"matmul, both broadcast", product, {real({2, 1, 2, 3}), real({3, 3, 2})}, cublas},
      {"matmul, vector and batch", product, {real({3}), real({2, 3, 4})}, cublas},
      {"matmul, batch and vector", product, {real({2, 4, 3}), real({3})}, cublas},
      {"mm, transposed", [](In x) { return mm(x[0].t(), x[1].t()); }, {real({4, 3}), real({2, 4})}, cublas},
      {"bmm, transposed", [](In x) { return bmm(x[0].mT(), x[1].mT()); }, {real({2, 4, 3}), real({2, 2, 4})}, cublas},
      {"mv", [](In x) { return mv(x[0], x[1]); }, {real({3, 4}), real({4})}, cublas},
      {"dot", [](In x) { return dot(x[0], x[1]); }, {real({5}), real({5})}, cublas},
      {"outer", [](In x) { return outer(x[0], x[1]); }, {real({3}), real({4})}},
      {"addmm", [](In x) { return addmm(x[0], x[1], x[2]); }, {real({2}), real({3, 4}), real({4, 2})}, cublas},
      {"baddbmm",
       [](In x) { return baddbmm(x[0], x[1], x[2], {.beta = 0.5, .alpha = -2}); },
       {real({3, 1}), real({2, 3, 4}), real({2, 4, 2})},
       cublas},
      {"baddbmm, bias", [](In x) { return baddbmm(x[0], x[1], x[2]); }, {real({2}), real({2, 3, 4}), real({2, 4, 2})}},
      {"linear", layer, {real({2, 3, 4}), real({5, 4}), real({5})}, cublas},
      {"linear, one row", layer, {real({4}), real({5, 4}), real({5})}, cublas},
      {"linear, one output", layer, {real({3, 4}), real({1, 4}), real({1})}, cublas},
      {"linear, frozen weight", layer, {real({3, 4}), fixed({5, 4}), real({5})}, cublas},
      {"linear, transposed weight",
       [](In x) { return linear(x[0], x[1].t(), x[2]); },
       {real({3, 4}), real({4, 5}), real({5})},
       cublas},
      {"einsum",
       [](In x) { return einsum("...ij,kjj,kl->l...i", x); },
       {real({2, 2, 3}), real({2, 3, 3}), real({2, 4})},
       cublas},
      {"linear, tensor cores", layer, {real({4, 64, 128}), real({192, 128}), real({192})}, large},
      {"linear, many rows", layer, {real({2500, 24}), real({40, 24}), real({40})}, large},
      {"linear, many unaligned rows", layer, {real({2500, 23}), real({37, 23}), real({37})}, large},
      {"bmm, tensor cores", product, {real({3, 64, 96}), real({3, 96, 128})}, large},
  };
}
