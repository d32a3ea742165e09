// The vector forms of scalar functions and conversions, against the C library's and the scalar ones.
#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include "reel/ops/creation/creation.h"
#include "reel/ops/dropout/dropout.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/random/random.h"
#include "reel/tensor/half.kernel.h"
#include "support/testing.h"

using namespace reel;

namespace {

struct Function {
  const char* name;
  Tensor (*ours)(const Tensor&);
  long double (*exact)(long double);
  double ulps;
};

const Function functions[] = {
    {"exp", exp, expl, 1.5}, {"expm1", expm1, expm1l, 3}, {"tanh", tanh, tanhl, 3}, {"erf", erf, erfl, 3},
    {"log", log, logl, 1},   {"log1p", log1p, log1pl, 1}, {"sin", sin, sinl, 3.5},  {"cos", cos, cosl, 3.5},
    {"tan", tan, tanl, 1},   {"atan", atan, atanl, 1},    {"asin", asin, asinl, 1}, {"acos", acos, acosl, 1},
};

/// Numbers of every size, many of ordinary size, and those around the ends of exp's range.
template <class T>
std::vector<T> arguments() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> all{0, 1, Limits::infinity(), Limits::quiet_NaN(), Limits::max(), Limits::min()};
  std::mt19937_64 random(0);
  std::uniform_real_distribution<T> unit;
  for (int i = 0; i < 1500; ++i) {
    all.push_back(std::ldexp(1 + unit(random), static_cast<int>(unit(random) * 240) - 120));
    for (const T range : {T{1}, T{5}, T{30}}) all.push_back(range * unit(random));
    all.push_back(std::log(Limits::max()) - 3 + 45 * unit(random) * unit(random));
  }
  for (size_t i = all.size(); i-- > 0;) all.push_back(-all[i]);
  return all;
}

template <class T>
double ulps_between(T got, long double exact) {
  const auto rounded = static_cast<T>(exact);
  if (std::isnan(rounded) || std::isnan(got)) return std::isnan(rounded) == std::isnan(got) ? 0 : INFINITY;
  if (std::signbit(got) != std::signbit(rounded)) return INFINITY;
  if (got == rounded) return 0;
  const T size = std::abs(rounded);
  const T ulp = std::nextafter(size, std::numeric_limits<T>::infinity()) - size;
  return std::isinf(size) ? INFINITY : static_cast<double>(std::abs(got - exact) / ulp);
}

template <class T>
void check_accuracy() {
  const std::vector<T> x = arguments<T>();
  for (const Function& function : functions) {
    const std::vector<T> y =
        function.ours(tensor(x, {.dtype = sizeof(T) == 4 ? float32 : float64})).template to_vector<T>();
    double worst = 0;
    T worst_at = 0;
    for (size_t i = 0; i < x.size(); ++i) {
      const double ulps = ulps_between(y[i], function.exact(x[i]));
      if (ulps > worst) worst_at = x[i];
      worst = std::max(worst, ulps);
    }
    INFO(fmt::format("{}({})", function.name, worst_at));
    CHECK(worst <= function.ulps);
  }
}

template <class T>
void check_sigmoid(DType dtype) {
  const std::vector<T> x = arguments<T>();
  const std::vector<T> y = sigmoid(tensor(x, {.dtype = dtype})).template to_vector<T>();
  constexpr T least = std::numeric_limits<T>::min();
  int wrong = 0;
  for (size_t i = 0; i < x.size(); ++i) {
    const long double exact = 1 / (1 + expl(-x[i]));
    const bool is_right = exact < least ? y[i] >= 0 && y[i] <= least : ulps_between(y[i], exact) <= 3;
    wrong += is_right ? 0 : 1;
  }
  CHECK(wrong == 0);
  CHECK(equal(sigmoid(tensor({-INFINITY, INFINITY}, {.dtype = dtype})), tensor({0.0, 1.0}, {.dtype = dtype})));
}

template <class Half>
void check_conversions(DType dtype) {
  // Every half number, and the float32 numbers on and around the ties between it and the next.
  std::vector<float> x;
  for (uint32_t bits = 0; bits <= UINT16_MAX; ++bits) {
    const float value = std::bit_cast<Half>(static_cast<uint16_t>(bits));
    const float tie = value / 2 + std::bit_cast<Half>(static_cast<uint16_t>(bits + 1)) / 2;
    x.insert(x.end(), {value, tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie)});
  }
  x.push_back(65520);
  const std::vector<float> y = tensor(x).to(dtype).to(float32).to_vector<float>();
  int wrong = 0;
  for (size_t i = 0; i < x.size(); ++i) {
    const float want = Half(x[i]);
    wrong += std::isnan(want) ? !std::isnan(y[i]) : std::bit_cast<uint32_t>(y[i]) != std::bit_cast<uint32_t>(want);
  }
  CHECK(wrong == 0);
}

}  // namespace

TEST_CASE("vector functions keep their bounds over the whole range") {
  check_accuracy<float>();
  check_accuracy<double>();
}

TEST_CASE("sigmoid keeps its bound wherever the result is a normal number") {
  check_sigmoid<float>(float32);
  check_sigmoid<double>(float64);
}

TEST_CASE("a function's result does not depend on the element's place") {
  const Tensor x = randn({77}) * 3;
  for (const Function& function : functions) {
    const Tensor whole = function.ours(x);
    for (const int64_t first : {1, 60, 76}) CHECK_CLOSE(function.ours(x.slice(0, first)), whole.slice(0, first), 0);
  }
}

TEST_CASE("vectors are rounded to the half types as single numbers are") {
  check_conversions<detail::Float16>(float16);
  check_conversions<detail::BFloat16>(bfloat16);
}

TEST_CASE("a formula draws the words of rand, in any layout") {
  const Tensor x = ones({3, 5, 7, 111});
  manual_seed(3);
  const Tensor want = (rand(x.shape()) >= 0.5) * 2.0;
  for (const Tensor& input : {x, x.contiguous(channels_last), ones({3, 5, 8, 111}).slice(2, 1)}) {
    manual_seed(3);
    CHECK_CLOSE(dropout(input), want, 0);
  }
}
