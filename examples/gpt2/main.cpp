// Continues a prompt with GPT-2, from the files of https://huggingface.co/openai-community/gpt2.
#include <algorithm>
#include <chrono>
#include <cstdio>

#include "common/command_line.h"
#include "gpt2/model.h"
#include "gpt2/tokenizer.h"

namespace gpt2 {
namespace {

/// Builds the model in `dtype` without initialising it, and streams the weights in one at a time.
Model load_model(const std::string& path, const Config& config, int64_t capacity, DType dtype) {
  const io::Reader file(path);
  const nn::DefaultDType precision(dtype);
  const nn::SkipInit uninitialised;
  Model model(config, capacity);
  const std::string prefix = file.contains("wte.weight") ? "" : "transformer.";
  for (const auto& [name, weight] : model.state_dict()) {
    const Tensor stored = file.read(prefix + name);
    if (stored.shape() != weight.shape()) {
      throw Error(
          fmt::format("{} in {} is {}, but config.json makes it {}", name, path, stored.shape(), weight.shape()));
    }
    weight.copy_(stored);
  }
  return model;
}

DType dtype_named(const std::string& name) {
  for (const DType dtype : {float32, bfloat16, float16}) {
    if (to_string(dtype) == name) return dtype;
  }
  throw Error(fmt::format("--dtype is \"{}\", but must be float32, bfloat16 or float16", name));
}

/// Logits [1, vocabulary] -> a token [1].
Tensor sample(const Tensor& logits, double temperature, int64_t top_k) {
  if (temperature == 0) return logits.argmax(1);
  const auto [best, tokens] = logits.topk(std::min(top_k, logits.size(1)));
  return tokens.gather(1, multinomial(softmax(best.to(float32) / temperature, 1), 1))[0];
}

void generate(const example::CommandLine& command_line) {
  std::string folder = "gpt2";
  std::string prompt = "The best way to learn a new language is";
  int64_t count = 100;
  double temperature = 0.8;
  int64_t top_k = 40;
  int64_t seed = 0;
  std::string dtype = "float32";
  std::string trace_path;
  command_line.parse("Continues a prompt with GPT-2.",
                     {{"--model", &folder, "folder with the files of huggingface.co/openai-community/gpt2"},
                      {"--prompt", &prompt, "the text to continue"},
                      {"--tokens", &count, "the most tokens to add", 1},
                      {"--temperature", &temperature, "0 always takes the likeliest token"},
                      {"--top-k", &top_k, "how many of the likeliest tokens to draw from", 1},
                      {"--seed", &seed, "of the random numbers"},
                      {"--dtype", &dtype, "float32, bfloat16 or float16"},
                      {"--trace", &trace_path, "a safetensors file for the tokens and each step's logits"}});

  const Config config = read_config(folder);
  const Tokenizer tokenizer(read_vocabulary(folder));
  std::vector<int64_t> text = prompt.empty() ? std::vector{config.end_of_text} : tokenizer.encode(prompt);
  const auto given = static_cast<int64_t>(text.size());
  if (count > config.context - given) {
    throw Error(
        fmt::format("the prompt's {} tokens and --tokens {} exceed the model's {}", given, count, config.context));
  }

  const NoGrad no_grad;
  manual_seed(static_cast<uint64_t>(seed));
  gpu::allow_tf32(false);  // One token at a time is bound by memory, so full precision costs nothing.
  Model model = load_model(folder + "/model.safetensors", config, given + count, dtype_named(dtype));

  auto decode = capture([&](const Tensor& tokens, const Tensor& positions) {
    const Tensor logits = model.forward(tokens, positions);
    return std::tuple(logits, sample(logits, temperature, top_k), positions.slice(0, -1) + 1);
  });

  fmt::print("{}", prompt);
  Tensor tokens = tensor(text);
  Tensor positions = arange(given);
  std::vector<Tensor> trace;
  std::vector<std::chrono::steady_clock::time_point> times;
  for (int64_t step = 0; step < count; ++step) {
    Tensor logits;
    std::tie(logits, tokens, positions) = decode(tokens, positions);
    if (!trace_path.empty()) trace.push_back(logits);
    text.push_back(tokens.item<int64_t>());
    times.push_back(std::chrono::steady_clock::now());
    if (text.back() == config.end_of_text) break;
    fmt::print("{}", tokenizer.decode(text.back()));
    std::fflush(stdout);
  }
  fmt::print("\n");

  if (!trace_path.empty()) io::save(trace_path, {{"tokens", tensor(text)}, {"logits", cat(trace)}});
  // The first step reads the whole prompt, and the next three warm up and compile a single token's.
  constexpr size_t untimed = 4;
  if (times.size() > untimed) {
    const std::chrono::duration<double> taken = times.back() - times[untimed - 1];
    fmt::print("\n{:.1f} tokens per second on {}\n", static_cast<double>(times.size() - untimed) / taken.count(),
               default_device());
  }
}

}  // namespace
}  // namespace gpt2

int main(int argc, char** argv) { return example::run(argc, argv, gpt2::generate); }
