#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <vector>

// clang-format off: these need <cstdio> before them, and come in this order
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "reel/io/formats/pixels.h"

// libjpeg's error handler must not return, so it jumps. What needs a destructor lives outside the function that calls
// setjmp, so that none is skipped.
namespace reel::detail {
namespace {

constexpr int max_scans = 1000;  // each scan of a progressive image takes a pass over all of it
constexpr std::string_view exif_magic("Exif\0\0", 6);

struct Decoder {
  Decoder() {
    info.err = jpeg_std_error(&errors);
    info.client_data = this;
    errors.error_exit = give_up;
    errors.emit_message = on_message;
    progress.progress_monitor = on_progress;
  }
  ~Decoder() { jpeg_destroy_decompress(&info); }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  [[noreturn]] static void give_up(j_common_ptr state) {
    auto& self = *static_cast<Decoder*>(state->client_data);
    state->err->format_message(state, self.message);
    std::longjmp(self.exit, 1);
  }

  /// For a cut or damaged image libjpeg only warns, and makes up the pixels.
  static void on_message(j_common_ptr state, int level) {
    const int code = state->err->msg_code;
    const bool is_padding =
        code == JWRN_EXTRANEOUS_DATA && static_cast<Decoder*>(state->client_data)->skipped_padding();
    const bool harmless =
        is_padding || code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !harmless) give_up(state);
  }

  /// Cameras pad before a marker, with any bytes. Within a scan, other bytes than zeros mean that the scan is corrupt.
  [[nodiscard]] bool skipped_padding() const {
    const int marker = errors.msg_parm.i[1];
    if (marker < JPEG_RST0 || marker > JPEG_RST0 + 7) return true;
    // The source's position is that of the marker's first byte.
    const JOCTET* end = info.src->next_input_byte;
    const ptrdiff_t count = errors.msg_parm.i[0];
    return end >= start + count && end <= start + length &&
           std::all_of(end - count, end, [](JOCTET byte) { return byte == 0; });
  }

  static void on_progress(j_common_ptr state) {
    auto& self = *static_cast<Decoder*>(state->client_data);
    if (self.info.input_scan_number <= max_scans) return;
    std::snprintf(self.message, sizeof(self.message), "it has more scans than the limit of %d", max_scans);
    std::longjmp(self.exit, 1);
  }

  bool run(std::string_view file, Pixels& pixels) {
    if (setjmp(exit) != 0) return false;
    jpeg_create_decompress(&info);
    info.progress = &progress;
    start = reinterpret_cast<const JOCTET*>(file.data());
    length = file.size();
    jpeg_mem_src(&info, start, length);
    jpeg_save_markers(&info, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(&info, TRUE);
    for (const jpeg_marker_struct* marker = info.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (pixels.exif.empty() && data.starts_with(exif_magic)) pixels.exif = data.substr(exif_magic.size());
    }
    const bool is_cmyk = info.out_color_space == JCS_CMYK;
    if (!is_cmyk && info.num_components != 1) info.out_color_space = JCS_RGB;
    pixels.allocate(info.image_height, info.image_width, info.num_components == 1 ? 1 : 3, false);
    inks.resize(is_cmyk ? size_t{4} * info.image_width : 0);

    jpeg_start_decompress(&info);
    auto* const first = pixels.samples.data_ptr<uint8_t>();
    while (info.output_scanline < info.output_height) {
      uint8_t* row = first + info.output_scanline * pixels.samples.stride(0);
      JSAMPROW target = is_cmyk ? inks.data() : row;
      jpeg_read_scanlines(&info, &target, 1);
      if (is_cmyk) inks_to_rgb(row);
    }
    jpeg_finish_decompress(&info);
    return true;
  }

  /// Without a colour profile, and with 255 for no ink as Adobe's programs write it: both as Pillow does.
  void inks_to_rgb(uint8_t* row) const {
    for (size_t x = 0; x < info.image_width; ++x) {
      for (size_t c = 0; c < 3; ++c)
        row[3 * x + c] = static_cast<uint8_t>((inks[4 * x + c] * inks[4 * x + 3] + 127) / 255);
    }
  }

  const JOCTET* start = nullptr;
  size_t length = 0;
  jpeg_decompress_struct info{};
  jpeg_error_mgr errors{};
  jpeg_progress_mgr progress{};
  std::jmp_buf exit{};
  char message[JMSG_LENGTH_MAX] = "";
  std::vector<uint8_t> inks;
};

}  // namespace

Pixels decode_jpeg(std::string_view file) {
  Decoder decoder;
  Pixels pixels;
  if (decoder.run(file, pixels)) return pixels;
  if (decoder.errors.msg_code == JWRN_JPEG_EOF) refuse("the JPEG image is damaged: the file is truncated");
  refuse("the JPEG image is damaged or unsupported: {}", decoder.message);
}

}  // namespace reel::detail
