#include "input.h"

#include <cstdlib>
#include <fstream>

#include "reel/tensor/memory.h"

namespace reel::fuzz {

const testing::Scratch& folder() {
  static const testing::Scratch scratch;
  return scratch;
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
