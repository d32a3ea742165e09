#include "reel/data/loader.h"

#include <omp.h>

#include <algorithm>
#include <numeric>

#include "reel/autograd/autocast.h"
#include "reel/autograd/grad_mode.h"
#include "reel/backend/portable/philox.kernel.h"
#include "reel/compiler/expr/copy.h"
#include "reel/data/uploader.h"
#include "reel/data/workers.h"
#include "reel/runtime/job.h"
#include "reel/runtime/observer.h"

namespace reel::detail {
namespace {

constexpr std::string_view op = "DataLoader";

/// What a number derived from a seed is for. Saved runs resume only while these and derive() stay as they are.
enum class Purpose : uint8_t { loader, epoch, order, sample };

uint64_t derive(uint64_t seed, Purpose purpose, int64_t number) {
  const PhiloxBlock block = philox(seed, 4 * static_cast<uint64_t>(purpose), static_cast<uint64_t>(number));
  return uint64_t{block.x} << 32 | block.y;
}

uint64_t draw_seed(const std::optional<Generator>& generator) {
  const RandomDraw place = draw(generator);
  return derive(static_cast<uint64_t>(place.seed.bits), Purpose::loader, place.offset.bits);
}

/// The epoch's samples in order. It depends on the seed alone, so several ranks can each take a share of it.
Tensor make_order(int64_t samples, bool shuffle, uint64_t epoch_seed) {
  Tensor order = allocate({samples}, int64, Device::cpu());
  auto* indices = reinterpret_cast<int64_t*>(writes(order).address());
  std::iota(indices, indices + samples, 0);
  // Not std::shuffle, whose result differs between standard libraries.
  for (int64_t i = samples - 1; shuffle && i > 0; --i) {
    std::swap(indices[i], indices[derive(epoch_seed, Purpose::order, i) % static_cast<uint64_t>(i + 1)]);
  }
  return order;
}

/// Gives get() the same thread-local settings on a worker and on the loop's thread, so that both make the same batch.
class SampleScope {
 public:
  SampleScope() { omp_set_num_threads(1); }
  ~SampleScope() { omp_set_num_threads(threads_); }
  SampleScope(const SampleScope&) = delete;
  SampleScope& operator=(const SampleScope&) = delete;

 private:
  int threads_ = omp_get_max_threads();
  DefaultDevice device_{Device::cpu()};
  DefaultGenerator generator_{Generator()};
  Autocast autocast_{bfloat16, {.enabled = false}};
  GradMode grad_mode_{true};
};

const data::DataLoaderOptions& checked(const data::DataLoaderOptions& options) {
  const auto check = [](std::string_view name, int64_t value, int64_t least, int64_t most) {
    if (value < least || value > most) fail(op, "{} is {}, but must be from {} to {}", name, value, least, most);
  };
  check("batch_size", options.batch_size, 1, int64_t{1} << 62);
  check("num_workers", options.num_workers, 0, 1024);
  check("prefetch_factor", options.prefetch_factor, 1, 1024);
  return options;
}

}  // namespace

int64_t BatchRequest::start_sample(int64_t position) const {
  const int64_t index = reinterpret_cast<const int64_t*>(reads(indices).address())[position];
  default_generator().manual_seed(derive(epoch_seed, Purpose::sample, index));
  return index;
}

class Loader::Engine {
 public:
  Engine(Ref<BatchSource> source, const data::DataLoaderOptions& options)
      : source_(std::move(source)),
        options_(checked(options)),
        device_(options.device ? *options.device : default_device()),
        // Gathering on a GPU only enqueues, so threads would gain nothing.
        threads_(source_->home && source_->home->is_cuda() ? 0 : options.num_workers),
        window_(std::max<int64_t>(1, threads_ * options.prefetch_factor)),
        seed_(draw_seed(options.generator)),
        workers_(threads_, [this](int64_t number) { return make_batch(number); }) {
    if (current_job != nullptr) {
      rank_ = current_job->rank;
      ranks_ = current_job->size;
      seed_ =
          current_job->agree(fmt::format("making a DataLoader (samples {}, batch_size {}, shuffle {}, drop_last {})",
                                         samples(), options.batch_size, options.shuffle, options.drop_last),
                             seed_);
    }
    if (options.pin_memory && source_->home.value_or(Device::cpu()).is_cpu())
      uploader_ = make_uploader(device_, device_, window_ + 3);
  }

  ~Engine() {
    workers_.cancel();
    uploader_.reset();  // waits for its copies, before the batch that they fill is dropped
  }

  [[nodiscard]] int64_t size() const { return batches_in(share_of(samples())); }
  [[nodiscard]] int64_t epoch() const { return epoch_; }
  [[nodiscard]] int64_t position() const { return position_; }

  /// Begins a loop, and returns its number.
  uint64_t start() {
    note_host_effect(op, "take batches outside the captured step, and pass them in");
    abandon_pass();
    if (position_ > 0 && !resuming_) next_epoch();  // the last loop was left early
    resuming_ = false;
    epoch_seed_ = derive(seed_, Purpose::epoch, epoch_);
    order_ = own_part(make_order(samples(), options_.shuffle, epoch_seed_)).to(source_->home.value_or(Device::cpu()));
    end_ = batches_in(order_.numel());
    next_ = ordered_ = position_;
    if (next_ >= end_) next_epoch();  // so that a loop that waits for an epoch ends
    return loop_;
  }

  /// Null after the last batch.
  Ref<AnyBatch> next(uint64_t loop) {
    note_host_effect(op, "take batches outside the captured step, and pass them in");
    if (loop != loop_) fail(op, "this loop was ended by another loop over the same loader, or by load_state_dict");
    if (next_ >= end_) return {};
    order_ahead();
    const Workers::Result result = ahead_ ? *std::exchange(ahead_, std::nullopt) : receive(next_);
    if (uploader_) uploader_->join();
    try {
      if (result.error) std::rethrow_exception(result.error);
      for (Tensor* tensor : result.batch->tensors) {
        if (tensor->defined()) *tensor = tensor->to(device_);
      }
    } catch (...) {
      drop_prefetched();  // no worker runs while the caller deals with it, and another step tries this batch again
      throw;
    }

    position_ = ++next_;
    if (next_ == end_) next_epoch();
    order_ahead();
    // The caller is about to queue a step, which the next batch's copy can overlap.
    if (uploader_ && next_ < end_ && workers_.is_ready(next_)) ahead_ = receive(next_);
    return result.batch;
  }

  [[nodiscard]] StateDict state_dict() const {
    StateDict state;
    for (const Field& field : fields()) state[field.name] = from_host(&field.value, {}, int64, Device::cpu());
    if (ranks_ > 1) state["ranks"] = from_host(&ranks_, {}, int64, Device::cpu());
    return state;
  }

  void check_state_dict(const StateDict& given) const {
    const StateDict state = for_these_ranks(given);
    std::string faults;
    StateDict unexpected = state;
    for (const Field& field : fields()) {
      if (unexpected.erase(field.name) == 0) {
        faults += fmt::format("\n  '{}' is missing", field.name);
        continue;
      }
      const Tensor& saved = state.at(field.name);
      if (!saved.defined() || saved.numel() != 1 || saved.dtype() != int64) {
        faults += fmt::format("\n  '{}' is not one int64", field.name);
      } else if (const auto value = saved.item<int64_t>(); value < field.least || value > field.most) {
        faults += field.least == field.most
                      ? fmt::format("\n  '{}' is {}, but this loader's is {}", field.name, value, field.least)
                      : fmt::format("\n  '{}' is {}, which is out of range", field.name, value);
      }
    }
    for (const std::string& name : unexpected.keys()) faults += fmt::format("\n  '{}' is unexpected", name);
    if (!faults.empty()) fail("DataLoader::load_state_dict", "the state does not fit:{}", faults);
  }

  void load_state_dict(const StateDict& given) {
    check_state_dict(given);
    const StateDict state = for_these_ranks(given);
    abandon_pass();
    seed_ = static_cast<uint64_t>(state.at("seed").item<int64_t>());
    epoch_ = state.at("epoch").item<int64_t>();
    position_ = state.at("position").item<int64_t>() / ranks_;
    resuming_ = true;
  }

 private:
  /// A number in the state, with the range that a saved one must lie in.
  struct Field {
    std::string_view name;
    int64_t value;
    int64_t least = value;
    int64_t most = value;
  };

  [[nodiscard]] std::vector<Field> fields() const {
    return {{"seed", static_cast<int64_t>(seed_), INT64_MIN, INT64_MAX},
            {"epoch", epoch_, 0, int64_t{1} << 62},
            // The batches of all ranks, so that any number of ranks can resume.
            {"position", position_ * ranks_, 0, std::max<int64_t>(batches_in(samples()) - 1, 0)},
            {"samples", samples()},
            {"batch_size", options_.batch_size},
            {"shuffle", options_.shuffle ? 1 : 0},
            {"drop_last", options_.drop_last ? 1 : 0}};
  }

  [[nodiscard]] int64_t samples() const {
    const int64_t count = source_->size();
    if (count < 0 || count > int64_t{1} << 40) fail(op, "the dataset's size() is {}, which is out of range", count);
    return count;
  }

  [[nodiscard]] int64_t batches_in(int64_t count) const {
    return options_.drop_last ? count / options_.batch_size : ceil_div(count, options_.batch_size);
  }

  /// Translates the state of a job that split the same whole batch among another number of ranks.
  [[nodiscard]] StateDict for_these_ranks(StateDict state) const {
    // An invalid value stays as it is, for check_state_dict to report.
    const auto number = [&](const char* name, int64_t most) -> int64_t {
      if (!state.contains(name)) return -1;
      const Tensor& saved = state.at(name);
      const bool is_number = saved.defined() && saved.numel() == 1 && saved.dtype() == int64;
      return is_number && saved.item<int64_t>() <= most ? saved.item<int64_t>() : -1;
    };
    int64_t ranks = number("ranks", 1 << 20);
    if (ranks > 0) state.erase("ranks");
    ranks = std::max<int64_t>(ranks, 1);
    const int64_t whole_batch = std::max<int64_t>(number("batch_size", int64_t{1} << 40), 0) * ranks;
    const int64_t position = number("position", int64_t{1} << 40);
    if (position < 0 || whole_batch % ranks_ != 0 || whole_batch / ranks_ != options_.batch_size) return state;
    const int64_t translated = position / ranks * ranks_;
    state["position"] = from_host(&translated, {}, int64, Device::cpu());
    state["batch_size"] = from_host(&options_.batch_size, {}, int64, Device::cpu());
    return state;
  }

  /// How many of `count` samples each rank gets.
  [[nodiscard]] int64_t share_of(int64_t count) const {
    return options_.drop_last ? count / ranks_ : ceil_div(count, ranks_);
  }

  /// The ranks take turns. If the samples run out before the last turn ends, the first ones come again.
  [[nodiscard]] Tensor own_part(const Tensor& order) const {
    if (ranks_ == 1) return order;
    Tensor part = allocate({share_of(order.numel())}, int64, Device::cpu());
    const auto* all = reinterpret_cast<const int64_t*>(reads(order).address());
    auto* own = reinterpret_cast<int64_t*>(writes(part).address());
    for (int64_t i = 0; i < part.numel(); ++i) own[i] = all[(i * ranks_ + rank_) % order.numel()];
    return part;
  }

  void next_epoch() {
    ++epoch_;
    position_ = 0;
  }

  void drop_prefetched() {
    workers_.cancel();
    if (uploader_) uploader_->join();  // whoever gets that memory next runs after the copy
    ahead_.reset();
    ordered_ = next_;
  }

  void abandon_pass() {
    drop_prefetched();
    ++loop_;
  }

  void order_ahead() {
    while (ordered_ < std::min(end_, next_ + window_)) workers_.order(ordered_++);
  }

  /// Runs on the workers. What it reads changes only while they are idle.
  [[nodiscard]] Ref<AnyBatch> make_batch(int64_t number) const {
    const int64_t first = number * options_.batch_size;
    const int64_t count = std::min(options_.batch_size, order_.numel() - first);
    std::optional<SampleScope> scope;
    if (!source_->home || threads_ > 0) scope.emplace();
    Ref<AnyBatch> batch = source_->fetch({alias(order_, {{count}, {1}, first, int64}), epoch_seed_});
    if (uploader_) uploader_->stage(number, batch->tensors);
    return batch;
  }

  /// A failure is kept, and thrown when its batch is due.
  Workers::Result receive(int64_t number) {
    Workers::Result result = workers_.take(number);
    try {
      if (uploader_ && result.batch) uploader_->upload(number, result.batch->tensors);
    } catch (...) {
      result.error = std::current_exception();
    }
    return result;
  }

  const Ref<BatchSource> source_;
  const data::DataLoaderOptions options_;
  const Device device_;
  const int64_t threads_;
  const int64_t window_;  ///< how many batches are made ahead
  int64_t rank_ = 0;
  int64_t ranks_ = 1;

  // The place that state_dict() saves.
  uint64_t seed_;
  int64_t epoch_ = 0;
  int64_t position_ = 0;
  bool resuming_ = false;

  // The loop in progress.
  uint64_t loop_ = 0;
  uint64_t epoch_seed_ = 0;
  Tensor order_;
  int64_t next_ = 0;
  int64_t ordered_ = 0;
  int64_t end_ = 0;
  std::optional<Workers::Result> ahead_;  ///< batch `next_`, on its way to the GPU

  std::unique_ptr<Uploader> uploader_;
  Workers workers_;
};

Loader::Loader(Ref<BatchSource> source, const data::DataLoaderOptions& options)
    : engine_(std::make_unique<Engine>(std::move(source), options)) {}
Loader::Loader(Loader&&) noexcept = default;
Loader& Loader::operator=(Loader&&) noexcept = default;
Loader::~Loader() = default;

int64_t Loader::size() const { return engine_->size(); }
int64_t Loader::epoch() const { return engine_->epoch(); }
int64_t Loader::position() const { return engine_->position(); }
StateDict Loader::state_dict() const { return engine_->state_dict(); }
void Loader::check_state_dict(const StateDict& state) const { engine_->check_state_dict(state); }
void Loader::load_state_dict(const StateDict& state) { engine_->load_state_dict(state); }

Loader::Loop::Loop(Engine& engine) : engine_(&engine), number_(engine.start()) { advance(); }

void Loader::Loop::advance() {
  if (engine_ != nullptr) batch_ = engine_->next(number_);
}

}  // namespace reel::detail
