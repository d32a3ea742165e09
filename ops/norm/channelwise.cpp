#include "reel/ops/norm/channelwise.h"

#include "reel/ops/operands.h"
#include "reel/ops/reduce/moments.h"

// Each direction is a pass that sums over the positions, a small step from channels to groups and back, and an
// elementwise pass. The large passes do not know of groups, so their loads run along all the channels.
namespace reel::detail {
namespace {

constexpr const char* op = "group_norm";
constexpr const char* backward_op = "group_norm_backward";

/// `norm.shape` is [batch, groups, channels of a group, positions...].
class Channelwise {
 public:
  Channelwise(const Normalization& norm, Device device) : norm_(norm), device_(device) {
    whole_.erase(&whole_[1]);
    whole_[1] *= norm.shape[1];
    per_channel_ = collapsed(whole_, dims_between(2, std::ssize(whole_)));
  }

  [[nodiscard]] Tensor new_per_channel() const { return allocate(per_channel_, math_dtype(norm_.dtype), device_); }
  [[nodiscard]] Tensor whole(const Tensor& tensor) const { return viewed(tensor, whole_); }
  /// A tensor of one value for each sample and channel, with the channels split into their groups.
  [[nodiscard]] Tensor grouped(const Tensor& per_channel) const {
    return viewed(per_channel, collapsed(norm_.shape, dims_between(3, std::ssize(norm_.shape))));
  }
  [[nodiscard]] Tensor parameter(const Tensor& tensor) const { return viewed(tensor, norm_.parameters); }

  [[nodiscard]] Evaluation over_positions() const {
    return {.dtype = norm_.dtype, .over = dims_between(2, std::ssize(whole_))};
  }
  [[nodiscard]] Evaluation over(const Dims& dims) const { return {.dtype = math_dtype(norm_.dtype), .over = dims}; }
  [[nodiscard]] double group_size() const {
    return static_cast<double>(Shape(norm_.shape.begin() + 2, norm_.shape.end()).numel());
  }
  [[nodiscard]] double positions() const { return group_size() / static_cast<double>(norm_.shape[2]); }

 private:
  const Normalization& norm_;
  Device device_;
  Shape whole_ = norm_.shape;
  Shape per_channel_;
};

void forward(const Normalization& norm, const Tensor& input, const Tensor& weight, const Tensor& bias,
             const RunningStatistics& /*running*/, const TensorList& results) {
  static const Formula channel_moments(op, [](Value x, Value a, Value b, Value c, Value count) {
    const Moments found = moments_about(median_of_three(a, b, c), x, count);
    return Values{found.mean.rounded, found.mean.residual, found.variance};
  });
  static const Formula to_groups(
      op, [](Value rounded, Value residual, Value variance, Value gain, Value shift, Value eps, Value channels) {
        const Value origin = max_of(rounded);
        const Value own = (rounded - origin) + residual;
        const Value offset = sum_of(own) / channels;
        const Value scale = rsqrt(sum_of(variance + square(own - offset)) / channels + eps);
        const Mean mean = Mean::at(origin, offset);
        return Values{mean.rounded, scale * gain, shift - mean.residual * (scale * gain), mean.rounded, scale};
      });
  static const Formula apply(
      op, [](Value x, Value centre, Value slope, Value shift) { return (x - centre) * slope + shift; });

  const Channelwise by(norm, input.device());
  const Evaluation positions = by.over_positions();
  const auto sample = [&](int64_t quarters) { return sample_of_rows(input, positions.over, quarters); };
  const TensorList moments{by.new_per_channel(), by.new_per_channel(), by.new_per_channel()};
  evaluate_into(moments, channel_moments, {input, sample(1), sample(2), sample(3), by.positions()}, positions);

  const TensorList terms{by.new_per_channel(), by.new_per_channel(), by.new_per_channel()};
  evaluate_into(
      {by.grouped(terms[0]), by.grouped(terms[1]), by.grouped(terms[2]), results[1], results[2]}, to_groups,
      {by.grouped(moments[0]), by.grouped(moments[1]), by.grouped(moments[2]), or_number(by.parameter(weight), 1),
       or_number(by.parameter(bias), 0), norm.eps, static_cast<double>(norm.shape[2])},
      by.over(2));
  evaluate_into({results[0]}, apply, {input, terms[0], terms[1], terms[2]}, {.dtype = norm.dtype});
}

TensorList backward(const Normalization& norm, const Tensor& input, const Tensor& grad, const Tensor& weight,
                    const Tensor& mean, const Tensor& scale) {
  static const Formula to_channels(backward_op, [](Value of_group) { return of_group; });
  static const Formula channel_sums(backward_op, [](Value x, Value dy, Value centre) {
    return Values{sum_of(dy), sum_of(dy * (x - centre)), sum_of(x - centre)};
  });
  static const Formula coefficients(
      backward_op, [](Value plain, Value about_centre, Value deviation, Value gain, Value factor, Value count) {
        const Value residual = sum_of(deviation) / count;
        const Value centred = about_centre - residual * plain;
        const Value tilt = factor * factor * (factor * sum_of(centred * gain) / count);
        return Values{factor * gain, tilt, factor * sum_of(plain * gain) / count - residual * tilt, centred * factor};
      });
  static const Formula parameters(
      backward_op, [](Value of_weight, Value of_bias) { return Values{sum_of(of_weight), sum_of(of_bias)}; });
  static const Formula apply(backward_op, [](Value x, Value dy, Value centre, Value slope, Value tilt, Value shift) {
    const Value along = (x - centre) * tilt;
    return dy * slope - along - shift;
  });

  const Channelwise by(norm, input.device());
  const Tensor x = by.whole(input);
  const Tensor dy = by.whole(grad);
  const Tensor centre = by.new_per_channel();
  evaluate_into({by.grouped(centre)}, to_channels, {mean}, by.over({}));
  const TensorList sums{by.new_per_channel(), by.new_per_channel(), by.new_per_channel()};
  evaluate_into(sums, channel_sums, {x, dy, centre}, by.over_positions());

  const Tensor plain = by.grouped(sums[0]);
  const Tensor of_weight = by.grouped(by.new_per_channel());
  const TensorList terms{by.new_per_channel(), by.new_per_channel(), by.new_per_channel()};
  evaluate_into({by.grouped(terms[0]), by.grouped(terms[1]), by.grouped(terms[2]), of_weight}, coefficients,
                {plain, by.grouped(sums[1]), by.grouped(sums[2]), or_number(weight, 1), scale, by.group_size()},
                by.over(2));
  const auto new_parameter = [&] { return allocate(norm.parameters, math_dtype(norm.dtype), input.device()); };
  const TensorList grads{allocate_like(x), new_parameter(), new_parameter()};
  evaluate_into({grads[1], grads[2]}, parameters, {of_weight, plain}, by.over(0));
  evaluate_into({grads[0]}, apply, {x, dy, centre, terms[0], terms[1], terms[2]}, {.dtype = norm.dtype});
  return grads;
}

}  // namespace

const NormKernels* channelwise_group_norm(const Tensor& input) {
  static constexpr NormKernels kernels{forward, backward};
  static constexpr NormKernels only_backward{nullptr, backward};
  const auto has_positions = [&](int64_t count) { return input.numel() >= input.size(0) * input.size(1) * count; };
  if (input.size(1) == 1) return nullptr;
  if (input.stride(1) == 1) return has_positions(16) ? &kernels : nullptr;
  return !input.is_cuda() && has_positions(1024) ? &only_backward : nullptr;
}

}  // namespace reel::detail
