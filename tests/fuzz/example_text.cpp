// What the examples parse: text in any encoding, a pronouncing dictionary, and a prompt.
#include <cstdlib>

#include "common/text.h"
#include "gpt2/tokenizer.h"
#include "input.h"
#include "phonemes/dictionary.h"

namespace reel::fuzz {
namespace {

/// A token for each of the 324 characters that spell bytes, and two merges.
gpt2::Vocabulary small_vocabulary() {
  gpt2::Vocabulary vocabulary;
  for (char32_t code = 1; code < 324; ++code) vocabulary.tokens.emplace_back(example::to_utf8({code}), code);
  vocabulary.tokens.emplace_back("aa", 324);
  vocabulary.tokens.emplace_back("aab", 325);
  vocabulary.merges = {"a a", "aa b"};
  return vocabulary;
}

}  // namespace

void make_seeds() {
  using namespace std::string_view_literals;
  std::string dictionary = ";;; comment\r\na(2) EY\n";
  for (char letter = 'a'; letter < 'm'; ++letter) dictionary += letter + std::string("'s  AH0 Z # note\n");
  keep_seed(dictionary);
  keep_seed("\xff\xfe\x61\0 \0A\0\n\0"sv);
  keep_seed("aab we'll  caf\xc3\xa9 12\xe2\x80\xaf!");
}

void test(std::string_view bytes) {
  static const gpt2::Tokenizer tokenizer(small_vocabulary());
  std::string decoded;
  for (const int64_t id : tokenizer.encode(bytes)) decoded += tokenizer.decode(id);
  if (decoded != bytes) std::abort();
  const Dictionary dictionary(folder().write("input", bytes));
}

}  // namespace reel::fuzz
