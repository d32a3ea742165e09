// Learns to pronounce English words: a bidirectional LSTM reads the letters, and CTC aligns them with the phonemes.
#include <reel/reel.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "common/command_line.h"
#include "common/loss_curve.h"
#include "common/progress.h"
#include "common/run_folder.h"
#include "dictionary.h"

using namespace reel;

namespace {

struct Batch {
  Tensor letters;  ///< [steps, batch]
  Tensor lengths;
  Tensor phonemes;  ///< [batch, steps]
  Tensor phoneme_counts;
};

/// CTC emits at most one phoneme per step, and "x" has two, so each letter is fed twice.
Batch make_batch(std::span<const Word> words) {
  std::vector<int64_t> lengths;
  std::vector<int64_t> phoneme_counts;
  for (const Word& word : words) {
    lengths.push_back(2 * std::ssize(word.spelling));
    phoneme_counts.push_back(std::ssize(word.phonemes));
  }
  // Padding to a multiple of 8 leaves few shapes, so that each recurs and gets a CUDA graph.
  const int64_t steps = (std::max(std::ranges::max(lengths), std::ranges::max(phoneme_counts)) + 7) / 8 * 8;
  std::vector<int64_t> letters(static_cast<size_t>(steps) * words.size());
  std::vector<int64_t> phonemes(letters.size());
  for (size_t i = 0; i < words.size(); ++i) {
    for (size_t step = 0; step < 2 * words[i].spelling.size(); ++step) {
      letters[step * words.size() + i] = static_cast<int64_t>(alphabet.find(words[i].spelling[step / 2]));
    }
    std::ranges::copy(words[i].phonemes, &phonemes[i * static_cast<size_t>(steps)]);
  }
  return {tensor(letters).view({steps, -1}), tensor(lengths), tensor(phonemes).view({-1, steps}),
          tensor(phoneme_counts)};
}

struct Pronouncer : nn::Module {
  nn::Embedding& embed = child("embed", nn::Embedding(std::ssize(alphabet), 64));
  nn::LSTM& lstm = child("lstm", nn::LSTM(64, 256, {.num_layers = 2, .dropout = 0.2, .bidirectional = true}));
  nn::Linear& head;

  explicit Pronouncer(int64_t classes) : head(child("head", nn::Linear(512, classes))) {}

  Tensor forward(const Tensor& letters, const Tensor& lengths) {
    return log_softmax(head(lstm(embed(letters), {.lengths = lengths}).output), 2);
  }
};

std::span<const Word> slice(std::span<const Word> words, size_t start, size_t count) {
  return words.subspan(start, std::min(count, words.size() - start));
}

/// The share of words with any wrong phoneme.
double word_error_rate(Pronouncer& model, std::span<const Word> words) {
  constexpr size_t batch_size = 1024;
  const NoGrad no_grad;
  model.eval();
  double errors = 0;
  for (size_t start = 0; start < words.size(); start += batch_size) {
    const Batch batch = make_batch(slice(words, start, batch_size));
    const auto decoded = ctc_greedy_decode(model.forward(batch.letters, batch.lengths), {.lengths = batch.lengths});
    for (size_t i = 0; i < decoded.size(); ++i) errors += decoded[i] != words[start + i].phonemes ? 1 : 0;
  }
  return errors / static_cast<double>(words.size());
}

void pronounce(Pronouncer& model, const Dictionary& dictionary, const Word& word) {
  const NoGrad no_grad;
  model.eval();
  const Batch batch = make_batch({&word, 1});
  const auto found =
      ctc_beam_search(model.forward(batch.letters, batch.lengths), {.lengths = batch.lengths, .nbest = 3});
  fmt::print("{}:\n", word.spelling);
  for (const auto& [phonemes, log_prob] : found[0]) {
    fmt::print("  {:.2f}  {}\n", std::exp(log_prob), dictionary.spell_out(phonemes));
  }
}

void train(const example::CommandLine& command_line) {
  std::string path = "/usr/share/pocketsphinx/model/en-us/cmudict-en-us.dict";
  int64_t epochs = 10;
  int64_t batch_size = 256;
  double lr = 3e-3;
  int64_t seed = 0;
  std::string word = "autograd";
  example::RunFolder folder("runs/phonemes");
  command_line.parse("Trains a bidirectional LSTM with CTC to turn spellings into phonemes.",
                     {{"DICTIONARY", &path, "the CMU pronouncing dictionary (package pocketsphinx-en-us)"},
                      {"--epochs", &epochs, "passes over the words", 1},
                      {"--batch-size", &batch_size, "words per step", 1},
                      {"--lr", &lr, "the first learning rate"},
                      {"--seed", &seed, "of the weights, the order and the dropout"},
                      {"--word", &word, "a word to pronounce at the end"},
                      folder.out_option(),
                      folder.resume_option()});
  if (as_spelling(word).empty()) throw Error(fmt::format("--word \"{}\" must consist of letters a to z and '", word));

  const Dictionary dictionary(path);
  const int64_t words = std::ssize(dictionary.train);
  const int64_t steps = (words - 1) / batch_size + 1;
  fmt::print("{} words to train on, {} to test, {} phonemes, on {}\n", words, dictionary.test.size(),
             dictionary.phonemes.size() - 1, default_device());

  manual_seed(static_cast<uint64_t>(seed));
  Pronouncer model(std::ssize(dictionary.phonemes));
  const std::vector<Tensor> parameters = model.parameters();
  optim::Adam optimizer(parameters, {.lr = lr});
  optim::CosineAnnealingLR schedule(optimizer, epochs * steps);
  example::LossCurve curve;
  io::Checkpoint checkpoint(folder.checkpoint_path(),
                            {{"model", model}, {"optimizer", optimizer}, {"schedule", schedule}, {"loss", curve}});

  auto train_step =
      capture([&](const Tensor& letters, const Tensor& lengths, const Tensor& phonemes, const Tensor& counts) {
        optimizer.zero_grad();
        // A few abbreviations, such as "bmw", have more phonemes than steps.
        const Tensor loss =
            ctc_loss(model.forward(letters, lengths), phonemes, lengths, counts, {.zero_infinity = true});
        loss.backward();
        nn::clip_grad_norm_(parameters, 1);
        optimizer.step();
        return loss;
      });

  for (int64_t epoch = folder.start(checkpoint); epoch < epochs; ++epoch) {
    std::vector<Word> shuffled;
    for (const size_t i : randperm(words).to_vector<size_t>()) shuffled.push_back(dictionary.train[i]);
    example::Progress progress(fmt::format("epoch {}/{}", epoch + 1, epochs), steps);
    model.train();
    for (int64_t step = 0; step < steps; ++step) {
      const Batch batch =
          make_batch(slice(shuffled, static_cast<size_t>(step * batch_size), static_cast<size_t>(batch_size)));
      const Tensor loss = train_step(batch.letters, batch.lengths, batch.phonemes, batch.phoneme_counts);
      schedule.step();
      curve.add("train", epoch * steps + step + 1, loss);
      progress.advance(loss);
    }
    progress.finish(fmt::format("word error rate {:.4f}", word_error_rate(model, dictionary.test)));
    checkpoint.save(epoch + 1);
    curve.write(folder.path());
  }
  pronounce(model, dictionary, {as_spelling(word)});
}

}  // namespace

int main(int argc, char** argv) { return example::run(argc, argv, train); }
