// Trains an LSTM to predict the next character of a text, and then lets it write.
#include <reel/reel.h>

#include <algorithm>

#include "common/command_line.h"
#include "common/corpus.h"
#include "common/loss_curve.h"
#include "common/progress.h"
#include "common/run_folder.h"

using namespace reel;

namespace {

struct CharRNN : nn::Module {
  nn::Embedding& embed;
  nn::LSTM& lstm;
  nn::Dropout& drop;
  nn::Linear& head;

  CharRNN(int64_t characters, int64_t width)
      : embed(child("embed", nn::Embedding(characters, 128))),
        lstm(child("lstm", nn::LSTM(128, width, {.num_layers = 2, .batch_first = true, .dropout = 0.5}))),
        drop(child("drop", nn::Dropout({.p = 0.5}))),
        head(child("head", nn::Linear(width, characters))) {}

  /// The logits of the character after each of `text`, and the state in which to go on.
  LSTMResult forward(const Tensor& text, const LSTMState& state = {}) {
    const auto [output, next] = lstm(embed(text), {.state = state});
    return {head(drop(output)), next};
  }

  Tensor loss(const example::TextBatch& batch) {
    return cross_entropy(forward(batch.inputs).output.flatten(0, 1), batch.targets.flatten());
  }
};

double validation_loss(CharRNN& model, const std::vector<example::TextBatch>& batches) {
  const NoGrad no_grad;
  model.eval();
  Tensor total = zeros({});
  int64_t characters = 0;
  for (const example::TextBatch& batch : batches) {
    total += model.loss(batch) * batch.targets.numel();
    characters += batch.targets.numel();
  }
  model.train();
  return total.item<double>() / static_cast<double>(characters);
}

/// `prompt` and `count` more characters. They stay on the device, so nothing synchronizes until the end.
Tensor write(CharRNN& model, const Tensor& prompt, int64_t count, double temperature) {
  const NoGrad no_grad;
  model.eval();
  std::vector<Tensor> text{prompt};
  LSTMState state;
  for (int64_t i = 0; i < count; ++i) {
    Tensor logits;
    std::tie(logits, state) = model.forward(text.back(), state);
    text.push_back(multinomial(softmax(logits[-1] / temperature, 0), 1));
  }
  return cat(text);
}

void train(const example::CommandLine& command_line) {
  constexpr int64_t steps_per_report = 500;
  std::string path;
  int64_t steps = 2000;
  int64_t batch_size = 64;
  int64_t window = 128;
  int64_t width = 512;
  double lr = 3e-3;
  int64_t seed = 0;
  std::string prompt;
  int64_t count = 600;
  double temperature = 0.8;
  example::RunFolder folder("runs/char_rnn");
  command_line.parse("Trains a two-layer LSTM on the characters of a text, and then writes in its style.",
                     {{.name = "TEXT",
                       .variable = &path,
                       .help = "any long text, such as char-rnn's tinyshakespeare",
                       .required = true},
                      {"--steps", &steps, "of the optimizer", 1},
                      {"--batch-size", &batch_size, "windows per step", 1},
                      {"--window", &window, "characters per window", 1},
                      {"--width", &width, "of the LSTM", 1},
                      {"--lr", &lr, "the first learning rate"},
                      {"--seed", &seed, "of the weights, the windows and the dropout"},
                      {"--prompt", &prompt, "the start of the text to write; by default a character of TEXT"},
                      {"--write", &count, "characters to write"},
                      {"--temperature", &temperature, "below 1 the text is tamer, above it wilder", 0.01},
                      folder.out_option(),
                      folder.resume_option()});

  const example::CharacterCorpus corpus(path);
  const std::vector<example::TextBatch> validation = corpus.validation_batches(batch_size, window);
  const Tensor start = prompt.empty() ? zeros({1}, {.dtype = int64}) : corpus.encode(prompt);
  fmt::print("{} distinct characters, on {}\n", corpus.vocabulary_size(), default_device());

  manual_seed(static_cast<uint64_t>(seed));
  CharRNN model(corpus.vocabulary_size(), width);
  const std::vector<Tensor> parameters = model.parameters();
  optim::Adam optimizer(parameters, {.lr = lr});
  optim::CosineAnnealingLR schedule(optimizer, steps);
  example::LossCurve curve;
  io::Checkpoint checkpoint(folder.checkpoint_path(),
                            {{"model", model}, {"optimizer", optimizer}, {"schedule", schedule}, {"loss", curve}});

  auto train_step = capture([&](const Tensor& inputs, const Tensor& targets) {
    optimizer.zero_grad();
    const Tensor loss = model.loss({inputs, targets});
    loss.backward();
    nn::clip_grad_norm_(parameters, 1);
    optimizer.step();
    return loss;
  });

  const int64_t done = std::min(folder.start(checkpoint), steps);
  example::Progress progress("training", steps, done);
  for (int64_t step = done + 1; step <= steps; ++step) {
    const example::TextBatch batch = corpus.sample(batch_size, window);
    const Tensor loss = train_step(batch.inputs, batch.targets);
    schedule.step();
    curve.add("train", step, loss);
    progress.advance(loss);
    if (step % steps_per_report != 0 && step != steps) continue;

    const double held_out = validation_loss(model, validation);
    progress.print(fmt::format("step {}: validation loss {:.4f}", step, held_out));
    curve.add("validation", step, held_out);
    checkpoint.save(step);
    curve.write(folder.path());
  }
  progress.finish();
  fmt::print("{}\n", corpus.decode(write(model, start, count, temperature)));
}

}  // namespace

int main(int argc, char** argv) { return example::run(argc, argv, train); }
