#include "reel/tensor/tensor.h"

#include "reel/tensor/layout.h"

namespace reel {
namespace {

size_t existing_dim(std::string_view op, const Tensor& tensor, int64_t dim) {
  if (tensor.dim() == 0) detail::fail(op, "a tensor of shape [] has no dimension {}", dim);
  return detail::wrap_dim(op, dim, tensor.dim());
}

}  // namespace

void Tensor::fail_undefined() { detail::fail("Tensor", "an undefined tensor was used; test for one with defined()"); }

int64_t Tensor::size(int64_t dim) const { return shape()[existing_dim("size", *this, dim)]; }
int64_t Tensor::stride(int64_t dim) const { return strides()[existing_dim("stride", *this, dim)]; }

bool Tensor::is_contiguous(MemoryFormat format) const {
  if (format != contiguous_format && dim() != (format == channels_last ? 4 : 5)) return false;
  return numel() == 0 ||
         detail::same_strides(shape(), strides(), detail::strides_for("is_contiguous", shape(), format));
}

}  // namespace reel
