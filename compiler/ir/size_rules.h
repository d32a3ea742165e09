#pragma once

#include <optional>
#include <set>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "reel/tensor/layout.h"

// What lets one optimized program serve other sizes. Wherever lowering or a pass computes a layout, or relies on a fact
// about sizes, it calls a pure function of layouts through derive(). Running those calls again on the new sizes gives
// the program's new layouts, and shows whether its rewrites are still legal. Two layouts that were equal stay equal,
// so a pass may compare them freely. Choices that only affect speed need no rule.
namespace reel::detail {

/// Takes the layouts of a program to those at other sizes. Shapes, strides and offsets are each mapped by value.
class SizeMap {
 public:
  SizeMap() { offsets_[0] = 0; }

  /// False if that contradicts an earlier pair, or changes which sizes are 0 or 1, or which strides are 0.
  [[nodiscard]] bool add(const Layout& from, const Layout& to);
  /// The strides of dimensions of size 1 come out as 0.
  [[nodiscard]] std::optional<Layout> find(const Layout& from) const;
  [[nodiscard]] const Shape* find(const Shape& from) const;

 private:
  using Words = SmallVector<int64_t, 12>;
  struct Hash {
    size_t operator()(std::span<const int64_t> words) const;
  };
  static Words shape_and_strides(const Layout& layout);

  std::unordered_map<Shape, Shape, Hash> shapes_;
  std::unordered_map<Words, Strides, Hash> strides_;
  std::unordered_map<int64_t, int64_t> offsets_;
};

/// The calls of derive() that succeeded.
class SizeLog {
 public:
  using Rule = std::optional<Layout> (*)(std::span<const Layout>);

  /// Notes this thread's calls in `log` while it lives.
  class Scope {
   public:
    explicit Scope(SizeLog& log) : previous_(std::exchange(current, &log)) {}
    ~Scope() { current = previous_; }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    SizeLog* previous_;
  };

  /// A null rule keeps the result's strides at any size. A condition has no result.
  void add(Rule rule, std::vector<Layout> given, std::optional<Layout> result);
  /// Adds the derived layouts to `sizes`. False if a rule does not hold at those sizes.
  [[nodiscard]] bool repeat(SizeMap& sizes) const;

  static constinit thread_local SizeLog* current;

 private:
  struct Call {
    Rule rule;
    std::vector<Layout> given;
    std::optional<Layout> result;
  };

  std::vector<Call> calls_;
  std::set<std::vector<int64_t>> seen_;
};

template <auto Rule, size_t... I>
std::optional<Layout> apply_size_rule(std::span<const Layout> given) {
  const auto result = Rule(given[I]...);
  if constexpr (std::is_same_v<decltype(result), const bool>) {
    return result ? std::optional(Layout()) : std::nullopt;
  } else {
    return result;
  }
}

/// `Rule(given...)`, which gives a layout, perhaps an optional one, or a bool. Only success is noted, so a condition
/// must be the one that permits a rewrite.
template <auto Rule, class... Layouts>
auto derive(const Layouts&... given) {
  auto result = Rule(given...);
  if (SizeLog::current == nullptr) return result;
  constexpr SizeLog::Rule erased = []<size_t... I>(std::index_sequence<I...>) {
    return &apply_size_rule<Rule, I...>;
  }(std::index_sequence_for<Layouts...>());
  if constexpr (std::is_same_v<decltype(result), bool>) {
    if (result) SizeLog::current->add(erased, {given...}, {});
  } else if (const std::optional<Layout> made = result) {
    SizeLog::current->add(erased, {given...}, made);
  }
  return result;
}

/// Says that the strides are the same at all sizes.
inline void keep_strides(const Layout& layout) {
  if (SizeLog::current != nullptr) SizeLog::current->add(nullptr, {layout}, layout);
}

/// A shape alone, as a rule takes it.
inline Layout space_of(const Shape& shape) { return {shape, Strides(shape.size(), 0)}; }
/// A buffer's size, as a rule takes it.
inline Layout bytes_layout(int64_t bytes) { return {{bytes}, {1}, 0, uint8}; }

inline bool same_count(const Layout& a, const Layout& b) { return a.shape.numel() == b.shape.numel(); }

}  // namespace reel::detail
