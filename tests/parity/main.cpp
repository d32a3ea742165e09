#include <CLI/CLI.hpp>
#include <algorithm>
#include <filesystem>

#include "parity/run_case.h"
#include "reel/tensor/device.h"
#include "reel/tensor/settings.h"

namespace {

void add_case_files(const std::filesystem::path& path, std::vector<std::string>& files) {
  if (!std::filesystem::exists(path)) throw std::runtime_error(path.string() + " does not exist");
  if (path.extension() == ".json") files.push_back(path);
  if (!std::filesystem::is_directory(path)) return;
  for (const auto& entry : std::filesystem::directory_iterator(path)) add_case_files(entry, files);
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app{"Runs stored cases, and compares with PyTorch's results. tests/parity/generate.py writes such cases.",
               "reel-parity"};
  std::vector<std::string> paths;
  std::string device_name;
  app.add_option("PATH", paths, "a .json file of cases, or a folder with such files at any depth")->required();
  const CLI::Option* device_option = app.add_option("--device", device_name, "cpu or cuda")->take_last();
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  std::optional<reel::DefaultDevice> device;
  if (*device_option) device.emplace(device_name);
  std::vector<std::string> files;
  for (const std::string& path : paths) add_case_files(path, files);
  if (files.empty()) throw std::runtime_error("there is no .json file to run");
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
