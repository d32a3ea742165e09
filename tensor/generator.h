#pragma once

#include <cstdint>
#include <memory>

namespace reel {
namespace detail {
struct GeneratorState;
}

/// A stream of Philox random numbers, the same on every device. Copies share the stream.
class Generator {
 public:
  /// All there is to a stream. Each random op advances the offset by four.
  struct State {
    uint64_t seed = 0;
    uint64_t offset = 0;
    friend bool operator==(const State&, const State&) = default;
  };

  explicit Generator(uint64_t seed = 0);
  Generator(const Generator&) = default;
  Generator& operator=(const Generator& other);
  ~Generator() = default;

  /// Starts the stream of `seed` from its beginning.
  void manual_seed(uint64_t seed) const;
  [[nodiscard]] uint64_t initial_seed() const;
  [[nodiscard]] State get_state() const;
  void set_state(State state) const;

 private:
  friend struct detail::GeneratorState;
  std::shared_ptr<detail::GeneratorState> state_;
};

/// The generator of random ops that are given none: this thread's innermost DefaultGenerator, else the process's.
[[nodiscard]] const Generator& default_generator();

/// Seeds the default generator.
void manual_seed(uint64_t seed);

/// Sets this thread's default generator while it lives.
class DefaultGenerator {
 public:
  [[nodiscard]] explicit DefaultGenerator(Generator generator);
  ~DefaultGenerator();
  DefaultGenerator(const DefaultGenerator&) = delete;
  DefaultGenerator& operator=(const DefaultGenerator&) = delete;

 private:
  Generator generator_;
  const Generator* previous_;
};

}  // namespace reel
