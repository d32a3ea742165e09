#include "reel/autograd/inspect.h"

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <map>
#include <set>

#include "reel/autograd/region.h"
#include "reel/tensor/checks.h"

namespace reel::autograd {
namespace {

using namespace detail;

std::string describe(const Form& form) { return fmt::format("{}{}", form.dtype, form.shape); }

void append(std::string& list, const std::string& item) { list += (list.empty() ? "" : ", ") + item; }

/// A node, ready to be written.
struct Line {
  struct Source {
    size_t line;
    std::string reference;  ///< "%3", or "%3.1" for one of several results
    std::string form;
  };

  bool is_leaf = false;
  std::string op;
  std::string label;
  std::string results;
  std::string note;
  std::vector<std::optional<Source>> sources;  ///< none for an input that needs no gradient
};

class Listing {
 public:
  Listing(const char* op, const TensorList& outputs, const TapeOptions& options) {
    std::map<uint64_t, const TapeNode*> nodes;
    for (const Tensor& output : outputs) {
      check_defined(op, "an output", output);
      if (const TapeNode* node = node_of(edge_of(output))) nodes.emplace(node->sequence, node);
    }
    // An entry's inputs come before it, so one scan from the end finds them all.
    for (auto next = nodes.rbegin(); next != nodes.rend(); ++next) {
      if (next->second->is_leaf) continue;
      for (const Entry::Input& input : static_cast<const Entry*>(next->second)->inputs) {
        if (const TapeNode* node = node_of(input.edge)) nodes.emplace(node->sequence, node);
      }
    }
    for (const auto& [sequence, node] : nodes) {
      numbers_.emplace(node, lines.size());
      lines.push_back(node->is_leaf ? line_for(static_cast<const Leaf&>(*node))
                                    : line_for(static_cast<const Entry&>(*node)));
    }
    for (const auto& [name, tensor] : options.names) {
      const auto found = tensor.defined() ? numbers_.find(node_of(edge_of(tensor))) : numbers_.end();
      if (found != numbers_.end()) append(lines[found->second].label, name);
    }
  }

  [[nodiscard]] std::string totals() const {
    int64_t bytes = 0;
    for (const Storage* storage : held_) bytes += storage->bytes;
    return fmt::format("ops: {}, leaves: {}, memory held: {} bytes", lines.size() - leaves_, leaves_, bytes);
  }

  std::vector<Line> lines;

 private:
  Line line_for(const Leaf& leaf) {
    ++leaves_;
    return {true, "leaf", {}, describe(leaf.form), {}, {}};
  }

  Line line_for(const Entry& entry) {
    Line line{false, entry.name, {}, {}, {}, {}};
    for (const Form& form : entry.outputs) append(line.results, describe(form));
    for (const Entry::Input& input : entry.inputs) {
      std::optional<Line::Source>& source = line.sources.emplace_back();
      const TapeNode* const node = node_of(input.edge);
      if (node == nullptr) continue;
      source = {numbers_.at(node), fmt::format("%{}", numbers_.at(node)), describe(input.form)};
      if (!node->is_leaf && static_cast<const Entry*>(node)->outputs.size() > 1) {
        source->reference += fmt::format(".{}", input.edge.output);
      }
    }
    if (const int64_t bytes = hold_saved(entry); bytes > 0) line.note = fmt::format("saves {} bytes", bytes);
    if (entry.is_dropped) line.note = "recomputed";
    if (!entry.backward) line.note = "freed";
    for (const Entry* member = &entry; member->region;) hold_saved(*(member = member->region->inputs.get()));
    return line;
  }

  int64_t hold_saved(const Entry& entry) {
    int64_t bytes = 0;
    for (const Entry::Saved& saved : entry.saved) {
      if (!saved.data.defined()) continue;
      bytes += saved.data.nbytes();
      held_.insert(saved.data.impl().storage.get());
    }
    return bytes;
  }

  std::map<const TapeNode*, size_t> numbers_;
  std::set<const Storage*> held_;
  size_t leaves_ = 0;
};

/// `text` for a quoted DOT label, in which a backslash starts an escape and an ampersand an entity.
std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (c == '"' || c == '\\') result += '\\';
    result += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    if (c == '&') result += "amp;";
  }
  return result;
}

std::string dot_for(const Listing& listing) {
  std::string text = fmt::format("digraph tape {{\n  label=\"{}\";\n  node [shape=box];\n", listing.totals());
  for (size_t i = 0; i < listing.lines.size(); ++i) {
    const Line& line = listing.lines[i];
    std::string label;
    for (const std::string* part : {&line.op, &line.label, &line.results, &line.note}) {
      if (!part->empty()) label += (label.empty() ? "" : "\\n") + escaped(*part);
    }
    text +=
        fmt::format("  n{} [label=\"{}\"{}];\n", i, label, line.is_leaf ? ", style=filled, fillcolor=lightblue" : "");
    for (const std::optional<Line::Source>& source : line.sources) {
      if (source) text += fmt::format("  n{} -> n{} [tooltip=\"{}\"];\n", source->line, i, source->form);
    }
  }
  return text + "}\n";
}

}  // namespace

std::string tape_to_string(const TensorList& outputs, const TapeOptions& options) {
  const Listing listing("tape_to_string", outputs, options);
  std::string text;
  for (size_t i = 0; i < listing.lines.size(); ++i) {
    const Line& line = listing.lines[i];
    std::string sources;
    for (const std::optional<Line::Source>& source : line.sources) append(sources, source ? source->reference : "_");
    text += fmt::format("%{} = {}{} : {}", i, line.op, sources.empty() ? "" : "(" + sources + ")", line.results);
    if (!line.label.empty()) text += fmt::format(" \"{}\"", line.label);
    text += line.note.empty() ? "\n" : fmt::format(" ({})\n", line.note);
  }
  return text + listing.totals() + "\n";
}

std::string tape_to_dot(const TensorList& outputs, const TapeOptions& options) {
  return dot_for(Listing("tape_to_dot", outputs, options));
}

void save_tape(const TensorList& outputs, const std::string& path, const TapeOptions& options) {
  const std::string text = dot_for(Listing("save_tape", outputs, options));
  std::FILE* const file = std::fopen(path.c_str(), "w");
  const bool written = file != nullptr && std::fwrite(text.data(), 1, text.size(), file) == text.size();
  const bool closed = file != nullptr && std::fclose(file) == 0;
  if (!written || !closed) fail("save_tape", "cannot write {}: {}", path, std::strerror(errno));
}

}  // namespace reel::autograd
