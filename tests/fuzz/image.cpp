// The code around libpng and libjpeg, and the reader of EXIF's orientation.
#include "reel/io/image.h"

#include <cstdio>
#include <cstdlib>
// jpeglib.h needs FILE.
#include <jpeglib.h>

#include "input.h"
#include "reel/ops/random/random.h"

namespace reel::fuzz {
namespace {

std::string jpeg_with_exif(J_COLOR_SPACE colors, int channels) {
  using namespace std::string_view_literals;
  constexpr std::string_view exif = "Exif\0\0II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0\6\0\0\0"sv;
  jpeg_compress_struct jpeg{};
  jpeg_error_mgr errors{};
  jpeg.err = jpeg_std_error(&errors);
  jpeg_create_compress(&jpeg);
  unsigned char* data = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&jpeg, &data, &size);
  jpeg.image_width = 3;
  jpeg.image_height = 2;
  jpeg.input_components = channels;
  jpeg.in_color_space = colors;
  jpeg_set_defaults(&jpeg);
  jpeg_simple_progression(&jpeg);
  jpeg_start_compress(&jpeg, TRUE);
  jpeg_write_marker(&jpeg, JPEG_APP0 + 1, reinterpret_cast<const JOCTET*>(exif.data()), exif.size());
  JSAMPLE row[12] = {10, 200, 30};
  JSAMPROW rows[] = {row, row};
  jpeg_write_scanlines(&jpeg, rows, 2);
  jpeg_finish_compress(&jpeg);
  jpeg_destroy_compress(&jpeg);
  std::string bytes(reinterpret_cast<char*>(data), size);
  std::free(data);
  return bytes;
}

}  // namespace

void make_seeds() {
  for (int64_t channels = 1; channels <= 4; ++channels) {
    io::write_png(path_of("seed"), rand({channels, 2, 3}));
    keep_seed(contents_of(path_of("seed")));
  }
  keep_seed(jpeg_with_exif(JCS_GRAYSCALE, 1));
  keep_seed(jpeg_with_exif(JCS_RGB, 3));
  keep_seed(jpeg_with_exif(JCS_CMYK, 4));
}

void test(std::string_view bytes) {
  constexpr const char* modes[] = {"UNCHANGED", "GRAY", "GRAY_ALPHA", "RGB", "RGB_ALPHA"};
  (void)io::read_image(write("input", bytes),
                       {.mode = modes[bytes.size() % 5], .dtype = bytes.size() % 2 == 0 ? uint8 : float32});
}

}  // namespace reel::fuzz
