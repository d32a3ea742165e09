#include <algorithm>
#include <filesystem>

#include "parity/run_case.h"
#include "reel/tensor/device.h"
#include "reel/tensor/settings.h"

namespace {

constexpr const char* usage = R"(usage: reel-parity PATH... [--device cpu|cuda]
Runs the cases in the .json files at or below each path, and compares with PyTorch's stored results.
)";

void add_case_files(const std::filesystem::path& path, std::vector<std::string>& files) {
  if (!std::filesystem::exists(path)) throw std::runtime_error(path.string() + " does not exist");
  if (path.extension() == ".json") files.push_back(path);
  if (!std::filesystem::is_directory(path)) return;
  for (const auto& entry : std::filesystem::directory_iterator(path)) add_case_files(entry, files);
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string> files;
  std::optional<reel::DefaultDevice> device;
  for (int i = 1; i < argc; ++i) {
    const std::string_view argument = argv[i];
    if (argument == "--device" && i + 1 < argc) {
      device.emplace(argv[++i]);
    } else if (argument.starts_with("-")) {
      fmt::print("{}", usage);
      return argument == "--help" ? 0 : 2;
    } else {
      add_case_files(argument, files);
    }
  }
  if (files.empty()) throw std::runtime_error(std::string("there is no .json file to run\n") + usage);
  std::sort(files.begin(), files.end());
  reel::gpu::allow_tf32(false);

  int passed = 0;
  int failed = 0;
  for (const std::string& file : files) {
    std::vector<reel::parity::Outcome> outcomes;
    try {
      outcomes = reel::parity::run_file(file);
    } catch (const std::exception& error) {
      outcomes = {{file, error.what()}};
    }
    for (const auto& [label, failure] : outcomes) {
      if (!failure.empty()) fmt::print("FAILED {}: {}\n", label, failure);
      ++(failure.empty() ? passed : failed);
    }
  }
  fmt::print("{} passed, {} failed\n", passed, failed);
  return failed == 0 ? 0 : 1;
} catch (const std::exception& error) {
  fmt::print(stderr, "reel-parity: {}\n", error.what());
  return 2;
}
