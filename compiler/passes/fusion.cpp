#include <algorithm>

#include "reel/compiler/ir/size_rules.h"
#include "reel/compiler/passes/accesses.h"
#include "reel/compiler/passes/passes.h"
#include "reel/compiler/passes/rewrite.h"
#include "reel/compiler/schedule/loop_nest.h"

// Producer-consumer fusion of maps. A map merges with the map that wrote one of its inputs, or recomputes that input,
// whichever moves fewer bytes. Values are still rounded wherever the unfused program stored them.
namespace reel::detail {
namespace {

/// What a launch costs, in the bytes that could be moved meanwhile.
constexpr int64_t launch_cost = 4 << 20;
/// What a term costs, likewise. Without it, tiny tensors would be recomputed through ever longer chains, each of which
/// is another kernel to compile.
constexpr int64_t term_cost = 4 << 10;
/// Beyond these a kernel would spill registers, and be slow to compile.
constexpr size_t most_ports = 32;
constexpr TermId most_terms = 256;
/// An input that is broadcast is computed again for each of its uses, so it is recomputed only if it has at most this
/// many terms.
constexpr TermId most_repeated_terms = 12;
constexpr size_t most_names = 24;

/// Adds to `host` the terms that give what `port` would read of the recipe's output. Returns the last of them, or
/// no_term.
TermId recomputed(Region& host, const Region& recipe, const Port& port) {
  std::optional<Region> moved = moved_to(recipe, host.shape, recipe.outputs[0], port);
  if (!moved) return no_term;
  const TermId value = moved->rounded_output(0);
  return host.graph.splice(moved->graph, [&](TermId /*id*/, const Term& term) {
    return term.op == Op::input ? host.read(moved->inputs[term.detail]) : no_term;
  })[value];
}

/// The same for `sample`, which reads one element for each row of output number `index` of `source`.
TermId sampled(Region& host, const Region& source, size_t index, const Port& sample) {
  const auto varies = [&](int64_t d) { return sample.strides[d] != 0; };
  if (source.has_rows() || !host.has_rows() || std::ranges::any_of(host.reduced, varies)) return no_term;
  const std::optional<Region> recipe = recipe_for(source, index);
  return recipe ? recomputed(host, *recipe, sample) : no_term;
}

/// `consumer`, computing whatever it read of the recipe's output.
std::optional<Region> inlined(const Region& recipe, const Region& consumer) {
  Region whole{.graph = {}, .inputs = {}, .outputs = {}, .shape = consumer.shape, .reduced = consumer.reduced};
  bool is_possible = true;
  const std::vector<TermId> ids = whole.graph.splice(consumer.graph, [&](TermId /*id*/, const Term& term) {
    if (term.op != Op::input) return no_term;
    const Port& input = consumer.inputs[term.detail];
    if (!input.is_memory() || input.buffer != recipe.outputs[0].buffer) return whole.read(input);
    const TermId value = is_possible ? recomputed(whole, recipe, input) : no_term;
    is_possible = value != no_term;
    return is_possible ? value : whole.read(input);
  });
  if (!is_possible) return {};
  for (size_t i = 0; i < consumer.outputs.size(); ++i) whole.write(consumer.outputs[i], ids[consumer.graph.outputs[i]]);
  whole.prune();
  return whole;
}

/// `second` after `first`, in one region over their common space. What `second` reads of `first`'s outputs is passed on
/// directly. Single elements of them, one for each row, are computed again. Nothing if it reads them in any other way.
std::optional<Region> chained(const Region& first, const Region& second) {
  Region both = first;
  if (second.has_rows()) both.reduced = second.reduced;
  bool is_possible = true;
  const std::vector<TermId> ids = both.graph.splice(second.graph, [&](TermId /*id*/, const Term& term) {
    if (term.op != Op::input) return no_term;
    const Port& input = second.inputs[term.detail];
    for (size_t i = 0; i < first.outputs.size() && input.is_memory(); ++i) {
      if (first.outputs[i].buffer != input.buffer) continue;
      const TermId value = first.outputs[i].matches(input) ? both.rounded_output(i) : sampled(both, first, i, input);
      is_possible = is_possible && value != no_term;
      return value != no_term ? value : both.read(input);
    }
    return both.read(input);
  });
  if (!is_possible) return {};
  for (size_t i = 0; i < second.outputs.size(); ++i) both.write(second.outputs[i], ids[second.graph.outputs[i]]);
  return both;
}

/// `region` as a node that stands for the ops of both. `first_has_rows` tells whether it has those of `first`.
Node joined(Region region, const Node& first, bool first_has_rows, const Node& second) {
  Node both = Node::of(std::move(region), first.device, first.ops,
                       first_has_rows ? first.ops_before_rows : first.ops.size() + second.ops_before_rows);
  // A recurrence recomputes the same ops at each step, and would double the list each time.
  for (const char* op : second.ops) {
    if (std::string_view(both.ops.back()) != op && both.ops.size() < most_names) both.ops.push_back(op);
  }
  both.is_backward = second.is_backward;
  return both;
}

/// Whether one kernel can do it: not too large, and no element is written that another element's work touches.
bool is_sound(const Region& region) {
  if (region.graph.size() > most_terms || region.inputs.size() + region.outputs.size() > most_ports) return false;
  // In another space, a thread might no longer get whole bytes of bits, nor a row its columns.
  if (region.has_column_sums() || std::ranges::any_of(region.inputs, &Port::is_packed) ||
      std::ranges::any_of(region.outputs, &Port::is_packed))
    return false;
  return std::ranges::all_of(region.outputs, [&](const Port& output) {
    const auto clashes = [&](const Port& input) { return input.buffer == output.buffer && !input.matches(output); };
    const auto overlaps = [&](const Port& other) {
      return &other != &output && other.buffer == output.buffer &&
             !are_apart(region.use_of(other), region.use_of(output));
    };
    return std::ranges::none_of(region.inputs, clashes) && std::ranges::none_of(region.outputs, overlaps);
  });
}

bool visits_once(const Layout& layout, const Layout& space) {
  return same_count(layout, space) && !may_overlap_itself(layout);
}

/// `guest`, which has no rows, in the space of `host`, such that each of its elements is still done once.
std::optional<Region> moved_whole(const Region& guest, const Port& own, const Region& host, const Port& seen) {
  const Layout layout = host.use_of(seen).layout;
  if (guest.has_rows() || !derive<visits_once>(layout, space_of(guest.shape))) return {};
  Shape row_shape = host.shape;
  for (const int64_t d : host.reduced) row_shape[d] = 1;
  const bool per_row = layout.shape != host.shape;
  if (per_row && layout.shape != row_shape) return {};

  std::optional<Region> moved = moved_to(guest, host.shape, own, seen);
  if (!moved) return {};
  for (Port& output : moved->outputs) output.per_row = per_row;
  return moved;
}

bool have_same_lines(const Layout& a, const Layout& b) {
  return is_dense(a) && is_dense(b) && same_count(a, b) && a.offset == b.offset && a.shape.back() == b.shape.back() &&
         a.strides.back() == 1 && b.strides.back() == 1;
}

/// `guest` in the space of `host`, if both have the same rows. They may count them in other dimensions, as a loss over
/// [batch * length, classes] and a cast of its gradient do.
std::optional<Region> moved_with_rows(const Region& guest, const Port& own, const Region& host, const Port& seen) {
  if (guest.shape == host.shape) return guest.reduced == host.reduced ? std::optional(guest) : std::nullopt;
  const auto has_lines = [](const Region& region) { return region.reduced == Dims{std::ssize(region.shape) - 1}; };
  if (!has_lines(guest) || !has_lines(host) || !derive<have_same_lines>(guest.layout_of(own), host.layout_of(seen)))
    return {};
  std::optional<Region> moved = moved_to(guest, host.shape, own, seen);
  if (moved) moved->reduced = host.reduced;
  return moved;
}

class MapFusion {
 public:
  explicit MapFusion(Program& program)
      : program_(program), nodes_(program.nodes), accesses_(program), costs_(nodes_.size()) {}

  /// Makes the best change for one consumer. Returns where it now is, or no_node if nothing was worth changing.
  int improve(int c) {
    if (!is_fusable(nodes_[c])) return no_node;
    Proposal best;
    for (const Port& input : nodes_[c].map.inputs) {
      if (!input.is_memory()) continue;
      const std::optional<int> writer = last_before(accesses_.writers(input.buffer), c);
      if (!writer) continue;
      const int p = *writer;
      if (!is_fusable(nodes_[p]) || nodes_[p].device != nodes_[c].device) continue;
      const std::vector<Port>& outputs = nodes_[p].map.outputs;
      if (std::ranges::count(outputs, input.buffer, &Port::buffer) != 1) continue;
      const auto output = std::ranges::find(outputs, input.buffer, &Port::buffer);

      for (std::optional<Proposal> proposal :
           {merging(p, *output, c, input), recomputing(p, output - outputs.begin(), c, input)}) {
        if (!proposal) continue;
        proposal->earlier_cost = proposal->keeps_producer ? cost_at(p) : cost(proposal->earlier);
        proposal->later_cost = cost(proposal->later);
        proposal->gain = cost_at(p) + cost_at(c) - proposal->earlier_cost - proposal->later_cost;
        if (proposal->gain > best.gain) best = std::move(*proposal);
      }
    }
    if (best.producer == no_node) return no_node;
    const int now = best.later.core ? c : best.producer;
    replace(best.producer, std::move(best.earlier), best.earlier_cost);
    replace(c, std::move(best.later), best.later_cost);
    return now;
  }

  /// Drops an output of node `p` if all its readers can recompute it, and that moves fewer bytes. No single one of them
  /// may gain by that.
  bool rematerialize(int p, size_t output) {
    constexpr size_t most_readers = 4;
    const int buffer = nodes_[p].map.outputs[output].buffer;
    const NodeSet readers = accesses_.readers(buffer);
    if (!accesses_.is_temporary_of(buffer, p) || readers.empty() || readers.size() > most_readers ||
        *readers.begin() <= p || nodes_[p].effects().any() || program_.buffers[buffer].bytes < launch_cost)
      return false;
    const std::optional<Region> recipe = recipe_for(nodes_[p].map, output);
    // It must not keep other tensors alive for longer.
    const auto outlives = [&](const Port& input) {
      return !input.is_memory() || program_.buffers[input.buffer].bytes < launch_cost ||
             accesses_.is_visible(input.buffer) ||
             any_between(accesses_.readers(input.buffer), *readers.rbegin() - 1, INT32_MAX);
    };
    if (!recipe || !std::ranges::all_of(recipe->inputs, outlives)) return false;
    Node earlier = nodes_[p];
    earlier.map.remove_output(output);
    if (earlier.map.outputs.empty()) earlier = {};
    int64_t gain = cost_at(p) - cost(earlier);
    std::vector<std::pair<int, Node>> changes{{p, std::move(earlier)}};
    for (const int c : readers) {
      std::optional<Region> later = is_fusable(nodes_[c]) ? with_recipe(*recipe, p, c) : std::nullopt;
      if (!later) return false;
      changes.emplace_back(c, joined(std::move(*later), nodes_[p], false, nodes_[c]));
      gain += cost_at(c) - cost(changes.back().second);
    }
    if (gain < program_.buffers[buffer].bytes / 2) return false;
    for (auto& [position, node] : changes) replace(position, std::move(node));
    return true;
  }

 private:
  /// What the producer and the consumer would become. Either may go.
  struct Proposal {
    int producer = no_node;
    Node earlier{};
    Node later{};
    bool keeps_producer = false;
    int64_t earlier_cost = 0;
    int64_t later_cost = 0;
    int64_t gain = 0;
  };

  static int64_t cost(const Node& node) {
    return node.core ? traffic_of(node.map) + launch_cost + node.map.graph.size() * term_cost : 0;
  }

  /// Scheduling a map to find its traffic is most of this pass's time, so each node's is kept.
  int64_t cost_at(int position) {
    std::optional<int64_t>& known = costs_[position];
    if (!known) known = cost(nodes_[position]);
    return *known;
  }

  void replace(int position, Node node, std::optional<int64_t> its_cost = {}) {
    accesses_.replace(position, std::move(node));
    costs_[position] = its_cost;
  }

  /// Whether the region gives the same results at any position from node `first` to node `last`.
  [[nodiscard]] bool may_move(const Region& region, int first, int last) const {
    if (region.graph.count_checks() > 0 && any_between(accesses_.effects(), first, last)) return false;
    return accesses_.inputs_unchanged(region, first, last) &&
           std::ranges::all_of(region.outputs,
                               [&](const Port& port) { return accesses_.is_untouched(port.buffer, first, last); });
  }

  /// Whether only `consumer` reads what `producer` wrote to `buffer`.
  [[nodiscard]] bool is_private(int buffer, int producer, int consumer) const {
    return !accesses_.is_visible(buffer) && !any_between(accesses_.readers(buffer), producer, consumer) &&
           !any_between(accesses_.readers(buffer), consumer, INT32_MAX);
  }

  [[nodiscard]] std::optional<Proposal> merging(int p, const Port& output, int c, const Port& input) const {
    const Region& producer = nodes_[p].map;
    const Region& consumer = nodes_[c].map;
    const bool goes_late = may_move(producer, p, c);
    if (!goes_late && !may_move(consumer, p, c)) return {};

    std::optional<Region> both;
    if (producer.has_rows() && consumer.has_rows()) {
      if (const std::optional<Region> second = moved_with_rows(consumer, input, producer, output))
        both = chained(producer, *second);
    } else if (producer.has_rows() && output.per_row && producer.shape == consumer.shape) {
      both = chained(producer, consumer);
    } else if (const std::optional<Region> first = moved_whole(producer, output, consumer, input)) {
      both = chained(*first, consumer);
    } else if (const std::optional<Region> second = moved_whole(consumer, input, producer, output)) {
      both = chained(producer, *second);
    }
    if (!both) return {};
    if (consumer.has_rows() || producer.has_rows())
      both->reduced = producer.has_rows() ? producer.reduced : consumer.reduced;
    both->drop_outputs(
        [&](size_t i) { return i < producer.outputs.size() && is_private(producer.outputs[i].buffer, p, c); });
    if (!is_sound(*both)) return {};
    Proposal proposal{p};
    (goes_late ? proposal.later : proposal.earlier) =
        joined(std::move(*both), nodes_[p], producer.has_rows(), nodes_[c]);
    return proposal;
  }

  /// The map of node `c`, computing for itself what node `p` stores by that recipe.
  [[nodiscard]] std::optional<Region> with_recipe(const Region& recipe, int p, int c) const {
    const Region& consumer = nodes_[c].map;
    if (!accesses_.inputs_unchanged(recipe, p, c)) return {};
    if (recipe.shape.numel() < consumer.shape.numel() && recipe.graph.size() > most_repeated_terms) return {};
    // The producer must not have overwritten what it read.
    for (const Port& read : nodes_[p].map.inputs) {
      if (read.is_memory() && recipe.reads(read.buffer) && accesses_.writers(read.buffer).contains(p)) return {};
    }
    const std::optional<Region> later = inlined(recipe, consumer);
    return later && is_sound(*later) ? later : std::nullopt;
  }

  [[nodiscard]] std::optional<Proposal> recomputing(int p, size_t output, int c, const Port& input) const {
    const Region& producer = nodes_[p].map;
    const Region& consumer = nodes_[c].map;
    // In a stack of norms, each would otherwise repeat the work of all before it.
    const std::optional<Region> recipe = recipe_for(producer, output, producer.has_rows());
    if (!recipe) return {};
    // A bit for each element, from pack_masks, is cheaper than a test of several tensors.
    const auto is_whole = [&](const Port& port) {
      return port.is_memory() && port.strides == recipe->outputs[0].strides;
    };
    if (std::ranges::count_if(recipe->inputs, is_whole) > 1 && !is_private(input.buffer, p, c) &&
        sole_test_of(consumer.graph, &input - consumer.inputs.data()) != no_term)
      return {};
    std::optional<Region> later = with_recipe(*recipe, p, c);
    if (!later) return {};

    Node earlier = nodes_[p];
    const bool keeps_producer = !is_private(input.buffer, p, c);
    if (!keeps_producer) {
      // The consumer takes over the output's range checks if it recomputes every element, and no other effect lies
      // between.
      const Use read = consumer.use_of(input);
      if (program_.covers(read) && !any_between(accesses_.effects(), p, c)) {
        earlier.map.remove_output(output);
      } else {
        earlier.map.drop_outputs([&](size_t i) { return i == output; });
      }
    }
    if (earlier.map.outputs.empty()) earlier = {};
    return Proposal{p, std::move(earlier), joined(std::move(*later), nodes_[p], false, nodes_[c]), keeps_producer};
  }

  const Program& program_;
  const std::vector<Node>& nodes_;
  Accesses accesses_;
  std::vector<std::optional<int64_t>> costs_;
};

}  // namespace

void fuse_maps(Program& program) {
  MapFusion fusion(program);
  for (int i = 0; i < std::ssize(program.nodes); ++i) {
    for (int at = i; at != no_node;) at = fusion.improve(at);
  }
  for (int i = 0; i < std::ssize(program.nodes); ++i) {
    for (size_t output = 0; is_fusable(program.nodes[i]) && output < program.nodes[i].map.outputs.size();)
      output += fusion.rematerialize(i, output) ? 0 : 1;
  }
  program.close_gaps();
}

}  // namespace reel::detail
