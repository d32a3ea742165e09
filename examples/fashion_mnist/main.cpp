// A small convolutional network learns to tell ten kinds of clothing apart.
#include <reel/reel.h>

#include "common/accuracy.h"
#include "common/command_line.h"
#include "common/fashion_mnist.h"
#include "common/progress.h"

using namespace reel;

namespace {

void train(const example::CommandLine& command_line) {
  int64_t epochs = 4;
  int64_t seed = 0;
  std::string folder = example::fashion_mnist_folder;
  command_line.parse("Trains a small convolutional network on Fashion-MNIST.",
                     {{"--epochs", &epochs, "passes over the 60,000 training images"},
                      {"--data", &folder, "folder with the four Fashion-MNIST files"},
                      {"--seed", &seed, "for the weights and the order of the images"}});
  const example::LabelledImages training = example::read_fashion_mnist(folder, "train");
  const example::LabelledImages test = example::read_fashion_mnist(folder, "t10k");
  fmt::print("training on {}\n", default_device());

  manual_seed(seed);
  // clang-format off
  nn::Sequential model{
      nn::Conv2d(1, 32, 3, {.padding = 1}), nn::ReLU(), nn::MaxPool2d(2),
      nn::Conv2d(32, 64, 3, {.padding = 1}), nn::ReLU(), nn::MaxPool2d(2),
      nn::Flatten(), nn::Linear(64 * 7 * 7, 128), nn::ReLU(), nn::Linear(128, 10)};
  // clang-format on
  optim::Adam optimizer(model.parameters(), {.lr = 1e-3});
  data::DataLoader batches(data::TensorDataset(training.images, training.labels), {.batch_size = 128, .shuffle = true});

  auto step = capture([&](const Tensor& images, const Tensor& labels) {
    optimizer.zero_grad();
    Tensor loss = cross_entropy(model(images), labels);
    loss.backward();
    optimizer.step();
    return loss;
  });

  for (int64_t epoch = 1; epoch <= epochs; ++epoch) {
    example::Progress progress(fmt::format("epoch {}/{}", epoch, epochs), batches.size());
    Tensor total = zeros({});
    for (const auto& [images, labels] : batches) {
      const Tensor loss = step(images, labels);
      total += loss;
      progress.advance(loss);
    }
    progress.finish(fmt::format("mean loss {:.4f}", (total / batches.size()).item<double>()));
  }
  fmt::print("test accuracy {:.4f}\n", example::accuracy(model, test.images, test.labels));
}

}  // namespace

int main(int argc, char** argv) { return example::run(argc, argv, train); }
