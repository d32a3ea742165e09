#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

// How an example starts:
//
//   void train(const example::CommandLine& command_line) {
//     int64_t epochs = 4;
//     command_line.parse("Trains a model.", {{"--epochs", &epochs, "passes over the data"}});
//   }
//   int main(int argc, char** argv) { return example::run(argc, argv, train); }
namespace example {

/// An option ("--epochs") or a positional argument ("IMAGE"). The variable's value is the default; a bool is a flag.
struct Option {
  std::string_view name;
  std::variant<bool*, int64_t*, double*, std::string*> variable;
  std::string_view help;
  double min = 0;         ///< the least that a number may be
  bool required = false;  ///< it has no default
};

class CommandLine {
 public:
  CommandLine(int argc, const char* const* argv);

  /// Sets the variables from `--name value` or `--name=value`. Leaves run() after --help or a mistake.
  void parse(std::string_view description, const std::vector<Option>& options) const;
  [[nodiscard]] const std::string& program() const { return program_; }

 private:
  std::string program_;
  std::vector<std::string> words_;
};

/// Calls `body` and returns the exit status: 0, 1 after an error, which it prints, or 2 for a wrong command line.
int run(int argc, const char* const* argv, void (*body)(const CommandLine&));

}  // namespace example
