// Classifiers: a perceptron, and five convolutional networks.
#include <reel/reel.h>

#include "parts.h"

namespace reel::bench {
namespace {

Workload classifier(nn::Sequential layers, const Shape& shape, int64_t classes) {
  const auto model = std::make_shared<nn::Sequential>(std::move(layers));
  const MemoryFormat format = shape.size() == 4 ? channels_last : contiguous_format;
  model->to(format);
  return {model, [=] { return Batch{randn(shape).contiguous(format), randint(0, classes, {shape[0]})}; },
          [model](const Batch& batch) { return cross_entropy(model->forward(batch[0]), batch[1]); }};
}

Workload in_bfloat16(Workload work) {
  work.autocast = true;
  return work;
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

nn::Sequential conv_norm_silu(int64_t in, int64_t out, int64_t size, int64_t stride = 1, int64_t groups = 1) {
  return {conv(in, out, size, stride, groups), nn::BatchNorm2d(out), nn::SiLU()};
}

struct MbConv : nn::Module {
  int64_t wide;
  bool residual;
  nn::Sequential& expand;
  nn::Sequential& depthwise;
  nn::Sequential& excite;
  nn::Sequential& project;

  MbConv(int64_t in, int64_t out, int64_t expansion, int64_t stride)
      : wide(in * expansion),
        residual(in == out && stride == 1),
        expand(child("expand", expansion > 1 ? conv_norm_silu(in, wide, 1) : nn::Sequential{nn::Identity()})),
        depthwise(child("depthwise", conv_norm_silu(wide, wide, 3, stride, wide))),
        excite(child("excite", nn::Sequential{nn::AdaptiveAvgPool2d(1), conv_with_bias(wide, in / 4, 1), nn::SiLU(),
                                              conv_with_bias(in / 4, wide, 1), nn::Sigmoid()})),
        project(child("project", nn::Sequential{conv(wide, out, 1), nn::BatchNorm2d(out)})) {}

  Tensor forward(const Tensor& x) {
    Tensor h = depthwise(expand(x));
    h = project(h * excite(h));
    return residual ? x + h : h;
  }
};

void append_head(nn::Sequential& layers, int64_t features, int64_t classes) {
  layers.append(nn::AdaptiveAvgPool2d(1));
  layers.append(nn::Flatten());
  layers.append(nn::Linear(features, classes));
}

}  // namespace

Workload mlp(bool small) {
  Workload work = classifier(perceptron<nn::ReLU>({784, 256, 256, 10}), {small ? 8 : 128, 784}, 10);
  work.optimizer = Rule::adam;
  return work;
}

Workload lenet(bool small) {
  return classifier(nn::Sequential{nn::Conv2d(1, 32, 3, {.padding = 1}), nn::ReLU(), nn::MaxPool2d(2),
                                   nn::Conv2d(32, 64, 3, {.padding = 1}), nn::ReLU(), nn::MaxPool2d(2), nn::Flatten(),
                                   nn::Linear(3136, 128), nn::ReLU(), nn::Linear(128, 10)},
                    {small ? 8 : 128, 1, 28, 28}, 10);
}

Workload alexnet(bool small) {
  const Shape shape = small ? Shape{2, 3, 64, 64} : Shape{128, 3, 224, 224};
  const int64_t features = small ? 256 : 9216;
  const int64_t hidden = small ? 64 : 4096;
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
                                               nn::Linear(features, hidden),
                                               nn::ReLU(),
                                               nn::Dropout(),
                                               nn::Linear(hidden, hidden),
                                               nn::ReLU(),
                                               nn::Linear(hidden, 1000)},
                                shape, 1000));
}

Workload wrn16_10(bool small) {
  nn::Sequential layers{conv(3, 16, 3)};
  int64_t in = 16;
  const int64_t widening = small ? 2 : 10;
  for (const auto& [width, stride] : {std::pair(16, 1), {32, 2}, {64, 2}}) {
    const int64_t out = widening * width;
    layers.append(WideBlock(in, out, stride));
    layers.append(WideBlock(out, out, 1));
    in = out;
  }
  layers.append(nn::BatchNorm2d(in));
  layers.append(nn::ReLU());
  append_head(layers, in, 10);
  return in_bfloat16(classifier(std::move(layers), small ? Shape{4, 3, 8, 8} : Shape{128, 3, 32, 32}, 10));
}

Workload resnet50(bool small) {
  const int64_t stem = small ? 8 : 64;
  nn::Sequential layers{conv(3, stem, 7, 2), nn::BatchNorm2d(stem), nn::ReLU(),
                        nn::MaxPool2d(3, {.stride = 2, .padding = 1})};
  int64_t in = stem;
  for (const auto& [multiple, blocks, stride] : {std::tuple(1, 3, 1), {2, 4, 2}, {4, 6, 2}, {8, 3, 2}}) {
    const int64_t width = multiple * stem;
    for (int block = 0; block < blocks; ++block) {
      layers.append(Bottleneck(in, width, block == 0 ? stride : 1));
      in = 4 * width;
    }
  }
  append_head(layers, in, 1000);
  return in_bfloat16(classifier(std::move(layers), small ? Shape{4, 3, 64, 64} : Shape{256, 3, 224, 224}, 1000));
}

Workload mobilenet(bool small) {
  const int64_t top = small ? 64 : 1280;
  int64_t in = 32;
  nn::Sequential layers;
  layers.append(conv_norm_silu(3, in, 3, 2));
  for (const auto& [out, expansion, stride] :
       {std::tuple(16, 1, 1), {24, 6, 2}, {40, 6, 2}, {80, 6, 2}, {80, 6, 1}, {192, 6, 2}}) {
    layers.append(MbConv(in, out, expansion, stride));
    in = out;
  }
  layers.append(conv_norm_silu(in, top, 1));
  append_head(layers, top, 1000);
  return in_bfloat16(classifier(std::move(layers), small ? Shape{8, 3, 32, 32} : Shape{128, 3, 224, 224}, 1000));
}

}  // namespace reel::bench
