#include "reel/tensor/generator.h"

#include "reel/runtime/job.h"
#include "reel/runtime/observer.h"

namespace reel {
namespace detail {

struct GeneratorState {
  /// A number that grows by `step` each time it is drawn.
  struct Counter final : ValueSource {
    explicit Counter(uint64_t growth) : step(growth) {}
    int64_t next() override { return static_cast<int64_t>(value.fetch_add(step, std::memory_order_relaxed) + shift); }

    std::atomic<uint64_t> value = 0;
    uint64_t step;
    std::atomic<uint64_t> shift = 0;  ///< no part of the state, so that all ranks can resume from that of one
  };

  ~GeneratorState() { offset->note_change(); }

  static GeneratorState& of(const Generator& generator) { return *generator.state_; }

  Ref<Counter> seed = make_ref<Counter>(0U);
  Ref<Counter> offset = make_ref<Counter>(4U);
};

void draw_as_rank(const Generator& generator, int rank) {
  GeneratorState::of(generator).seed->shift = static_cast<uint64_t>(rank) * 0x9E3779B97F4A7C15U;
}

const ValueSource& identity_of(const Generator& generator) { return *GeneratorState::of(generator).offset; }

RandomDraw draw(const std::optional<Generator>& generator) {
  if (Observer* const observer = Observer::innermost) {
    const ObserverScope outer(observer->outer());
    return observer->on_draw(generator);
  }
  const GeneratorState& state = GeneratorState::of(generator ? *generator : default_generator());
  return {HostValue::from(*state.seed), HostValue::from(*state.offset)};
}

}  // namespace detail

namespace {
thread_local const Generator* guarded_default = nullptr;
}

Generator::Generator(uint64_t seed) : state_(std::make_shared<detail::GeneratorState>()) { state_->seed->value = seed; }

Generator& Generator::operator=(const Generator& other) {
  if (this == &other) return *this;
  state_->offset->note_change();
  state_ = other.state_;
  return *this;
}

void Generator::manual_seed(uint64_t seed) const { set_state({seed, 0}); }
uint64_t Generator::initial_seed() const { return state_->seed->value; }
Generator::State Generator::get_state() const { return {state_->seed->value, state_->offset->value}; }

void Generator::set_state(State state) const {
  if (state.offset % 4 != 0) detail::fail("set_state", "a generator's offset is a multiple of 4, not {}", state.offset);
  detail::note_host_write("seeds a generator");
  state_->seed->value = state.seed;
  state_->offset->value = state.offset;
}

const Generator& default_generator() {
  static const auto* process_wide = new Generator;
  return guarded_default != nullptr ? *guarded_default : *process_wide;
}

void manual_seed(uint64_t seed) { default_generator().manual_seed(seed); }

DefaultGenerator::DefaultGenerator(Generator generator)  // NOLINT(performance-unnecessary-value-param)
    : generator_(generator), previous_(std::exchange(guarded_default, &generator_)) {}

DefaultGenerator::~DefaultGenerator() { guarded_default = previous_; }

}  // namespace reel
