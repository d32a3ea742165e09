// The code around libpng and libjpeg, and the reader of EXIF's orientation.
#include "reel/io/image.h"

#include "input.h"
#include "io/jpeg_files.h"
#include "reel/ops/random/random.h"

namespace reel::fuzz {

void make_seeds() {
  using namespace std::string_literals;
  const std::string little_endian_exif = "II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0\6\0\0\0"s;
  for (int64_t channels = 1; channels <= 4; ++channels) {
    io::write_png(folder().path("seed"), rand({channels, 2, 3}));
    keep_seed(folder().read("seed"));
  }
  for (const auto& [colors, pixel] : {std::pair(JCS_GRAYSCALE, "a"), {JCS_RGB, "abc"}, {JCS_CMYK, "abcd"}}) {
    for (const std::string& tags : {little_endian_exif, testing::exif(6)})
      keep_seed(testing::with_exif(testing::jpeg(colors, pixel, pixel, true), tags));
  }
}

void test(std::string_view bytes) {
  constexpr const char* modes[] = {"UNCHANGED", "GRAY", "GRAY_ALPHA", "RGB", "RGB_ALPHA", "INDEX"};
  const size_t mode = bytes.size() % 6;
  const DType wide = mode == 5 ? int64 : float32;
  (void)io::read_image(folder().write("input", bytes),
                       {.mode = modes[mode], .dtype = bytes.size() / 6 % 2 == 0 ? uint8 : wide});
}

}  // namespace reel::fuzz
