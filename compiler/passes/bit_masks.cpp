#include "reel/capture/kernel.h"
#include "reel/compiler/passes/accesses.h"
#include "reel/compiler/passes/passes.h"
#include "reel/tensor/layout.h"

// Where an expression reads a tensor only to test it, as ReLU's gradient does, the expression that wrote the tensor
// does the test too, and passes on one bit for each element.
namespace reel::detail::capture {
namespace {

using End = Kernel::End;

/// The bool term that follows from input number `position` and constants, if the graph needs no more of that input.
TermId sole_test_of(const Graph& graph, size_t position) {
  enum class Source : uint8_t { constants, input, others };
  std::vector<Source> sources;
  std::set<TermId> needed;
  const auto need = [&](std::span<const TermId> ids) {
    std::ranges::copy_if(ids, std::inserter(needed, needed.end()),
                         [&](TermId id) { return sources[id] == Source::input; });
  };
  for (TermId id = 0; id < graph.size(); ++id) {
    const Term& term = graph[id];
    Source source = is_reduction(term.op) || term.op == Op::index_in_range ? Source::others : Source::constants;
    if (term.op == Op::input) source = term.detail == static_cast<int64_t>(position) ? Source::input : Source::others;
    for (const TermId operand : term.operands()) source = std::max(source, sources[operand]);
    // What follows from a test is not that test, though it needs no other input.
    const auto is_test = [&](TermId operand) {
      return sources[operand] == Source::input && graph[operand].type == bool_;
    };
    if (term.type != bool_ && std::ranges::any_of(term.operands(), is_test)) source = Source::others;
    sources.push_back(source);
    if (source == Source::others) need(term.operands());
  }
  need(graph.outputs);
  return needed.size() == 1 && graph[*needed.begin()].type == bool_ ? *needed.begin() : no_term;
}

/// Whether each thread would get whole bytes. Single bits are right too, but slow.
bool moves_whole_bytes(const Kernel& kernel) {
  const LoopNest nest(kernel.problem());
  const auto is_whole = [&](const Port& port) {
    for (size_t d = 0; port.is_packed && d < nest.rank(); ++d) {
      if ((port.strides[d] == 1 ? nest.shape[d] : port.strides[d]) % 8 != 0) return false;
    }
    return true;
  };
  return std::ranges::all_of(nest.inputs, is_whole) && std::ranges::all_of(nest.outputs, is_whole);
}

class Packer {
 public:
  explicit Packer(Program& program) : program_(program), accesses_(program), is_visible_(program.visible()) {}

  /// False if there is nothing more to do for instruction `c`.
  bool improve(int c) {
    const std::optional<Kernel> consumer = Kernel::of(program_.instructions[c]);
    for (size_t i = 0; consumer && i < consumer->inputs.size(); ++i) {
      if (pack(*consumer, c, i)) return true;
    }
    return false;
  }

 private:
  bool pack(const Kernel& consumer, int c, size_t position) {
    const End& input = consumer.inputs[position];
    if (!input.is_memory() || input.is_packed || !consumer.covers(program_, input)) return false;
    const TermId test = sole_test_of(consumer.graph, position);
    const int p = accesses_.sole_writer(input.buffer);
    std::optional<Kernel> producer =
        test != no_term && p != none && p < c ? Kernel::of(program_.instructions[p]) : std::nullopt;
    if (!producer) return false;
    const auto stored = static_cast<size_t>(std::ranges::find(producer->outputs, input.buffer, &End::buffer) -
                                            producer->outputs.begin());
    End mask = producer->outputs[stored];
    if (mask.dtype != input.dtype || mask.per_row || !producer->covers(program_, mask)) return false;

    const std::vector<bool> is_needed = consumer.graph.reachable({&test, 1});
    const TermId value = producer->rounded_output(stored);
    const std::vector<TermId> ids = producer->graph.splice(consumer.graph, [&](TermId id, const Term& term) {
      return term.op == Op::input || !is_needed[id] ? value : no_term;
    });
    mask = {.buffer = static_cast<int>(program_.buffers.size()),
            .dtype = bool_,
            .strides = mask.strides,
            .is_packed = true};
    producer->graph.outputs.push_back(ids[test]);
    producer->outputs.push_back(mask);
    mask.strides = input.strides;
    const Kernel reader = consumer.with_read(test, mask);
    const bool is_unread = !is_visible_[input.buffer] && accesses_.readers(input.buffer).size() == 1;
    producer->drop_outputs([&](size_t i) { return i == stored && is_unread; });
    if (reader.reads(input.buffer) || !moves_whole_bytes(*producer) || !moves_whole_bytes(reader)) return false;

    // Whole words, which the GPU's atomic operations need.
    program_.add_buffer({Buffer::Kind::temporary, consumer.device, ceil_div(consumer.shape.numel(), 32) * 4});
    producer->ops.push_back("mask");
    accesses_.replace(program_, p, producer->to_instruction());
    accesses_.replace(program_, c, reader.to_instruction());
    return true;
  }

  Program& program_;
  Accesses accesses_;
  std::vector<bool> is_visible_;
};

}  // namespace

void pack_masks(Program& program) {
  Packer packer(program);
  for (int i = 0; i < std::ssize(program.instructions); ++i) {
    while (packer.improve(i)) continue;
  }
}

}  // namespace reel::detail::capture
