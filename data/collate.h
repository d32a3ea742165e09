#pragma once

#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "reel/tensor/tensor.h"

namespace reel {
namespace detail {

template <class T>
concept TupleLike = requires { std::tuple_size<T>::value; };

Tensor stack_samples(const std::vector<Tensor>& samples);
Tensor stack_numbers(const std::vector<Scalar>& samples);

}  // namespace detail

namespace data {

/// Makes a batch of samples. Tensors are stacked; numbers become a CPU tensor of bool, int64 or float32; tuples and
/// pairs are collated field by field, into a tuple; anything else, such as a string, stays a vector.
template <class Sample>
[[nodiscard]] auto default_collate(std::vector<Sample> samples) {
  if constexpr (std::is_same_v<Sample, Tensor>) {
    return detail::stack_samples(samples);
  } else if constexpr (std::is_arithmetic_v<Sample>) {
    std::vector<Scalar> numbers;
    for (const Sample number : samples) numbers.emplace_back(number);
    return detail::stack_numbers(numbers);
  } else if constexpr (detail::TupleLike<Sample>) {
    const auto field = [&]<size_t I>(std::integral_constant<size_t, I>) {
      std::vector<std::tuple_element_t<I, Sample>> column;
      for (Sample& sample : samples) column.push_back(std::move(std::get<I>(sample)));
      return default_collate(std::move(column));
    };
    return [&]<size_t... I>(std::index_sequence<I...>) {
      return std::make_tuple(field(std::integral_constant<size_t, I>())...);
    }(std::make_index_sequence<std::tuple_size_v<Sample>>());
  } else {
    return samples;
  }
}

struct PadSequenceOptions {
  bool batch_first = false;
  Scalar padding_value = 0;
  std::string padding_side = "right";  ///< or "left"
};

/// Stacks sequences of shape [length, ...] as [longest, batch, ...], filling up the shorter ones. Differentiable.
[[nodiscard]] Tensor pad_sequence(const std::vector<Tensor>& sequences, const PadSequenceOptions& options = {});

/// The first dimension of each sequence, as int64 on the CPU: the `lengths` of recurrent layers and ctc_loss.
[[nodiscard]] Tensor sequence_lengths(const std::vector<Tensor>& sequences);

}  // namespace data
}  // namespace reel
