#include <algorithm>
#include <map>
#include <numeric>

#include "reel/compiler/ir/shareable.h"
#include "reel/compiler/passes/accesses.h"
#include "reel/compiler/passes/passes.h"

namespace reel::detail {
namespace {

/// A cast is held for so many more nodes at most. Beyond that it may be repeated on purpose, by checkpointing.
constexpr int reach = 32;

/// What the node computes.
std::vector<int64_t> signature_of(const Node& node) {
  const Primitive& core = *node.core;
  Key key;
  core.describe(key << &typeid(core) << node.device.index() << node.map.shape);
  for (const Use& use : node.uses())
    key << (use.reads() ? use.buffer : no_buffer) << use.shape() << use.strides() << use.layout.offset << use.dtype();
  return {key.words.begin(), key.words.end()};
}

/// The buffer that the node fills, if it is worth sharing.
int shareable_result(const Program& program, const Node& node) {
  if (node.is<Shareable>()) return node.operands[1].buffer;
  const Region& map = node.map;
  const bool is_cast =
      map.is_copy() && map.inputs[0].dtype != map.outputs[0].dtype && !map.reads(map.outputs[0].buffer);
  return is_cast && program.covers(map, map.outputs[0]) ? map.outputs[0].buffer : no_buffer;
}

}  // namespace

void share_repeated_work(Program& program) {
  const Accesses accesses(program);
  std::vector<int> home(program.buffers.size());
  std::iota(home.begin(), home.end(), 0);
  struct Known {
    int position;
    int buffer;
    int last_read;
  };
  std::map<std::vector<int64_t>, Known> latest;  // by signature
  for (int i = 0; i < std::ssize(program.nodes); ++i) {
    Node& node = program.nodes[i];
    node.renumber([&](int buffer) { return home[buffer]; });
    const int result = shareable_result(program, node);
    if (result == no_buffer || !accesses.is_temporary_of(result, i) || accesses.readers(result).empty()) continue;
    const Known own{i, result, *accesses.readers(result).rbegin()};
    Known& known = latest.try_emplace(signature_of(node), own).first->second;
    if (known.position == i || !accesses.inputs_unchanged(node.uses(), known.position, i) ||
        (node.is<Map>() && known.last_read + reach < i)) {
      known = own;
      continue;
    }
    home[result] = known.buffer;
    known.last_read = std::max(known.last_read, own.last_read);
    node = {};
  }
  program.close_gaps();
}

}  // namespace reel::detail
