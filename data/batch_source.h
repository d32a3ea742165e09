#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "reel/data/collate.h"
#include "reel/data/tensor_dataset.h"

// Hides the types of a dataset and its batches, so that the loader's machinery is compiled once, in the library.
namespace reel::detail {

template <class T>
void find_tensors(T& value, std::vector<Tensor*>& found) {
  if constexpr (std::is_same_v<T, Tensor>) {
    found.push_back(&value);
  } else if constexpr (requires { value.tensors(); }) {
    auto fields = value.tensors();
    find_tensors(fields, found);
  } else if constexpr (TupleLike<T>) {
    std::apply([&](auto&... fields) { (find_tensors(fields, found), ...); }, value);
  } else if constexpr (requires { requires std::is_class_v<typename T::value_type>; }) {
    if constexpr (requires { value.has_value(); }) {
      if (value) find_tensors(*value, found);
    } else {
      for (auto& element : value) find_tensors(element, found);
    }
  }
}

struct AnyBatch : RefCounted {
  std::vector<Tensor*> tensors;  ///< inside the batch, so that the loader can move them to the device
};

template <class Batch>
struct BatchOf final : AnyBatch {
  explicit BatchOf(Batch batch) : value(std::move(batch)) { find_tensors(value, tensors); }
  Batch value;
};

/// The samples that make up one batch.
struct BatchRequest {
  Tensor indices;  ///< int64, on the source's `home`, else on the CPU
  uint64_t epoch_seed = 0;

  /// The index of the batch's `position`th sample. Seeds the default generator for it.
  [[nodiscard]] int64_t start_sample(int64_t position) const;
};

class BatchSource : public RefCounted {
 public:
  [[nodiscard]] virtual int64_t size() const = 0;
  [[nodiscard]] virtual Ref<AnyBatch> fetch(const BatchRequest& request) const = 0;

  /// Set for a source that gathers whole batches from tensors on that device, and runs no code of the user's.
  std::optional<Device> home;
};

template <class Dataset>
using SampleOf = std::remove_cvref_t<decltype(std::declval<const std::unwrap_reference_t<Dataset>&>().get(int64_t{}))>;

struct DefaultCollate {
  template <class Sample>
  auto operator()(std::vector<Sample> samples) const {
    return data::default_collate(std::move(samples));
  }
};

/// An alias, so that a deduction guide can try it on what is no collate function: Clang does that before constraints.
template <class Dataset, class Collate>
using Collated = std::remove_cvref_t<std::invoke_result_t<const Collate&, std::vector<SampleOf<Dataset>>>>;

template <class Dataset, class Collate>
class SourceOf final : public BatchSource {
 public:
  using Batch = Collated<Dataset, Collate>;

  SourceOf(Dataset dataset, Collate collate) : dataset_(std::move(dataset)), collate_(std::move(collate)) {}

  [[nodiscard]] int64_t size() const override { return static_cast<int64_t>(dataset_.size()); }
  [[nodiscard]] Ref<AnyBatch> fetch(const BatchRequest& request) const override {
    std::vector<SampleOf<Dataset>> samples;
    for (int64_t i = 0; i < request.indices.numel(); ++i) samples.push_back(dataset_.get(request.start_sample(i)));
    return new BatchOf<Batch>(collate_(std::move(samples)));
  }

 private:
  std::unwrap_reference_t<Dataset> dataset_;
  Collate collate_;
};

template <class... Tensors>
class SourceOf<data::TensorDataset<Tensors...>, DefaultCollate> final : public BatchSource {
 public:
  using Batch = std::tuple<Tensors...>;

  SourceOf(const data::TensorDataset<Tensors...>& dataset, DefaultCollate /*unused*/) : dataset_(dataset) {
    home = std::get<0>(dataset_.tensors()).device();
  }

  [[nodiscard]] int64_t size() const override { return dataset_.size(); }
  [[nodiscard]] Ref<AnyBatch> fetch(const BatchRequest& request) const override {
    const auto gather = [&](const Tensors&... each) { return Batch(each.index_select(0, request.indices)...); };
    return new BatchOf<Batch>(std::apply(gather, dataset_.tensors()));
  }

 private:
  data::TensorDataset<Tensors...> dataset_;
};

}  // namespace reel::detail
