#pragma once

#include <map>
#include <memory>
#include <optional>
#include <tuple>

#include "reel/compiler/schedule/memory_plan.h"

namespace reel::detail::capture {

/// A weight's values in a half type, which one replay leaves for the next.
struct Mirror {
  Ref<Storage> storage;             ///< null until a replay needs it
  std::optional<uint64_t> version;  ///< the weight's, when the mirror was last written
};

/// A single reference to a storage, shared by all recordings, so that they can tell when it has no other owner.
class SharedStorage {
 public:
  static std::shared_ptr<SharedStorage> of(Storage& storage);

  explicit SharedStorage(Storage& shared) : storage(&shared) {}
  ~SharedStorage();
  SharedStorage(const SharedStorage&) = delete;
  SharedStorage& operator=(const SharedStorage&) = delete;

  /// The mirror of `count` elements from `offset`. All recordings share it, so they can take turns.
  std::shared_ptr<Mirror> mirror(int64_t offset, int64_t count, DType dtype);

  Ref<Storage> storage;

 private:
  std::map<std::tuple<int64_t, int64_t, DType>, std::weak_ptr<Mirror>> mirrors_;
};

/// Whether the memory may change without a new version.
inline bool is_volatile(const Storage& storage) { return storage.is_borrowed || storage.is_exposed; }

/// What the buffers and slots of a Program stand for.
struct Bindings {
  std::map<int, std::shared_ptr<SharedStorage>> storages;  ///< of the external buffers, gradients and constants
  std::map<int, std::shared_ptr<Mirror>> mirrors;
  /// Where each slot's value comes from; null for a CPU scalar. They are drawn in `draw_order`.
  std::vector<Ref<ValueSource>> slots;
  std::vector<int> draw_order;
  GradientBlocks gradients;
  std::map<int, Ref<Storage>> gradient_blocks;  ///< by device index

  [[nodiscard]] Storage& storage_of(int buffer) const { return *storages.at(buffer)->storage; }

  /// Once the passes have run: finds the mirrors, and moves the gradients that the step has just left into one block
  /// for each device, if there is room.
  void complete(const Program& program);
};

}  // namespace reel::detail::capture
