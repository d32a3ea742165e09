#include "common/corpus.h"

#include <iconv.h>
#include <reel/ops/creation/creation.h>
#include <reel/ops/random/random.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <set>

namespace example {
namespace {

using reel::Error;
using reel::Tensor;

constexpr const char* utf32 = std::endian::native == std::endian::little ? "UTF-32LE" : "UTF-32BE";

std::string read_file(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  std::string bytes;
  char block[1 << 16];
  for (size_t count = 0; file && (count = std::fread(block, 1, sizeof(block), file.get())) > 0;)
    bytes.append(block, count);
  if (!file || std::ferror(file.get()) != 0) {
    throw Error(
        fmt::format("cannot read \"{}\": {}.\nAny long text will do. The usual one is "
                    "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt",
                    path, std::strerror(errno)));
  }
  return bytes;
}

/// `what` names the text if it is not in the encoding `from`.
template <class Text>
Text recode(std::string bytes, const char* from, const char* to, std::string_view what) {
  using Unit = typename Text::value_type;
  iconv_t converter = iconv_open(to, from);
  if (reinterpret_cast<intptr_t>(converter) == -1) throw Error(fmt::format("this system cannot convert {}", from));
  Text text(bytes.size(), Unit{});  // enough in both directions: at most one unit for each byte
  char* input = bytes.data();
  auto* output = reinterpret_cast<char*>(text.data());
  size_t input_left = bytes.size();
  size_t output_left = text.size() * sizeof(Unit);
  iconv(converter, &input, &input_left, &output, &output_left);
  iconv_close(converter);
  if (input_left != 0) {
    throw Error(fmt::format("{} is not valid {} at byte {}; save it as UTF-8", what, from, input - bytes.data()));
  }
  text.resize(text.size() - output_left / sizeof(Unit));
  return text;
}

std::string to_utf8(const std::u32string& text) {
  const std::string bytes(reinterpret_cast<const char*>(text.data()), text.size() * sizeof(char32_t));
  return recode<std::string>(bytes, utf32, "UTF-8", "the text");
}

std::u32string read_text(const std::string& path) {
  const std::string bytes = read_file(path);
  const char* encoding = bytes.starts_with("\xFF\xFE")   ? "UTF-16LE"
                         : bytes.starts_with("\xFE\xFF") ? "UTF-16BE"
                                                         : "UTF-8";
  const auto raw = recode<std::u32string>(bytes, encoding, utf32, path);
  std::u32string text;
  for (size_t i = raw.starts_with(U'\uFEFF') ? 1 : 0; i < raw.size(); ++i) {
    if (raw[i] == U'\0')
      throw Error(fmt::format("{} holds zero bytes, so it is no plain text; save it as UTF-8", path));
    if (raw[i] == U'\r' && raw[i + 1] == U'\n') continue;
    text += raw[i] == U'\r' ? U'\n' : raw[i];
  }
  if (text.empty()) throw Error(fmt::format("{} is empty", path));
  return text;
}

TextBatch shifted(const Tensor& windows) {
  const int64_t length = windows.size(1) - 1;
  return {windows.narrow(1, 0, length).contiguous(), windows.narrow(1, 1, length).contiguous()};
}

}  // namespace

CharacterCorpus::CharacterCorpus(const std::string& path) : path_(path) {
  const std::u32string text = read_text(path);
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

Tensor CharacterCorpus::encode(std::string_view text) const {
  return number(recode<std::u32string>(std::string(text), "UTF-8", utf32, "the prompt"));
}

std::string CharacterCorpus::decode(const Tensor& ids) const {
  std::u32string text;
  for (const int64_t id : ids.to_vector<int64_t>()) text += alphabet_.at(static_cast<size_t>(id));
  return to_utf8(text);
}

}  // namespace example
