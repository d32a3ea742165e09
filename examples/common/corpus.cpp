#include "common/corpus.h"

#include <reel/ops/creation/creation.h>
#include <reel/ops/random/random.h>

#include <algorithm>
#include <set>

#include "common/text.h"

namespace example {
namespace {

using reel::Error;
using reel::Tensor;

constexpr const char* how_to_get_text =
    "Any long text will do. The usual one is "
    "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt";

TextBatch shifted(const Tensor& windows) {
  const int64_t length = windows.size(1) - 1;
  return {windows.narrow(1, 0, length).contiguous(), windows.narrow(1, 1, length).contiguous()};
}

}  // namespace

CharacterCorpus::CharacterCorpus(const std::string& path) : path_(path) {
  const std::u32string text = from_utf8(read_utf8(path, how_to_get_text));
  const std::set<char32_t> characters(text.begin(), text.end());
  alphabet_.assign(characters.begin(), characters.end());
  const Tensor ids = number(text);
  const int64_t train_length = ids.numel() * 9 / 10;
  train_ = ids.slice(0, 0, train_length);
  validation_ = ids.slice(0, train_length);
}

Tensor CharacterCorpus::number(const std::u32string& text) const {
  std::vector<int64_t> ids;
  ids.reserve(text.size());
  for (const char32_t character : text) {
    const auto place = std::lower_bound(alphabet_.begin(), alphabet_.end(), character);
    if (place == alphabet_.end() || *place != character) {
      throw Error(fmt::format("the character \"{}\" does not occur in {}", to_utf8({character}), path_));
    }
    ids.push_back(place - alphabet_.begin());
  }
  return reel::tensor(ids);
}

void CharacterCorpus::check_windows(int64_t batch_size, int64_t length) const {
  if (batch_size < 1 || length < 1)
    throw Error(fmt::format("cannot make batches of {} windows of {}", batch_size, length));
  if (std::min(train_.numel(), validation_.numel()) > length) return;
  throw Error(fmt::format("{} has {} characters, but windows of {} need at least {}", path_,
                          train_.numel() + validation_.numel(), length, 10 * (length + 1)));
}

TextBatch CharacterCorpus::sample(int64_t batch_size, int64_t length) const {
  check_windows(batch_size, length);
  const Tensor starts = reel::randint(train_.numel() - length, {batch_size}, {.device = train_.device()});
  return shifted(train_.unfold(0, length + 1, 1).index_select(0, starts));
}

std::vector<TextBatch> CharacterCorpus::validation_batches(int64_t batch_size, int64_t length) const {
  check_windows(batch_size, length);
  std::vector<TextBatch> batches;
  for (const Tensor& windows : validation_.unfold(0, length + 1, length).split(batch_size)) {
    batches.push_back(shifted(windows));
  }
  return batches;
}

Tensor CharacterCorpus::encode(std::string_view text) const { return number(from_utf8(text)); }

std::string CharacterCorpus::decode(const Tensor& ids) const {
  std::u32string text;
  for (const int64_t id : ids.to_vector<int64_t>()) text += alphabet_.at(static_cast<size_t>(id));
  return to_utf8(text);
}

}  // namespace example
