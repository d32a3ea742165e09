#include "reel/data/collate.h"

#include <algorithm>

#include "reel/autograd/record.h"
#include "reel/compiler/expr/copy.h"
#include "reel/ops/arrange/arrange.h"
#include "reel/tensor/checks.h"

namespace reel {
namespace {

template <class T>
Tensor numbers_as(const std::vector<Scalar>& numbers) {
  Tensor result = detail::allocate({std::ssize(numbers)}, detail::dtype_of<T>(), Device::cpu());
  std::transform(numbers.begin(), numbers.end(), result.data_ptr<T>(), [](Scalar number) { return number.to<T>(); });
  return result;
}

int64_t length_of(std::string_view op, const Tensor& sequence, size_t position) {
  if (!sequence.defined() || sequence.dim() == 0) detail::fail(op, "sequence {} is undefined or a scalar", position);
  return sequence.size(0);
}

}  // namespace

Tensor detail::stack_samples(const std::vector<Tensor>& samples) {
  constexpr std::string_view op = "default_collate";
  if (samples.empty()) fail(op, "there are no samples");
  for (size_t i = 0; i < samples.size(); ++i) {
    if (!samples[i].defined()) fail(op, "sample {} of the batch has an undefined tensor", i);
    if (samples[i].shape() != samples[0].shape()) {
      fail(op, "samples 0 and {} of the batch have the shapes {} and {}; crop them, or collate with pad_sequence", i,
           samples[0].shape(), samples[i].shape());
    }
  }
  return stack(samples);
}

Tensor detail::stack_numbers(const std::vector<Scalar>& samples) {
  if (samples.empty()) fail("default_collate", "there are no samples");
  if (samples[0].dtype() == bool_) return numbers_as<bool>(samples);
  return samples[0].dtype() == int64 ? numbers_as<int64_t>(samples) : numbers_as<float>(samples);
}

Tensor data::pad_sequence(const std::vector<Tensor>& sequences, const PadSequenceOptions& options) {
  constexpr std::string_view op = "pad_sequence";
  const bool pads_left = detail::choose(op, "padding_side", options.padding_side, {"right", "left"}) == 1;
  if (sequences.empty()) detail::fail(op, "there are no sequences");
  const Tensor& first = sequences[0];
  int64_t longest = 0;
  for (size_t i = 0; i < sequences.size(); ++i) {
    longest = std::max(longest, length_of(op, sequences[i], i));
    const Shape& shape = sequences[i].shape();
    if (!std::equal(shape.begin() + 1, shape.end(), first.shape().begin() + 1, first.shape().end())) {
      detail::fail(op, "sequences 0 and {} have the shapes {} and {}, which may differ only in their first size", i,
                   first.shape(), shape);
    }
    detail::check_same_device(op, {{"the first sequence", first}, {"another", sequences[i]}});
    detail::check_same_dtype(op, {{"the first sequence", first}, {"another", sequences[i]}});
  }

  const int64_t batch_dim = options.batch_first ? 0 : 1;
  const auto place_of = [=](const Tensor& padded, size_t i, int64_t length) {
    return padded.select(batch_dim, static_cast<int64_t>(i)).narrow(0, pads_left ? longest - length : 0, length);
  };
  Shape shape = first.shape();
  shape[0] = longest;
  shape.insert(shape.begin() + batch_dim, std::ssize(sequences));
  const Tensor padded = first.new_full(shape, options.padding_value);
  for (size_t i = 0; i < sequences.size(); ++i) {
    detail::copy_into(place_of(padded, i, sequences[i].size(0)), sequences[i]);
  }
  return autograd::record({op, sequences}, padded, [=, count = sequences.size()](const autograd::Backward& backward) {
    autograd::Grads grads;
    for (size_t i = 0; i < count; ++i) {
      grads.push_back(backward.needs_grad(i) ? place_of(backward.grad(), i, backward.input_shape(i)[0]) : Tensor());
    }
    return grads;
  });
}

Tensor data::sequence_lengths(const std::vector<Tensor>& sequences) {
  std::vector<Scalar> lengths;
  for (size_t i = 0; i < sequences.size(); ++i) lengths.emplace_back(length_of("sequence_lengths", sequences[i], i));
  return numbers_as<int64_t>(lengths);
}

}  // namespace reel
