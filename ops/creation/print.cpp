#include <algorithm>
#include <cmath>
#include <ostream>

#include "reel/compiler/expr/complex.h"
#include "reel/runtime/allocate.h"

namespace reel {
namespace {

constexpr int64_t longest_in_full = 1000;
constexpr int64_t edge_items = 3;
constexpr size_t line_width = 80;
constexpr std::string_view opening = "tensor(";

bool is_shortened(const Tensor& tensor, int64_t dim) {
  return tensor.numel() > longest_in_full && tensor.size(dim) > 2 * edge_items;
}

/// The elements that get printed, so that a huge tensor is never copied whole.
Tensor shown_part(const Tensor& tensor) {
  detail::Layout layout{.offset = tensor.storage_offset(), .dtype = tensor.dtype()};
  for (int64_t d = 0; d < tensor.dim(); ++d) {
    if (is_shortened(tensor, d)) {
      layout.shape.push_back(2);
      layout.strides.push_back((tensor.size(d) - edge_items) * tensor.stride(d));
    }
    layout.shape.push_back(is_shortened(tensor, d) ? edge_items : tensor.size(d));
    layout.strides.push_back(tensor.stride(d));
  }
  return detail::alias(tensor, layout);
}

/// One notation for all values: whole numbers, four decimals, or scientific when their range is wide.
const char* notation_for(const std::vector<double>& values) {
  double least = INFINITY;
  double most = 0;
  bool whole = true;
  for (const double value : values) {
    if (!std::isfinite(value) || value == 0) continue;
    least = std::min(least, std::abs(value));
    most = std::max(most, std::abs(value));
    whole = whole && value == std::ceil(value);
  }
  if (most / least > 1000 || most > 1e8 || least < 1e-4) return "{:.4e}";
  return whole ? "{:.0f}." : "{:.4f}";
}

std::vector<std::string> cells_of(const Tensor& part) {
  std::vector<std::string> cells;
  if (part.is_complex()) {
    const TensorList parts = detail::parts_of(part);
    cells = cells_of(parts[0]);
    const std::vector<std::string> imaginary = cells_of(parts[1]);
    for (size_t i = 0; i < cells.size(); ++i) {
      const std::string number = imaginary[i].substr(imaginary[i].find_first_not_of(' '));
      cells[i] += (number[0] == '-' ? "" : "+") + number + "j";
    }
  } else if (part.is_floating_point()) {
    const std::vector<double> values = part.to_vector<double>();
    const char* notation = notation_for(values);
    for (const double value : values) {
      cells.push_back(
          std::isnan(value) ? "nan" : fmt::vformat(std::isinf(value) ? "{}" : notation, fmt::make_format_args(value)));
    }
  } else {
    for (const int64_t value : part.to_vector<int64_t>()) {
      cells.push_back(part.dtype() == bool_ ? fmt::format("{}", value != 0) : fmt::format("{}", value));
    }
  }
  size_t width = 0;
  for (const std::string& cell : cells) width = std::max(width, cell.size());
  for (std::string& cell : cells) cell.insert(0, width - cell.size(), ' ');
  return cells;
}

void append_block(std::string& text, const Tensor& tensor, int64_t dim, const std::string*& cell) {
  if (dim == tensor.dim()) {
    text += *cell++;
    return;
  }
  const size_t indent = opening.size() + dim + 1;
  const auto line_breaks = static_cast<size_t>(tensor.dim() - 1 - dim);
  const auto separate = [&] {
    const size_t column = text.size() - (text.rfind('\n') + 1);
    const size_t breaks = line_breaks == 0 && column + cell->size() + 3 > line_width ? 1 : line_breaks;
    text += ',';
    text.append(breaks, '\n').append(breaks > 0 ? indent : 1, ' ');
  };
  const bool shortened = is_shortened(tensor, dim);
  text += '[';
  for (int64_t i = 0; i < (shortened ? 2 * edge_items : tensor.size(dim)); ++i) {
    if (i > 0) separate();
    if (shortened && i == edge_items) {
      text += "...";
      separate();
    }
    append_block(text, tensor, dim + 1, cell);
  }
  text += ']';
}

}  // namespace

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "tensor(undefined)";
  std::string text(opening);
  if (tensor.numel() == 0) {
    text += fmt::format("[], shape={}", tensor.shape());
  } else {
    const std::vector<std::string> cells = cells_of(shown_part(tensor));
    const std::string* next = cells.data();
    append_block(text, tensor, 0, next);
  }
  if (tensor.is_cuda()) text += fmt::format(", device={}", tensor.device());
  const bool implied =
      tensor.dtype() == float32 || (tensor.numel() > 0 && (tensor.dtype() == int64 || tensor.dtype() == bool_));
  if (!implied) text += fmt::format(", dtype={}", tensor.dtype());
  if (tensor.impl().edge.node) text += ", requires_grad=true";
  return text + ')';
}

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) { return stream << to_string(tensor); }

}  // namespace reel
