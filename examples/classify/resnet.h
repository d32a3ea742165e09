#pragma once

#include <reel/reel.h>

// ResNet-18 (He et al., 2015), with the names that timm and torchvision give its weights.
namespace example {

namespace nn = reel::nn;
using reel::Tensor;

inline nn::Conv2d conv(int64_t in, int64_t out, int64_t size, int64_t stride = 1) {
  return nn::Conv2d(in, out, size, {.stride = stride, .padding = size / 2, .bias = false});
}

struct BasicBlock : nn::Module {
  nn::Conv2d& conv1;
  nn::BatchNorm2d& bn1;
  nn::Conv2d& conv2;
  nn::BatchNorm2d& bn2;
  nn::Sequential* downsample = nullptr;

  BasicBlock(int64_t in, int64_t out, int64_t stride)
      : conv1(child("conv1", conv(in, out, 3, stride))),
        bn1(child("bn1", nn::BatchNorm2d(out))),
        conv2(child("conv2", conv(out, out, 3))),
        bn2(child("bn2", nn::BatchNorm2d(out))) {
    if (in != out) downsample = &child("downsample", nn::Sequential{conv(in, out, 1, stride), nn::BatchNorm2d(out)});
  }

  Tensor forward(const Tensor& x) {
    return relu(bn2(conv2(relu(bn1(conv1(x))))) + (downsample != nullptr ? downsample->forward(x) : x));
  }
};

inline nn::Sequential stage(int64_t in, int64_t out, int64_t stride) {
  return {BasicBlock(in, out, stride), BasicBlock(out, out, 1)};
}

struct ResNet18 : nn::Module {
  static constexpr int64_t features = 512;

  nn::Conv2d& conv1 = child("conv1", conv(3, 64, 7, 2));
  nn::BatchNorm2d& bn1 = child("bn1", nn::BatchNorm2d(64));
  nn::Sequential& layer1 = child("layer1", stage(64, 64, 1));
  nn::Sequential& layer2 = child("layer2", stage(64, 128, 2));
  nn::Sequential& layer3 = child("layer3", stage(128, 256, 2));
  nn::Sequential& layer4 = child("layer4", stage(256, features, 2));
  nn::Linear& fc;

  explicit ResNet18(int64_t classes) : fc(child("fc", nn::Linear(features, classes))) {}

  Tensor forward(const Tensor& images) {
    const Tensor x = max_pool2d(relu(bn1(conv1(images))), 3, {.stride = 2, .padding = 1});
    return fc(layer4(layer3(layer2(layer1(x)))).mean({2, 3}));
  }
};

}  // namespace example
