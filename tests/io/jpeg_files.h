#pragma once

#include <cstdio>
#include <cstdlib>
// jpeglib.h needs FILE.
#include <jpeglib.h>

#include "scratch.h"

namespace reel::testing {

/// 16 by 8 pixels, each `left` or `right`.
inline std::string jpeg(J_COLOR_SPACE space, const std::string& left, const std::string& right,
                        bool progressive = false) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct info{};
  info.err = jpeg_std_error(&errors);
  jpeg_create_compress(&info);
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&info, &bytes, &size);
  info.image_width = 16;
  info.image_height = 8;
  info.input_components = static_cast<int>(left.size());
  info.in_color_space = space;
  jpeg_set_defaults(&info);
  jpeg_set_quality(&info, 100, TRUE);
  info.optimize_coding = TRUE;
  if (progressive) jpeg_simple_progression(&info);
  jpeg_start_compress(&info, TRUE);
  std::string row;
  for (int x = 0; x < 16; ++x) row += x < 8 ? left : right;
  auto* first = reinterpret_cast<JSAMPROW>(row.data());
  while (info.next_scanline < 8) jpeg_write_scanlines(&info, &first, 1);
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  std::string file(bytes, bytes + size);
  std::free(bytes);
  return file;
}

inline std::string exif(uint16_t orientation) {
  return "MM" + bytes_of<uint16_t>({42, 0, 8, 1, 0x112, 3, 0, 1, orientation, 0, 0, 0}, true);
}

inline std::string with_exif(const std::string& file, const std::string& tags) {
  const std::string data = std::string("Exif\0\0", 6) + tags;
  return file.substr(0, 2) + bytes_of<uint16_t>({0xffe1, static_cast<uint16_t>(data.size() + 2)}, true) + data +
         file.substr(2);
}

}  // namespace reel::testing
