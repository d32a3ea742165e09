#include "gpt2/tokenizer.h"

#include <reel/tensor/error.h>

#include <algorithm>
#include <bit>
#include <clocale>
#include <cwctype>

namespace gpt2 {
namespace {

enum class Kind : uint8_t { letter, number, space, other };

struct Character {
  Kind kind;
  size_t bytes;
};

/// GPT-2 sorts characters by their Unicode category. The C library comes close: it counts other scripts' digits and
/// some vowel signs as letters, and no-break spaces as none.
Kind kind_of(uint32_t code) {
  static const locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (unicode == nullptr) throw reel::Error("the tokenizer needs the locale C.UTF-8, which this system lacks");
  constexpr std::pair<uint32_t, uint32_t> numbers[] = {
      {'0', '9'},     {0xb2, 0xb3},     {0xb9, 0xb9},     {0xbc, 0xbe},     {0x660, 0x669},   {0x6f0, 0x6f9},
      {0x966, 0x96f}, {0x2074, 0x2079}, {0x2080, 0x2089}, {0x2150, 0x2182}, {0x2460, 0x249b}, {0xff10, 0xff19}};
  for (const auto& [first, last] : numbers) {
    if (code >= first && code <= last) return Kind::number;
  }
  if (iswspace_l(code, unicode) != 0 || code == 0x85 || code == 0xa0 || code == 0x2007 || code == 0x202f) {
    return Kind::space;
  }
  return iswalpha_l(code, unicode) != 0 ? Kind::letter : Kind::other;
}

/// A byte that starts no UTF-8 sequence counts as a character of its own.
Character first_of(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const auto bytes = static_cast<size_t>(std::countl_one(lead));
  if (bytes == 0) return {kind_of(lead), 1};
  if (bytes == 1 || bytes > std::min<size_t>(4, text.size())) return {Kind::other, 1};
  uint32_t code = lead & (0x7fU >> bytes);
  for (const char next : text.substr(1, bytes - 1)) code = code << 6 | (static_cast<uint8_t>(next) & 0x3fU);
  return {kind_of(code), bytes};
}

/// How many bytes the first word has. A word is an English contraction, or a run of one kind with one space before it.
size_t word_length(std::string_view text) {
  for (const std::string_view ending : {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"}) {
    if (text.starts_with(ending)) return ending.size();
  }
  size_t end = text.size() > 1 && text[0] == ' ' && first_of(text.substr(1)).kind != Kind::space ? 1 : 0;
  const Kind kind = first_of(text.substr(end)).kind;
  size_t last = end;
  while (end < text.size() && first_of(text.substr(end)).kind == kind) {
    last = end;
    end += first_of(text.substr(end)).bytes;
  }
  const bool leaves_space_for_next = kind == Kind::space && end < text.size() && last > 0;
  return leaves_space_for_next ? last : end;
}

}  // namespace

Tokenizer::Tokenizer(const Vocabulary& vocabulary) : ids_(vocabulary.tokens.begin(), vocabulary.tokens.end()) {
  // A byte that is printable in Latin-1 is spelled as that character; the others take those from 256 on.
  uint32_t next_spare = 256;
  for (uint32_t byte = 0; byte < 256; ++byte) {
    const bool is_printable = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    const uint32_t code = is_printable ? byte : next_spare++;
    if (code >= 0x80) spellings_[byte] += static_cast<char>(0xc0 | code >> 6);
    spellings_[byte] += static_cast<char>(code >= 0x80 ? 0x80 | (code & 0x3f) : code);
    bytes_[spellings_[byte]] = static_cast<char>(byte);
  }
  for (const auto& [token, id] : vocabulary.tokens) tokens_[id] = token;
  for (const std::string& merge : vocabulary.merges) ranks_.emplace(merge, ranks_.size());
}

std::vector<int64_t> Tokenizer::encode(std::string_view text) const {
  std::vector<int64_t> ids;
  while (!text.empty()) {
    const size_t length = word_length(text);
    encode_word(text.substr(0, length), ids);
    text.remove_prefix(length);
  }
  return ids;
}

void Tokenizer::encode_word(std::string_view word, std::vector<int64_t>& ids) const {
  std::vector<std::string> parts;
  for (const char byte : word) parts.push_back(spellings_[static_cast<uint8_t>(byte)]);
  while (true) {
    auto best = parts.end();
    size_t best_rank = ranks_.size();
    for (auto left = parts.begin(); left + 1 != parts.end(); ++left) {
      const auto merge = ranks_.find(left[0] + ' ' + left[1]);
      if (merge == ranks_.end() || merge->second >= best_rank) continue;
      best = left;
      best_rank = merge->second;
    }
    if (best == parts.end()) break;
    best[0] += best[1];
    parts.erase(best + 1);
  }
  for (const std::string& part : parts) {
    const auto id = ids_.find(part);
    if (id == ids_.end()) throw reel::Error(fmt::format("vocab.json lacks \"{}\", which merges.txt makes", part));
    ids.push_back(id->second);
  }
}

std::string Tokenizer::decode(int64_t id) const {
  const auto token = tokens_.find(id);
  if (token == tokens_.end()) throw reel::Error(fmt::format("vocab.json lacks token {}, which the model has", id));
  std::string text;
  for (std::string_view rest = token->second; !rest.empty();) {
    const std::string spelling(rest.substr(0, first_of(rest).bytes));
    text += bytes_.contains(spelling) ? std::string(1, bytes_.at(spelling)) : spelling;
    rest.remove_prefix(spelling.size());
  }
  return text;
}

}  // namespace gpt2
