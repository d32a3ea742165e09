#pragma once

#include <doctest/doctest.h>

#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "reel/runtime/observer.h"
#include "reel/tensor/tensor.h"

// Every test starts with the CPU as default device, seed 0, TF32 off and "auto" kernels.

/// A test that needs a GPU, which is its default device. It is skipped without one.
#define GPU_TEST(name) REEL_GPU_TEST(name, DOCTEST_ANONYMOUS(gpu_test_))
/// One body, run on each device as the default device.
#define DEVICE_TEST(name) REEL_DEVICE_TEST(name, DOCTEST_ANONYMOUS(device_test_))

#define REEL_GPU_TEST(name, body)                                                                     \
  static void body();                                                                                 \
  TEST_CASE(name " (gpu)" * doctest::test_suite("gpu") * doctest::skip(!reel::gpu::is_available())) { \
    const reel::DefaultDevice on_gpu("cuda");                                                         \
    body();                                                                                           \
    reel::synchronize();                                                                              \
  }                                                                                                   \
  static void body()
#define REEL_DEVICE_TEST(name, body) \
  static void body();                \
  TEST_CASE(name) { body(); }        \
  REEL_GPU_TEST(name, body)

/// `CHECK_CLOSE(got, want)` or `CHECK_CLOSE(got, want, tolerance)`: see mismatch().
#define CHECK_CLOSE(...) CHECK_EQ(reel::testing::mismatch(__VA_ARGS__), "")
/// `CHECK_VALUES(tensor, {1, 2, 3})`: the elements in row-major order, with an optional tolerance.
#define CHECK_VALUES(...) CHECK_EQ(reel::testing::values_mismatch(__VA_ARGS__), "")
/// `CHECK_REFUSES(matmul(a, b), "matmul", "[2, 3]")`: it throws a reel::Error whose message has all the words.
#define CHECK_REFUSES(expression, ...) \
  CHECK_EQ(reel::testing::refusal_mismatch([&] { (void)(expression); }, {__VA_ARGS__}), "")

namespace reel::testing {

/// Empty if the shapes, NaNs and infinities agree and ‖got − want‖ ≤ tolerance · max(1, ‖want‖), else what differs.
/// The tensors may have any dtypes and devices.
std::string mismatch(const Tensor& got, const Tensor& want, double tolerance = 1e-5);
std::string values_mismatch(const Tensor& got, const std::vector<double>& want, double tolerance = 1e-5);
std::string refusal_mismatch(const std::function<void()>& action, std::initializer_list<std::string_view> words);

/// Notes this thread's launches while it lives.
class LaunchLog : public detail::Observer {
 public:
  struct Entry {
    std::string name;
    std::string route;
  };

  /// Whether a launch took that route, such as "cudnn".
  [[nodiscard]] bool took(std::string_view route) const;

  std::vector<Entry> entries;

 private:
  void on_launch(const detail::Launch& launch) override;
};

/// With REEL_TEST_SHARD=i/n, this process takes every n-th row, starting with row i.
bool is_mine(size_t row);

}  // namespace reel::testing

namespace doctest {

template <>
struct StringMaker<std::string> {
  static String convert(const std::string& text) { return text.c_str(); }
};
template <>
struct StringMaker<reel::Shape> {
  static String convert(const reel::Shape& shape) { return to_string(shape).c_str(); }
};

}  // namespace doctest
