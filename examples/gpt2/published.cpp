#include "gpt2/published.h"

#include <reel/tensor/error.h>

#include <nlohmann/json.hpp>
#include <sstream>

#include "common/text.h"

namespace gpt2 {
namespace {

std::string read_text(const std::string& path) {
  return example::read_utf8(path,
                            "Download config.json, model.safetensors, vocab.json and merges.txt from "
                            "https://huggingface.co/openai-community/gpt2 into one folder, and pass that as --model");
}

template <class Read>
auto read_json(const std::string& path, const Read& read) {
  try {
    return read(nlohmann::json::parse(read_text(path)));
  } catch (const nlohmann::json::exception& error) {
    throw reel::Error(fmt::format("{} is damaged or not of a GPT-2 model: {}", path, error.what()));
  }
}

}  // namespace

Config read_config(const std::string& folder) {
  const std::string path = folder + "/config.json";
  return read_json(path, [&path](const nlohmann::json& json) {
    const Config config{json.at("vocab_size"), json.at("n_positions"),        json.at("n_embd"),      json.at("n_head"),
                        json.at("n_layer"),    json.at("layer_norm_epsilon"), json.at("eos_token_id")};
    const bool is_standard = json.at("activation_function") == "gelu_new" && json.value("scale_attn_weights", true) &&
                             !json.value("scale_attn_by_inverse_layer_idx", false) &&
                             json.value("tie_word_embeddings", true) && config.heads > 0 &&
                             config.width % config.heads == 0;
    if (!is_standard) throw reel::Error(fmt::format("{} describes a variant of GPT-2 that this example lacks", path));
    return config;
  });
}

Vocabulary read_vocabulary(const std::string& folder) {
  Vocabulary vocabulary;
  read_json(folder + "/vocab.json", [&vocabulary](const nlohmann::json& json) {
    for (const auto& [token, id] : json.items()) vocabulary.tokens.emplace_back(token, id.get<int64_t>());
  });
  const std::string path = folder + "/merges.txt";
  std::istringstream file(read_text(path));
  for (std::string line; std::getline(file, line);) {
    const bool is_header = vocabulary.merges.empty() && line.starts_with("#version");
    if (line.empty() || is_header) continue;
    if (line.find(' ') == std::string::npos) throw reel::Error(fmt::format("{} has a line that is no pair", path));
    vocabulary.merges.push_back(line);
  }
  if (vocabulary.merges.empty()) throw reel::Error(fmt::format("{} lists no merges", path));
  return vocabulary;
}

}  // namespace gpt2
