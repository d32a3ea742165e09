#include "reel/nn/pool.h"

#include "reel/ops/window/window.h"

namespace reel::nn {
namespace {

/// The form of an op for that number of spatial dimensions.
template <class Function>
Function* for_rank(int64_t rank, Function* one, Function* two, Function* three) {
  return rank == 1 ? one : (rank == 2 ? two : three);
}

std::string text_of(const Sizes& sizes) {
  return sizes.size() == 1 ? std::to_string(sizes[0]) : detail::tuple_text(sizes, 0);
}

std::string describe_window(const Sizes& kernel_size, const Sizes& stride, const Sizes& padding) {
  return fmt::format("kernel_size={}, stride={}, padding={}", text_of(kernel_size),
                     text_of(stride.empty() ? kernel_size : stride), text_of(padding));
}

std::string describe_size(const OutputSize& sizes) {
  std::string text;
  for (const std::optional<int64_t>& size : sizes)
    text += (text.empty() ? "" : ", ") + (size ? std::to_string(*size) : "None");
  return "output_size=" + (sizes.size() == 1 ? text : "(" + text + ")");
}

}  // namespace

Tensor MaxPoolNd::forward(const Tensor& input) const {
  return for_rank(rank_, max_pool1d, max_pool2d, max_pool3d)(input, kernel_size, options);
}

std::string MaxPoolNd::extra_repr() const {
  return fmt::format("{}, dilation={}, ceil_mode={}", describe_window(kernel_size, options.stride, options.padding),
                     text_of(options.dilation), options.ceil_mode ? "True" : "False");
}

Tensor AvgPoolNd::forward(const Tensor& input) const {
  return for_rank(rank_, avg_pool1d, avg_pool2d, avg_pool3d)(input, kernel_size, options);
}

std::string AvgPoolNd::extra_repr() const { return describe_window(kernel_size, options.stride, options.padding); }

Tensor AdaptiveMaxPoolNd::forward(const Tensor& input) const {
  return for_rank(rank_, adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d)(input, output_size);
}

std::string AdaptiveMaxPoolNd::extra_repr() const { return describe_size(output_size); }

Tensor AdaptiveAvgPoolNd::forward(const Tensor& input) const {
  return for_rank(rank_, adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d)(input, output_size);
}

std::string AdaptiveAvgPoolNd::extra_repr() const { return describe_size(output_size); }

std::string LocalResponseNorm::extra_repr() const {
  return fmt::format("{}, alpha={}, beta={}, k={}", size, options.alpha, options.beta, options.k);
}

Tensor LPPoolNd::forward(const Tensor& input) const {
  return (rank_ == 1 ? lp_pool1d : rank_ == 2 ? lp_pool2d : lp_pool3d)(input, norm_type, kernel_size, options);
}

std::string LPPoolNd::extra_repr() const {
  return fmt::format("norm_type={}, kernel_size={}", norm_type, detail::tuple_text(kernel_size, rank_));
}

Tensor MaxUnpoolNd::forward(const Tensor& input, const Tensor& indices, const Shape& output_size) const {
  const auto unpool = rank_ == 1 ? max_unpool1d : (rank_ == 2 ? max_unpool2d : max_unpool3d);
  return unpool(input, indices, kernel_size,
                {options.stride, options.padding, output_size.empty() ? options.output_size : output_size});
}

std::string MaxUnpoolNd::extra_repr() const {
  return fmt::format("kernel_size={}, stride={}, padding={}", detail::tuple_text(kernel_size, rank_),
                     detail::tuple_text(options.stride.empty() ? kernel_size : options.stride, rank_),
                     detail::tuple_text(options.padding, rank_));
}

}  // namespace reel::nn
