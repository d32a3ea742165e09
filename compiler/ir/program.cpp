#include "reel/compiler/ir/program.h"

#include <algorithm>

#include "reel/compiler/ir/size_rules.h"

namespace reel::detail {
namespace {

bool fills(const Layout& layout, const Layout& bytes) {
  return is_dense(layout) && layout.shape.numel() * element_size(layout.dtype) == bytes.shape[0];
}

}  // namespace

bool Program::covers(const Use& use) const {
  return derive<fills>(use.layout, bytes_layout(buffers[use.buffer].bytes));
}

bool Program::covers(const Region& region, const Port& port) const {
  const Use use = region.use_of(port);
  return use.shape() == region.shape && covers(use);
}

bool Program::is_host_work(const Node& node) const {
  const auto is_on_cpu = [&](const Use& use) { return use.defined() && buffers[use.buffer].device.is_cpu(); };
  return node.device.is_cpu() || std::ranges::any_of(node.operands, is_on_cpu);
}

std::vector<bool> Program::written() const {
  std::vector<bool> is_written(buffers.size());
  for (const Node& node : nodes) {
    for (const Use& use : node.uses()) {
      if (use.writes()) is_written[use.buffer] = true;
    }
  }
  return is_written;
}

std::vector<bool> Program::visible() const {
  std::vector<bool> is_visible;
  for (const Buffer& buffer : buffers) is_visible.push_back(buffer.kind != Buffer::Kind::temporary);
  for (const Use& result : results) {
    if (result.defined()) is_visible[result.buffer] = true;
  }
  return is_visible;
}

}  // namespace reel::detail
