#include "reel/capture/bindings.h"

#include <mutex>
#include <unordered_map>

#include "reel/compiler/expr/copy.h"

namespace reel::detail::capture {
namespace {

struct Registry {
  static Registry& all() {
    static auto* registry = new Registry;
    return *registry;
  }

  std::recursive_mutex mutex;
  std::unordered_map<const Storage*, std::weak_ptr<SharedStorage>> by_storage;
};

/// By device index, and in the order of their first writes, so that the free part of a block stays in one piece.
std::map<int, std::vector<int>> gradients_of(const Program& program) {
  std::map<int, std::vector<int>> by_device;
  std::vector<bool> is_listed(program.buffers.size());
  for (const Node& node : program.nodes) {
    for (const Use& use : node.uses()) {
      if (!use.writes() || program.buffers[use.buffer].kind != Buffer::Kind::gradient || is_listed[use.buffer])
        continue;
      is_listed[use.buffer] = true;
      by_device[program.buffers[use.buffer].device.index()].push_back(use.buffer);
    }
  }
  return by_device;
}

}  // namespace

std::shared_ptr<SharedStorage> SharedStorage::of(Storage& storage) {
  const std::scoped_lock lock(Registry::all().mutex);
  std::weak_ptr<SharedStorage>& known = Registry::all().by_storage[&storage];
  std::shared_ptr<SharedStorage> shared = known.lock();
  if (!shared) known = shared = std::make_shared<SharedStorage>(storage);
  return shared;
}

SharedStorage::~SharedStorage() {
  const std::scoped_lock lock(Registry::all().mutex);
  if (Registry::all().by_storage[storage.get()].expired()) Registry::all().by_storage.erase(storage.get());
}

std::shared_ptr<Mirror> SharedStorage::mirror(int64_t offset, int64_t count, DType dtype) {
  const std::scoped_lock lock(Registry::all().mutex);
  std::weak_ptr<Mirror>& known = mirrors_[{offset, count, dtype}];
  std::shared_ptr<Mirror> found = known.lock();
  if (!found) known = found = std::make_shared<Mirror>();
  return found;
}

void Bindings::complete(const Program& program) {
  for (const Node& cast : program.refreshes) {
    const Port& weight = cast.map.inputs[0];
    const Port& copy = cast.map.outputs[0];
    mirrors[copy.buffer] = storages.at(weight.buffer)->mirror(weight.offset, cast.map.shape.numel(), copy.dtype);
  }

  for (const auto& [index, buffers] : gradients_of(program)) {
    int64_t bytes = 0;
    for (const int b : buffers) bytes += round_up(program.buffers[b].bytes, arena_alignment);
    Ref<Storage> block;
    try {
      block = allocate_storage(program.buffers[buffers[0]].device, bytes);
    } catch (const OutOfMemory&) {
      continue;  // The step has been done, so it must not fail now.
    }
    int64_t offset = 0;
    for (const int b : buffers) {
      Storage& gradient = storage_of(b);
      const auto bytes_in = [&](Storage& storage, int64_t start) {
        return make_tensor(&storage, {{gradient.bytes}, {1}, start, uint8});
      };
      copy_into(bytes_in(*block, offset), bytes_in(gradient, 0));
      move_storage(gradient, block, offset);
      gradients.offsets[b] = offset;
      offset += round_up(gradient.bytes, arena_alignment);
    }
    gradients.bytes.emplace_back(block->device, bytes);
    gradient_blocks[index] = std::move(block);
  }
}

}  // namespace reel::detail::capture
