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

/// A block of memory on one device. A subclass owns the memory and frees it in its destructor.
class Storage : public RefCounted {
 public:
  std::byte* data = nullptr;
  int64_t bytes = 0;
  Device device;
  /// Someone else owns the memory, and may see or change it.
  bool is_borrowed = false;
  /// Its address has been handed out, so it may change without a new version.
  std::atomic<bool> is_exposed = false;
  /// Counts the writes, so that the tape can tell when a saved value has changed.
  std::atomic<uint64_t> version = 0;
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
