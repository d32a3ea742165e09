#include "reel/io/formats/model_folder.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <vector>

#include "reel/io/file.h"

namespace reel::detail {
namespace {

namespace fs = std::filesystem;

std::set<std::string> file_names(const std::string& folder) {
  std::set<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    std::error_code ignored;
    const std::string name = entry->path().filename().string();
    if (!name.starts_with('.') && !entry->is_directory(ignored)) names.insert(name);
  }
  if (error) refuse("cannot list the folder: {}", error.message());
  return names;
}

std::vector<std::string> ending_in(const std::set<std::string>& names, std::initializer_list<const char*> endings) {
  std::vector<std::string> found;
  for (const std::string& name : names) {
    const auto matches = [&](const char* ending) { return lower_case(name).ends_with(ending); };
    // The Trainer of transformers leaves its settings beside the weights.
    if (name != "training_args.bin" && std::ranges::any_of(endings, matches)) found.push_back(name);
  }
  return found;
}

std::string choose_among(const std::set<std::string>& names) {
  // The names that transformers and diffusers give, in the order in which they look.
  for (const std::string usual : {"model.safetensors", "diffusion_pytorch_model.safetensors", "pytorch_model.bin",
                                  "diffusion_pytorch_model.bin"}) {
    if (names.contains(usual)) return usual;
    if (names.contains(usual + ".index.json")) return usual + ".index.json";
  }
  std::vector<std::string> found = ending_in(names, {".index.json"});
  if (found.empty()) found = ending_in(names, {".safetensors"});
  if (found.empty()) found = ending_in(names, {".pt", ".pth", ".bin", ".ckpt", ".npz"});
  if (found.empty()) refuse("it is a folder without a file of weights; name the file");
  if (found.size() > 1) {
    refuse("it is a folder with {} files of weights ('{}', '{}'{}); name one", found.size(), found[0], found[1],
           found.size() > 2 ? ", ..." : "");
  }
  if (found[0].find("-of-0") != std::string::npos) {
    refuse("it is a folder with the shard '{}', but without the index of shards", found[0]);
  }
  return found[0];
}

}  // namespace

std::string weight_file(std::string_view op, const std::string& path) {
  std::error_code ignored;
  if (path.find('\0') != std::string::npos || !fs::is_directory(path, ignored)) return path;
  return about_file(op, path, [&] { return (fs::path(path) / choose_among(file_names(path))).string(); });
}

}  // namespace reel::detail
