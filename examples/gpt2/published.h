#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

// The text files of a GPT-2 model, as huggingface.co publishes them.
namespace gpt2 {

struct Config {
  int64_t vocabulary_size = 0;
  int64_t context = 0;
  int64_t width = 0;
  int64_t heads = 0;
  int64_t layers = 0;
  double norm_eps = 0;
  int64_t end_of_text = 0;
};

/// From config.json.
Config read_config(const std::string& folder);

/// Tokens are spelled with one printable character for each byte.
struct Vocabulary {
  std::vector<std::pair<std::string, int64_t>> tokens;
  std::vector<std::string> merges;  ///< "left right", the most eager first
};

/// From vocab.json and merges.txt.
Vocabulary read_vocabulary(const std::string& folder);

}  // namespace gpt2
