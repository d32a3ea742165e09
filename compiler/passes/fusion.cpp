#include <algorithm>

#include "reel/capture/kernel.h"
#include "reel/compiler/passes/accesses.h"
#include "reel/compiler/passes/passes.h"
#include "reel/tensor/layout.h"

// Each expression in turn looks at the expressions that wrote its inputs. It may merge with one, or compute that input
// again itself, whichever moves fewest bytes. Values are rounded where they used to be stored.
namespace reel::detail::capture {
namespace {

using End = Kernel::End;

/// What a launch costs, in the bytes that could be moved meanwhile.
constexpr int64_t launch_cost = 4 << 20;
/// Beyond these a kernel would spill registers, and be slow to compile.
constexpr size_t most_ends = 32;
constexpr TermId most_terms = 256;
/// An input that is broadcast is computed again for each of its uses, so only if that is cheap.
constexpr TermId most_repeated_terms = 12;

/// Adds to `host` the terms that give what `sample`, which has one element for each row, would read of output number
/// `index` of `source`. Returns the last of them, or no_term.
TermId sampled(Kernel& host, const Kernel& source, size_t index, const End& sample) {
  const auto varies = [&](int64_t d) { return sample.strides[d] != 0; };
  if (source.has_rows() || !host.has_rows() || std::ranges::any_of(host.over, varies)) return no_term;
  std::optional<Kernel> recipe = source.recipe_for(index);
  if (recipe) recipe = recipe->moved_to(host.shape, recipe->outputs[0], sample);
  if (!recipe) return no_term;
  const TermId value = recipe->rounded_output(0);
  return host.graph.splice(recipe->graph, [&](TermId /*id*/, const Term& term) {
    return term.op == Op::input ? host.read(recipe->inputs[term.detail]) : no_term;
  })[value];
}

/// `second` after `first`, in one kernel over their common space. What `second` reads of `first`'s outputs is passed on
/// directly. Single elements of them, one for each row, are computed again. Nothing if it reads them in any other way.
std::optional<Kernel> chained(const Kernel& first, const Kernel& second) {
  Kernel both = first;
  if (second.has_rows()) both.over = second.over;
  bool is_possible = true;
  const std::vector<TermId> ids = both.graph.splice(second.graph, [&](TermId /*id*/, const Term& term) {
    if (term.op != Op::input) return no_term;
    const End& input = second.inputs[term.detail];
    for (size_t i = 0; i < first.outputs.size() && input.is_memory(); ++i) {
      if (first.outputs[i].buffer != input.buffer) continue;
      const TermId value = first.outputs[i].matches(input) ? both.rounded_output(i) : sampled(both, first, i, input);
      is_possible = is_possible && value != no_term;
      return value != no_term ? value : both.read(input);
    }
    return both.read(input);
  });
  if (!is_possible) return {};
  for (const TermId output : second.graph.outputs) both.graph.outputs.push_back(ids[output]);
  both.outputs.insert(both.outputs.end(), second.outputs.begin(), second.outputs.end());
  if (!first.has_rows()) both.ops_before_rows = first.ops.size() + second.ops_before_rows;
  for (const char* op : second.ops) {
    if (both.ops.empty() || std::string_view(both.ops.back()) != op) both.ops.push_back(op);
  }
  return both;
}

/// Whether one kernel can do it: not too large, and no element is written that another element's work touches.
bool is_sound(const Kernel& kernel) {
  if (kernel.graph.size() > most_terms || kernel.inputs.size() + kernel.outputs.size() > most_ends) return false;
  return std::all_of(kernel.outputs.begin(), kernel.outputs.end(), [&](const End& output) {
    const auto clashes = [&](const End& input) { return input.buffer == output.buffer && !input.matches(output); };
    const auto shares = [&](const End& other) { return &other != &output && other.buffer == output.buffer; };
    return std::none_of(kernel.inputs.begin(), kernel.inputs.end(), clashes) &&
           std::none_of(kernel.outputs.begin(), kernel.outputs.end(), shares);
  });
}

/// `guest`, which has no rows, in the space of `host`, such that each of its elements is still done once.
std::optional<Kernel> moved_whole(const Kernel& guest, const End& own, const Kernel& host, const End& seen) {
  const Layout layout = host.layout_of(seen);
  if (guest.has_rows() || layout.shape.numel() != guest.shape.numel() || may_overlap_itself(layout)) return {};
  Shape row_shape = host.shape;
  for (const int64_t d : host.over) row_shape[d] = 1;
  const bool per_row = layout.shape != host.shape;
  if (per_row && layout.shape != row_shape) return {};
  std::optional<Kernel> moved = guest.moved_to(host.shape, own, seen);
  if (!moved) return {};
  for (End& output : moved->outputs) output.per_row = per_row;
  return moved;
}

class Fuser {
 public:
  explicit Fuser(Program& program)
      : program_(program), is_visible_(program.visible()), accesses_(program), slot_ready_(program.slots.size(), -1) {
    for (int i = 0; i < std::ssize(program.instructions); ++i) {
      const Instruction& instruction = program.instructions[i];
      steps_.push_back({Kernel::of(instruction)});
      if (!instruction.primitive) slot_ready_[instruction.numbers[0].slot] = i;
      // A kernel leaves out the operands that its formula does not read.
      if (steps_[i].kernel) accesses_.note(i, instruction.uses, false);
      index(i, true);
    }
  }

  void run() {
    for (int i = 0; i < std::ssize(steps_); ++i) {
      for (int at = i; at != none;) at = improve(at);
    }
    std::vector<Instruction> kept;
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (!steps_[i].is_changed) {
        kept.push_back(std::move(program_.instructions[i]));
      } else if (steps_[i].kernel) {
        kept.push_back(steps_[i].kernel->to_instruction());
      }
    }
    program_.instructions = std::move(kept);
  }

 private:
  struct Step {
    std::optional<Kernel> kernel;
    bool is_changed = false;  ///< without a kernel it is then gone
  };

  /// What the producer and the consumer would become. Either may go.
  struct Proposal {
    int producer = none;
    std::optional<Kernel> earlier{};
    std::optional<Kernel> later{};
    int64_t gain = 0;
  };

  void index(int step, bool is_added) {
    if (steps_[step].kernel) accesses_.note(step, steps_[step].kernel->uses(), is_added);
  }

  void replace(int step, std::optional<Kernel> kernel) {
    index(step, false);
    steps_[step] = {std::move(kernel), true};
    index(step, true);
  }

  [[nodiscard]] bool inputs_stand(const Kernel& kernel, int first, int last) const {
    return std::none_of(kernel.inputs.begin(), kernel.inputs.end(), [&](const End& end) {
      if (end.number.slot != none) return slot_ready_[end.number.slot] > first && slot_ready_[end.number.slot] < last;
      return end.is_memory() && any_between(accesses_.writers(end.buffer), first, last);
    });
  }

  /// Whether the kernel gives the same wherever it runs from step `first` to step `last`.
  [[nodiscard]] bool may_move(const Kernel& kernel, int first, int last) const {
    return inputs_stand(kernel, first, last) &&
           std::none_of(kernel.outputs.begin(), kernel.outputs.end(), [&](const End& end) {
             return any_between(accesses_.readers(end.buffer), first, last) ||
                    any_between(accesses_.writers(end.buffer), first, last);
           });
  }

  /// Whether nothing but `consumer` wants what `producer` wrote to `buffer`.
  [[nodiscard]] bool is_private(int buffer, int producer, int consumer) const {
    return !is_visible_[buffer] && !any_between(accesses_.readers(buffer), producer, consumer) &&
           !any_between(accesses_.readers(buffer), consumer, INT32_MAX);
  }

  static int64_t cost(const std::optional<Kernel>& kernel) { return kernel ? kernel->traffic() + launch_cost : 0; }

  [[nodiscard]] std::optional<Proposal> merging(int p, const End& output, int c, const End& input) const {
    const Kernel& producer = *steps_[p].kernel;
    const Kernel& consumer = *steps_[c].kernel;
    const bool goes_late = may_move(producer, p, c);
    if (!goes_late && !may_move(consumer, p, c)) return {};

    std::optional<Kernel> both;
    if (producer.has_rows() && consumer.has_rows()) {
      if (producer.shape == consumer.shape && producer.over == consumer.over) both = chained(producer, consumer);
    } else if (producer.has_rows() && output.per_row && producer.shape == consumer.shape) {
      both = chained(producer, consumer);
    } else if (const std::optional<Kernel> first = moved_whole(producer, output, consumer, input)) {
      both = chained(*first, consumer);
    } else if (const std::optional<Kernel> second = moved_whole(consumer, input, producer, output)) {
      both = chained(producer, *second);
    }
    if (!both) return {};
    if (consumer.has_rows() || producer.has_rows()) both->over = consumer.has_rows() ? consumer.over : producer.over;
    both->drop_outputs(
        [&](size_t i) { return i < producer.outputs.size() && is_private(producer.outputs[i].buffer, p, c); });
    if (!is_sound(*both)) return {};
    return goes_late ? Proposal{p, {}, both} : Proposal{p, both, {}};
  }

  [[nodiscard]] std::optional<Proposal> recomputing(int p, size_t output, int c, const End& input) const {
    const Kernel& producer = *steps_[p].kernel;
    const Kernel& consumer = *steps_[c].kernel;
    std::optional<Kernel> recipe = producer.recipe_for(output);
    if (!recipe || !inputs_stand(*recipe, p, c)) return {};
    if (producer.shape.numel() < consumer.shape.numel() && recipe->graph.size() > most_repeated_terms) return {};
    // The producer must not have overwritten what it read.
    for (const End& read : producer.inputs) {
      const auto is_read = [&](const End& end) { return read.is_memory() && end.buffer == read.buffer; };
      if (std::any_of(recipe->inputs.begin(), recipe->inputs.end(), is_read) &&
          accesses_.writers(read.buffer).contains(p))
        return {};
    }
    recipe = recipe->moved_to(consumer.shape, recipe->outputs[0], input);
    std::optional<Kernel> later = recipe ? chained(*recipe, consumer) : std::nullopt;
    if (!later) return {};
    later->drop_outputs([](size_t i) { return i == 0; });
    if (!is_sound(*later)) return {};

    std::optional<Kernel> earlier = producer;
    earlier->drop_outputs([&](size_t i) { return i == output && is_private(input.buffer, p, c); });
    if (earlier->outputs.empty()) earlier.reset();
    return Proposal{p, earlier, later};
  }

  /// Makes the best change for one consumer. Returns where it now is, or none if nothing was worth changing.
  int improve(int c) {
    if (!steps_[c].kernel) return none;
    const Kernel& consumer = *steps_[c].kernel;
    Proposal best;
    for (const End& input : consumer.inputs) {
      if (!input.is_memory()) continue;
      const Accesses::Steps& writers = accesses_.writers(input.buffer);
      if (writers.lower_bound(c) == writers.begin()) continue;
      const int p = *std::prev(writers.lower_bound(c));
      const std::optional<Kernel>& producer = steps_[p].kernel;
      if (!producer || producer->device != consumer.device) continue;
      const auto on_buffer = [&](const End& end) { return end.buffer == input.buffer; };
      if (std::count_if(producer->outputs.begin(), producer->outputs.end(), on_buffer) != 1) continue;
      const auto output = std::find_if(producer->outputs.begin(), producer->outputs.end(), on_buffer);

      const int64_t before = cost(producer) + cost(consumer);
      for (std::optional<Proposal> proposal :
           {merging(p, *output, c, input), recomputing(p, output - producer->outputs.begin(), c, input)}) {
        if (!proposal) continue;
        proposal->gain = before - cost(proposal->earlier) - cost(proposal->later);
        if (proposal->gain > best.gain) best = std::move(*proposal);
      }
    }
    if (best.producer == none) return none;
    const int now = best.later ? c : best.producer;
    replace(best.producer, std::move(best.earlier));
    replace(c, std::move(best.later));
    return now;
  }

  Program& program_;
  std::vector<bool> is_visible_;
  Accesses accesses_;
  std::vector<Step> steps_;
  std::vector<int> slot_ready_;  ///< the step that fills a CPU scalar's slot
};

}  // namespace

void fuse_expressions(Program& program) { Fuser(program).run(); }

}  // namespace reel::detail::capture
