#pragma once

#include <bit>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "reel/tensor/tensor.h"

// All work on tensor data is a Primitive. launch() runs one, with a kernel that a back end has registered for it.

namespace reel::detail {

/// `write` promises that every element is written and none read; `update` promises nothing.
enum class Access : uint8_t { read, write, update };

/// The largest power of two, up to 16, that divides `bytes`.
constexpr int64_t alignment_of(int64_t bytes) {
  return int64_t{1} << std::countr_zero(static_cast<uint64_t>(bytes | 16));
}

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
  /// For the host's own access: a plan gets its addresses from Run. In a captured step it first runs the launches that
  /// have been deferred, if one of them touches the storage.
  [[nodiscard]] std::byte* address() const;
  [[nodiscard]] int64_t byte_offset() const { return layout->offset * element_size(layout->dtype); }
  /// The power of two, up to 16, that a plan may assume divides the address.
  [[nodiscard]] int64_t alignment() const {
    return alignment_of(reinterpret_cast<intptr_t>(storage->data) + byte_offset());
  }
};

/// Runs its storage's completion, if there is one. Throws if it has a deferral.
void check_computed(const Operand& operand);

using Operands = std::span<const Operand>;

inline constexpr int no_buffer = -1;

/// An operand without its memory, as the compiler and the kernels' builders see it: a view of a numbered buffer.
struct Use {
  int buffer = no_buffer;  ///< none if the operand is absent
  Layout layout{};
  Access access = Access::read;
  int64_t base_alignment = 16;  ///< of the buffer

  [[nodiscard]] bool defined() const { return buffer != no_buffer; }
  [[nodiscard]] const Shape& shape() const { return layout.shape; }
  [[nodiscard]] const Strides& strides() const { return layout.strides; }
  [[nodiscard]] DType dtype() const { return layout.dtype; }
  [[nodiscard]] int64_t alignment() const {
    return alignment_of(base_alignment | layout.offset * element_size(dtype()));
  }
  [[nodiscard]] bool reads() const { return defined() && access != Access::write; }
  [[nodiscard]] bool writes() const { return defined() && access != Access::read; }
};

using Uses = std::span<const Use>;

/// The least alignment among those that are present.
inline int64_t common_alignment(Uses operands) {
  int64_t least = 16;
  for (const Use& operand : operands)
    least = operand.defined() && operand.alignment() < least ? operand.alignment() : least;
  return least;
}

/// Operand number i becomes buffer number i, which starts at its first element.
std::vector<Use> uses_of(Operands operands);

inline Operand operand(const Tensor& tensor, Access access) {
  return tensor.defined() ? Operand{tensor.impl().storage.get(), &tensor.impl().layout, access} : Operand{};
}
inline Operand reads(const Tensor& tensor) { return operand(tensor, Access::read); }
inline Operand writes(const Tensor& tensor) { return operand(tensor, Access::write); }
inline Operand updates(const Tensor& tensor) { return operand(tensor, Access::update); }

/// Where a number that moves between steps comes from, such as a learning rate or the random offset.
class ValueSource : public Watch {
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
/// What all copies of the generator have in common.
const ValueSource& identity_of(const Generator& generator);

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

inline uint64_t hash_of(std::span<const int64_t> words) {
  // The multiplications do not depend on each other, so the processor overlaps them.
  uint64_t hash = 0;
  for (const int64_t word : words) hash = std::rotl(hash, 5) + static_cast<uint64_t>(word) * 0x9E3779B97F4A7C15U;
  return hash;
}

/// What a launch does beyond writing its operands. The compiler never drops such a launch, nor reorders two of them.
struct Effects {
  bool checks = false;        ///< it may report a bad index or value
  bool communicates = false;  ///< it is a collective, which all ranks must run in the same order
  bool is_opaque = false;     ///< it is a custom kernel that declares no output

  /// Whether it must keep its place among other such launches, whatever their operands.
  [[nodiscard]] bool is_ordered() const { return communicates || is_opaque; }
  [[nodiscard]] bool any() const { return checks || is_ordered(); }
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
  /// Adds what a pass relies on when it replaces this primitive with another. An optimized program serves all traces
  /// that agree in that, whatever their other attributes.
  virtual void describe_for_passes(Key& /*key*/) const {}
  [[nodiscard]] virtual std::unique_ptr<Primitive> clone() const = 0;
  [[nodiscard]] virtual Effects effects() const { return {}; }
};

/// The usual base of a primitive: it supplies clone().
template <class Derived>
class PrimitiveOf : public Primitive {  // NOLINT(bugprone-crtp-constructor-accessibility)
 public:
  [[nodiscard]] std::unique_ptr<Primitive> clone() const final {
    return std::make_unique<Derived>(static_cast<const Derived&>(*this));
  }
};

}  // namespace reel::detail
