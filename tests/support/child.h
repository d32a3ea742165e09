#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

/// A test case that runs only when a Child asks for it.
#define CHILD_CASE(name) TEST_CASE(name* doctest::test_suite("child") * doctest::skip())

namespace reel::testing {

/// This program again, in another process that runs one CHILD_CASE on the present default device.
class Child {
 public:
  /// The child reads its `argument` with Child::argument().
  explicit Child(const std::string& name, const std::string& argument = {});
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  [[nodiscard]] static std::string argument();

  /// Waits until the child has printed `text`, or has ended. Returns which.
  bool wait_for(const std::string& text);
  void kill() const;
  /// Waits for the end, and returns the status as a shell would.
  int finish();

  /// Of both streams, so far.
  std::string output;

 private:
  bool read_more();

  pid_t process_ = 0;
  int pipe_ = -1;
};

}  // namespace reel::testing
