// The code around libpng and libjpeg, and the reader of EXIF's orientation.
#include "reel/io/image.h"

#include "input.h"
#include "io/jpeg_files.h"
#include "reel/ops/random/random.h"

namespace reel::fuzz {

void make_seeds() {
  for (int64_t channels = 1; channels <= 4; ++channels) {
    io::write_png(folder().path("seed"), rand({channels, 2, 3}));
    keep_seed(folder().read("seed"));
  }
  for (const auto& [colors, pixel] : {std::pair(JCS_GRAYSCALE, "a"), {JCS_RGB, "abc"}, {JCS_CMYK, "abcd"}})
    keep_seed(testing::with_exif(testing::jpeg(colors, pixel, pixel, true), 6));
}

void test(std::string_view bytes) {
  constexpr const char* modes[] = {"UNCHANGED", "GRAY", "GRAY_ALPHA", "RGB", "RGB_ALPHA"};
  (void)io::read_image(folder().write("input", bytes),
                       {.mode = modes[bytes.size() % 5], .dtype = bytes.size() % 2 == 0 ? uint8 : float32});
}

}  // namespace reel::fuzz
