#include "reel/io/image.h"

#include "reel/compiler/expr/formula.h"
#include "reel/io/archive.h"
#include "reel/io/formats/image_format.h"
#include "reel/io/formats/pixels.h"
#include "reel/runtime/allocate.h"
#include "reel/runtime/observer.h"
#include "reel/tensor/checks.h"

namespace reel {
namespace detail {
namespace {

constexpr int64_t max_image_file_bytes = int64_t{1} << 32;

Pixels decode(const std::string& path, bool wants_indices) {
  InputFile file(path);
  const std::string head = file.head(512);
  const std::string_view format = image_format_of(head);
  if (format.empty()) {
    refuse_placeholder(head);
    refuse("unknown format: it is neither PNG nor JPEG");
  }
  if (format != "PNG" && format != "JPEG") refuse("it is a {} image; convert it to PNG or JPEG", format);
  if (file.size() > max_image_file_bytes) refuse("it is too large; the limit is {} bytes", max_image_file_bytes);
  const std::string bytes = file.read(0, file.size());
  Pixels pixels = format == "PNG" ? decode_png(bytes, wants_indices) : decode_jpeg(bytes);
  if (wants_indices && (format != "PNG" || pixels.samples.size(2) != 1))
    refuse("mode \"INDEX\" needs a PNG image with a palette, or a grey one without alpha");
  return pixels;
}

/// 1 to 8, from the first directory of the TIFF structure that EXIF is. Damaged metadata counts as upright.
uint64_t orientation_in(std::string_view exif) {
  constexpr uint64_t orientation_tag = 0x112;
  constexpr uint64_t entry_bytes = 12;
  const auto number = [&](uint64_t at, uint64_t bytes) -> uint64_t {
    if (at + bytes > exif.size()) return 0;
    return exif.starts_with("II") ? little_endian(exif.substr(at, bytes)) : big_endian(exif.substr(at, bytes));
  };
  const uint64_t directory = number(4, 4);
  for (uint64_t i = 0, count = number(directory, 2); i < count; ++i) {
    const uint64_t entry = directory + 2 + i * entry_bytes;
    const uint64_t value = number(entry + 8, 2);
    if (number(entry, 2) == orientation_tag && value >= 1 && value <= 8) return value;
  }
  return 1;
}

/// Where the pixels of the upright image lie among the decoded samples.
struct PixelWalk {
  PixelWalk(const Tensor& samples, uint64_t orientation)
      : height(samples.size(0)), width(samples.size(1)), down(width * samples.size(2)), right(samples.size(2)) {
    if (orientation >= 5) {
      std::swap(height, width);
      std::swap(down, right);
    }
    if (orientation % 4 >= 2) first += (width - 1) * std::exchange(right, -right);
    if (orientation % 4 == 3 || orientation % 4 == 0) first += (height - 1) * std::exchange(down, -down);
  }

  int64_t height;
  int64_t width;
  int64_t down;
  int64_t right;
  int64_t first = 0;
};

/// [channels, height, width], as uint8, as reals from 0 to 1, or unscaled as int32.
template <class Sample, class Out>
Tensor to_planes(const Tensor& samples, const PixelWalk& walk, int64_t channels) {
  constexpr uint32_t white = (1U << (8 * sizeof(Sample))) - 1;
  const int64_t given = samples.size(2);
  Tensor planes = allocate({channels, walk.height, walk.width}, dtype_of<Out>(), Device::cpu());
  Out* out = planes.data_ptr<Out>();
  const auto fill_plane = [&](const auto& value_of) {
    const Sample* row = static_cast<const Sample*>(samples.data_ptr()) + walk.first;
    for (int64_t y = 0; y < walk.height; ++y) {
      for (int64_t x = 0; x < walk.width; ++x) {
        const uint32_t value = value_of(row + y * walk.down + x * walk.right);
        if constexpr (std::is_floating_point_v<Out>) {
          *out++ = static_cast<Out>(value) / white;
        } else {
          *out++ = static_cast<Out>(sizeof(Sample) <= sizeof(Out) ? value : (value + 128) / 257);
        }
      }
    }
  };
  for (int64_t channel = 0; channel < channels; ++channel) {
    const bool is_alpha = channels % 2 == 0 && channel == channels - 1;
    if (is_alpha && given % 2 != 0) {
      fill_plane([](const Sample* /*pixel*/) { return white; });
    } else if (!is_alpha && channels < 3 && given >= 3) {  // ITU-R 601's luma, in Pillow's fixed point
      fill_plane([](const Sample* rgb) { return (19595U * rgb[0] + 38470U * rgb[1] + 7471U * rgb[2] + 32768U) >> 16; });
    } else {
      const int64_t source = is_alpha ? given - 1 : given >= 3 ? channel : 0;
      fill_plane([source](const Sample* pixel) { return pixel[source]; });
    }
  }
  return planes;
}

template <class Sample>
Tensor to_planes(const Tensor& samples, const PixelWalk& walk, int64_t channels, DType dtype) {
  if (dtype == uint8) return to_planes<Sample, uint8_t>(samples, walk, channels);
  if (!is_floating_point(dtype)) return to_planes<Sample, int32_t>(samples, walk, channels);
  if (dtype == float64) return to_planes<Sample, double>(samples, walk, channels);
  return to_planes<Sample, float>(samples, walk, channels);
}

}  // namespace

void Pixels::allocate(int64_t height, int64_t width, int64_t channels, bool is_deep) {
  if (height * width > max_image_pixels) {
    refuse("an image of {} by {} is too large; the limit is {} pixels", width, height, max_image_pixels);
  }
  samples = detail::allocate({height, width, channels}, is_deep ? int16 : uint8, Device::cpu());
}

}  // namespace detail

Tensor io::read_image(const Path& path, const ReadImageOptions& options) {
  constexpr std::string_view op = "io::read_image";
  detail::note_host_effect(op, "read files outside the captured step");
  const int mode =
      detail::choose(op, "mode", options.mode, {"UNCHANGED", "GRAY", "GRAY_ALPHA", "RGB", "RGB_ALPHA", "INDEX"});
  const bool wants_indices = options.mode == "INDEX";
  const bool is_wide_integer = options.dtype == int32 || options.dtype == int64;
  if (options.dtype != uint8 && !(wants_indices ? is_wide_integer : is_floating_point(options.dtype))) {
    detail::fail(op, "dtype is {}, but must be uint8{}", options.dtype,
                 wants_indices ? ", int32 or int64 for mode \"INDEX\"" : " or a floating-point type");
  }
  const detail::Pixels pixels =
      detail::about_file(op, path.string(), [&] { return detail::decode(path.string(), wants_indices); });
  const Tensor& samples = pixels.samples;
  if (wants_indices && samples.dtype() != uint8 && !is_wide_integer)
    detail::fail(op, "'{}' has indices of 16 bits; give {{.dtype = int32}} or int64", path.string());
  const detail::PixelWalk walk(samples, options.apply_exif_orientation ? detail::orientation_in(pixels.exif) : 1);
  const int64_t channels = mode == 0 || wants_indices ? samples.size(2) : mode;
  const Tensor planes = samples.dtype() == uint8 ? detail::to_planes<uint8_t>(samples, walk, channels, options.dtype)
                                                 : detail::to_planes<uint16_t>(samples, walk, channels, options.dtype);
  return planes.to(options.device ? *options.device : default_device(), options.dtype);
}

void io::write_png(const Path& path, const Tensor& image) {
  constexpr std::string_view op = "io::write_png";
  detail::check_rank(op, "image", image, 2, 3);
  Tensor planes = image.dim() == 3 ? image.detach() : image.detach().unsqueeze(0);
  if (planes.size(0) > 4 || planes.numel() == 0) {
    detail::fail(op, "image {} must be [channels, height, width] with 1 to 4 channels and some pixels", image.shape());
  }
  if (planes.numel() / planes.size(0) > detail::max_image_pixels) {
    detail::fail(op, "image {} is too large; the limit is {} pixels", image.shape(), detail::max_image_pixels);
  }
  if (planes.is_floating_point() || planes.dtype() == bool_) {
    static const detail::Formula to_bytes(
        "write_png", [](detail::Value x) { return where(x > 0, round(minimum(x, 1.0) * 255), 0.0); });
    planes = detail::evaluate(to_bytes, {planes.to(float32)}).to(uint8);
  }
  if (planes.dtype() != uint8)
    detail::fail(op, "image is {}, but must be uint8, bool or floating-point", image.dtype());
  detail::about_file(op, path.string(), [&] {
    detail::AtomicFile file(path.string());
    detail::encode_png(file, detail::on_host(planes.permute({1, 2, 0})));
    file.commit();
  });
}

}  // namespace reel
