#include "input.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "reel/tensor/memory.h"

namespace reel::fuzz {
namespace {

struct Folder {
  Folder() { std::filesystem::create_directory(path); }
  ~Folder() { std::filesystem::remove_all(path); }

  std::filesystem::path path = std::filesystem::temp_directory_path() / fmt::format("reel-fuzz-{}", getpid());
};

}  // namespace

std::string path_of(const std::string& name) {
  static const Folder folder;
  return folder.path / name;
}

std::string write(const std::string& name, std::string_view bytes) {
  std::string path = path_of(name);
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

std::string contents_of(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

void keep_seed(std::string_view bytes) {
  static int count = 0;
  if (const char* corpus = std::getenv("REEL_FUZZ_CORPUS"))
    std::ofstream(fmt::format("{}/seed-{}", corpus, ++count), std::ios::binary) << bytes;
}

}  // namespace reel::fuzz

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  // A small file may rightly describe a large tensor, through compression or a view. Filling that finds nothing.
  reel::set_memory_limit(16 << 20, "cpu");
  reel::fuzz::make_seeds();
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  reel::fuzz::test({reinterpret_cast<const char*>(data), size});
  return 0;
} catch (const reel::Error&) {
  return 0;
}
