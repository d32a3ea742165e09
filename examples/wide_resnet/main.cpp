// WRN-16-4 (Zagoruyko and Komodakis, 2016) on Fashion-MNIST: mixed precision, channels_last, and augmentation on the
// device.
#include <reel/reel.h>

#include "common/accuracy.h"
#include "common/fashion_mnist.h"
#include "common/job.h"
#include "common/loss_curve.h"
#include "common/progress.h"
#include "common/run_folder.h"

using namespace reel;

namespace {

nn::Conv2d conv(int64_t in, int64_t out, int64_t size, int64_t stride = 1) {
  return nn::Conv2d(in, out, size, {.stride = stride, .padding = size / 2, .bias = false});
}

struct Block : nn::Module {
  nn::BatchNorm2d& bn1;
  nn::Conv2d& conv1;
  nn::BatchNorm2d& bn2;
  nn::Conv2d& conv2;
  nn::Conv2d* project;  // only where the width changes

  Block(int64_t in, int64_t out, int64_t stride)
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

nn::Sequential wide_resnet() {
  // clang-format off
  return {conv(1, 16, 3),
          Block(16, 64, 1), Block(64, 64, 1),
          Block(64, 128, 2), Block(128, 128, 1),
          Block(128, 256, 2), Block(256, 256, 1),
          nn::BatchNorm2d(256), nn::ReLU(), nn::AdaptiveAvgPool2d(1), nn::Flatten(), nn::Linear(256, 10)};
  // clang-format on
}

Tensor normalized(const Tensor& images) { return vision::normalize(images, {0.286}, {0.353}); }

void train(const example::CommandLine& command_line) {
  int64_t epochs = 20;
  int64_t seed = 0;
  std::string folder = example::fashion_mnist_folder;
  example::RunFolder run("runs/wide_resnet");
  command_line.parse("Trains a wide residual network on Fashion-MNIST. It is meant for a GPU.",
                     {{"--epochs", &epochs, "passes over the 60,000 training images", 1},
                      {"--data", &folder, "folder with the four Fashion-MNIST files"},
                      {"--seed", &seed, "for the weights, the order of the images and their augmentation"},
                      run.out_option(),
                      run.resume_option()});
  const example::Job job;
  const example::LabelledImages training = example::read_fashion_mnist(folder, "train");
  const example::LabelledImages test = example::read_fashion_mnist(folder, "t10k");

  manual_seed(seed);
  nn::Sequential model = wide_resnet();
  model.to(channels_last);
  const example::DataParallel parallel(model, job);
  fmt::print("{}\ntraining on {}\n", nn::summary(model, {.depth = 1}), default_device());
  data::DataLoader batches(data::TensorDataset(training.images, training.labels),
                           {.batch_size = job.share_of(256), .shuffle = true, .drop_last = true});
  optim::SGD optimizer(model.parameters(), {.momentum = 0.9, .weight_decay = 5e-4, .nesterov = true});
  optim::OneCycleLR schedule(optimizer, 0.2, {.epochs = epochs, .steps_per_epoch = batches.size()});
  example::LossCurve curve;
  io::Checkpoint checkpoint(
      run.checkpoint_path(),
      {{"model", model}, {"optimizer", optimizer}, {"schedule", schedule}, {"batches", batches}, {"curve", curve}});

  auto step = capture([&](const Tensor& images, const Tensor& labels) {
    const Tensor augmented = vision::random_horizontal_flip(vision::random_crop(images, 28, {.padding = 2}));
    optimizer.zero_grad();
    const Autocast autocast(bfloat16, {.enabled = images.is_cuda()});  // CPUs gain nothing from it
    Tensor loss = cross_entropy(model(normalized(augmented)), labels);
    loss.backward();
    optimizer.step();
    return loss;
  });
  const auto test_accuracy = [&] { return example::accuracy(model, normalized(test.images), test.labels); };

  for (int64_t epoch = run.start(checkpoint, job.is_leader()) + 1; epoch <= epochs; ++epoch) {
    example::Progress progress(fmt::format("epoch {}/{}", epoch, epochs), batches.size());
    model.train();
    for (const auto& [images, labels] : batches) {
      const Tensor loss = step(images, labels);
      schedule.step();
      curve.add("training", schedule.last_epoch(), loss);
      progress.advance(loss);
    }
    progress.finish(fmt::format("accuracy {:.4f}", test_accuracy()));
    checkpoint.save(epoch);
    if (job.is_leader()) curve.write(run.path());
  }
  fmt::print("test accuracy {:.4f}\n", test_accuracy());
}

}  // namespace

int main(int argc, char** argv) { return example::run(argc, argv, train); }
