#include "reel/compiler/ir/size_rules.h"

#include <algorithm>

#include "reel/runtime/primitive.h"

namespace reel::detail {

constinit thread_local SizeLog* SizeLog::current = nullptr;

size_t SizeMap::Hash::operator()(std::span<const int64_t> words) const { return hash_of(words); }

SizeMap::Words SizeMap::shape_and_strides(const Layout& layout) {
  Words words(layout.shape.begin(), layout.shape.end());
  for (size_t d = 0; d < layout.shape.size(); ++d) words.push_back(layout.shape[d] == 1 ? 0 : layout.strides[d]);
  return words;
}

bool SizeMap::add(const Layout& from, const Layout& to) {
  const size_t rank = from.shape.size();
  if (to.shape.size() != rank) return false;
  const Words before = shape_and_strides(from);
  const Words after = shape_and_strides(to);
  for (size_t i = 0; i < before.size(); ++i) {
    const int64_t first_general = i < rank ? 2 : 1;
    if (std::min(before[i], first_general) != std::min(after[i], first_general)) return false;
  }
  const Strides strides(after.begin() + rank, after.end());
  return shapes_.try_emplace(from.shape, to.shape).first->second == to.shape &&
         strides_.try_emplace(before, strides).first->second == strides &&
         offsets_.try_emplace(from.offset, to.offset).first->second == to.offset;
}

const Shape* SizeMap::find(const Shape& from) const {
  const auto found = shapes_.find(from);
  return found != shapes_.end() ? &found->second : nullptr;
}

std::optional<Layout> SizeMap::find(const Layout& from) const {
  const auto strides = strides_.find(shape_and_strides(from));
  const auto offset = offsets_.find(from.offset);
  if (strides == strides_.end() || offset == offsets_.end()) return {};
  return Layout{shapes_.at(from.shape), strides->second, offset->second, from.dtype};
}

void SizeLog::add(Rule rule, std::vector<Layout> given, std::optional<Layout> result) {
  Key key;
  key << rule;
  for (const Layout& layout : given) key << layout.shape << layout.strides << layout.offset << layout.dtype;
  if (seen_.emplace(key.words.begin(), key.words.end()).second)
    calls_.push_back({rule, std::move(given), std::move(result)});
}

bool SizeLog::repeat(SizeMap& sizes) const {
  std::vector<Layout> given;
  for (const Call& call : calls_) {
    if (call.rule == nullptr) {
      const Layout& fixed = call.given[0];
      const Shape* shape = sizes.find(fixed.shape);
      if (shape == nullptr || !sizes.add(fixed, {*shape, fixed.strides})) return false;
      continue;
    }
    given.clear();
    for (const Layout& layout : call.given) {
      if (std::optional<Layout> now = sizes.find(layout)) given.push_back(std::move(*now));
    }
    // A cost estimate may derive layouts from ones of its own. They do not reach the program.
    if (given.size() < call.given.size() && call.result) continue;
    const std::optional<Layout> now = given.size() == call.given.size() ? call.rule(given) : std::nullopt;
    if (!now || (call.result && !sizes.add(*call.result, *now))) return false;
  }
  return true;
}

}  // namespace reel::detail
