#include <reel/reel.h>

#include "workloads.h"

namespace reel::bench {
namespace {

Workload classifier(nn::Sequential layers, const Shape& shape, int64_t classes) {
  const auto model = std::make_shared<nn::Sequential>(std::move(layers));
  const MemoryFormat format = shape.size() == 4 ? channels_last : contiguous_format;
  model->to(format);
  return {model, [=] { return std::vector{randn(shape).contiguous(format), randint(0, classes, {shape[0]})}; },
          [model](const std::vector<Tensor>& batch) { return cross_entropy(model->forward(batch[0]), batch[1]); }};
}

Workload in_bfloat16(Workload work) {
  work.uses_bfloat16 = true;
  return work;
}

nn::Conv2d conv(int64_t in, int64_t out, int64_t size, int64_t stride = 1) {
  return nn::Conv2d(in, out, size, {.stride = stride, .padding = size / 2, .bias = false});
}

struct WideBlock : nn::Module {
  nn::BatchNorm2d& bn1;
  nn::Conv2d& conv1;
  nn::BatchNorm2d& bn2;
  nn::Conv2d& conv2;
  nn::Conv2d* project;

  WideBlock(int64_t in, int64_t out, int64_t stride)
      : bn1(child("bn1", nn::BatchNorm2d(in))),
        conv1(child("conv1", conv(in, out, 3, stride))),
        bn2(child("bn2", nn::BatchNorm2d(out))),
        conv2(child("conv2", conv(out, out, 3))),
        project(in != out ? &child("project", conv(in, out, 1, stride)) : nullptr) {}

  Tensor forward(const Tensor& x) {
    const Tensor h = relu(bn1(x));
    const Tensor skip = project != nullptr ? project->forward(h) : x;
    return conv2(relu(bn2(conv1(h)))) + skip;
  }
};

struct Bottleneck : nn::Module {
  nn::Sequential& body;
  nn::Sequential& skip;

  Bottleneck(int64_t in, int64_t width, int64_t stride)
      : body(child("body", nn::Sequential{conv(in, width, 1), nn::BatchNorm2d(width), nn::ReLU(),
                                          conv(width, width, 3, stride), nn::BatchNorm2d(width), nn::ReLU(),
                                          conv(width, 4 * width, 1), nn::BatchNorm2d(4 * width)})),
        skip(child("skip", in != 4 * width ? nn::Sequential{conv(in, 4 * width, 1, stride), nn::BatchNorm2d(4 * width)}
                                           : nn::Sequential{nn::Identity()})) {}

  Tensor forward(const Tensor& x) {
    Tensor sum = body(x);
    sum += skip(x);
    return sum.relu_();
  }
};

void append_head(nn::Sequential& layers, int64_t features, int64_t classes) {
  layers.append(nn::AdaptiveAvgPool2d(1));
  layers.append(nn::Flatten());
  layers.append(nn::Linear(features, classes));
}

}  // namespace

Workload mlp() {
  Workload work = classifier(
      nn::Sequential{nn::Linear(784, 256), nn::ReLU(), nn::Linear(256, 256), nn::ReLU(), nn::Linear(256, 10)},
      {128, 784}, 10);
  work.optimizer = Rule::adam;
  return work;
}

Workload lenet() {
  return classifier(nn::Sequential{nn::Conv2d(1, 32, 3, {.padding = 1}), nn::ReLU(), nn::MaxPool2d(2),
                                   nn::Conv2d(32, 64, 3, {.padding = 1}), nn::ReLU(), nn::MaxPool2d(2), nn::Flatten(),
                                   nn::Linear(3136, 128), nn::ReLU(), nn::Linear(128, 10)},
                    {128, 1, 28, 28}, 10);
}

Workload alexnet() {
  const auto lrn = [] { return nn::LocalResponseNorm(5, {.k = 2.0}); };
  const auto pool = [] { return nn::MaxPool2d(3, {.stride = 2}); };
  return in_bfloat16(classifier(nn::Sequential{nn::Conv2d(3, 96, 11, {.stride = 4, .padding = 2}),
                                               nn::ReLU(),
                                               lrn(),
                                               pool(),
                                               nn::Conv2d(96, 256, 5, {.padding = 2}),
                                               nn::ReLU(),
                                               lrn(),
                                               pool(),
                                               nn::Conv2d(256, 384, 3, {.padding = 1}),
                                               nn::ReLU(),
                                               nn::Conv2d(384, 384, 3, {.padding = 1}),
                                               nn::ReLU(),
                                               nn::Conv2d(384, 256, 3, {.padding = 1}),
                                               nn::ReLU(),
                                               pool(),
                                               nn::Flatten(),
                                               nn::Dropout(),
                                               nn::Linear(9216, 4096),
                                               nn::ReLU(),
                                               nn::Dropout(),
                                               nn::Linear(4096, 4096),
                                               nn::ReLU(),
                                               nn::Linear(4096, 1000)},
                                {128, 3, 224, 224}, 1000));
}

Workload wrn16_10() {
  nn::Sequential layers{conv(3, 16, 3)};
  int64_t in = 16;
  for (const auto& [out, stride] : {std::pair(160, 1), {320, 2}, {640, 2}}) {
    layers.append(WideBlock(in, out, stride));
    layers.append(WideBlock(out, out, 1));
    in = out;
  }
  layers.append(nn::BatchNorm2d(in));
  layers.append(nn::ReLU());
  append_head(layers, in, 10);
  return in_bfloat16(classifier(std::move(layers), {128, 3, 32, 32}, 10));
}

Workload resnet50() {
  nn::Sequential layers{conv(3, 64, 7, 2), nn::BatchNorm2d(64), nn::ReLU(),
                        nn::MaxPool2d(3, {.stride = 2, .padding = 1})};
  int64_t in = 64;
  for (const auto& [width, blocks, stride] : {std::tuple(64, 3, 1), {128, 4, 2}, {256, 6, 2}, {512, 3, 2}}) {
    for (int block = 0; block < blocks; ++block) {
      layers.append(Bottleneck(in, width, block == 0 ? stride : 1));
      in = int64_t{4} * width;
    }
  }
  append_head(layers, in, 1000);
  return in_bfloat16(classifier(std::move(layers), {256, 3, 224, 224}, 1000));
}

}  // namespace reel::bench
