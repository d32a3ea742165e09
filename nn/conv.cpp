#include "reel/nn/conv.h"

#include <cmath>

#include "reel/nn/init.h"
#include "reel/ops/pad/pad.h"
#include "reel/ops/window/window.h"
#include "reel/tensor/checks.h"

namespace reel::nn {
namespace {

using detail::fail;
using detail::per_dimension;
using detail::Triple;

constexpr std::string_view conv_names[] = {"Conv1d", "Conv2d", "Conv3d"};
constexpr std::string_view transposed_names[] = {"ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"};

/// [whole, shared / groups, *kernel_size]
Shape weight_shape(std::string_view op, int64_t rank, int64_t whole, int64_t shared, const Sizes& kernel_size,
                   int64_t groups) {
  if (groups < 1) fail(op, "groups is {}, but must be at least 1", groups);
  if (whole < 0 || shared < 0 || whole % groups != 0 || shared % groups != 0) {
    fail(op, "the numbers of channels, {} and {}, must be multiples of groups = {} and not negative", whole, shared,
         groups);
  }
  const Triple kernel = per_dimension(op, "kernel_size", kernel_size, rank, 1, 1);
  Shape shape{whole, shared / groups};
  shape.append(kernel.end() - rank, kernel.end());
  return shape;
}

void initialize(const Tensor& weight, const Tensor& bias) {
  const int64_t fan_in = init::calculate_fans(weight).fan_in;
  const double bound = fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0;
  init::uniform_(weight, {.a = -bound, .b = bound});
  if (bias.defined()) init::uniform_(bias, {.a = -bound, .b = bound});
}

std::string describe_weight(int64_t in, int64_t out, const Tensor& weight, int64_t rank, const Sizes& stride) {
  return fmt::format("{}, {}, kernel_size={}, stride={}", in, out,
                     detail::tuple_text(Shape(weight.shape().begin() + 2, weight.shape().end()), rank),
                     detail::tuple_text(stride, rank));
}

/// Nothing if all of `values` are the default.
std::string describe(std::string_view name, const Sizes& values, int64_t rank, int64_t usual) {
  if (values == Sizes(usual) || values == Sizes(values.size(), usual)) return "";
  return fmt::format(", {}={}", name, detail::tuple_text(values, rank));
}

std::string describe_groups_and_bias(int64_t groups, const Tensor& bias) {
  return (groups != 1 ? fmt::format(", groups={}", groups) : "") + (bias.defined() ? "" : ", bias=False");
}

}  // namespace

ConvNd::ConvNd(int64_t rank, int64_t in, int64_t out, const Sizes& kernel_size, const ConvOptions& given)
    : in_channels(in),
      out_channels(out),
      options(given),
      weight(empty_parameter("weight", weight_shape(conv_names[rank - 1], rank, out, in, kernel_size, given.groups))),
      bias(given.bias ? empty_parameter("bias", {out}) : parameter("bias", {})),
      rank_(rank) {
  const std::string_view op = conv_names[rank - 1];
  detail::choose(op, "padding_mode", options.padding_mode, {"zeros", "reflect", "replicate", "circular"});
  per_dimension(op, "padding", options.padding.amounts(), rank, 0, 0);
  per_dimension(op, "dilation", options.dilation, rank, 1, 1);
  if (per_dimension(op, "stride", options.stride, rank, 1, 1) != Triple{1, 1, 1} && options.padding.is_same()) {
    fail(op, "padding \"same\" needs stride 1; give the amounts instead");
  }
  reset_parameters();
}

void ConvNd::reset_parameters() const { initialize(weight, bias); }

Tensor ConvNd::forward(const Tensor& input) const {
  const detail::FreshWeights fresh(*this);
  const auto conv = rank_ == 1 ? conv1d : (rank_ == 2 ? conv2d : conv3d);
  if (options.padding_mode == "zeros") {
    return conv(input, weight, bias, {options.stride, options.padding, options.dilation, options.groups});
  }
  const std::string_view op = conv_names[rank_ - 1];
  detail::check_rank(op, "weight", weight, rank_ + 2);
  const Triple kernel = detail::spatial_size(weight.shape(), rank_);
  const Triple padding = per_dimension(op, "padding", options.padding.amounts(), rank_, 0, 0);
  const Triple dilation = per_dimension(op, "dilation", options.dilation, rank_, 1, 1);
  Shape amounts;
  for (size_t d = 3; d-- > static_cast<size_t>(3 - rank_);) {
    const int64_t both_sides = options.padding.is_same() ? dilation[d] * (kernel[d] - 1) : 2 * padding[d];
    amounts.push_back(both_sides / 2);
    amounts.push_back(both_sides - both_sides / 2);
  }
  return conv(pad(input, amounts, {.mode = options.padding_mode}), weight, bias,
              {options.stride, 0, options.dilation, options.groups});
}

std::string ConvNd::extra_repr() const {
  return describe_weight(in_channels, out_channels, weight, rank_, options.stride) +
         (options.padding.is_same() ? ", padding=same" : describe("padding", options.padding.amounts(), rank_, 0)) +
         describe("dilation", options.dilation, rank_, 1) + describe_groups_and_bias(options.groups, bias) +
         (options.padding_mode == "zeros" ? "" : ", padding_mode=" + options.padding_mode);
}

ConvTransposeNd::ConvTransposeNd(int64_t rank, int64_t in, int64_t out, const Sizes& kernel_size,
                                 const ConvTransposeOptions& given)
    : in_channels(in),
      out_channels(out),
      options(given),
      weight(empty_parameter("weight",
                             weight_shape(transposed_names[rank - 1], rank, in, out, kernel_size, given.groups))),
      bias(given.bias ? empty_parameter("bias", {out}) : parameter("bias", {})),
      rank_(rank) {
  reset_parameters();
}

void ConvTransposeNd::reset_parameters() const { initialize(weight, bias); }

Sizes ConvTransposeNd::output_padding_for(const Tensor& input, const Shape& output_size) const {
  const std::string_view op = transposed_names[rank_ - 1];
  detail::check_rank(op, "input", input, rank_ + 1, rank_ + 2);
  detail::check_rank(op, "weight", weight, rank_ + 2);
  if (output_size.size() != static_cast<size_t>(rank_) && output_size.size() != input.shape().size()) {
    fail(op, "output_size {} must have {} or {} numbers", output_size, rank_, input.dim());
  }
  const Triple from = detail::spatial_size(input.shape(), rank_);
  const Triple to = detail::spatial_size(output_size, rank_);
  const Triple kernel = detail::spatial_size(weight.shape(), rank_);
  const Triple stride = per_dimension(op, "stride", options.stride, rank_, 1, 1);
  const Triple padding = per_dimension(op, "padding", options.padding, rank_, 0, 0);
  const Triple dilation = per_dimension(op, "dilation", options.dilation, rank_, 1, 1);
  Sizes extra;
  for (auto d = static_cast<size_t>(3 - rank_); d < 3; ++d) {
    const int64_t least = (from[d] - 1) * stride[d] - 2 * padding[d] + dilation[d] * (kernel[d] - 1) + 1;
    if (to[d] < least || to[d] >= least + stride[d]) {
      fail(op, "output_size {} has a {} where input {} allows {} to {}", output_size, to[d], input.shape(), least,
           least + stride[d] - 1);
    }
    extra.push_back(to[d] - least);
  }
  return extra;
}

Tensor ConvTransposeNd::forward(const Tensor& input, const Shape& output_size) const {
  const detail::FreshWeights fresh(*this);
  const auto conv = rank_ == 1 ? conv_transpose1d : (rank_ == 2 ? conv_transpose2d : conv_transpose3d);
  const Sizes extra = output_size.empty() ? options.output_padding : output_padding_for(input, output_size);
  return conv(input, weight, bias, {options.stride, options.padding, extra, options.groups, options.dilation});
}

std::string ConvTransposeNd::extra_repr() const {
  return describe_weight(in_channels, out_channels, weight, rank_, options.stride) +
         describe("padding", options.padding, rank_, 0) + describe("dilation", options.dilation, rank_, 1) +
         describe("output_padding", options.output_padding, rank_, 0) + describe_groups_and_bias(options.groups, bias);
}

}  // namespace reel::nn
