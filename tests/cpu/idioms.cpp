#include "reel/backend/cpu/idioms.h"

#include <set>

#include "capture/replays.h"
#include "reel/backend/cpu/tiled_nest.h"

using namespace reel;
using namespace reel::testing;
namespace cpu = detail::cpu;
using cpu::Link;

namespace {

/// Link i has values 2i and 2i + 1. A guard puts another number in place of NaN.
std::vector<Link> links_of(const cpu::Idiom& idiom) {
  using enum Link::Operand::Place;
  std::vector<Link> links;
  for (int i = 0; i < static_cast<int>(idiom.length); ++i) {
    const auto [kind, places] = idiom.parts[i];
    if (kind == Link::Kind::skip_without_nan) {
      links.insert(
          links.end(),
          {{.kind = kind, .skipped = 2}, {Link::Kind::is_nan}, {Link::Kind::choose, {{{uniform, 2}, {block, 0}}}}});
    } else {
      links.push_back({kind, {{{places[0], places[0] == stash ? 0 : 2 * i}, {places[1], 2 * i + 1}}}});
    }
  }
  return links;
}

/// What the chain leaves in its values, which start as the rows of `given`.
Tensor outcome(const std::vector<Link>& links, const Tensor& given, int64_t count) {
  const Tensor memory = given.clone();
  std::vector<std::byte*> values;
  for (const Tensor& row : memory.unbind(0)) values.push_back(detail::reads(row).address());
  std::vector<cpu::RowSum> sums(values.size());
  for (const Link& link : links) {
    const int number = link.operands[0].number;
    if (link.kind == Link::Kind::add_to_total) values[number] = reinterpret_cast<std::byte*>(&sums[number]);
    if (link.kind != Link::Kind::load_flags) continue;
    for (int32_t& flag : std::span(reinterpret_cast<int32_t*>(values[number]), count)) flag = flag < 0 ? 1 : 0;
  }
  REEL_FOR_THIS_CPU(cpu::chain_function)(given.dtype(), false)(links, values.data(), count, nullptr);
  std::vector<double> totals;
  for (const cpu::RowSum& sum : sums) totals.push_back(sum.total);
  return cat({memory.flatten().to(float64), tensor(totals, {.dtype = float64})});
}

}  // namespace

TEST_CASE("an idiom gives the bits that its links give") {
  for (size_t number = 0; number < cpu::idioms.size(); ++number) {
    std::vector<Link> links = links_of(cpu::idioms[number]);
    CHECK(cpu::idioms[number].matches(links));
    for (const int64_t count : {1024, 1003, 64, 301}) {
      const DType dtype = count > 1000 ? float32 : float64;
      for (const int64_t place_of_nan : {int64_t{0}, count / 3, count}) {
        INFO(fmt::format("idiom {} on {} of {}, with NaN at {}", number, count, dtype, place_of_nan));
        const Tensor given = randn({int64_t{2} * cpu::Idiom::most_parts, count + 1}, {.dtype = dtype});
        given[0][place_of_nan].fill_(NAN);
        links[0].idiom = nullptr;
        const Tensor want = outcome(links, given, count);
        links[0].idiom = REEL_FOR_THIS_CPU(cpu::idiom_loop)(number, dtype);
        CHECK_CLOSE(outcome(links, given, count), want, 0);
      }
    }
  }
}

TEST_CASE("each idiom is still a chain of some op") {
  const Tensor x = randn({8, 64, 32, 32}).requires_grad_();
  const Tensor rows = x.detach().view({512, 1024}).requires_grad_();
  const Tensor per_channel = randn({64}).requires_grad_();
  const Tensor per_column = randn({1024}).requires_grad_();
  const detail::Program program = trace_of([&] {
    for (const Tensor& y : {batch_norm(x, {}, {}, per_channel, per_channel, {.training = true}),
                            group_norm(x, 32, per_channel, per_channel),
                            layer_norm(rows, {1024}, per_column, per_column), rms_norm(rows, {1024}, per_column),
                            softmax(rows, 1), softmax(x, 1), x.sum(0), dropout(x), relu(x), sigmoid(x), tanh(x)})
      y.backward({.gradient = randn_like(y)});
    return Results{x.grad()};
  });
  std::set<cpu::IdiomLoop> used;
  for (const detail::Node& node : program.nodes) {
    if (!node.is<detail::Map>()) continue;
    const cpu::TiledNest tiled(detail::nest_of(node.map));
    for (const cpu::Instruction& instruction : tiled.instructions) {
      if (!instruction.links.empty()) used.insert(instruction.links[0].idiom);
    }
  }
  for (size_t number = 0; number < cpu::idioms.size(); ++number) {
    INFO("idiom ", number);
    CHECK(used.contains(REEL_FOR_THIS_CPU(cpu::idiom_loop)(number, float32)));
  }
}
