#pragma once

#include <reel/tensor/tensor.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace example {

/// Windows of text [batch, length], and the character that follows each position.
struct TextBatch {
  reel::Tensor inputs;
  reel::Tensor targets;
};

/// A text file as the numbers of its characters, on the default device. The last tenth is kept for validation.
class CharacterCorpus {
 public:
  /// Reads UTF-8, or UTF-16 with a byte order mark. Every kind of line end becomes "\n".
  explicit CharacterCorpus(const std::string& path);

  [[nodiscard]] int64_t vocabulary_size() const { return static_cast<int64_t>(alphabet_.size()); }
  /// Windows at random places of the training text, drawn on the device from the default generator.
  [[nodiscard]] TextBatch sample(int64_t batch_size, int64_t length) const;
  /// The validation text cut into consecutive windows. The last batch may be smaller.
  [[nodiscard]] std::vector<TextBatch> validation_batches(int64_t batch_size, int64_t length) const;

  /// UTF-8 as int64 [characters]. A character that the corpus lacks is an error.
  [[nodiscard]] reel::Tensor encode(std::string_view text) const;
  [[nodiscard]] std::string decode(const reel::Tensor& ids) const;

 private:
  [[nodiscard]] reel::Tensor number(const std::u32string& text) const;
  void check_windows(int64_t batch_size, int64_t length) const;

  std::string path_;
  std::u32string alphabet_;  ///< sorted
  reel::Tensor train_;
  reel::Tensor validation_;
};

}  // namespace example
