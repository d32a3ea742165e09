#include <algorithm>
#include <string>
#include <vector>

#include "reel/autograd/autocast.h"
#include "reel/ops/linear/linear.h"
#include "reel/tensor/checks.h"

namespace reel {
namespace {

using detail::fail;
constexpr std::string_view op = "einsum";

/// A letter's label is its code. The dimensions under "..." count down from -1, from the right.
using Labels = Shape;

struct LabelledTensor {
  Tensor tensor;
  Labels labels;
};

bool has(const Labels& labels, int64_t label) { return std::find(labels.begin(), labels.end(), label) != labels.end(); }

int64_t position(const Labels& labels, int64_t label) {
  return std::find(labels.begin(), labels.end(), label) - labels.begin();
}

Labels operator+(Labels a, const Labels& b) {
  a.append(b.begin(), b.end());
  return a;
}

/// Those of `labels` that are in `others`, or those that are not.
Labels filtered(const Labels& labels, const Labels& others, bool present) {
  Labels result;
  for (const int64_t label : labels) {
    if (has(others, label) == present) result.push_back(label);
  }
  return result;
}

std::string name_of(int64_t label) {
  return label < 0 ? "a dimension under \"...\"" : fmt::format("'{}'", static_cast<char>(label));
}

/// The letters of one operand or of the result.
struct Subscripts {
  Labels letters;
  std::optional<size_t> ellipsis;  ///< how many letters come before it

  Subscripts(std::string_view text, std::string_view equation) {
    for (size_t i = 0; i < text.size(); ++i) {
      const char c = text[i];
      if ((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z')) {
        letters.push_back(c);
      } else if (text.substr(i, 3) == "..." && !ellipsis) {
        ellipsis = letters.size();
        i += 2;
      } else if (c != ' ') {
        fail(op, R"("{}" in "{}" may hold only the letters a-z and A-Z, and one "...")", text, equation);
      }
    }
  }

  /// With `count` dimensions in place of the ellipsis.
  [[nodiscard]] Labels expanded(int64_t count) const {
    Labels labels = letters;
    for (int64_t i = 1; ellipsis && i <= count; ++i) labels.insert(labels.begin() + *ellipsis, -i);
    return labels;
  }
};

std::vector<LabelledTensor> parse_operands(std::string_view equation, const TensorList& operands) {
  std::string_view rest = equation.substr(0, equation.find("->"));
  const auto count = static_cast<size_t>(std::count(rest.begin(), rest.end(), ',')) + 1;
  if (count != operands.size()) fail(op, "\"{}\" has {} operands, but {} were given", equation, count, operands.size());

  std::vector<LabelledTensor> terms;
  for (const Tensor& operand : operands) {
    detail::check_defined(op, "an operand", operand);
    detail::check_same_device(op, {{"the first operand", operands[0]}, {"another", operand}});
    const std::string_view text = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(rest.size(), text.size() + 1));
    const Subscripts subscripts(text, equation);
    const int64_t unnamed = operand.dim() - static_cast<int64_t>(subscripts.letters.size());
    if (unnamed < 0 || (unnamed > 0 && !subscripts.ellipsis)) {
      fail(op, "\"{}\" names {} dimensions, but operand {} is {}", text, subscripts.letters.size(), terms.size(),
           operand.shape());
    }
    terms.push_back({detail::autocast(detail::Precision::lower, operand), subscripts.expanded(unnamed)});
  }
  return terms;
}

Labels parse_result(std::string_view equation, const std::vector<LabelledTensor>& terms) {
  Labels all;
  for (const LabelledTensor& term : terms) all = all + term.labels;
  std::sort(all.begin(), all.end());
  const int64_t unnamed = all.empty() ? 0 : std::max<int64_t>(0, -all[0]);

  const size_t arrow = equation.find("->");
  if (arrow == std::string_view::npos) {
    Labels result = Subscripts("...", equation).expanded(unnamed);
    for (const int64_t label : all) {
      if (label > 0 && std::count(all.begin(), all.end(), label) == 1) result.push_back(label);
    }
    return result;
  }
  Labels result = Subscripts(equation.substr(arrow + 2), equation).expanded(unnamed);
  for (const int64_t label : result) {
    if (!has(all, label)) fail(op, "the result of \"{}\" has {}, which no operand has", equation, name_of(label));
    if (std::count(result.begin(), result.end(), label) > 1) {
      fail(op, "the result of \"{}\" has {} twice", equation, name_of(label));
    }
  }
  return result;
}

/// Leaves each label once, by taking diagonals.
void merge_repeats(LabelledTensor& term) {
  for (size_t second = 1; second < term.labels.size(); ++second) {
    const int64_t label = term.labels[second];
    const int64_t first = position(term.labels, label);
    const auto repeat = static_cast<int64_t>(second);
    if (first == repeat) continue;
    if (term.tensor.size(first) != term.tensor.size(repeat)) {
      fail(op, "{} stands for the sizes {} and {} in one operand", name_of(label), term.tensor.size(first),
           term.tensor.size(repeat));
    }
    term.tensor = term.tensor.diagonal({.dim1 = first, .dim2 = repeat}).movedim(-1, first);
    term.labels.erase(term.labels.begin() + second--);
  }
}

/// A dimension that broadcasts is as good as absent. Afterwards each label has one size.
void drop_broadcast_dimensions(std::vector<LabelledTensor>& terms) {
  for (LabelledTensor& term : terms) {
    for (auto d = static_cast<int64_t>(term.labels.size()); d-- > 0;) {
      const int64_t label = term.labels.begin()[d];
      const int64_t size = term.tensor.size(d);
      for (const LabelledTensor& other : terms) {
        const int64_t other_size = has(other.labels, label) ? other.tensor.size(position(other.labels, label)) : 1;
        if (other_size == 1 || other_size == size) continue;
        if (size != 1) fail(op, "{} has size {} in one operand and {} in another", name_of(label), size, other_size);
        term.tensor = term.tensor.squeeze(d);
        term.labels.erase(term.labels.begin() + d);
        break;
      }
    }
  }
}

/// The sum over all labels that are not `kept`.
LabelledTensor summed(const LabelledTensor& term, const Labels& kept, std::optional<DType> dtype) {
  Dims dims;
  for (const int64_t label : filtered(term.labels, kept, false)) dims.push_back(position(term.labels, label));
  if (dims.empty()) return term;
  return {term.tensor.sum(dims, {.dtype = dtype}), filtered(term.labels, kept, true)};
}

Tensor permuted(const LabelledTensor& term, const Labels& order) {
  Dims dims;
  for (const int64_t label : order) dims.push_back(position(term.labels, label));
  return term.tensor.permute(dims);
}

Shape sizes(const LabelledTensor& term, const Labels& labels) {
  Shape result;
  for (const int64_t label : labels) result.push_back(term.tensor.size(position(term.labels, label)));
  return result;
}

/// The product of two terms, summed over all labels that are not `kept`: one batched matrix product.
LabelledTensor contract(const LabelledTensor& first, const LabelledTensor& second, const Labels& kept) {
  const LabelledTensor a = summed(first, kept + second.labels, first.tensor.dtype());
  const LabelledTensor b = summed(second, kept + first.labels, second.tensor.dtype());
  const Labels shared = filtered(a.labels, b.labels, true);
  const Labels batch = filtered(shared, kept, true);
  const Labels inner = filtered(shared, kept, false);
  const Labels rows = filtered(a.labels, shared, false);
  const Labels columns = filtered(b.labels, shared, false);

  const Shape leading = sizes(a, batch);
  const int64_t depth = sizes(a, inner).numel();
  const Tensor left = permuted(a, batch + rows + inner).reshape(leading + Shape{sizes(a, rows).numel(), depth});
  const Tensor right = permuted(b, batch + inner + columns).reshape(leading + Shape{depth, sizes(b, columns).numel()});
  if (!inner.empty()) {
    detail::check_same_dtype(op, {{"one operand", left}, {"the next", right}});
    if (left.dtype() == bool_) fail(op, "the operands are bool; convert them to a number type with to()");
  }
  const Tensor product = inner.empty() ? left.mul(right) : matmul(left, right);
  return {product.reshape(leading + sizes(a, rows) + sizes(b, columns)), batch + rows + columns};
}

}  // namespace

Tensor einsum(std::string_view equation, const TensorList& operands) {
  std::vector<LabelledTensor> terms = parse_operands(equation, operands);
  const Labels wanted = parse_result(equation, terms);
  for (LabelledTensor& term : terms) merge_repeats(term);
  drop_broadcast_dimensions(terms);

  LabelledTensor result = terms[0];
  for (size_t next = 1; next < terms.size(); ++next) {
    Labels kept = wanted;
    for (size_t later = next + 1; later < terms.size(); ++later) kept = kept + terms[later].labels;
    result = contract(result, terms[next], kept);
  }
  const DType dtype = result.tensor.dtype();
  return permuted(summed(result, wanted, detail::is_differentiable(dtype) ? dtype : int64), wanted);
}

}  // namespace reel
