#include "reel/ops/image/image.h"

#include <set>

#include "reel/ops/creation/creation.h"
#include "reel/ops/pad/pad.h"
#include "support/op_table.h"

using namespace reel;
using namespace reel::testing;

namespace {

using Numbers = std::vector<double>;

Tensor counting(const Shape& shape) { return arange(1, shape.numel() + 1).view(shape); }

/// How often each distinct image occurs.
std::multiset<Numbers> images_in(const Tensor& batch) {
  std::multiset<Numbers> images;
  for (const Tensor& image : batch.cpu().unbind()) images.insert(image.to_vector<double>());
  return images;
}

}  // namespace

OP_TABLE("image") {
  const Sample batch = real({3, 2, 4, 5});
  const Sample nhwc = real({3, 2, 4, 5}, channels_last);
  return {
      {"resize", [](In x) { return vision::resize(x[0], 3); }, {batch}},
      {"center_crop", [](In x) { return vision::center_crop(x[0], {6, 2}); }, {batch}},
      {"random_crop", [](In x) { return vision::random_crop(x[0], {3, 6}, {.padding = 2, .fill = 0.5}); }, {batch}},
      {"random_crop nhwc", [](In x) { return vision::random_crop(x[0], 4, {.padding = 1}); }, {nhwc}},
      {"random_crop reflect",
       [](In x) { return vision::random_crop(x[0], 4, {.padding = 1, .padding_mode = "reflect"}); },
       {batch}},
      {"random_horizontal_flip", [](In x) { return vision::random_horizontal_flip(x[0]); }, {nhwc}},
      {"random_vertical_flip", [](In x) { return vision::random_vertical_flip(x[0]); }, {batch}},
      {"normalize", [](In x) { return vision::normalize(x[0], {0.5, -1}, {2, 0.25}); }, {batch}},
  };
}

DEVICE_TEST("resize") {
  const Tensor image = zeros({3, 10, 25}, {.dtype = uint8});
  CHECK_EQ(vision::resize(image, 5).shape(), Shape{3, 5, 12});
  CHECK_EQ(vision::resize(image.mT(), 5, {.max_size = 10}).shape(), Shape{3, 10, 4});
  CHECK(vision::resize(image, {4, 4}, {.interpolation = "nearest"}).dtype() == uint8);
  // One bright column in eight: plain bilinear sampling misses it, the antialiased filter does not.
  const Tensor stripe = tensor({8.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0}).view({1, 1, 8});
  CHECK_VALUES(vision::resize(stripe, {1, 1}), {0.75});
  CHECK_VALUES(vision::resize(stripe, {1, 1}, {.antialias = false}), {0});
}

DEVICE_TEST("crops") {
  const Tensor image = counting({1, 2, 5});
  CHECK_VALUES(vision::center_crop(image, 2), {3, 4, 8, 9});
  CHECK_VALUES(vision::center_crop(image, {5, 1}), {0, 3, 8, 0, 0});
  CHECK_VALUES(vision::crop(image, 1, -1, 2, 3), {0, 6, 7, 0, 0, 0});
  CHECK_VALUES(vision::crop(image, -9, 9, 1, 2), {0, 0});
}

DEVICE_TEST("random_crop takes every window equally often, for each image on its own") {
  const Tensor image = counting({1, 2, 2, 3}).to(uint8);
  for (const auto& [mode, pad_mode] : {std::pair("constant", "constant"), std::pair("reflect", "reflect")}) {
    const Tensor batch = image.expand({1200, 2, 2, 3}).contiguous(channels_last);
    const Tensor crops = vision::random_crop(batch, {3, 3}, {.padding = 1, .fill = 99, .padding_mode = mode});
    CHECK((crops.dtype() == uint8 && crops.is_contiguous(channels_last)));
    const Tensor padded = pad(image, {1, 1, 1, 1}, {.mode = pad_mode, .value = mode[0] == 'c' ? 99 : 0});
    const std::multiset<Numbers> seen = images_in(crops);
    size_t total = 0;
    for (int64_t place = 0; place < 6; ++place) {
      const size_t count = seen.count(vision::crop(padded, place / 3, place % 3, 3, 3).to_vector<double>());
      CHECK((count > 150 && count < 250));
      total += count;
    }
    CHECK_EQ(total, 1200);
  }
}

DEVICE_TEST("random flips") {
  const Tensor image = counting({1, 2, 2}).to(uint8);
  CHECK_VALUES(vision::random_horizontal_flip(image, {.p = 1}), {2, 1, 4, 3});
  CHECK_VALUES(vision::random_vertical_flip(image, {.p = 1}), {3, 4, 1, 2});
  const Tensor batch = vision::random_horizontal_flip(image.expand({1000, 1, 2, 2}), {.p = 0.25});
  const std::multiset<Numbers> seen = images_in(batch);
  const size_t flipped = seen.count({2, 1, 4, 3});
  CHECK((batch.dtype() == uint8 && flipped > 200 && flipped < 300 && flipped + seen.count({1, 2, 3, 4}) == 1000));
  CHECK(vision::random_horizontal_flip(ones({4, 3, 2, 2}).to(channels_last)).is_contiguous(channels_last));
}

DEVICE_TEST("normalize") {
  const Tensor bytes = tensor({0, 51, 255}).view({3, 1, 1}).to(uint8);
  CHECK_VALUES(vision::normalize(bytes, {0.5, 0.1, 0}, {0.5}), {-1, 0.2, 2});
  CHECK(vision::normalize(bytes, {0}, {1}, {.dtype = bfloat16}).dtype() == bfloat16);
  CHECK_VALUES(vision::normalize(ones({1, 6, 1, 1}), {1, 2, 3, 4, 5, 6}, {1, 1, 1, 1, 2, 5}), {0, -1, -2, -3, -2, -1});
}

DEVICE_TEST("make_grid") {
  const Tensor batch = counting({3, 1, 1, 1});
  const Tensor grid = vision::make_grid(batch, {.nrow = 2, .padding = 1, .pad_value = 9});
  CHECK_EQ(grid.shape(), Shape{3, 5, 5});
  CHECK_VALUES(grid.select(0, 2).narrow(0, 1, 3), {9, 1, 9, 2, 9, 9, 9, 9, 9, 9, 9, 3, 9, 9, 9});
  CHECK_VALUES(vision::make_grid(batch, {.padding = 0, .normalize = true}).select(0, 0), {0, 0.5, 1});
  CHECK_VALUES(vision::make_grid(batch, {.padding = 0, .normalize = true, .value_range = {{0, 2}}}).select(0, 0),
               {0.5, 1, 1});
}

DEVICE_TEST("augmentation does nothing that a replay could not repeat") {
  struct Effects : LaunchLog {
    void on_host_effect(std::string_view what, std::string_view /*remedy*/) override { seen += what; }
    std::string seen;
  };
  const Tensor batch = zeros({2, 3, 8, 8}, {.dtype = uint8});
  Effects effects;
  const Tensor cropped = vision::random_crop(vision::resize(batch, 6), 6, {.padding = 2});
  (void)vision::normalize(vision::random_horizontal_flip(cropped), {0.1, 0.2, 0.3}, {1});
  CHECK_EQ(effects.seen, "");
}

TEST_CASE("bad arguments to image transforms") {
  const Tensor images = ones({2, 3, 4, 4});
  CHECK_REFUSES(vision::resize(ones({4, 4}), 2), "resize", "[4, 4]");
  CHECK_REFUSES(vision::resize(images, 0), "height");
  CHECK_REFUSES(vision::resize(images, 2, {.interpolation = "lanczos"}), "lanczos");
  CHECK_REFUSES(vision::resize(images, {2, 2}, {.max_size = 8}), "max_size");
  CHECK_REFUSES(vision::center_crop(ones({3, 0, 4}), 2), "no pixels");
  CHECK_REFUSES(vision::random_crop(images, 7, {.padding = 1}), "[2, 3, 4, 4]", "[7, 7]");
  CHECK_REFUSES(vision::random_crop(images, 2, {.padding = -1}), "padding");
  CHECK_REFUSES(vision::random_horizontal_flip(images, {.p = 2}), "p is 2");
  CHECK_REFUSES(vision::normalize(images, {0, 0}, {1}), "3 channels");
  CHECK_REFUSES(vision::normalize(images, {0}, {0}), "deviation is 0");
  CHECK_REFUSES(vision::normalize(images.to(int64), {0}, {1}), "int64");
  CHECK_REFUSES(vision::make_grid(images, {.nrow = 0}), "nrow");
}
