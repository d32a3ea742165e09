// Formulas at sizes on both sides of each choice of tiles, against plain loops.
#include <algorithm>
#include <cmath>

#include "capture/replays.h"
#include "reel/compiler/expr/formula.h"
#include "reel/ops/activation/activation.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/random/random.h"
#include "support/testing.h"

using namespace reel;
using namespace reel::detail;

namespace {

/// Matrices by rows, by columns, and with gaps.
std::vector<Tensor> matrices(DType dtype) {
  std::vector<Tensor> all;
  for (const Shape& shape :
       {Shape{1, 1}, {150, 3}, {70, 13}, {67, 16}, {41, 100}, {3, 1024}, {3, 2048}, {2, 2100}, {1, 70'000}}) {
    all.push_back(randn(shape, {.dtype = dtype}));
    all.push_back(randn({shape[1], shape[0]}, {.dtype = dtype}).t());
    all.push_back(randn({shape[0], shape[1] + 3}, {.dtype = dtype}).slice(1, 3));
  }
  return all;
}

Value both(Value a, Value b) { return a && b; }
Value either(Value a, Value b) { return a || b; }
Value opposite(Value a) { return !a; }
Tensor both(const Tensor& a, const Tensor& b) { return logical_and(a, b); }
Tensor either(const Tensor& a, const Tensor& b) { return logical_or(a, b); }
Tensor opposite(const Tensor& a) { return logical_not(a); }

}  // namespace

TEST_CASE("a formula with three loops gives each row its own results, also in place") {
  static const Formula formula("test", [](Value x, Value per_row, Value per_column) {
    const Value deviation = x - max_of(x);
    const Value spread = sum_of(deviation * deviation);
    return Values{(per_row - deviation * per_column) * (1 / (1 + spread)) + deviation, spread * per_row};
  });
  for (const DType dtype : {float32, float64}) {
    for (const Tensor& x : matrices(dtype)) {
      INFO(fmt::format("{} {} with strides {}", dtype, x.shape(), x.strides()));
      const Tensor per_row = randn({x.size(0), 1}, {.dtype = dtype});
      const Tensor per_column = randn({x.size(1)}, {.dtype = dtype});
      const auto values = x.to_vector<double>();
      const auto row_values = per_row.to_vector<double>();
      const auto column_values = per_column.to_vector<double>();
      std::vector<double> want;
      std::vector<double> want_per_row;
      for (size_t i = 0; i < row_values.size(); ++i) {
        const std::span row(values.data() + i * column_values.size(), column_values.size());
        const double largest = std::ranges::max(row);
        double spread = 0;
        for (const double value : row) spread += (value - largest) * (value - largest);
        for (size_t j = 0; j < row.size(); ++j)
          want.push_back((row_values[i] - (row[j] - largest) * column_values[j]) / (1 + spread) + row[j] - largest);
        want_per_row.push_back(spread * row_values[i]);
      }
      const Tensor got_per_row = empty_like(per_row);
      evaluate_into({x, got_per_row}, formula, {x, per_row, per_column}, {.dtype = dtype, .over = {1}});
      CHECK_VALUES(x, want, dtype == float32 ? 1e-6 : 1e-13);
      CHECK_VALUES(got_per_row, want_per_row, dtype == float32 ? 1e-6 : 1e-13);
    }
  }
}

TEST_CASE("outputs may overwrite each other's inputs") {
  static const Formula formula("test", [](Value a, Value b) { return Values{b * 2 + a, a * b - b}; });
  for (const int64_t size : {5, 1000, 3000}) {
    const Tensor a = randn({size});
    const Tensor b = randn({size});
    const Tensor first = b * 2 + a;
    const Tensor second = a * b - b;
    evaluate_into({a, b}, formula, {a, b});
    // No tolerance: a chain of arithmetic rounds each step, as separate ops do.
    CHECK_CLOSE(a, first, 0);
    CHECK_CLOSE(b, second, 0);
  }
}

TEST_CASE("a long formula gives exactly what its ops give one by one") {
  // It has each kind of link, and more values that are read twice than a chain can stash.
  const auto compute = [](auto a, auto b, auto row) {
    std::vector parts{
        a - b,    2 - a,       a / b,           3 / b,           -a,          abs(b),      relu(a),      sqrt(b),
        rsqrt(a), tanh(a * a), maximum(a, row), minimum(row, b), exp(a * 30), sigmoid(-b), erf(a - row), sign(a)};
    auto total = row;
    for (const auto& part : parts) {
      const auto holds =
          both(either(part < b, 1 <= part), either(opposite(row <= part), both(part != b, either(part == a, b < 1))));
      total = where(isnan(part), total, where(holds, total + part, 0.5) - where(holds, 1, total));
    }
    return total;
  };
  static const Formula formula("test", [=](Value a, Value b, Value row) { return compute(a, b, row); });
  for (const DType dtype : {float32, float64}) {
    for (const Tensor& a : matrices(dtype)) {
      if (a.numel() > 10'000) continue;
      INFO(fmt::format("{} {} with strides {}", dtype, a.shape(), a.strides()));
      const Tensor b = randn_like(a);
      const Tensor row = randn({a.size(0), 1}, {.dtype = dtype});
      const Tensor want = compute(a, b, row);
      evaluate_into({b}, formula, {a, b, row});
      CHECK_CLOSE(b, want, 0);
    }
  }
}

TEST_CASE("a guard against NaN holds in each place, with NaN in few strips") {
  static const Formula formula("test", [](Value x, Value y) {
    const Value is_nan = isnan(x);
    return where(is_nan && y < 0, 7, y) * 2;
  });
  static const Formula of_itself("test", [](Value x, Value holds) { return where(isnan(x) && holds, 7, x) * 2; });
  for (const int64_t size : {1, 20, 200, 3000}) {
    const Tensor y = randn({size});
    const Tensor x = where(arange(size) % 347 == 0, NAN, randn({size}));
    CHECK_CLOSE(evaluate(formula, {x, y}), where(logical_and(isnan(x), y < 0), 7, y) * 2, 0);
    CHECK_CLOSE(evaluate(of_itself, {x, y < 0}), where(logical_and(isnan(x), y < 0), 7, x) * 2, 0);
    CHECK_CLOSE(evaluate(of_itself, {x, ones({}, {.dtype = bool_})}), where(isnan(x), 7, x) * 2, 0);
  }
}

TEST_CASE("a position is compared with one label, or with one for each row, in any layout") {
  static const Formula marked("test",
                              [](Value x, Value position, Value label) { return where(position == label, x, 0); });
  static const Formula picked(
      "test", [](Value x, Value position, Value label) { return sum_of(where(label == position, x, 0)); });
  for (const Tensor& x : matrices(float32)) {
    INFO(fmt::format("{} with strides {}", x.shape(), x.strides()));
    const Tensor columns = arange(x.size(1));
    const Tensor rows = arange(x.size(0)).unsqueeze(1);
    for (const int64_t label :
         {INT64_MIN, int64_t{-1}, int64_t{0}, int64_t{2}, x.size(1) - 1, x.numel() - 1, INT64_MAX}) {
      CHECK_CLOSE(evaluate(marked, {x, Input::coordinate(0), Input::exact(label)}), where(rows == label, x, 0), 0);
      CHECK_CLOSE(evaluate(marked, {x, Input::coordinate(1), Input::exact(label)}), where(columns == label, x, 0), 0);
      CHECK_CLOSE(evaluate(marked, {x, Input::flat_index(), Input::exact(label)}),
                  where(rows * x.size(1) + columns == label, x, 0), 0);
    }
    const Tensor labels = (rows * 517 + 1) % (x.size(1) + 1);
    CHECK_CLOSE(
        evaluate(picked, {x, Input::coordinate(1), Input::exact(labels)}, {.over = {1}, .outputs = {{Per::row}}})
            .flatten(),
        where(columns == labels, x, 0).sum(1), 0);
  }
}

TEST_CASE("a row's sum is the same whether or not its terms are computed on the way") {
  static const Formula formula("test", [](Value x) { return sum_of(x * x - x); });
  for (const DType dtype : {float32, float64}) {
    for (const int64_t length : {5, 64, 100, 256, 333, 1024, 1500}) {
      for (const int64_t rows : {1, 3}) {
        const Tensor x = randn({rows, length}, {.dtype = dtype});
        CHECK_CLOSE(evaluate(formula, {x}, {.over = {1}, .outputs = {{Per::row}}}).flatten(), (x * x - x).sum(1), 0);
      }
    }
  }
}

TEST_CASE("long columns are summed in more than float32's precision") {
  for (const int64_t rows : {1, 31, 32, 33, 3000}) {
    const Tensor x = full({rows, 1100}, 0.1);
    CHECK_VALUES(x.sum(0), std::vector(1100, static_cast<double>(rows) * 0.1F), 4e-7);
  }
}

TEST_CASE("the first maximum is found, and NaN before it") {
  for (const Tensor& x : matrices(float32)) {
    INFO(fmt::format("{} with strides {}", x.shape(), x.strides()));
    x.copy_(where(x > 3.2, NAN, x.floor() - 5));
    const auto values = x.to_vector<float>();
    std::vector<double> want;
    for (auto row = values.begin(); row != values.end(); row += x.size(1)) {
      const auto is_less = [](float a, float b) { return !std::isnan(a) && (a < b || std::isnan(b)); };
      want.push_back(static_cast<double>(std::max_element(row, row + x.size(1), is_less) - row));
    }
    CHECK_VALUES(x.argmax(1), want, 0);
  }
}

TEST_CASE("transposing copies are exact at any size") {
  for (const DType dtype : {float32, float64, int64}) {
    for (const Shape& shape : {Shape{9, 11}, {16, 16}, {37, 21}, {96, 64}}) {
      std::vector<double> want;
      for (int64_t i = 0; i < shape.numel(); ++i) {
        const int64_t source = i % shape[0] * shape[1] + i / shape[0];
        want.push_back(static_cast<double>(source));
      }
      CHECK_VALUES(arange(shape.numel()).to(dtype).view(shape).t().contiguous(), want, 0);
    }
  }
}

TEST_CASE("a long chain with a value for each column gives the bits of its ops") {
  for (const DType dtype : {float32, float64}) {
    for (const int64_t columns : {3, 24, 37, 96, 240}) {
      INFO(fmt::format("{} columns of {}", columns, dtype));
      const Tensor x = randn({2, 301, columns}, {.dtype = dtype});
      const Tensor scale = randn({columns}, {.dtype = dtype});
      const Tensor shift = randn({2, 1, columns}, {.dtype = dtype});
      const Tensor is_kept = rand({columns}) > 0.3;
      (void)testing::replayed([&] { return testing::Results{where(is_kept, sigmoid(x * scale + shift) * x, scale)}; },
                              0);
      (void)testing::replayed([&] { return testing::Results{((x - shift) * scale).abs().amax(1)}; }, 0);
    }
  }
}
