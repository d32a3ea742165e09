// IDX, the format of MNIST: two zeros, a type, a rank, then the sizes and the elements, all big-endian.
#include "reel/io/formats/formats.h"
#include "reel/tensor/layout.h"

namespace reel::detail {
namespace {

std::optional<DType> idx_dtype(char code) {
  constexpr std::pair<char, DType> types[] = {{0x08, uint8}, {0x09, int8},    {0x0b, int16},
                                              {0x0c, int32}, {0x0d, float32}, {0x0e, float64}};
  for (const auto& [known, dtype] : types) {
    if (code == known) return dtype;
  }
  return {};
}

}  // namespace

bool is_idx(std::string_view head) { return head.size() >= 4 && head[0] == 0 && head[1] == 0 && idx_dtype(head[2]); }

StoredTensor scan_idx(const SourcePtr& source) {
  const std::string magic = source->read(0, 4);
  const Encoding encoding{.dtype = idx_dtype(magic[2]).value_or(uint8), .big_endian = true};
  const int64_t header_bytes = 4 + 4 * int64_t{static_cast<uint8_t>(magic[3])};
  Shape shape;
  for (int64_t at = 4; at < header_bytes; at += 4)
    shape.push_back(static_cast<int64_t>(big_endian(source->read(at, 4))));
  source->expect_size(header_bytes + checked_bytes(shape, encoding));
  return {source, header_bytes, encoding, shape, contiguous_strides(shape)};
}

}  // namespace reel::detail
