#include "reel/backend/cpu/form_chains.h"

#include <algorithm>
#include <optional>

#include "reel/backend/cpu/idioms.h"

namespace reel::detail::cpu {
namespace {

using Kind = Instruction::Kind;
using Place = Link::Operand::Place;

/// The links that do what an op does.
struct Linkage {
  Op op;
  Link::Kind from_first;                    ///< if the running value is the op's first operand
  std::optional<Link::Kind> from_second{};  ///< or its second
  std::optional<Link::Kind> from_both{};
};

const Linkage* linkage_of(Op op) {
  using enum Link::Kind;
  static constexpr Linkage all[] = {{Op::neg, negate},
                                    {Op::abs, magnitude},
                                    {Op::sign, signum},
                                    {Op::sqrt, root},
                                    {Op::rsqrt, inverse_root},
                                    {Op::relu, rectify},
                                    {Op::exp, exponential},
                                    {Op::sigmoid, logistic},
                                    {Op::erf, error_function},
                                    {Op::add, add, add},
                                    {Op::sub, subtract, subtract_from},
                                    {Op::mul, multiply, multiply, square},
                                    {Op::div, divide, divide_into},
                                    {Op::maximum, maximum},
                                    {Op::minimum, minimum},
                                    {Op::eq, equal, equal},
                                    {Op::ne, unequal, unequal, is_nan},
                                    {Op::lt, less, greater},
                                    {Op::le, less_or_equal, greater_or_equal},
                                    {Op::logical_not, invert},
                                    {Op::logical_and, both, both},
                                    {Op::logical_or, either, either},
                                    {Op::where, choose}};
  const Linkage* found = std::ranges::find(all, op, &Linkage::op);
  return found != std::end(all) ? found : nullptr;
}

/// The type that it computes in. A comparison's is not that of its result.
DType working_type(const TiledNest& tiled, const Instruction& instruction) {
  return instruction.type == bool_ ? tiled.instructions[instruction.operands[0]].type : instruction.type;
}

/// A guard of the form where(isnan(x) && ..., a, b) nearly always gives b. One test of a strip then replaces its links.
void add_shortcuts(std::vector<Link>& links) {
  using enum Link::Kind;
  const auto writes = [](const Link& link) {
    return link.kind == keep || link.kind == keep_flags || link.kind == add_to_total || link.kind == add_to_columns;
  };
  for (auto test = links.begin(); links.end() - test > 2; ++test) {
    if (test->kind != is_nan) continue;
    // The flags may wait in the stash while the other condition is computed.
    auto join = test + 1;
    if (const Link::Operand flags = join->operands[0]; join->kind == keep && flags.place == Place::stash) {
      const auto reads_flags = [&](const Link& link) { return link.operands[0] == flags; };
      join = std::find_if(test + 2, links.end(), reads_flags);
      if (join == links.end() || std::any_of(test + 2, join, writes) || std::any_of(join + 1, links.end(), reads_flags))
        continue;
    }
    if (links.end() - join < 2 || join->kind != both || join[1].kind != choose) continue;
    Link::Operand usual = join[1].operands[1];
    if (test[-1].kind == load && test[-1].operands[0] == usual) usual = {};  // It is the running value already.
    test = links.insert(test, {skip_without_nan, {usual}, static_cast<int>(join + 2 - test)}) + 1;
  }
}

class ChainFormer {
 public:
  explicit ChainFormer(TiledNest& tiled)
      : tiled_(tiled), old_(tiled.instructions), numbers_(old_.size(), no_value), last_readers_(numbers_) {
    for (int i = 0; i < std::ssize(old_); ++i) old_[i].for_each_operand([&](int value) { last_readers_[value] = i; });
  }

  void form_all() {
    int i = 0;
    for (int& end : tiled_.section_ends) {
      for (; i < end; ++i) take(i);
      close_chain();
      end = static_cast<int>(formed_.size());
    }
    old_ = std::move(formed_);
  }

 private:
  [[nodiscard]] bool is_member(int value) const { return std::ranges::binary_search(members_, value); }

  void take(int i) {
    Instruction& instruction = old_[i];
    if (is_linkable(tiled_, instruction)) {
      const DType type = working_type(tiled_, instruction);
      if (!members_.empty() && (instruction.extent != old_[members_[0]].extent || (type != bool_ && type != type_)))
        close_chain();
      if (type != bool_) type_ = type;
      if (type != bool_ || !members_.empty()) return members_.push_back(i);
    }
    // What does not depend on the open chain goes before it, unless it writes memory that the chain may read.
    bool follows = instruction.kind == Kind::store || instruction.kind == Kind::store_bits;
    instruction.for_each_operand([&](int value) { follows = follows || is_member(value); });
    if (follows || instruction.kind == Kind::settle) close_chain();
    pass_on(i);
  }

  void pass_on(int i) {
    Instruction copy = old_[i];
    copy.for_each_operand([&](int& value) { value = numbers_[value]; });
    numbers_[i] = emit(std::move(copy));
  }

  int emit(Instruction instruction) {
    formed_.push_back(std::move(instruction));
    return static_cast<int>(formed_.size()) - 1;
  }

  /// An instruction as a link, which names values by their old numbers and leaves their places open.
  struct Step {
    int start;  ///< the value that has to be running before it
    Link link;
  };

  [[nodiscard]] static Link::Operand operand_of(const Instruction& instruction, size_t position) {
    return {(instruction.uniform >> position & 1) != 0 ? Place::uniform : Place::block, instruction.operands[position]};
  }

  [[nodiscard]] static Step step_of(const Instruction& instruction, int running) {
    const auto [first, second, third] = instruction.operands;
    if (instruction.kind == Kind::fold) return {second, {Link::Kind::add_to_total, {operand_of(instruction, 0)}}};
    if (instruction.kind == Kind::accumulate)
      return {second, {Link::Kind::add_to_columns, {operand_of(instruction, 0)}}};
    if (linkage_of(instruction.op) == nullptr)
      return {first, {.kind = Link::Kind::call, .function = instruction.function}};
    const Linkage& linkage = *linkage_of(instruction.op);
    if (first == second && linkage.from_both) return {first, {*linkage.from_both}};
    if (second == running && linkage.from_second) return {second, {*linkage.from_second, {operand_of(instruction, 0)}}};
    return {first, {linkage.from_first, {operand_of(instruction, 1), operand_of(instruction, 2)}}};
  }

  /// The links of the open chain, in which each result is followed by a link that keeps it.
  [[nodiscard]] std::vector<Link> draft() const {
    std::vector<Link> links;
    int running = no_value;
    for (const int member : members_) {
      const Instruction& instruction = old_[member];
      const Step step = step_of(instruction, running);
      if (step.start != running) {
        links.push_back({old_[step.start].type == bool_ ? Link::Kind::load_flags : Link::Kind::load,
                         {operand_of(instruction, step.start == instruction.operands[0] ? 0 : 1)}});
      }
      links.push_back(step.link);
      running = instruction.kind == Kind::apply ? member : step.start;
      if (running == member)
        links.push_back(
            {instruction.type == bool_ ? Link::Kind::keep_flags : Link::Kind::keep, {{{.number = member}}}});
    }
    return links;
  }

  void close_chain() {
    if (members_.size() == 1 && old_[members_[0]].kind != Kind::accumulate) {
      pass_on(members_[0]);  // On its own, an op is quickest as one loop.
    } else if (!members_.empty()) {
      emit_chain();
    }
    members_.clear();
  }

  /// The chain's own value is its last member's. Each other that leaves the chain gets a block from a `reserve`.
  void emit_chain() {
    const int last = members_.back();
    std::vector<Link> links = draft();
    const auto mentions = [&](int value) {
      return std::ranges::count_if(links, [&](const Link& link) {
        return link.operands[0].number == value || link.operands[1].number == value;
      });
    };
    std::vector<int> stashed;
    for (const int member : members_) {
      const Instruction& instruction = old_[member];
      if (instruction.kind != Kind::apply || member == last) continue;
      const bool leaves = last_readers_[member] > last;
      if (!leaves && mentions(member) == 1) {
        std::erase_if(links, [&](const Link& link) { return link.operands[0].number == member; });
      } else if (!leaves && stashed.size() < stash_slots) {
        stashed.push_back(member);
      } else {
        numbers_[member] = emit({.kind = Kind::reserve, .extent = instruction.extent, .type = instruction.type});
      }
    }
    numbers_[last] = static_cast<int>(formed_.size());
    for (Link& link : links) {
      for (Link::Operand& operand : link.operands) {
        if (operand.number == no_value) continue;
        const auto slot = std::ranges::find(stashed, operand.number);
        operand = slot != stashed.end() ? Link::Operand{Place::stash, static_cast<int>(slot - stashed.begin())}
                                        : Link::Operand{operand.place, numbers_[operand.number]};
      }
      if (link.kind == Link::Kind::keep_flags && link.operands[0].place == Place::stash) link.kind = Link::Kind::keep;
    }
    add_shortcuts(links);
    const auto idiom = std::ranges::find_if(idioms, [&](const Idiom& each) { return each.matches(links); });
    if (idiom != idioms.end()) links[0].idiom = REEL_FOR_THIS_CPU(idiom_loop)(idiom - idioms.begin(), type_);
    const Extent extent = old_[last].extent;
    emit({.kind = Kind::chain,
          .extent = extent,
          .type = old_[last].type,
          .has_value = old_[last].has_value,
          .links = std::move(links),
          .chain = REEL_FOR_THIS_CPU(chain_function)(type_, extent == Extent::uniform)});
  }

  TiledNest& tiled_;
  std::vector<Instruction>& old_;
  std::vector<Instruction> formed_;
  std::vector<int> numbers_;  ///< the new number of each old value
  std::vector<int> last_readers_;
  std::vector<int> members_;  ///< of the open chain
  DType type_ = float32;
};

}  // namespace

bool is_linkable(const TiledNest& tiled, const Instruction& instruction) {
  if (instruction.kind == Kind::fold) {
    return instruction.op == Op::sum_of && is_floating_point(instruction.type) && tiled.group_capacity == 1;
  }
  if (instruction.kind != Kind::apply) return instruction.kind == Kind::accumulate;
  const DType type = working_type(tiled, instruction);
  if (linkage_of(instruction.op) == nullptr) {
    return instruction.operands[1] == no_value && is_floating_point(instruction.type) &&
           tiled.instructions[instruction.operands[0]].type == instruction.type;
  }
  return is_floating_point(type) || instruction.op == Op::logical_not || instruction.op == Op::logical_and ||
         instruction.op == Op::logical_or;
}

void form_chains(TiledNest& tiled) { ChainFormer(tiled).form_all(); }

}  // namespace reel::detail::cpu
