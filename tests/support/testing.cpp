#include "support/testing.h"

#include <cstdio>
#include <cstdlib>

#include "support/compare.h"

namespace reel::testing {

std::string mismatch(const Tensor& got, const Tensor& want, double tolerance) {
  if (!got.defined() || !want.defined()) return got.defined() == want.defined() ? "" : "one tensor is undefined";
  if (got.shape() != want.shape()) return fmt::format("shape {} instead of {}", got.shape(), want.shape());
  return numbers_mismatch(got.to_vector<double>(), want.to_vector<double>(), tolerance);
}

std::string values_mismatch(const Tensor& got, const std::vector<double>& want, double tolerance) {
  return got.defined() ? numbers_mismatch(got.to_vector<double>(), want, tolerance) : "the tensor is undefined";
}

std::string refusal_mismatch(const std::function<void()>& action, std::initializer_list<std::string_view> words) {
  try {
    action();
  } catch (const Error& error) {
    for (const std::string_view word : words) {
      if (std::string_view(error.what()).find(word) == std::string_view::npos)
        return fmt::format("\"{}\" is not in: {}", word, error.what());
    }
    return {};
  }
  return "nothing was thrown";
}

bool LaunchLog::took(std::string_view route) const {
  return std::any_of(entries.begin(), entries.end(), [&](const Entry& entry) { return entry.route == route; });
}

void LaunchLog::on_launch(const detail::Launch& launch) {
  entries.push_back({launch.primitive.name(), std::string(detail::plan_for(launch)->route)});
  proceed(launch);
}

bool is_mine(size_t row) {
  const char* setting = std::getenv("REEL_TEST_SHARD");
  size_t shard = 0;
  size_t shards = 0;
  return setting == nullptr || std::sscanf(setting, "%zu/%zu", &shard, &shards) != 2 || shards == 0 ||
         row % shards == shard;
}

}  // namespace reel::testing
