#include "reel/io/io.h"

#include "reel/io/formats/formats.h"
#include "reel/io/formats/model_folder.h"
#include "reel/tensor/checks.h"

namespace reel::io {
namespace {

void write_file(std::string_view op, const std::string& path, const StateDict& tensors, const SaveOptions& options,
                bool is_lone) {
  std::string_view format = options.format;
  if (format.empty()) {
    const std::string name = detail::lower_case(path);
    format = name.ends_with(".npy") ? "npy" : name.ends_with(".npz") ? "npz" : "safetensors";
  }
  detail::choose(op, "format", format, {"safetensors", "npz", "npy", "torch"});
  detail::about_file(op, path, [&] {
    for (const auto& [name, tensor] : tensors) {
      if (!tensor.defined()) detail::refuse("tensor '{}' is undefined", name);
    }
    if (!options.metadata.empty() && format != "safetensors") detail::refuse("only safetensors has metadata");
    if (options.compress && format != "npz") detail::refuse("only .npz can be compressed");
    if (format == "npy" && tensors.size() != 1) {
      detail::refuse(".npy holds one tensor, not {}; use .npz or .safetensors", tensors.size());
    }
    detail::AtomicFile file(path);
    if (format == "npy") {
      detail::write_npy(file, tensors.begin()->second);
    } else if (format == "npz") {
      detail::write_npz(file, tensors, options.compress);
    } else if (format == "torch") {
      detail::write_torch(file, tensors, is_lone);
    } else {
      detail::write_safetensors(file, tensors, options.metadata);
    }
    file.commit();
  });
}

detail::Archive open_whole(std::string_view op, const Path& path) {
  detail::Archive archive(op, detail::weight_file(op, path.string()));
  archive.require_all_tensors();
  return archive;
}

}  // namespace

StateDict load(const Path& path, const LoadOptions& options) {
  const detail::Archive archive = open_whole("io::load", path);
  const std::vector<TensorInfo>& infos = archive.tensors();
  StateDict tensors;
  for (size_t i = 0; i < infos.size(); ++i) {
    const size_t original = archive.original_of(i);
    tensors.insert_or_assign(infos[i].name,
                             original == i ? archive.read(i, options) : tensors.at(infos[original].name));
  }
  return tensors;
}

Tensor load_tensor(const Path& path, const LoadOptions& options) {
  const detail::Archive archive = open_whole("io::load_tensor", path);
  const std::vector<TensorInfo>& infos = archive.tensors();
  if (infos.empty()) detail::fail("io::load_tensor", "'{}' holds no tensor", path.string());
  if (infos.size() > 1) {
    detail::fail("io::load_tensor", "'{}' holds {} tensors ('{}', '{}'{}); use io::load", path.string(), infos.size(),
                 infos[0].name, infos[1].name, infos.size() > 2 ? ", ..." : "");
  }
  return archive.read(0, options);
}

void save(const Path& path, const StateDict& tensors, const SaveOptions& options) {
  write_file("io::save", path.string(), tensors, options, false);
}

void save_tensor(const Path& path, const Tensor& tensor, const SaveOptions& options) {
  write_file("io::save_tensor", path.string(), {{"tensor", tensor}}, options, true);
}

Reader::Reader(const Path& path)
    : archive_(std::make_unique<detail::Archive>("io::Reader", detail::weight_file("io::Reader", path.string()))) {}
Reader::Reader(Reader&&) noexcept = default;
Reader& Reader::operator=(Reader&&) noexcept = default;
Reader::~Reader() = default;

const std::vector<TensorInfo>& Reader::tensors() const { return archive_->tensors(); }
const std::vector<SkippedEntry>& Reader::skipped() const { return archive_->skipped(); }
const Metadata& Reader::metadata() const { return archive_->metadata; }
bool Reader::contains(std::string_view name) const { return archive_->find(name).has_value(); }
Tensor Reader::read(std::string_view name, const LoadOptions& options) const { return archive_->read(name, options); }

}  // namespace reel::io
