#include "common/command_line.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <stdexcept>

namespace example {
namespace {

struct HelpShown {};

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

bool is_named(const Option& option) { return option.name.starts_with("--"); }
bool is_flag(const Option& option) { return std::holds_alternative<bool*>(option.variable); }

template <class Number>
Number read_number(const Option& option, std::string_view text, std::string_view kind) {
  Number value{};
  const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (status != std::errc() || end != text.data() + text.size() || !std::isfinite(static_cast<double>(value))) {
    throw UsageError(fmt::format("{} takes {}, not \"{}\"", option.name, kind, text));
  }
  if (static_cast<double>(value) < option.min) {
    throw UsageError(fmt::format("{} must be at least {}, not {}", option.name, option.min, text));
  }
  return value;
}

void assign(const Option& option, std::string_view text) {
  if (auto* const* integer = std::get_if<int64_t*>(&option.variable)) {
    **integer = read_number<int64_t>(option, text, "a whole number");
  } else if (auto* const* real = std::get_if<double*>(&option.variable)) {
    **real = read_number<double>(option, text, "a number");
  } else {
    *std::get<std::string*>(option.variable) = text;
  }
}

std::string default_of(const Option& option) {
  if (option.required) return " (required)";
  if (is_flag(option)) return "";
  std::string value;
  for (const char c : std::visit([](auto* variable) { return fmt::format("{}", *variable); }, option.variable)) {
    value += c == '\n' ? "\\n" : std::string(1, c);
  }
  return value.empty() ? "" : fmt::format(" (default: {})", value);
}

std::string synopsis_of(const Option& option) {
  constexpr const char* placeholders[] = {"", " N", " X", " TEXT"};
  return std::string(option.name) + (is_named(option) ? placeholders[option.variable.index()] : "");
}

void print_help(std::string_view program, std::string_view description, const std::vector<Option>& options) {
  std::string usage = fmt::format("usage: {} [options]", program);
  size_t width = std::string_view("--help").size();
  for (const Option& option : options) {
    width = std::max(width, synopsis_of(option).size());
    if (option.required) {
      usage += " " + synopsis_of(option);
    } else if (!is_named(option)) {
      usage += fmt::format(" [{}]", option.name);
    }
  }
  fmt::print("{}\n\n{}\n\n", usage, description);
  for (const Option& option : options) {
    fmt::print("  {:<{}}  {}{}\n", synopsis_of(option), width, option.help, default_of(option));
  }
  fmt::print("  {:<{}}  show this text\n\nREEL_DEVICE=cpu or cuda picks the device.\n", "--help", width);
}

}  // namespace

CommandLine::CommandLine(int argc, const char* const* argv) : program_(argc > 0 ? argv[0] : "example") {
  program_.erase(0, program_.rfind('/') + 1);
  for (int i = 1; i < argc; ++i) words_.emplace_back(argv[i]);
}

void CommandLine::parse(std::string_view description, const std::vector<Option>& options) const {
  if (std::any_of(words_.begin(), words_.end(), [](const auto& word) { return word == "--help" || word == "-h"; })) {
    print_help(program_, description, options);
    throw HelpShown();
  }
  std::vector<bool> given(options.size());
  for (size_t position = 0; position < words_.size(); ++position) {
    const std::string_view word = words_[position];
    const bool named = word.starts_with("--");
    const size_t equals = word.find('=');
    const auto matches = [&](size_t i) {
      return named ? options[i].name == word.substr(0, equals) : !is_named(options[i]) && !given[i];
    };
    size_t index = 0;
    while (index < options.size() && !matches(index)) ++index;
    if (index == options.size()) {
      throw UsageError(fmt::format("{} \"{}\"", named ? "unknown option" : "unexpected argument", word));
    }
    const Option& option = options[index];
    given[index] = true;
    if (!named) {
      assign(option, word);
    } else if (is_flag(option)) {
      if (equals != std::string_view::npos) throw UsageError(fmt::format("{} takes no value", option.name));
      *std::get<bool*>(option.variable) = true;
    } else if (equals != std::string_view::npos) {
      assign(option, word.substr(equals + 1));
    } else if (++position < words_.size()) {
      assign(option, words_[position]);
    } else {
      throw UsageError(fmt::format("{} needs a value", option.name));
    }
  }
  for (size_t i = 0; i < options.size(); ++i) {
    if (options[i].required && !given[i]) throw UsageError(fmt::format("{} is required", options[i].name));
  }
}

int run(int argc, const char* const* argv, void (*body)(const CommandLine&)) {
  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);  // so that a log file or a pipe gets each line at once
  const CommandLine command_line(argc, argv);
  try {
    body(command_line);
  } catch (const HelpShown&) {
    return 0;
  } catch (const UsageError& error) {
    fmt::print(stderr, "{0}: {1}\nTry '{0} --help'.\n", command_line.program(), error.what());
    return 2;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}: {}\n", command_line.program(), error.what());
    return 1;
  }
  return 0;
}

}  // namespace example
