#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "reel/data/batch_source.h"
#include "reel/tensor/state_dict.h"

namespace reel {
namespace data {

struct DataLoaderOptions {
  int64_t batch_size = 1;
  bool shuffle = false;
  int64_t num_workers = 0;  ///< threads that call get() and the collate function; with 0 the loop's own thread does
  bool pin_memory = true;   ///< copies the next batch to the GPU from pinned memory while the step runs
  bool drop_last = false;
  std::optional<Generator> generator{};  ///< gives the loader its seed, once, when it is made
  int64_t prefetch_factor = 2;           ///< batches made ahead, for each worker
  std::optional<Device> device{};        ///< where batches arrive: default_device() when the loader is made
};

}  // namespace data

namespace detail {

/// What DataLoader does that does not depend on the type of its batches.
class Loader {
 public:
  /// The number of batches in an epoch.
  [[nodiscard]] int64_t size() const;
  /// The epoch that the next batch belongs to, from 0.
  [[nodiscard]] int64_t epoch() const;
  /// How many batches of that epoch have been handed out.
  [[nodiscard]] int64_t position() const;

  /// The seed and the place after the last batch that was handed out, whatever the workers have made ahead.
  [[nodiscard]] StateDict state_dict() const;
  /// Makes the next loop go on from that place. The dataset's size, `batch_size`, `shuffle` and `drop_last` must be
  /// the same; the number of workers may differ.
  void load_state_dict(const StateDict& state);
  /// Throws what load_state_dict would throw, without loading.
  void check_state_dict(const StateDict& state) const;

  /// \cond
  class Engine;
  /// One loop over the loader.
  class Loop {
   public:
    Loop() = default;
    explicit Loop(Engine& engine);
    void advance();
    [[nodiscard]] AnyBatch* batch() const { return batch_.get(); }

   private:
    Engine* engine_ = nullptr;
    uint64_t number_ = 0;
    Ref<AnyBatch> batch_;
  };

  Loader(Loader&&) noexcept;
  Loader& operator=(Loader&&) noexcept;
  ~Loader();

 protected:
  Loader(Ref<BatchSource> source, const data::DataLoaderOptions& options);
  [[nodiscard]] Loop start() { return Loop(*engine_); }
  /// \endcond

 private:
  std::unique_ptr<Engine> engine_;
};

}  // namespace detail

namespace data {

/// Any type with `size() const` and `get(int64_t) const`, or a std::cref of one. Workers call get() at the same time,
/// with the CPU as default device and a default generator that is seeded for that sample and epoch.
template <class T>
concept Dataset = requires(const std::unwrap_reference_t<T>& dataset) {
  { dataset.size() } -> std::convertible_to<int64_t>;
  dataset.get(int64_t{});
};

/// Batches of a dataset, on the device: `for (const auto& [images, labels] : loader)`. Each loop is a new epoch, except
/// that after load_state_dict it finishes the saved one. An exception in a worker is thrown by the loop.
template <class Batch>
class DataLoader : public detail::Loader {
 public:
  template <Dataset D>
  explicit DataLoader(D dataset, const DataLoaderOptions& options = {})
      : DataLoader(std::move(dataset), detail::DefaultCollate(), options) {}

  /// `collate` makes a batch from a std::vector of samples. The loader moves the tensors that it finds in tuples, pairs
  /// and containers to the device; a struct lists its own in `auto tensors() { return std::tie(a, b); }`.
  template <Dataset D, std::invocable<std::vector<detail::SampleOf<D>>> Collate>
  DataLoader(D dataset, Collate collate, const DataLoaderOptions& options = {})
      : Loader(new detail::SourceOf<D, Collate>(std::move(dataset), std::move(collate)), options) {
    static_assert(std::is_same_v<Batch, typename detail::SourceOf<D, Collate>::Batch>);
  }

  class Iterator {
   public:
    using value_type = Batch;
    using difference_type = std::ptrdiff_t;

    Iterator() = default;
    explicit Iterator(Loop loop) : loop_(std::move(loop)) {}

    Batch& operator*() const { return static_cast<detail::BatchOf<Batch>*>(loop_.batch())->value; }
    Batch* operator->() const { return &**this; }
    Iterator& operator++() {
      loop_.advance();
      return *this;
    }
    void operator++(int) { loop_.advance(); }
    bool operator==(const Iterator& other) const { return loop_.batch() == other.loop_.batch(); }

   private:
    Loop loop_;
  };

  [[nodiscard]] Iterator begin() { return Iterator(start()); }
  [[nodiscard]] Iterator end() const { return {}; }
};

template <Dataset D>
DataLoader(D, const DataLoaderOptions& = {}) -> DataLoader<typename detail::SourceOf<D, detail::DefaultCollate>::Batch>;
template <Dataset D, std::invocable<std::vector<detail::SampleOf<D>>> Collate>
DataLoader(D, Collate, const DataLoaderOptions& = {}) -> DataLoader<detail::Collated<D, Collate>>;

}  // namespace data
}  // namespace reel
