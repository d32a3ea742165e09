#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "reel/tensor/device.h"
#include "reel/tensor/dtype.h"
#include "reel/tensor/ref.h"
#include "reel/tensor/shape.h"

// What a Tensor points to.
namespace reel::detail {

/// Where a tensor's elements lie in its storage. The offset is in elements, like the strides.
struct Layout {
  Shape shape{};
  Strides strides{};
  int64_t offset = 0;
  DType dtype = float32;
};

/// Counts the times that something was assigned over, or dropped. A frozen step tells from it that it has gone stale.
class Watch : public RefCounted {
 public:
  void note_change() { changes_.fetch_add(1, std::memory_order_relaxed); }
  [[nodiscard]] uint64_t changes() const { return changes_.load(std::memory_order_relaxed); }

 private:
  std::atomic<uint64_t> changes_ = 0;
};

class Storage;

/// Stands for the memory of a storage that a captured step has made, until the step's launches run.
class Deferral {
 public:
  /// The storage is being destroyed.
  virtual void forget(Storage& storage) = 0;

 protected:
  ~Deferral() = default;
};

/// A block of memory on one device. A subclass owns the memory and frees it in its destructor.
class Storage : public RefCounted {
 public:
  ~Storage() override;

  /// It is made on first use. It may outlive the storage, so it also serves as its identity.
  Watch& watch();
  void note_change() const {
    if (Watch* const watch = watch_.load(std::memory_order_acquire)) watch->note_change();
  }
  [[nodiscard]] bool has_watch(const Watch& watch) const { return watch_.load(std::memory_order_relaxed) == &watch; }

  std::byte* data = nullptr;  ///< null while there is a deferral
  Deferral* deferral = nullptr;
  /// Work that a captured step has left for the first use of the values. It clears this.
  std::atomic<void (*)(Storage&)> completion = nullptr;
  int64_t bytes = 0;
  Device device;
  /// Someone else owns the memory, and may see or change it.
  bool is_borrowed = false;
  /// Its address has been handed out, so it may change without a new version.
  std::atomic<bool> is_exposed = false;
  /// Counts the writes, so that the tape can tell when a saved value has changed.
  std::atomic<uint64_t> version = 0;

 private:
  std::atomic<Watch*> watch_ = nullptr;
};

/// Where a tensor's gradient goes: one output of a node of the tape. Only autograd/ knows the node's type.
struct Edge {
  Ref<RefCounted> node{};
  uint32_t output = 0;
};

struct TensorImpl final : RefCounted {
  TensorImpl(Ref<Storage> memory, Layout place) : storage(std::move(memory)), layout(std::move(place)) {}

  Ref<Storage> storage;
  Layout layout;

  Edge edge;
  /// A view made in grad mode keeps the tensor that it was ultimately taken from.
  Ref<TensorImpl> base;
  /// Counts the changes of `edge`. A view keeps its base's count instead, and renews its edge when they differ.
  uint32_t history = 0;
  /// Where grad() is kept, for leaves and after retain_grad.
  Ref<RefCounted> gradient;

  /// It shares memory with a tensor that has a history, but is not known as its view: it was made under NoGrad, say.
  /// The tape could not follow a write through it.
  bool untracked = false;
  /// The result of indexing with tensors: a copy, though it looks like a view in the user's code.
  bool gathered = false;
};

}  // namespace reel::detail
