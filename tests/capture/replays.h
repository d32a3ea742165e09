#pragma once

#include <reel/reel.h>

#include "support/launch_checks.h"
#include "support/testing.h"

#define CHECK_HAS(text, part) CHECK_MESSAGE((text).find(part) != std::string::npos, text)
#define CHECK_LACKS(text, part) CHECK_MESSAGE((text).find(part) == std::string::npos, text)

namespace reel::testing {

using Results = std::vector<Tensor>;

/// Checks a replay against an eager call, and returns the list of its launches.
inline std::string replayed_launches(const std::function<Results()>& body, double tolerance) {
  auto fast = capture(body);
  for (int call = 0; call < 3; ++call) fast();
  const Results replayed = fast();
  REQUIRE(fast.replays() == 2);
  const Results eager = body();
  INFO(fast.describe());
  for (size_t i = 0; i < eager.size(); ++i) CHECK_CLOSE(replayed[i], eager[i], tolerance);
  if (default_device().is_cpu()) {
    const CompileCheck compiles;
    fast();
  }
  return fast.describe();
}

/// `y`, and the gradients of `inputs` for a fixed gradient of it.
inline Results with_gradients(const Tensor& y, const Results& inputs, const Tensor& gradient) {
  Results results = autograd::grad({y}, inputs, {.grad_outputs = {gradient}});
  results.push_back(y);
  return results;
}

inline double temporaries_mib(const std::string& description) {
  return std::stod(description.substr(description.find(", ") + 2));
}

}  // namespace reel::testing
