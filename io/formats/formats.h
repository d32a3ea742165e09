#pragma once

#include "reel/io/archive.h"

// Each scan_ function checks a file's table of contents and adds its tensors to `archive`. None reads their elements.
namespace reel::detail {

class Zip;

/// Tells the format from the content.
void scan_file(const std::string& path, Archive& archive, bool is_shard = false);

void scan_safetensors(const SourcePtr& source, Archive& archive);
void scan_shard_index(Source& source, const std::string& folder, Archive& archive);
void write_safetensors(AtomicFile& file, const StateDict& tensors, io::Metadata metadata);

inline constexpr std::string_view npy_magic = "\x93NUMPY";
StoredTensor scan_npy(const SourcePtr& source);
void scan_npz(Zip& zip, Archive& archive);
void write_npy(AtomicFile& file, const Tensor& tensor);
void write_npz(AtomicFile& file, const StateDict& tensors, bool compress);

bool is_idx(std::string_view head);
StoredTensor scan_idx(const SourcePtr& source);

/// The folder, with its slash, that holds data.pkl.
std::optional<std::string> find_torch_root(const Zip& zip);
void scan_torch_zip(Zip& zip, const std::string& root, Archive& archive);
bool is_torch_stream(std::string_view head);
void scan_torch_stream(const SourcePtr& source, Archive& archive);
/// A dict of tensors, or with `is_lone` the one tensor itself.
void write_torch(AtomicFile& file, const StateDict& tensors, bool is_lone);

}  // namespace reel::detail
