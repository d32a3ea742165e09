#include "reel/nn/resample.h"

#include <cmath>

#include "reel/ops/creation/creation.h"
#include "reel/ops/random/random.h"
#include "support/op_table.h"

using namespace reel;
using namespace reel::testing;

OP_TABLE("pad") {
  const auto padding = [](const Shape& amounts, const PadOptions& options) {
    return [=](In x) { return pad(x[0], amounts, options); };
  };
  return {
      {"pad constant", padding({2, -1, 0, 1, 1, 0}, {.value = 0.5}), {real({2, 3, 4})}},
      {"pad reflect", padding({3, 2, -1, 2}, {.mode = "reflect"}), {real({1, 2, 3, 4}, channels_last)}},
      {"pad replicate", padding({5, -1, 0, 1, 2, 2}, {.mode = "replicate"}), {real({2, 1, 2, 3})}},
      {"pad circular", padding({3, 3, -1, 1}, {.mode = "circular"}), {real({2, 3, 3})}},
  };
}

OP_TABLE("interpolate") {
  const auto resizing = [](const InterpolateOptions& options) {
    return [=](In x) { return interpolate(x[0], options); };
  };
  return {
      {"nearest", resizing({.scale_factor = {2.5, 0.6}}), {real({1, 2, 3, 5})}},
      {"nearest-exact",
       resizing({.size = {3, 2, 4}, .mode = "nearest-exact"}),
       {real({1, 2, 2, 3, 3}, channels_last_3d)}},
      {"area", resizing({.size = {2, 3}, .mode = "area"}), {real({1, 2, 5, 5})}},
      {"linear", resizing({.scale_factor = 3.7, .mode = "linear"}), {real({2, 2, 4})}},
      {"linear to one", resizing({.size = 1, .mode = "linear", .align_corners = true}), {real({1, 2, 4})}},
      {"bilinear",
       resizing({.size = {5, 3}, .mode = "bilinear", .align_corners = true}),
       {real({1, 2, 3, 5}, channels_last)}},
      {"bicubic", resizing({.size = {7, 2}, .mode = "bicubic"}), {real({1, 1, 3, 9})}},
      {"bicubic antialias", resizing({.size = {3, 5}, .mode = "bicubic", .antialias = true}), {real({1, 1, 11, 3})}},
      {"trilinear", resizing({.scale_factor = 1.5, .mode = "trilinear"}), {real({1, 1, 2, 3, 2})}},
      {"bilinear antialias large",
       resizing({.size = {24, 90}, .mode = "bilinear", .antialias = true}),
       {real({2, 3, 100, 70}, channels_last)},
       {.large = true}},
  };
}

namespace {

Tensor row(const std::vector<double>& values) { return tensor(values).to(float32).view({1, 1, -1}); }

}  // namespace

DEVICE_TEST("each mode of pad") {
  const Tensor x = row({1, 2, 3});
  CHECK_VALUES(pad(x, {2, -1}, {.value = 9}), {9, 9, 1, 2});
  CHECK_VALUES(pad(x, {2, 1}, {.mode = "reflect"}), {3, 2, 1, 2, 3, 2});
  CHECK_VALUES(pad(x, {-2, 2}, {.mode = "reflect"}), {3, 2, 1});
  CHECK_VALUES(pad(x, {2, 1}, {.mode = "replicate"}), {1, 1, 1, 2, 3, 3});
  CHECK_VALUES(pad(x, {2, 1}, {.mode = "circular"}), {2, 3, 1, 2, 3, 1});
  CHECK_VALUES(pad(x.to(uint8), {-1, 1}, {.mode = "circular"}), {2, 3, 2});
}

DEVICE_TEST("copies and their gradients reach every one of many volumes") {
  for (const MemoryFormat format : {contiguous_format, channels_last}) {
    const Tensor x = randn({19, 3, 2, 2}).to(format).requires_grad_();
    const Tensor y = interpolate(x, {.scale_factor = 2});
    CHECK_CLOSE(y, x.repeat_interleave(2, {.dim = 2}).repeat_interleave(2, {.dim = 3}), 0);
    y.backward({.gradient = y.detach()});
    CHECK_CLOSE(x.grad(), x.mul(4));
  }
}

DEVICE_TEST("pad returns new memory and keeps channels_last") {
  const Tensor x = ones({2, 3, 4, 4}).to(channels_last);
  pad(x, {0, -1}).zero_();
  CHECK_VALUES(x.min(), {1});
  for (const char* mode : {"constant", "reflect"})
    CHECK(pad(x, {1, 1, 1, 1}, {.mode = mode}).is_contiguous(channels_last));
}

DEVICE_TEST("pad refuses bad arguments") {
  const Tensor x = zeros({1, 2, 3});
  CHECK_REFUSES(pad(x, {1, 1, 1}), "pad", "pair");
  CHECK_REFUSES(pad(x, {-2, -2}), "remove more");
  CHECK_REFUSES(pad(x, {INT64_MAX, 1}), "too large");
  CHECK_REFUSES(pad(x, {1, 1}, {.mode = "edge"}), "mode", "replicate");
  CHECK_REFUSES(pad(x, {3, 0}, {.mode = "reflect"}), "at most 2");
  CHECK_REFUSES(pad(x, {0, 4}, {.mode = "circular"}), "at most 3");
  CHECK_REFUSES(pad(x, {1, 1}, {.mode = "reflect", .value = 1}), "value");
  CHECK_REFUSES(pad(zeros({3}), {1, 1}, {.mode = "replicate"}), "[3]");
  CHECK_REFUSES(pad(zeros({1, 0}), {1, 1}, {.mode = "replicate"}), "[1, 0]");
}

DEVICE_TEST("where each mode of interpolate samples") {
  const Tensor x = row({0, 4, 8});
  CHECK_VALUES(interpolate(x, {.size = 5}), {0, 0, 4, 4, 8});
  CHECK_VALUES(interpolate(x, {.size = 5, .mode = "nearest-exact"}), {0, 0, 4, 8, 8});
  CHECK_VALUES(interpolate(x, {.size = 2, .mode = "area"}), {2, 6});
  CHECK_VALUES(interpolate(x, {.scale_factor = 2, .mode = "linear"}), {0, 1, 3, 5, 7, 8});
  CHECK_VALUES(interpolate(x, {.size = 5, .mode = "linear", .align_corners = true}), {0, 2, 4, 6, 8});
  CHECK_VALUES(interpolate(x, {.scale_factor = 0.5, .mode = "linear"}), {2});
  CHECK_VALUES(interpolate(x, {.scale_factor = 0.5, .mode = "linear", .recompute_scale_factor = true}), {4});
  CHECK_VALUES(interpolate(row({0, 32}).unsqueeze(0), {.size = {1, 4}, .mode = "bicubic"}),
               {-3.375, 7.25, 24.75, 35.375});
  CHECK_VALUES(interpolate(row({7, 0, 0, 14}).unsqueeze(0), {.size = {1, 2}, .mode = "bilinear", .antialias = true}),
               {3, 6});
}

DEVICE_TEST("an integer image is rounded, and its overshoot clamped") {
  const Tensor y = interpolate(row({0, 255}).unsqueeze(0).to(uint8), {.size = {1, 4}, .mode = "bicubic"});
  CHECK(y.dtype() == uint8);
  CHECK_VALUES(y, {0, 58, 197, 255});
}

DEVICE_TEST("interpolate refuses bad arguments") {
  const Tensor x = zeros({1, 2, 3, 3});
  CHECK_REFUSES(interpolate(x, {}), "size or scale_factor");
  CHECK_REFUSES(interpolate(x, {.size = 2, .scale_factor = 2}), "not both");
  CHECK_REFUSES(interpolate(x, {.size = 0}), "size");
  CHECK_REFUSES(interpolate(x, {.scale_factor = {1, 2, 3}}), "3 numbers");
  for (const double factor : {0.1, -1.0, 1e30, double{NAN}})
    CHECK_REFUSES(interpolate(x, {.scale_factor = factor}), "scale_factor");
  CHECK_REFUSES(interpolate(x, {.size = 2, .mode = "linear"}), "linear", "[1, 2, 3, 3]");
  CHECK_REFUSES(interpolate(x, {.size = 2, .align_corners = false}), "align_corners");
  CHECK_REFUSES(interpolate(x, {.size = 2, .antialias = true}), "antialias");
  CHECK_REFUSES(interpolate(zeros({1, 2, 0}), {.size = 2}), "empty");
}

DEVICE_TEST("resampling modules call their ops") {
  const Tensor x = randn({1, 2, 3, 3});
  CHECK_CLOSE(nn::Upsample({.scale_factor = 2})(x), interpolate(x, {.scale_factor = 2}));
  CHECK_CLOSE(nn::Upsample({.size = 5, .mode = "bilinear"})(x), interpolate(x, {.size = 5, .mode = "bilinear"}));
  CHECK_EQ(nn::Upsample({.size = 4})(x).shape(), Shape{1, 2, 4, 4});
  CHECK_CLOSE(nn::ReflectionPad2d(1)(x), pad(x, {1, 1, 1, 1}, {.mode = "reflect"}));
  CHECK_CLOSE(nn::ConstantPad1d({1, 2}, 3.5)(x), pad(x, {1, 2}, {.value = 3.5}));
  CHECK_EQ(to_string(nn::ZeroPad2d({1, 0, 2, 0})), "ZeroPad2d((1, 0, 2, 0))");
  CHECK_REFUSES(nn::CircularPad2d({1, 2}), "1 or 4");
}
