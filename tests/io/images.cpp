#include <png.h>
#include <unistd.h>

#include "damage.h"
#include "jpeg_files.h"
#include "reel/data/image_folder.h"
#include "reel/data/loader.h"
#include "reel/io/image.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/image/image.h"
#include "scratch.h"
#include "support/testing.h"

using namespace reel;
using namespace reel::testing;

namespace {

/// An image of one row.
std::string png_row(int width, int bits, int colour_type, std::string row,
                    const std::function<void(png_structp, png_infop)>& add_chunks = {}, int interlace = 0) {
  std::string file;
  png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
  png_infop info = png_create_info_struct(png);
  const auto append = [](png_structp state, png_bytep data, size_t size) {
    static_cast<std::string*>(png_get_io_ptr(state))->append(data, data + size);
  };
  png_set_write_fn(png, &file, append, [](png_structp) {});
  png_set_IHDR(png, info, width, 1, bits, colour_type, interlace, 0, 0);
  if (add_chunks) add_chunks(png, info);
  png_write_info(png, info);
  auto* first = reinterpret_cast<png_bytep>(row.data());
  png_write_image(png, &first);
  png_write_end(png, nullptr);
  png_destroy_write_struct(&png, &info);
  return file;
}

Tensor read(const std::string& bytes, const io::ReadImageOptions& options = {}) {
  return io::read_image(Scratch().write("picture", bytes), options);
}

Tensor corner(const Tensor& image) { return image.select(1, 0).select(1, 0); }

}  // namespace

DEVICE_TEST("PNG files of 1 to 4 channels survive writing and reading") {
  const Scratch scratch;
  for (int64_t channels = 1; channels <= 4; ++channels) {
    const Tensor image = arange(channels * 15).mul(4).view({channels, 3, 5}).to(uint8);
    io::write_png(scratch.path("x.png"), image);
    const Tensor back = io::read_image(scratch.path("x.png"));
    CHECK((back.dtype() == uint8 && back.device() == default_device() && back.is_contiguous()));
    CHECK_CLOSE(back, image, 0);
  }
  io::write_png(scratch.path("x.png"), tensor({{-1.0, 0.2, 1.0, 7.0, __builtin_nan("")}}));
  CHECK_VALUES(io::read_image(scratch.path("x.png")), {0, 51, 255, 255, 0}, 0);
  CHECK_REFUSES(io::write_png(scratch.path("x.png"), zeros({8, 8, 3})), "[8, 8, 3]", "channels");
  CHECK_REFUSES(io::write_png(scratch.path("x.png"), zeros({2, 2}, {.dtype = int64})), "int64");
}

TEST_CASE("PNG: palettes, depths, interlacing and modes") {
  const auto add_palette = [](png_structp png, png_infop info) {
    const png_color colours[] = {{10, 20, 30}, {40, 50, 60}};
    const png_byte alpha = 7;
    png_set_PLTE(png, info, colours, 2);
    png_set_tRNS(png, info, &alpha, 1, nullptr);
  };
  const std::string palette = png_row(2, 1, PNG_COLOR_TYPE_PALETTE, "\x40", add_palette);
  CHECK_VALUES(read(palette), {10, 40, 20, 50, 30, 60, 7, 255}, 0);
  CHECK_VALUES(read(palette, {.mode = "RGB"}), {10, 40, 20, 50, 30, 60}, 0);
  CHECK_VALUES(read(palette, {.mode = "GRAY_ALPHA"}), {18, 48, 7, 255}, 0);
  CHECK_VALUES(read(png_row(4, 2, PNG_COLOR_TYPE_GRAY, "\x1b", {}, PNG_INTERLACE_ADAM7)), {0, 85, 170, 255}, 0);
  const std::string deep = png_row(2, 16, PNG_COLOR_TYPE_GRAY, bytes_of<uint16_t>({1000, 65535}, true));
  CHECK_VALUES(read(deep, {.mode = "RGB_ALPHA"}), {4, 255, 4, 255, 4, 255, 255, 255}, 0);
  CHECK_VALUES(read(deep, {.dtype = float64}), {1000.0 / 65535, 1}, 1e-15);
  CHECK_VALUES(read(palette, {.mode = "INDEX"}), {0, 1}, 0);
  CHECK_VALUES(read(png_row(4, 2, PNG_COLOR_TYPE_GRAY, "\x1b"), {.mode = "INDEX", .dtype = int64}), {0, 1, 2, 3}, 0);
  CHECK_VALUES(read(deep, {.mode = "INDEX", .dtype = int32}), {1000, 65535}, 0);
  CHECK_REFUSES(read(deep, {.mode = "INDEX"}), "16 bits", "int32");
  CHECK_REFUSES(read(palette, {.mode = "INDEX", .dtype = float32}), "float32", "INDEX");
  CHECK_REFUSES(read(png_row(1, 8, PNG_COLOR_TYPE_RGB, "abc"), {.mode = "INDEX"}), "picture", "palette");
  CHECK_REFUSES(read(jpeg(JCS_GRAYSCALE, "\x40", "\x80"), {.mode = "INDEX"}), "PNG");
  CHECK_REFUSES(read(deep, {.mode = "BGR"}), "BGR");
  CHECK_REFUSES(read(deep, {.dtype = int32}), "int32");
}

TEST_CASE("JPEG: grey, colour, progressive and CMYK") {
  CHECK_VALUES(corner(read(jpeg(JCS_GRAYSCALE, "\x40", "\x80"))), {64}, 0);
  for (const bool progressive : {false, true}) {
    const Tensor image = read(jpeg(JCS_RGB, "\xc8\x64\x32", "\xc8\x64\x32", progressive));
    CHECK_EQ(image.shape(), Shape{3, 8, 16});
    CHECK_VALUES(corner(image), {200, 100, 50}, 0.01);
  }
  CHECK_VALUES(corner(read(jpeg(JCS_CMYK, "\xff\x80\x10\x80", "\xff\xff\xff\xff"))), {128, 64, 8}, 0);
}

TEST_CASE("a photograph is turned upright") {
  const std::string file = jpeg(JCS_GRAYSCALE, "\x40", "\x80");
  for (uint16_t orientation = 1; orientation <= 8; ++orientation) {
    const Tensor image = read(with_exif(file, exif(orientation)));
    const bool starts_at_right = orientation == 2 || orientation == 3 || orientation >= 7;
    CHECK_EQ(image.shape(), orientation < 5 ? Shape{1, 8, 16} : Shape{1, 16, 8});
    CHECK_EQ(corner(image).item<int>(), starts_at_right ? 128 : 64);
  }
  CHECK_EQ(read(with_exif(file, exif(6)), {.apply_exif_orientation = false}).shape(), Shape{1, 8, 16});
}

TEST_CASE("a damaged image is an error that names it") {
  const auto read_file = [](const std::string& path) { (void)io::read_image(path); };
  const std::string file = jpeg(JCS_RGB, "\xc8\x64\x32", "\x10\x20\x30");
  check_damage(png_row(2, 8, PNG_COLOR_TYPE_RGB, "abcdef"), read_file, 12);  // the end chunk
  check_damage(file, read_file);
  check_damage(jpeg(JCS_GRAYSCALE, "\x40", "\x80", true), read_file);

  const auto before_end = [&](const std::string& bytes) { return std::string(file).insert(file.size() - 2, bytes); };
  CHECK_CLOSE(read(before_end(std::string(40, '\0'))), read(file), 0);
  CHECK_CLOSE(read(file + "a video that a phone has appended"), read(file), 0);
  CHECK_CLOSE(read(before_end(std::string(40, 'x'))), read(file), 0);
  CHECK_REFUSES(read(file.substr(0, file.size() - 12) + "\xff\xd9"), "picture", "damaged");
  const std::string png = png_row(2, 8, PNG_COLOR_TYPE_GRAY, "ab");
  CHECK_VALUES(read(png.substr(0, png.size() - 12)), {'a', 'b'}, 0);
  std::string wrong_checksum = png;
  wrong_checksum[png.size() - 13] ^= 1;
  CHECK_REFUSES(read(wrong_checksum), "CRC");
  CHECK_REFUSES(read(std::string(file).replace(file.find("\xff\xc0") + 5, 4, "\xf0\xf0\xf0\xf0")), "too large");
  CHECK_REFUSES(read("RIFF....WEBPVP8 "), "WebP");
  CHECK_REFUSES(read("<html>"), "web page");
}

DEVICE_TEST("an image folder feeds a loader") {
  const Scratch scratch;
  scratch.write("dog/b.JPG", jpeg(JCS_GRAYSCALE, "\x40", "\x40"));
  scratch.write("dog/a/deeper.png", png_row(1, 8, PNG_COLOR_TYPE_GRAY, "\x20"));
  scratch.write("cat/x.png", png_row(2, 8, PNG_COLOR_TYPE_RGBA, std::string(8, '\x10')));
  for (const char* other : {"cat/._x.png", "cat/notes.txt", ".cache/y.png", "README"}) scratch.write(other, "no image");
  REQUIRE_EQ(symlink("..", scratch.path("cat/up").c_str()), 0);

  const auto to_one_pixel = [](const Tensor& image) { return vision::crop(image, 0, 0, 1, 1); };
  const data::ImageFolder folder(scratch.path(""), {.transform = to_one_pixel});
  CHECK(folder.classes() == std::vector<std::string>{"cat", "dog"});
  data::DataLoader loader(folder, {.batch_size = 3, .num_workers = 2});
  const auto [images, labels] = *loader.begin();
  CHECK_VALUES(images, {16, 16, 16, 64, 64, 64, 32, 32, 32}, 0);
  CHECK_VALUES(labels, {0, 1, 1});

  CHECK_REFUSES(folder.get(3), "out of range");
  scratch.write("dog/b.JPG", "\xff\xd8\xff");
  CHECK_REFUSES(loader.begin(), "dog/b.JPG", "damaged");
  CHECK_REFUSES(data::ImageFolder(scratch.path("absent")), "absent", "No such file");
  CHECK_REFUSES(data::ImageFolder(scratch.path("dog/a")), "no folders");
  scratch.write("dog/c.webp", "");
  CHECK_REFUSES(data::ImageFolder(scratch.path("")), "c.webp");
  scratch.write("bird/notes.txt", "");
  CHECK_REFUSES(data::ImageFolder(scratch.path("")), "bird", "no PNG or JPEG");
}

TEST_CASE("an image folder passes over no image in silence") {
  const std::string png = png_row(1, 8, PNG_COLOR_TYPE_GRAY, "a");
  const auto with = [&](const std::string& name, const std::string& bytes) {
    const Scratch scratch;
    scratch.write("cat/a.png", png);
    scratch.write("cat/" + name, bytes);
    return data::ImageFolder(scratch.path("")).size();
  };
  for (const char* name : {"b.heif", "b.JXL", "b.dng", "b.tga"}) CHECK_REFUSES(with(name, ""), name, "convert");
  CHECK_REFUSES(with("b.download", "RIFF....WEBPVP8 "), "b.download", "convert");
  CHECK_REFUSES(with("b", png), "PNG", "rename");
  CHECK_EQ(with("labels.txt", "BMW, Fiat and other cars"), 1);
}
