#include <png.h>

#include <csetjmp>
#include <cstdio>
#include <vector>

#include "reel/io/formats/pixels.h"

// libpng reports an error by a long jump. What needs a destructor lives in the callers of the functions that call
// setjmp, so that none is skipped.
namespace reel::detail {
namespace {

struct Decoder {
  explicit Decoder(std::string_view file) : rest(file) {
    const auto on_error = [](png_structp state, png_const_charp text) {
      auto& self = *static_cast<Decoder*>(png_get_error_ptr(state));
      std::snprintf(self.message, sizeof(self.message), "%s", text);
      png_longjmp(state, 1);
    };
    // Warnings are about chunks that do not bear on the pixels, such as colour profiles.
    png = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, [](png_structp, png_const_charp) {});
    info = png_create_info_struct(png);
  }
  ~Decoder() { png_destroy_read_struct(&png, &info, nullptr); }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  static void supply(png_structp state, png_bytep out, size_t bytes) {
    auto& self = *static_cast<Decoder*>(png_get_io_ptr(state));
    if (self.rest.copy(reinterpret_cast<char*>(out), bytes) < bytes) png_error(state, "the file is truncated");
    self.rest.remove_prefix(bytes);
  }

  bool run(Pixels& pixels, bool wants_indices) {
    if (setjmp(png_jmpbuf(png)) != 0) return false;
    png_set_read_fn(png, this, supply);
    png_read_info(png, info);
    const int64_t height = png_get_image_height(png, info);
    const int64_t width = png_get_image_width(png, info);
    if (height * width / 8 > std::ssize(rest) * max_compression_ratio) png_error(png, "the file is truncated");
    if (wants_indices) {
      png_set_packing(png);
    } else {
      png_set_expand(png);  // a palette to colours, few bits to eight, a transparent colour to alpha
    }
    png_set_swap(png);
    png_set_interlace_handling(png);
    png_read_update_info(png, info);

    pixels.allocate(height, width, png_get_channels(png, info), png_get_bit_depth(png, info) == 16);
    auto* first = static_cast<png_bytep>(pixels.samples.data_ptr());
    for (int64_t y = 0; y < height; ++y) rows.push_back(first + y * (pixels.samples.nbytes() / height));
    png_read_image(png, rows.data());
    return true;
  }

  /// The pixels are whole and their checksums right by now, so a file that ends badly or early is still of use.
  void read_trailer() {
    if (setjmp(png_jmpbuf(png)) == 0) png_read_end(png, info);
  }

  [[nodiscard]] std::string exif() const {
#ifdef PNG_eXIf_SUPPORTED
    png_uint_32 bytes = 0;
    png_bytep data = nullptr;
    if (png_get_eXIf_1(png, info, &bytes, &data) != 0) return {data, data + bytes};
#endif
    return {};
  }

  std::string_view rest;
  char message[200] = "";
  std::vector<png_bytep> rows;
  png_structp png = nullptr;
  png_infop info = nullptr;
};

}  // namespace

Pixels decode_png(std::string_view file, bool wants_indices) {
  Decoder decoder(file);
  if (decoder.info == nullptr) throw std::bad_alloc();
  Pixels pixels;
  if (!decoder.run(pixels, wants_indices)) refuse("the PNG image is damaged: {}", decoder.message);
  decoder.read_trailer();
  pixels.exif = decoder.exif();
  return pixels;
}

void encode_png(AtomicFile& file, const Tensor& samples) {
  constexpr png_uint_32 formats[] = {PNG_FORMAT_GRAY, PNG_FORMAT_GA, PNG_FORMAT_RGB, PNG_FORMAT_RGBA};
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.height = static_cast<png_uint_32>(samples.size(0));
  image.width = static_cast<png_uint_32>(samples.size(1));
  image.format = formats[samples.size(2) - 1];
  png_alloc_size_t bytes = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string encoded(bytes, '\0');
  if (png_image_write_to_memory(&image, encoded.data(), &bytes, 0, samples.data_ptr(), 0, nullptr) == 0) {
    refuse("cannot encode it: {}", image.message);
  }
  file.write(encoded.data(), static_cast<int64_t>(bytes));
}

}  // namespace reel::detail
