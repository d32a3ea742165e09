// NumPy's ways of joining, which first give each tensor enough dimensions.
#include "reel/ops/arrange/arrange.h"
#include "reel/ops/composite.h"

namespace reel {
namespace {

using namespace detail;

Tensor as_column(const Tensor& input) { return input.dim() < 2 ? input.reshape({input.numel(), 1}) : input; }

Tensor joined(const char* op, const TensorList& tensors, Tensor (*prepare)(const Tensor&), int64_t dim) {
  if (tensors.empty()) fail(op, "needs at least one tensor");
  return composite(op, {}, [&] {
    TensorList parts;
    for (const Tensor& tensor : tensors) {
      check_defined(op, "a tensor", tensor);
      parts.push_back(prepare(tensor));
    }
    return cat(parts, std::min(dim, parts[0].dim() - 1));
  });
}

}  // namespace

Tensor atleast_1d(const Tensor& input) {
  check_defined("atleast_1d", "input", input);
  return input.dim() == 0 ? input.unsqueeze(0) : input;
}

Tensor atleast_2d(const Tensor& input) {
  check_defined("atleast_2d", "input", input);
  return input.dim() < 2 ? atleast_1d(input).unsqueeze(0) : input;
}

Tensor atleast_3d(const Tensor& input) {
  check_defined("atleast_3d", "input", input);
  return input.dim() < 3 ? atleast_2d(input).unsqueeze(2) : input;
}

Tensor hstack(const TensorList& tensors) { return joined("hstack", tensors, atleast_1d, 1); }
Tensor vstack(const TensorList& tensors) { return joined("vstack", tensors, atleast_2d, 0); }
Tensor dstack(const TensorList& tensors) { return joined("dstack", tensors, atleast_3d, 2); }
Tensor column_stack(const TensorList& tensors) { return joined("column_stack", tensors, as_column, 1); }

}  // namespace reel
