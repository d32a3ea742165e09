#pragma once

#include <array>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "gpt2/published.h"

namespace gpt2 {

/// GPT-2's byte-level byte-pair encoding. Any bytes can be encoded, and decode to themselves.
class Tokenizer {
 public:
  explicit Tokenizer(const Vocabulary& vocabulary);

  [[nodiscard]] std::vector<int64_t> encode(std::string_view text) const;
  /// The token's bytes, which may be part of a character.
  [[nodiscard]] std::string decode(int64_t id) const;

 private:
  void encode_word(std::string_view word, std::vector<int64_t>& ids) const;

  std::array<std::string, 256> spellings_;  ///< of each byte
  std::unordered_map<std::string, char> bytes_;
  std::unordered_map<std::string, int64_t> ids_;
  std::unordered_map<int64_t, std::string> tokens_;
  std::unordered_map<std::string, size_t> ranks_;  ///< of the merges
};

}  // namespace gpt2
