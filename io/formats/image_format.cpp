#include "reel/io/formats/image_format.h"

#include <algorithm>

namespace reel::detail {

std::string_view image_format_of(std::string_view head) {
  using namespace std::string_view_literals;
  struct Signature {
    size_t offset;
    std::string_view bytes;
    std::string_view format;
  };
  constexpr Signature signatures[] = {{0, "\x89PNG", "PNG"},
                                      {0, "\xff\xd8", "JPEG"},
                                      {0, "GIF87a", "GIF"},
                                      {0, "GIF89a", "GIF"},
                                      {8, "WEBP", "WebP"},
                                      {0, "II*\0"sv, "TIFF"},
                                      {0, "MM\0*"sv, "TIFF"},
                                      {0, "II+\0"sv, "TIFF"},
                                      {0, "MM\0+"sv, "TIFF"},
                                      {4, "ftyphe", "HEIF"},
                                      {4, "ftypmif1", "HEIF"},
                                      {4, "ftypmsf1", "HEIF"},
                                      {4, "ftypavi", "AVIF"},
                                      {0, "\xff\x0a", "JPEG XL"},
                                      {4, "JXL \r\n", "JPEG XL"},
                                      {4, "jP  \r\n", "JPEG 2000"},
                                      {0, "\xff\x4f\xff\x51", "JPEG 2000"},
                                      {0, "8BPS\0"sv, "Photoshop"},
                                      {0, "v/1\x01", "OpenEXR"},
                                      {0, "#?RADIANCE", "Radiance"},
                                      {0, "qoif", "QOI"},
                                      {128, "DICM", "DICOM"}};
  const auto has = [&](size_t offset, std::string_view bytes) {
    return head.size() > offset && head.substr(offset).starts_with(bytes);
  };
  for (const Signature& signature : signatures) {
    if (has(signature.offset, signature.bytes)) return signature.format;
  }
  // These two start like text, so more of the header must fit.
  if (has(0, "BM") && has(15, "\0\0\0"sv)) return "BMP";
  const bool is_netpbm = head.size() > 3 && head[0] == 'P' && head[1] >= '1' && head[1] <= '6' && head[2] == '\n' &&
                         (head[3] == '#' || (head[3] >= '1' && head[3] <= '9'));
  return is_netpbm ? "Netpbm" : "";
}

bool is_image_extension(std::string_view extension) {
  constexpr std::string_view extensions[] = {
      ".apng", ".arw",  ".avif", ".bmp", ".cr2", ".cr3",  ".dcm", ".dds",  ".dib",  ".dng", ".exr", ".gif", ".hdr",
      ".heic", ".heif", ".hif",  ".ico", ".j2k", ".jfif", ".jp2", ".jpe",  ".jpeg", ".jpf", ".jpg", ".jpx", ".jxl",
      ".jxr",  ".mpo",  ".nef",  ".orf", ".pam", ".pbm",  ".pcx", ".pfm",  ".pgm",  ".png", ".pnm", ".ppm", ".psd",
      ".qoi",  ".raf",  ".rw2",  ".sgi", ".svg", ".tga",  ".tif", ".tiff", ".webp", ".xbm", ".xpm"};
  return std::ranges::find(extensions, extension) != std::end(extensions);
}

}  // namespace reel::detail
