// Views that the user lays out over a tensor's storage.
#include <algorithm>

#include "reel/autograd/views.h"
#include "reel/ops/view/view.h"
#include "reel/runtime/allocate.h"
#include "reel/tensor/checks.h"

namespace reel {

using namespace detail;

Tensor as_strided(const Tensor& input, const Shape& size, const Strides& stride, const AsStridedOptions& options) {
  constexpr const char* op = "as_strided";
  check_defined(op, "input", input);
  check_shape(op, size);
  Layout layout{size, stride, options.storage_offset.value_or(input.storage_offset()), input.dtype()};
  if (stride.size() != size.size()) fail(op, "stride {} must have one number for each of size {}", stride, size);
  if (layout.offset < 0 || std::ranges::any_of(stride, [](int64_t step) { return step < 0; })) {
    fail(op, "stride {} and storage_offset {} must not be negative", stride, layout.offset);
  }
  // In floating point, which cannot overflow.
  auto end = static_cast<double>(layout.offset) + 1;
  for (size_t d = 0; d < size.size(); ++d) end += static_cast<double>(size[d] - 1) * static_cast<double>(stride[d]);
  const int64_t stored = input.impl().storage->bytes / input.element_size();
  if (size.numel() == 0) layout = {size, contiguous_strides(size), input.storage_offset(), input.dtype()};
  if (size.numel() > 0 && end > static_cast<double>(stored)) {
    fail(op, "size {} with stride {} at offset {} reaches past the storage's {} elements", size, stride, layout.offset,
         stored);
  }
  for (size_t d = 0; d < size.size(); ++d) {
    if (size[d] == 1) layout.strides[d] = std::min(layout.strides[d], stored);
  }
  const int64_t first = layout.offset - input.storage_offset();
  if (first >= 0 && first + extent(layout) <= extent(layout_of(input))) return strided_view(op, input, layout);
  if (input.requires_grad()) {
    fail(op, "the view reaches outside input {}, which requires a gradient; take it from the whole tensor",
         input.shape());
  }
  Tensor view = alias(input, std::move(layout));
  view.impl().untracked = true;
  return view;
}

Tensor Tensor::as_strided(const Shape& size, const Strides& stride, const AsStridedOptions& options) const {
  return reel::as_strided(*this, size, stride, options);
}

}  // namespace reel
