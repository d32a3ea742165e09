#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "reel/compiler/passes/pipeline.h"
#include "reel/tensor/device.h"
#include "reel/tensor/generator.h"
#include "reel/tensor/memory.h"
#include "reel/tensor/settings.h"

namespace {

/// Puts the process-wide switches back before each test.
struct FreshStart : doctest::IReporter {
  explicit FreshStart(const doctest::ContextOptions& /*options*/) {}

  static void reset() {
    reel::manual_seed(0);
    reel::use_deterministic_algorithms(false);
    reel::gpu::allow_tf32(false);
    reel::gpu::set_kernels("auto");
    reel::set_memory_limit({}, "cpu");
    if (reel::gpu::is_available()) reel::set_memory_limit({}, "cuda");
  }

  void test_case_start(const doctest::TestCaseData& /*test*/) override { reset(); }
  void test_case_reenter(const doctest::TestCaseData& /*test*/) override { reset(); }

  void report_query(const doctest::QueryData& /*query*/) override {}
  void test_run_start() override {}
  void test_run_end(const doctest::TestRunStats& /*stats*/) override {}
  void test_case_end(const doctest::CurrentTestCaseStats& /*stats*/) override {}
  void test_case_exception(const doctest::TestCaseException& /*exception*/) override {}
  void subcase_start(const doctest::SubcaseSignature& /*subcase*/) override {}
  void subcase_end() override {}
  void log_assert(const doctest::AssertData& /*assertion*/) override {}
  void log_message(const doctest::MessageData& /*message*/) override {}
  void test_case_skipped(const doctest::TestCaseData& /*test*/) override {}
};

}  // namespace

REGISTER_LISTENER("fresh start", 1, FreshStart);

int main(int argc, char** argv) {
  constexpr int skipped = 77;  // as CTest is told
  const bool wants_gpu = std::find(argv, argv + argc, std::string_view("--test-suite=gpu")) != argv + argc;
  if (wants_gpu && !reel::gpu::is_available()) {
    fmt::print("skipped: there is no GPU\n");
    return skipped;
  }
  reel::detail::verify_after_each_pass();
  const char* parents_device = std::getenv("REEL_TEST_DEVICE");  // for a Child
  const reel::DefaultDevice device(parents_device != nullptr ? parents_device : "cpu");
  return doctest::Context(argc, argv).run();
}
