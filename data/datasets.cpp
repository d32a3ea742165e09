#include <algorithm>
#include <filesystem>
#include <fstream>

#include "reel/data/image_folder.h"
#include "reel/data/tensor_dataset.h"
#include "reel/io/file.h"
#include "reel/io/formats/image_format.h"
#include "reel/io/image.h"
#include "reel/tensor/checks.h"

namespace reel {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view folder_op = "ImageFolder";

bool has_extension(const fs::path& file, std::initializer_list<std::string_view> extensions) {
  return std::find(extensions.begin(), extensions.end(), detail::lower_case(file.extension().string())) !=
         extensions.end();
}

/// In the order of their names, without hidden ones.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    if (!name.starts_with('.') && name != "__MACOSX") entries.push_back(entry->path());
  }
  if (error) detail::fail(folder_op, "cannot list '{}': {}", folder.string(), error.message());
  std::sort(entries.begin(), entries.end());
  return entries;
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

/// By its content, so that no list of extensions needs to be complete.
std::string_view image_format_in(const fs::path& file) {
  std::error_code ignored;
  if (!fs::is_regular_file(file, ignored)) return {};
  std::string head(256, '\0');
  std::ifstream stream(file, std::ios::binary);
  head.resize(static_cast<size_t>(stream.read(head.data(), std::ssize(head)).gcount()));
  return detail::image_format_of(head);
}

/// Passing over an image would train on less data in silence.
void check_is_no_image(const fs::path& file) {
  const std::string_view format = image_format_in(file);
  if (format == "PNG" || format == "JPEG") {
    detail::fail(folder_op, "'{}' is a {} image without that extension; rename it or move it away", file.string(),
                 format);
  }
  if (!format.empty() || detail::is_image_extension(detail::lower_case(file.extension().string())))
    detail::fail(folder_op, "'{}' is neither PNG nor JPEG; convert it or move it away", file.string());
}

/// `ancestors` ends with the folder to search.
void find_images(std::vector<fs::path> ancestors, int64_t label, std::vector<data::ImageFolder::Sample>& samples) {
  std::vector<fs::path> folders;
  for (const fs::path& entry : entries_of(ancestors.back())) {
    if (is_folder(entry)) {
      folders.push_back(entry);
    } else if (has_extension(entry, {".png", ".jpg", ".jpeg", ".jpe", ".jfif"})) {
      samples.push_back({entry.string(), label});
    } else {
      check_is_no_image(entry);
    }
  }
  for (const fs::path& folder : folders) {
    std::error_code ignored;
    const auto is_same = [&](const fs::path& ancestor) { return fs::equivalent(ancestor, folder, ignored); };
    if (std::any_of(ancestors.begin(), ancestors.end(), is_same)) continue;  // a link that leads in a circle
    ancestors.push_back(folder);
    find_images(ancestors, label, samples);
    ancestors.pop_back();
  }
}

}  // namespace

int64_t detail::common_length(const TensorList& tensors) {
  constexpr std::string_view op = "TensorDataset";
  if (tensors.empty()) fail(op, "there are no tensors");
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i].defined() || tensors[i].dim() == 0) fail(op, "tensor {} is undefined or a scalar", i);
    if (tensors[i].size(0) != tensors[0].size(0)) {
      fail(op, "tensors 0 and {} have the shapes {} and {}, but need the same first size", i, tensors[0].shape(),
           tensors[i].shape());
    }
    check_same_device(op, {{"the first tensor", tensors[0]}, {"another", tensors[i]}});
  }
  return tensors[0].size(0);
}

data::ImageFolder::ImageFolder(const io::Path& root, ImageFolderOptions options) : options_(std::move(options)) {
  detail::choose(folder_op, "mode", options_.mode, {"UNCHANGED", "GRAY", "GRAY_ALPHA", "RGB", "RGB_ALPHA", "INDEX"});
  for (const fs::path& folder : entries_of(root.string())) {
    if (!is_folder(folder)) continue;
    const size_t before = samples_.size();
    find_images({root.string(), folder}, std::ssize(classes_), samples_);
    if (samples_.size() == before) detail::fail(folder_op, "the class '{}' has no PNG or JPEG file", folder.string());
    classes_.push_back(folder.filename().string());
  }
  if (classes_.empty()) {
    detail::fail(folder_op, "'{}' has no folders; put the images of each class in a folder of its own", root.string());
  }
}

std::tuple<Tensor, int64_t> data::ImageFolder::get(int64_t index) const {
  if (index < 0 || index >= size()) detail::fail(folder_op, "index {} is out of range for {} images", index, size());
  const Sample& sample = samples_[static_cast<size_t>(index)];
  const Tensor image = io::read_image(sample.path, {.mode = options_.mode, .device = Device::cpu()});
  if (!options_.transform) return {image, sample.label};
  try {
    return {options_.transform(image), sample.label};
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    detail::fail(folder_op, "transforming '{}': {}", sample.path, error.what());
  }
}

}  // namespace reel
