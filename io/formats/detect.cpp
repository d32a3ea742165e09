#include "reel/io/formats/formats.h"
#include "reel/io/formats/zip.h"

namespace reel::detail {
namespace {

constexpr int64_t head_bytes = 512;  // a tar header

bool opens_json_object(std::string_view text) {
  const size_t start = text.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  return start != std::string_view::npos && text[start] == '{';
}

[[noreturn]] void refuse_unknown(std::string_view head) {
  refuse_placeholder(head);
  if (head.size() > 262 && head.substr(257, 5) == "ustar") {
    refuse("it is a tar archive: unpack it, or if PyTorch 0.1 wrote it, save it again with a newer PyTorch");
  }
  if (head.size() > 1 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5) {
    refuse("it is a plain pickle, or a truncated file of torch.save; that format is not supported");
  }
  if (head.starts_with("\x89PNG") || head.starts_with("\xff\xd8\xff")) {
    refuse("it is an image, not a tensor format; use io::read_image");
  }
  if (head.size() < 10) refuse("it is truncated: {} bytes are too short for any format", head.size());
  if (const uint64_t length = little_endian(head.substr(0, 8)); length > 0 && length <= max_header_bytes) {
    refuse("unknown format, or safetensors with a damaged header: no JSON object follows the length");
  }
  refuse("unknown format: it is none of safetensors, .npy, .npz, IDX and PyTorch's archives");
}

StoredTensor scan_gzip(const InputFile& file) {
  const SourcePtr stream = gunzip(file);
  const std::string head = stream->head(head_bytes);
  if (head.empty()) refuse("its gzip stream is empty");
  if (head.starts_with(npy_magic)) return scan_npy(stream);
  if (is_idx(head)) return scan_idx(stream);
  refuse_placeholder(head);
  refuse("its gzip stream is damaged or of an unsupported format: unpack anything but IDX and .npy first");
}

void scan_zip(const InputFile& file, Archive& archive) {
  const auto zip = std::make_shared<Zip>(file);
  if (const std::optional<std::string> root = find_torch_root(*zip)) {
    scan_torch_zip(*zip, *root, archive);
  } else {
    scan_npz(*zip, archive);
  }
}

}  // namespace

void scan_file(const std::string& path, Archive& archive, bool is_shard) {
  const auto file = std::make_shared<InputFile>(path);
  const std::string head = file->head(head_bytes);
  // safetensors starts with a length, which can look like any other format's magic. One that fits settles the matter.
  const bool has_json_header = head.size() > 8 && opens_json_object(head.substr(8));
  if (has_json_header && little_endian(head.substr(0, 8)) <= static_cast<uint64_t>(file->size() - 8)) {
    scan_safetensors(file, archive);
  } else if (head.starts_with(npy_magic)) {
    archive.add("", scan_npy(file));
  } else if (head.starts_with("PK\3\4") || head.starts_with("PK\5\6")) {
    scan_zip(*file, archive);
  } else if (head.starts_with("\x1f\x8b\x08")) {
    archive.add("", scan_gzip(*file));
  } else if (is_torch_stream(head)) {
    scan_torch_stream(file, archive);
  } else if (is_idx(head)) {
    archive.add("", scan_idx(file));
  } else if (opens_json_object(head) && head.find('\0') == std::string::npos) {
    if (is_shard) refuse("it is JSON, not a file of tensors");
    scan_shard_index(*file, folder_of(path), archive);
  } else if (has_json_header) {
    scan_safetensors(file, archive);  // says what is wrong with the length
  } else {
    refuse_unknown(head);
  }
}

}  // namespace reel::detail
