#pragma once

#include <bit>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>

#include "reel/tensor/base.kernel.h"
#include "reel/tensor/tensor.h"

// The one door to the devices: all work on tensor data is a Primitive, and goes through launch().

/// Wraps a declaration that exists only in a build with CUDA.
#if REEL_WITH_CUDA
#define REEL_IF_CUDA(...) __VA_ARGS__
#else
#define REEL_IF_CUDA(...)
#endif

namespace reel::detail {

/// For `if constexpr` around calls to functions that exist only in a build with CUDA.
inline constexpr bool with_cuda = REEL_WITH_CUDA;

/// Whether an op on `device` should take its cuDNN route even though an own kernel is faster.
bool prefers_vendor(Device device);

/// `write` promises that every element is written and none read; `update` promises nothing.
enum class Access : uint8_t { read, write, update };

/// A tensor as a primitive sees it. It borrows from the tensor, and is absent if that is undefined.
struct Operand {
  Storage* storage = nullptr;
  const Layout* layout = nullptr;
  Access access = Access::read;

  [[nodiscard]] bool defined() const { return storage != nullptr; }
  [[nodiscard]] const Shape& shape() const { return layout->shape; }
  [[nodiscard]] const Strides& strides() const { return layout->strides; }
  [[nodiscard]] DType dtype() const { return layout->dtype; }
  [[nodiscard]] Device device() const { return storage->device; }
  /// Only for whoever runs a plan: a plan itself gets its addresses from Run.
  [[nodiscard]] std::byte* address() const { return storage->data + layout->offset * element_size(layout->dtype); }
  /// The power of two, up to 16, that a plan may assume divides the address.
  [[nodiscard]] int64_t alignment() const {
    return int64_t{1} << std::countr_zero(reinterpret_cast<uintptr_t>(address()) | 16U);
  }
};
using Operands = std::span<const Operand>;

inline Operand operand(const Tensor& tensor, Access access) {
  return tensor.defined() ? Operand{tensor.impl().storage.get(), &tensor.impl().layout, access} : Operand{};
}
inline Operand reads(const Tensor& tensor) { return operand(tensor, Access::read); }
inline Operand writes(const Tensor& tensor) { return operand(tensor, Access::write); }
inline Operand updates(const Tensor& tensor) { return operand(tensor, Access::update); }

/// Where a number that moves between steps comes from, such as a learning rate or the random offset.
class ValueSource : public RefCounted {
 public:
  /// The bits for one more launch. A replay calls this once for each time that the recorded step did.
  virtual int64_t next() = 0;
};

/// The host's side of an Argument. Without a source, a replay repeats the same value.
struct HostValue {
  int64_t bits = 0;
  ValueSource* source = nullptr;

  static HostValue integer(int64_t value) { return {value}; }
  static HostValue real(double value) { return {std::bit_cast<int64_t>(value)}; }
  static HostValue from(ValueSource& source) { return {source.next(), &source}; }
};

/// One draw from a generator: what philox() and Formula's random_bits() take. Use each draw in one launch.
struct RandomDraw {
  HostValue seed;
  HostValue offset;
};
RandomDraw draw(const std::optional<Generator>& generator = {});

/// What a plan gets each time it runs.
struct Run {
  void* const* data = nullptr;  ///< each operand's first element; null if the operand is absent
  const Argument* arguments = nullptr;
  void* workspace = nullptr;  ///< uninitialised, 256-byte aligned on the GPU
  void* stream = nullptr;     ///< a cudaStream_t
  IndexGuard guard{};

  template <class T>
  [[nodiscard]] T* at(size_t operand) const {
    return static_cast<T*>(data[operand]);
  }
};

/// A primitive made ready for operands of certain layouts. It keeps no address of theirs.
class Plan {
 public:
  explicit Plan(std::string_view route_name, int64_t workspace = 0) : route(route_name), workspace_bytes(workspace) {}
  virtual ~Plan() = default;

  /// On the GPU this only enqueues, on `run.stream`: no wait, no allocation, no copy from host memory.
  virtual void run(const Run& run) const = 0;

  std::string_view route;  ///< "cpu", "nvrtc", "cudnn", "cublas", "curand" or "cuda"
  int64_t workspace_bytes;
};
using PlanPtr = std::unique_ptr<Plan>;

/// A plan that calls `body(run)`.
template <class Body>
PlanPtr make_plan(std::string_view route, int64_t workspace_bytes, Body body) {
  struct Closure final : Plan {
    Closure(std::string_view name, int64_t bytes, Body&& function) : Plan(name, bytes), body(std::move(function)) {}
    void run(const Run& run) const override { body(run); }
    Body body;
  };
  return std::make_unique<Closure>(route, workspace_bytes, std::move(body));
}

/// The words that identify a plan.
class Key {
 public:
  template <class T>
    requires std::is_arithmetic_v<T> || std::is_enum_v<T> || std::is_pointer_v<T>
  Key& operator<<(T value) {
    int64_t word = 0;
    std::memcpy(&word, &value, sizeof(T));  // NOLINT(bugprone-*)
    words.push_back(word);
    return *this;
  }
  Key& operator<<(const Shape& values) {
    *this << values.size();
    words.append(values.begin(), values.end());
    return *this;
  }

  SmallVector<int64_t, 96> words;
};

/// A small value that says what to compute. It holds attributes, never a tensor or an address.
class Primitive {
 public:
  virtual ~Primitive() = default;

  /// A string that lives for ever; profiles and errors show it.
  [[nodiscard]] virtual const char* name() const = 0;
  /// Adds every attribute on which a plan depends. The operands' layouts and alignment, the device and the
  /// switches of settings.h are in the key already.
  virtual void describe(Key& key) const = 0;
  [[nodiscard]] virtual std::unique_ptr<Primitive> clone() const = 0;

  /// Preparing happens once for each key, and may be slow: it compiles, and tunes on scratch memory.
  [[nodiscard]] virtual PlanPtr prepare_cpu(Operands operands) const;
  [[nodiscard]] virtual PlanPtr prepare_cuda(Operands operands) const;
};

/// The usual base of a primitive: it supplies clone().
template <class Derived>
class PrimitiveOf : public Primitive {  // NOLINT(bugprone-crtp-constructor-accessibility)
 public:
  [[nodiscard]] std::unique_ptr<Primitive> clone() const final {
    return std::make_unique<Derived>(static_cast<const Derived&>(*this));
  }
};

/// Runs `primitive` on the device of its operands, which must be the same for all, and counts the writes.
/// Empty operands are passed on: the caller leaves out a launch that its plan could not take.
void launch(const Primitive& primitive, Operands operands, std::span<const HostValue> values = {});
inline void launch(const Primitive& primitive, std::initializer_list<Operand> operands,
                   std::initializer_list<HostValue> values = {}) {
  launch(primitive, Operands(operands.begin(), operands.size()), std::span(values.begin(), values.size()));
}

}  // namespace reel::detail
