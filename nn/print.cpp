#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ostream>

#include "reel/nn/inspect.h"

namespace reel::nn {
namespace {

/// Drops every qualifier from a type's name, in template arguments too.
std::string without_scopes(std::string_view name) {
  std::string text;
  std::vector<size_t> starts{0};  // of the name being read, at each depth of brackets
  for (size_t i = 0; i < name.size(); ++i) {
    if (name.substr(i, 2) == "::") {
      text.resize(starts.back());
      ++i;
      continue;
    }
    text += name[i];
    if (name[i] == '<' || name[i] == '(') starts.push_back(text.size());
    if ((name[i] == '>' || name[i] == ')') && starts.size() > 1) starts.pop_back();
    if (text.ends_with(", ")) starts.back() = text.size();
  }
  return text;
}

std::string indented(std::string_view text) {
  std::string result;
  for (const char c : text) result += c == '\n' ? std::string_view("\n  ") : std::string_view(&c, 1);
  return result;
}

std::string with_commas(int64_t count) {
  std::string digits = std::to_string(count);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

int64_t total(const std::vector<Tensor>& tensors, int64_t (*measure)(const Tensor&)) {
  int64_t sum = 0;
  for (const Tensor& tensor : tensors) sum += measure(tensor);
  return sum;
}

int64_t elements(const Tensor& tensor) { return tensor.numel(); }
int64_t trainable_elements(const Tensor& tensor) { return tensor.requires_grad() ? tensor.numel() : 0; }
int64_t bytes(const Tensor& tensor) { return tensor.nbytes(); }

std::string readable_size(int64_t count) {
  if (count < 1024) return fmt::format("{} bytes", count);
  auto size = static_cast<double>(count) / 1024;
  size_t unit = 0;
  for (; size >= 1024 && unit < 3; ++unit) size /= 1024;
  return fmt::format("{:.1f} {}iB", size, "KMGT"[unit]);
}

using Row = std::array<std::string, 4>;

void add_rows(const Module& module, const std::string& name, int64_t depth, int64_t limit, std::vector<Row>& rows) {
  rows.push_back({std::string(2 * static_cast<size_t>(depth), ' ') + name, module.type_name(),
                  with_commas(total(module.parameters(), elements)), module.extra_repr()});
  if (depth >= limit) return;
  for (const auto& [step, child] : module.named_children()) add_rows(child, step, depth + 1, limit, rows);
}

}  // namespace

std::string Module::type_name() const {
  const char* mangled = typeid(*this).name();
  const std::unique_ptr<char, void (*)(void*)> name(abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
  return name ? without_scopes(name.get()) : mangled;
}

std::string Module::extra_repr() const { return {}; }

std::string to_string(const Module& module) {
  const std::string settings = module.extra_repr();
  const auto children = module.named_children();
  if (children.empty()) return fmt::format("{}({})", module.type_name(), settings);

  std::vector<std::string> texts;
  for (const auto& [name, child] : children) texts.push_back(to_string(child));
  const bool folds_repeats = module.type_name() == "ModuleList";
  std::string body = settings.empty() ? "" : "\n" + settings;
  for (size_t first = 0, end = 1; first < texts.size(); first = end++) {
    while (folds_repeats && end < texts.size() && texts[end] == texts[first]) ++end;
    body += end == first + 1 ? fmt::format("\n({}): {}", children[first].first, texts[first])
                             : fmt::format("\n({}-{}): {} x {}", first, end - 1, end - first, texts[first]);
  }
  return fmt::format("{}({}\n)", module.type_name(), indented(body));
}

std::ostream& operator<<(std::ostream& stream, const Module& module) { return stream << to_string(module); }

std::string summary(const Module& model, const SummaryOptions& options) {
  if (options.depth < 0) detail::fail("summary", "depth must not be negative, but is {}", options.depth);
  std::vector<Row> rows{{"Module", "Type", "Parameters", "Settings"}};
  add_rows(model, "(model)", 0, options.depth, rows);
  std::array<size_t, 3> widths{};
  for (const Row& row : rows) {
    for (size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    text += fmt::format("{:<{}}  {:<{}}  {:>{}}{}{}\n", row[0], widths[0], row[1], widths[1], row[2], widths[2],
                        row[3].empty() ? "" : "  ", row[3]);
  }
  const std::vector<Tensor> parameters = model.parameters();
  const std::vector<Tensor> buffers = model.buffers();
  return text + fmt::format("{} parameters, of which {} trainable; {} in buffers; {}",
                            with_commas(total(parameters, elements)),
                            with_commas(total(parameters, trainable_elements)), with_commas(total(buffers, elements)),
                            readable_size(total(parameters, bytes) + total(buffers, bytes)));
}

}  // namespace reel::nn
