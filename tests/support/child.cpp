#include "support/child.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "support/testing.h"

namespace reel::testing {

Child::Child(const std::string& name, const std::string& argument) {
  std::string options[] = {"/proc/self/exe", "--no-skip", "--minimal", "--test-suite=child", "--test-case=" + name};
  std::vector<char*> words;
  for (std::string& option : options) words.push_back(option.data());
  words.push_back(nullptr);

  // Of two variables with one name, the first counts.
  std::string settings[] = {"REEL_TEST_ARGUMENT=" + argument, "REEL_TEST_DEVICE=" + to_string(default_device())};
  std::vector<char*> environment{settings[0].data(), settings[1].data()};
  for (char** variable = environ; *variable != nullptr; ++variable) environment.push_back(*variable);
  environment.push_back(nullptr);

  int ends[2];
  REQUIRE(pipe2(ends, O_CLOEXEC) == 0);
  pipe_ = ends[0];
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
  const int error = posix_spawn(&process_, words[0], &actions, nullptr, words.data(), environment.data());
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  REQUIRE(error == 0);
}

Child::~Child() {
  if (process_ != 0) {
    kill();
    finish();
  }
  close(pipe_);
}

std::string Child::argument() {
  const char* text = std::getenv("REEL_TEST_ARGUMENT");
  return text != nullptr ? text : "";
}

bool Child::read_more() {
  char block[4096];
  const ssize_t count = read(pipe_, block, sizeof(block));
  if (count > 0) output.append(block, count);
  return count > 0;
}

bool Child::wait_for(const std::string& text) {
  while (output.find(text) == std::string::npos) {
    if (!read_more()) return false;
  }
  return true;
}

void Child::kill() const {
  if (process_ != 0) ::kill(process_, SIGKILL);
}

int Child::finish() {
  while (read_more()) continue;
  int status = 0;
  waitpid(std::exchange(process_, 0), &status, 0);
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace reel::testing
