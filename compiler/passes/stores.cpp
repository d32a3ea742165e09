#include "reel/capture/kernel.h"
#include "reel/compiler/expr/epilogue.h"
#include "reel/compiler/passes/accesses.h"
#include "reel/compiler/passes/passes.h"

// An expression's output that follows elementwise from another primitive's result moves into that primitive. What is
// left of the expression, such as a sum over that output, then reads it.
namespace reel::detail::capture {
namespace {

using End = Kernel::End;

/// `recipe` with its read of `result` as input 0, and the other inputs appended to `sides`. Nothing if it is none that
/// an Epilogue can express.
std::optional<Graph> graph_of(const Kernel& recipe, const End& result, std::vector<End>& sides) {
  bool reads_result = false;
  bool is_possible = true;
  Graph graph;
  const std::vector<TermId> ids = graph.splice(recipe.graph, [&](TermId /*id*/, const Term& term) {
    is_possible = is_possible && term.op != Op::index_in_range;
    if (term.op != Op::input) return no_term;
    const End& input = recipe.inputs[term.detail];
    reads_result = reads_result || input.matches(result);
    if (input.matches(result)) return graph.add_input(0, term.type);
    is_possible = is_possible && input.is_memory() && input.dtype == result.dtype && input.strides == result.strides;
    sides.push_back(input);
    return graph.add_input(sides.size(), term.type);
  });
  graph.outputs = {ids[recipe.graph.outputs[0]]};
  return reads_result && is_possible && sides.size() <= Epilogue::most_sides ? std::optional(graph) : std::nullopt;
}

/// `kernel` as it is once something else has stored its output number `index`.
Kernel without_output(const Kernel& kernel, size_t index) {
  const End& output = kernel.outputs[index];
  Kernel rest = kernel.with_read(kernel.graph.as_stored(kernel.graph.outputs[index], output.dtype), output);
  rest.drop_outputs([&](size_t i) { return i == index; });
  return rest;
}

/// Terms do not know their ops, but the elementwise ones come first.
void move_names(Kernel& rest, std::vector<const char*>& to) {
  const size_t count =
      rest.outputs.empty() ? rest.ops.size() : std::clamp<size_t>(rest.ops_before_rows, 1, rest.ops.size());
  const auto end = rest.ops.begin() + static_cast<ptrdiff_t>(count);
  to.insert(to.end(), rest.ops.begin(), end);
  if (end != rest.ops.end()) rest.ops.erase(rest.ops.begin(), end);
}

class Mover {
 public:
  explicit Mover(Program& program) : program_(program), accesses_(program), is_visible_(program.visible()) {}

  void improve(int c) {
    const std::optional<Kernel> consumer = Kernel::of(program_.instructions[c]);
    if (!consumer) return;
    for (const End& input : consumer->inputs) {
      for (size_t output = 0; output < consumer->outputs.size(); ++output) {
        if (input.is_memory() && move(*consumer, c, input, output)) return;
      }
    }
  }

 private:
  bool move(const Kernel& consumer, int c, const End& result, size_t index) {
    const End& output = consumer.outputs[index];
    const int p = accesses_.sole_writer(result.buffer);
    if (p == none || p >= c || accesses_.sole_writer(output.buffer) != c) return false;
    Instruction producer = program_.instructions[p];
    const auto* taker = dynamic_cast<const TakesEpilogue*>(producer.primitive.get());
    const auto use = std::ranges::find(producer.uses, result.buffer, &Use::buffer);
    if (taker == nullptr || use->access != Access::write || !program_.covers(*use) || use->layout.dtype != result.dtype)
      return false;
    if (!consumer.covers(program_, result) || !consumer.covers(program_, output) || output.dtype != result.dtype ||
        output.strides != result.strides || any_between(accesses_.readers(output.buffer), p - 1, c + 1)) {
      return false;
    }

    const std::optional<Kernel> recipe = consumer.recipe_for(index);
    std::vector<End> sides;
    std::optional<Graph> graph = recipe ? graph_of(*recipe, result, sides) : std::nullopt;
    const auto changes = [&](const End& side) { return any_between(accesses_.writers(side.buffer), p - 1, c + 1); };
    if (!graph || std::ranges::any_of(sides, changes)) return false;

    Kernel rest = without_output(consumer, index);
    const Epilogue epilogue{.graph = std::move(*graph),
                            .dtype = result.dtype,
                            .result = static_cast<size_t>(use - producer.uses.begin()),
                            .first_side = producer.uses.size(),
                            .sides = sides.size(),
                            .keeps_result = is_visible_[result.buffer] || accesses_.readers(result.buffer).size() > 1 ||
                                            rest.reads(result.buffer)};
    const int64_t added = program_.buffers[result.buffer].bytes * (std::ssize(sides) + (epilogue.keeps_result ? 1 : 0));
    if (!taker->takes(epilogue) || (!rest.outputs.empty() && rest.traffic() + added >= consumer.traffic()))
      return false;

    Layout layout = use->layout;
    const Use written{output.buffer, layout, Access::write};
    if (!epilogue.keeps_result) *use = written;
    for (const End& side : sides) {
      layout.offset = side.offset;
      producer.uses.push_back({side.buffer, layout, Access::read});
    }
    if (epilogue.keeps_result) producer.uses.push_back(written);

    move_names(rest, producer.ops);
    producer.primitive = with_epilogue(joined_name(producer.ops), producer.primitive, epilogue);
    accesses_.replace(program_, p, std::move(producer));
    accesses_.replace(program_, c, rest.outputs.empty() ? Instruction() : rest.to_instruction());
    return true;
  }

  Program& program_;
  Accesses accesses_;
  std::vector<bool> is_visible_;
};

}  // namespace

void move_into_epilogues(Program& program) {
  Mover mover(program);
  for (int i = 0; i < std::ssize(program.instructions); ++i) mover.improve(i);
  program.close_gaps();
}

}  // namespace reel::detail::capture
