#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "reel/compiler/expr/copy.h"
#include "reel/compiler/expr/formula.h"
#include "reel/ops/creation/creation.h"
#include "reel/tensor/half.kernel.h"
#include "support/launch_checks.h"
#include "support/testing.h"

using namespace reel;
using namespace reel::detail;

namespace {

/// A tensor with seeded values, and those values in row-major order.
struct Sample {
  Tensor tensor;
  std::vector<double> values;
};

/// The dimensions lie in memory in `order`, outermost first.
Sample draw_sample(const Shape& shape, const Dims& order, DType dtype, int64_t offset, std::mt19937& random) {
  std::vector<double> values(shape.numel());
  for (double& value : values) value = static_cast<double>(random() % 257) / 64 - 2;
  Layout layout{shape, Strides(shape.size(), 0), offset, dtype};
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0; stride *= shape[order[i]]) layout.strides[order[i]] = stride;
  const Tensor tensor = alias(allocate({stride + offset}, dtype, default_device()), layout);
  copy_into(tensor, from_host(values.data(), shape, float64, "cpu"));
  return {tensor, values};
}

/// For each element in row-major order, the number of its row.
std::vector<int64_t> rows_of(const Shape& shape, const Dims& over) {
  std::vector<int64_t> rows(shape.numel());
  for (int64_t flat = 0; flat < shape.numel(); ++flat) {
    int64_t rest = flat;
    int64_t weight = 1;
    for (auto d = static_cast<int64_t>(shape.size()); d-- > 0; rest /= shape[d]) {
      if (std::find(over.begin(), over.end(), d) != over.end()) continue;
      rows[flat] += rest % shape[d] * weight;
      weight *= shape[d];
    }
  }
  return rows;
}

/// One loop with three kinds of reduction, and three loops with outputs of both kinds, against plain loops.
void check_rows(const Shape& shape, const Dims& order, const Dims& over, DType dtype, int64_t offset = 0) {
  INFO(fmt::format("{} {} in order {} over {}, offset {}", dtype, shape, order, over, offset));
  static const Formula summary("summary",
                               [](Value x, Value index) { return Values{sum_of(x), min_of(x), argmax_of(x, index)}; });
  static const Formula softmax("softmax", [](Value x, Value scale) {
    const Value e = exp(x - max_of(x));
    return Values{scale * e / sum_of(e), sum_of(e)};
  });
  std::mt19937 random(shape.numel());
  const auto [x, values] = draw_sample(shape, order, dtype, offset, random);
  const std::vector<int64_t> row = rows_of(shape, over);
  const auto rows = static_cast<size_t>(*std::max_element(row.begin(), row.end()) + 1);
  std::vector<double> sums(rows), least(rows, INFINITY), most(rows, -INFINITY), where(rows), totals(rows), shares;
  for (size_t i = 0; i < values.size(); ++i) {
    sums[row[i]] += values[i];
    least[row[i]] = std::min(least[row[i]], values[i]);
    if (values[i] > most[row[i]]) where[row[i]] = static_cast<double>(i);
    most[row[i]] = std::max(most[row[i]], values[i]);
  }
  for (size_t i = 0; i < values.size(); ++i) totals[row[i]] += std::exp(values[i] - most[row[i]]);
  for (size_t i = 0; i < values.size(); ++i)
    shares.push_back(1000 * std::exp(values[i] - most[row[i]]) / totals[row[i]]);

  const auto run = [&, input = x] {
    const TensorList first =
        evaluate_all(summary, {input, Input::flat_index()},
                     {.over = over, .outputs = {{Per::row, float32}, {Per::row}, {Per::row, int64}}});
    CHECK_VALUES(first[0], sums, 1e-6);
    CHECK_VALUES(first[1], least, 0);
    CHECK_VALUES(first[2], where, 0);
    const TensorList second =
        evaluate_all(softmax, {input, 1000}, {.over = over, .outputs = {{Per::element}, {Per::row, float32}}});
    CHECK_VALUES(second[0], shares, is_half(dtype) ? 4e-3 : 1e-5);
    CHECK_VALUES(second[1], totals);
    CHECK(same_strides(shape, second[0].strides(), input.strides()));
  };
  if (gpu::is_available()) {
    run();
  } else {
    const testing::CompileCheck compiling;
    run();
  }
}

}  // namespace

DEVICE_TEST("reductions agree with plain loops, however the rows are mapped to threads") {
  for (const DType dtype : {float32, bfloat16}) {
    for (const int64_t length : {3, 130, 768, 5000}) check_rows({37, length}, {0, 1}, {1}, dtype);
    for (const int64_t columns : {3, 64, 1000}) check_rows({300, columns}, {0, 1}, {0}, dtype);
    check_rows({300'001}, {0}, {0}, dtype);
    check_rows({40'000, 8}, {0, 1}, {0}, dtype);
    check_rows({64, 3, 49, 49}, {0, 1, 2, 3}, {0, 2, 3}, dtype);
  }
  check_rows({2, 160'000}, {0, 1}, {1}, float64, 1);
}

DEVICE_TEST("reductions agree with plain loops for random layouts") {
  std::mt19937 random(7);
  for (int trial = 0; trial < 12; ++trial) {
    Shape shape;
    Dims order;
    Dims over;
    for (int64_t d = 0, rank = 1 + random() % 4; d < rank; ++d) {
      shape.push_back(Shape{1, 2, 5, 8, 24}[random() % 5]);
      order.insert(order.begin() + random() % (d + 1), d);
      if (random() % 2 == 0) over.push_back(d);
    }
    check_rows(shape, order, over, trial % 3 == 0 ? float16 : float32, trial % 2);
  }
}

DEVICE_TEST("copies keep their values across layouts and dtypes") {
  std::mt19937 random(3);
  for (const Shape& shape : {Shape{2, 96, 64}, Shape{3, 65, 129}, Shape{64, 3, 200}}) {
    const auto [x, values] = draw_sample(shape, {0, 2, 1}, bfloat16, 0, random);
    const Tensor copy = allocate(shape, float64, default_device());
    copy_into(copy, x);
    CHECK_VALUES(copy, values, 0);
    CHECK_VALUES(packed(x), values, 0);
  }
}

DEVICE_TEST("an input that overlaps the target is read before it is overwritten") {
  std::vector<double> values(5000);
  std::iota(values.begin(), values.end(), 0);
  const Tensor x = from_host(values.data(), {5000}, float64, default_device());
  copy_into(alias(x, {{4999}, {1}, 1, float64}), alias(x, {{4999}, {1}, 0, float64}));
  std::iota(values.begin() + 1, values.end(), 0);
  CHECK_VALUES(x, values, 0);
}

DEVICE_TEST("a position equals no index that differs in its high bits") {
  static const Formula pick("test", [](Value x, Value i, Value index) { return sum_of(where(i == index, x, 0)); });
  const Tensor indices = tensor({int64_t{5}, (int64_t{1} << 32) + 5, int64_t{-1}, int64_t{39}}).view({4, 1});
  CHECK_VALUES(evaluate(pick, {arange(1.0, 41.0).expand({4, 40}), Input::coordinate(1), Input::exact(indices)},
                        {.dtype = float32, .over = {1}, .outputs = {{.per = Per::row}}}),
               {6, 0, 0, 40}, 0);
}

DEVICE_TEST("a bad index names the op and the value, and the next launch works") {
  static const Formula lookup("lookup", [](Value index) { return where(index_in_range(index, 5), index, 0); });
  const auto look_up = [](std::vector<int64_t> indices) {
    return evaluate(lookup, {from_host(indices.data(), {3}, int64, default_device())}).to_vector<int64_t>();
  };
  CHECK_REFUSES(look_up({1, 7, 2}), "lookup", "7", "5");
  CHECK(look_up({1, 4, 2}) == std::vector<int64_t>{1, 4, 2});
}

TEST_CASE("every half-precision value survives float32, and ties round to even") {
  for (uint32_t bits = 0; bits <= UINT16_MAX; ++bits) {
    const auto half = bits_as<Float16>(static_cast<uint16_t>(bits));
    const auto brain = bits_as<BFloat16>(static_cast<uint16_t>(bits));
    if (!std::isnan(static_cast<float>(half)) && Float16(static_cast<float>(half)).bits != bits) FAIL("float16 ", bits);
    if (!std::isnan(static_cast<float>(brain)) && BFloat16(static_cast<float>(brain)).bits != bits)
      FAIL("bfloat16 ", bits);
  }
  CHECK(static_cast<float>(Float16(2049.0F)) == 2048);
  CHECK(static_cast<float>(Float16(2051.0F)) == 2052);
  CHECK(static_cast<float>(Float16(0x1p-24F)) == 0x1p-24F);
  CHECK(std::isinf(static_cast<float>(Float16(65520.0F))));
  CHECK(static_cast<float>(BFloat16(257.0F)) == 256);
  CHECK(std::isnan(static_cast<float>(BFloat16(NAN))));
}
