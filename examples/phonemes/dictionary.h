#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

/// The characters of the words that are kept.
inline constexpr std::string_view alphabet = "'abcdefghijklmnopqrstuvwxyz";

struct Word {
  std::string spelling;
  std::vector<int64_t> phonemes{};  ///< positions in Dictionary::phonemes
};

/// A pronouncing dictionary in CMU's format: a word and its phonemes on each line.
struct Dictionary {
  /// Leaves out comments, second pronunciations such as "a(2)", and words with characters outside the alphabet.
  explicit Dictionary(const std::string& path);

  [[nodiscard]] std::string spell_out(const std::vector<int64_t>& numbers) const;

  std::vector<std::string> phonemes;  ///< sorted; the first is empty, and stands for CTC's blank
  std::vector<Word> train;
  std::vector<Word> test;  ///< every tenth word
};

/// `text` in lower case, or "" if it has a character outside the alphabet.
std::string as_spelling(std::string text);
