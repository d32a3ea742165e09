#include "dictionary.h"

#include <reel/tensor/error.h>

#include <algorithm>
#include <set>

#include "common/text.h"

namespace {

constexpr std::string_view how_to_get_it =
    "The CMU pronouncing dictionary is in the Debian and Ubuntu package pocketsphinx-en-us, and at "
    "https://github.com/cmusphinx/cmudict";

/// Calls `visit` with each piece of `text` between separators.
template <class Visit>
void split(std::string_view text, std::string_view separators, const Visit& visit) {
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find_first_of(separators, start), text.size());
    visit(text.substr(start, end - start));
    start = end + 1;
  }
}

bool is_phoneme(std::string_view text) { return text.find_first_of(",;\"") == std::string_view::npos; }

/// Text that was copied from a web page has no-break spaces.
std::string with_plain_spaces(const std::string& text) {
  std::u32string characters = example::from_utf8(text);
  std::ranges::replace(characters, U'\u00A0', U' ');
  return example::to_utf8(characters);
}

}  // namespace

std::string as_spelling(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text.find_first_not_of(alphabet) == std::string::npos ? text : "";
}

Dictionary::Dictionary(const std::string& path) {
  const std::string text = with_plain_spaces(example::read_utf8(path, how_to_get_it));
  std::vector<std::vector<std::string_view>> entries;
  std::set<std::string_view> symbols{""};
  int64_t line_number = 0;
  split(text, "\n", [&](std::string_view line) {
    ++line_number;
    std::vector<std::string_view> fields;
    split(line.substr(0, line.find('#')), " \t", [&](std::string_view field) {
      if (!field.empty()) fields.push_back(field);
    });
    if (fields.empty() || as_spelling(std::string(fields[0])).empty()) return;
    if (fields.size() == 1 || !std::all_of(fields.begin() + 1, fields.end(), is_phoneme)) {
      throw reel::Error(fmt::format("{}, line {}: \"{}\" is not a word and its phonemes with spaces between them", path,
                                    line_number, line));
    }
    symbols.insert(fields.begin() + 1, fields.end());
    entries.push_back(std::move(fields));
  });
  if (entries.size() < 10) {
    throw reel::Error(fmt::format("{} has {} lines like \"reel R IY L\", but at least 10 are needed.\n{}", path,
                                  entries.size(), how_to_get_it));
  }

  phonemes.assign(symbols.begin(), symbols.end());
  for (size_t i = 0; i < entries.size(); ++i) {
    Word word{as_spelling(std::string(entries[i][0]))};
    for (size_t field = 1; field < entries[i].size(); ++field) {
      word.phonemes.push_back(std::lower_bound(phonemes.begin(), phonemes.end(), entries[i][field]) - phonemes.begin());
    }
    (i % 10 == 0 ? test : train).push_back(std::move(word));
  }
}

std::string Dictionary::spell_out(const std::vector<int64_t>& numbers) const {
  std::string text;
  for (const int64_t number : numbers) text += (text.empty() ? "" : " ") + phonemes.at(static_cast<size_t>(number));
  return text;
}
