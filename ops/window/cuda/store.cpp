#include "reel/ops/window/cuda/store.h"

#include <algorithm>

#include "reel/backend/cuda/map_source.h"

namespace reel::detail {

bool WindowStore::accepts(const Node& node) {
  const Store* store = node.sole_store_of(1);
  if (store == nullptr || store->keeps_result || store->region.inputs.size() > 1 + StoreSides::most) return false;
  const auto fits = [&](const Port& port) {
    return port.kind == Port::Kind::result || node.lies_like_result(*store, port);
  };
  return fits(store->target()) && std::ranges::all_of(store->region.inputs, fits);
}

WindowStore::WindowStore(const Node& node) {
  std::string body = "return input(0);";
  for (const Store& store : node.stores) {
    body = cuda::scalar_source(store.region.graph, [&](size_t input) {
      const Port& port = store.region.inputs[input];
      if (port.is_memory()) side_operands_.push_back(port.buffer);
      return fmt::format("input({})", port.is_memory() ? side_operands_.size() : 0);
    });
    body += fmt::format("return t{};", store.region.graph.outputs[0]);
  }
  definition_ = fmt::format(R"(struct StoreFunction {{
static constexpr int sides = {};
template <class Input>
auto operator()(const Input& input) const {{
{}
}}
}};)",
                            side_operands_.size(), body);
}

StoreSides WindowStore::sides(const Run& run) const {
  StoreSides addresses{};
  for (size_t i = 0; i < side_operands_.size(); ++i) addresses.data[i] = run.data[side_operands_[i]];
  return addresses;
}

}  // namespace reel::detail
