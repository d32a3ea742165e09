// A DCGAN (Radford, Metz and Chintala, 2016) learns to draw Fashion-MNIST's clothing.
#include <reel/reel.h>

#include "common/fashion_mnist.h"
#include "common/loss_curve.h"
#include "common/progress.h"
#include "common/run_folder.h"

using namespace reel;

namespace {

constexpr int64_t noise_width = 100;

// clang-format off
nn::Sequential make_generator() {
  return {nn::ConvTranspose2d(noise_width, 128, 7, {.bias = false}), nn::BatchNorm2d(128), nn::ReLU(),
          nn::ConvTranspose2d(128, 64, 4, {.stride = 2, .padding = 1, .bias = false}), nn::BatchNorm2d(64), nn::ReLU(),
          nn::ConvTranspose2d(64, 1, 4, {.stride = 2, .padding = 1}), nn::Tanh()};
}

nn::Sequential make_discriminator() {
  return {nn::Conv2d(1, 64, 4, {.stride = 2, .padding = 1}), nn::LeakyReLU({.negative_slope = 0.2}),
          nn::Conv2d(64, 128, 4, {.stride = 2, .padding = 1, .bias = false}), nn::BatchNorm2d(128),
          nn::LeakyReLU({.negative_slope = 0.2}), nn::Flatten(), nn::Linear(128 * 7 * 7, 1)};
}
// clang-format on

void initialize(nn::Module& module) {
  if (auto* conv = module.as<nn::Conv2d>()) nn::init::normal_(conv->weight, {.std = 0.02});
  if (auto* conv = module.as<nn::ConvTranspose2d>()) nn::init::normal_(conv->weight, {.std = 0.02});
}

/// The loss for logits that should all say "real" (1) or "fake" (0).
Tensor loss_for(const Tensor& logits, double verdict) {
  return binary_cross_entropy_with_logits(logits, full_like(logits, verdict));
}

void train(const example::CommandLine& command_line) {
  int64_t epochs = 10;
  int64_t seed = 0;
  std::string folder = example::fashion_mnist_folder;
  example::RunFolder run("runs/dcgan");
  command_line.parse("Trains a generative adversarial network on Fashion-MNIST, and writes a grid of its images.",
                     {{"--epochs", &epochs, "passes over the 60,000 training images"},
                      {"--data", &folder, "folder with the four Fashion-MNIST files"},
                      {"--seed", &seed, "for the weights, the noise and the order of the images"},
                      run.out_option(),
                      run.resume_option()});
  const Tensor pictures = example::read_fashion_mnist(folder, "train").images * 2 - 1;  // the range of tanh
  fmt::print("training on {}\n", default_device());

  manual_seed(seed);
  nn::Sequential generator = make_generator();
  nn::Sequential discriminator = make_discriminator();
  generator.apply(initialize);
  discriminator.apply(initialize);
  const optim::AdamOptions adam{.lr = 2e-4, .betas = {0.5, 0.999}};
  optim::Adam generator_optimizer(generator.parameters(), adam);
  optim::Adam discriminator_optimizer(discriminator.parameters(), adam);
  data::DataLoader batches(data::TensorDataset{pictures}, {.batch_size = 128, .shuffle = true, .drop_last = true});
  example::LossCurve curve;
  io::Checkpoint checkpoint(run.checkpoint_path(), {{"generator", generator},
                                                    {"discriminator", discriminator},
                                                    {"generator_optimizer", generator_optimizer},
                                                    {"discriminator_optimizer", discriminator_optimizer},
                                                    {"batches", batches},
                                                    {"curve", curve}});

  // Returns the losses of the discriminator and the generator.
  auto step = capture([&](const Tensor& real) {
    const Tensor fake = generator(randn({real.size(0), noise_width, 1, 1}));
    discriminator_optimizer.zero_grad();
    const Tensor mistaken = loss_for(discriminator(real), 1) + loss_for(discriminator(fake.detach()), 0);
    mistaken.backward();
    discriminator_optimizer.step();

    generator_optimizer.zero_grad();
    const Tensor caught = loss_for(discriminator(fake), 1);
    caught.backward();
    generator_optimizer.step();
    return stack({mistaken, caught});
  });
  const auto draw = [&] {
    const NoGrad no_grad;
    generator.eval();
    const Tensor samples = generator(randn({64, noise_width, 1, 1}, {.generator = Generator(1)}));
    io::write_png(run.file("samples.png"), vision::make_grid((samples + 1) / 2));
    generator.train();
  };

  for (int64_t epoch = run.start(checkpoint); epoch < epochs; ++epoch) {
    example::Progress progress(fmt::format("epoch {}/{}", epoch + 1, epochs), batches.size());
    int64_t steps = epoch * batches.size();
    for (const auto& [real] : batches) {
      const Tensor losses = step(real);
      curve.add("discriminator", ++steps, losses[0]);
      curve.add("generator", steps, losses[1]);
      progress.advance(losses[1]);
    }
    checkpoint.save(epoch + 1);
    curve.write(run.path());
    draw();
    progress.finish();
  }
  draw();
  fmt::print("wrote {}\n", run.file("samples.png"));
}

}  // namespace

int main(int argc, char** argv) { return example::run(argc, argv, train); }
