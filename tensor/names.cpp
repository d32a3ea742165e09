#include "reel/tensor/dtype.h"
#include "reel/tensor/shape.h"

namespace reel {

std::string to_string(DType dtype) { return detail::info_of(dtype).name; }

std::string to_string(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) text += fmt::format("{}{}", text.empty() ? "" : ", ", size);
  return fmt::format("[{}]", text);
}

}  // namespace reel
