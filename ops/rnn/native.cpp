#include "reel/compiler/expr/copy.h"
#include "reel/ops/linear/gemm.h"
#include "reel/ops/rnn/recurrence.h"
#include "reel/runtime/launch.h"

// The native route, on reel's kernels. The input transform and all gradients of weights are single products over every
// step at once.
namespace reel::detail::rnn {
namespace {

/// The leading corner of `tensor` that has this shape.
Tensor corner(const Tensor& tensor, const Shape& shape) {
  return alias(tensor, {shape, tensor.strides(), tensor.storage_offset(), tensor.dtype()});
}

/// Steps and batch as one dimension of rows.
Tensor as_rows(const Tensor& tensor) { return tensor.flatten(-3, -2); }

/// Makes a layer's buffers. cuBLAS is about three times slower unless rows are multiples of 16 bytes, so where the
/// products are large enough to pay for the copies, other widths are padded with zeros.
class Buffers {
 public:
  Buffers(const Spec& spec, const Layer& layer)
      : layer_(layer), sizes_(spec, layer), directions_(spec.directions), dtype_(layer.input.dtype()) {
    if (layer.input.is_cuda() && sizes_.steps * sizes_.batch >= 256) multiple_ = 16 / element_size(dtype_);
  }

  /// Uninitialised, apart from the padding of its last `padded_dims` dimensions.
  [[nodiscard]] Tensor make(const Shape& shape, size_t padded_dims = 1, std::optional<DType> dtype = {}) const {
    const Shape wide = padded(shape, padded_dims);
    Tensor buffer = allocate(wide, dtype.value_or(dtype_), layer_.input.device());
    if (wide != shape) fill_with(buffer, 0);
    return buffer;
  }

  [[nodiscard]] Tensor for_all_steps(int64_t width, std::optional<DType> dtype = {}) const {
    return make({directions_, sizes_.steps, sizes_.batch, width}, dtype ? 0 : 1, dtype);
  }

  /// A copy of `given`, or zeros, for a recurrence to work on.
  [[nodiscard]] Tensor state(const Tensor& given, int64_t width, std::optional<DType> dtype = {}) const {
    const Shape shape{directions_, sizes_.batch, width};
    Tensor buffer = allocate(padded(shape, dtype ? 0 : 1), dtype.value_or(dtype_), layer_.input.device());
    if (!given.defined() || buffer.shape() != shape) fill_with(buffer, 0);
    if (given.defined()) copy_into(corner(buffer, shape), given);
    return buffer;
  }

  /// A state as the layer returns it.
  [[nodiscard]] Tensor finished(const Tensor& state, int64_t width) const {
    return state.defined() ? packed(corner(state, {directions_, sizes_.batch, width})).to(dtype_) : state;
  }

  [[nodiscard]] Tensor input_rows() const {
    const Shape& shape = layer_.input.shape();
    if (padded(shape, 1) == shape) return as_rows(packed(layer_.input));
    const Tensor buffer = make(shape);
    copy_into(corner(buffer, shape), layer_.input);
    return as_rows(buffer);
  }

  /// That weight of each direction, stacked. After flatten_weights() it takes no copy, unless for padding.
  [[nodiscard]] Tensor weight(Tensor RNNWeights::* field) const {
    const Tensor& first = layer_.weights[0].*field;
    const Tensor& last = layer_.weights[static_cast<size_t>(directions_ - 1)].*field;
    if (!first.defined()) return {};
    const size_t padded_dims = first.dim() == 2 ? 2 : 0;
    const int64_t distance = directions_ == 1 ? first.numel() : last.storage_offset() - first.storage_offset();

    Layout stacked{first.shape(), contiguous_strides(first.shape()), first.storage_offset(), dtype_};
    stacked.shape.insert(stacked.shape.begin(), directions_);
    stacked.strides.insert(stacked.strides.begin(), distance);
    if (share_storage(first, last) && distance >= first.numel() && first.is_contiguous() && last.is_contiguous() &&
        padded(stacked.shape, padded_dims) == stacked.shape) {
      return alias(first, stacked);
    }
    Tensor buffer = make(stacked.shape, padded_dims);
    for (int64_t d = 0; d < directions_; ++d)
      copy_into(corner(buffer.select(0, d), first.shape()), d == 0 ? first : last);
    return buffer;
  }

 private:
  [[nodiscard]] Shape padded(Shape shape, size_t dims) const {
    for (size_t i = shape.size() - dims; i < shape.size(); ++i) shape[i] = round_up(shape[i], multiple_);
    return shape;
  }

  const Layer& layer_;
  Sizes sizes_;
  int64_t directions_;
  DType dtype_;
  int64_t multiple_ = 1;
};

/// [steps, batch, directions * width] as a recurrence sees it.
Tensor by_direction(const Tensor& output, int64_t directions) {
  if (!output.defined()) return output;
  return output.unflatten(2, {directions, output.size(2) / directions}).permute({2, 0, 1, 3});
}

/// [gates, directions, steps, batch, hidden].
Tensor by_gate(const Tensor& gates, const Sizes& sizes) {
  return gates.narrow(3, 0, sizes.gate_rows).unflatten(3, {sizes.gate_rows / sizes.hidden, sizes.hidden}).movedim(3, 0);
}

void recur(const Spec& spec, const Sizes& sizes, const Recurrence& all, const ForwardRecurrence& forward) {
  const bool is_done = !all.weight_hr.defined() &&
                       try_launch(PersistentRecurrence(spec, sizes, false),
                                  {reads(all.lengths), reads(all.weight_hh), updates(all.gates), reads(forward.bias_ih),
                                   reads(forward.bias_hh), updates(forward.h), updates(forward.c),
                                   writes(forward.output), updates(all.old_h), updates(all.extra)});
  if (!is_done) recur_in_steps(spec, sizes, all, forward);
}

void recur(const Spec& spec, const Sizes& sizes, const Recurrence& all, const BackwardRecurrence& backward) {
  const bool is_done = !all.weight_hr.defined() &&
                       try_launch(PersistentRecurrence(spec, sizes, true),
                                  {reads(all.lengths), reads(all.weight_hh), reads(all.gates), reads(all.old_h),
                                   reads(all.extra), reads(backward.d_output), updates(backward.dh),
                                   updates(backward.dc), updates(backward.d_gates), updates(backward.d_hidden_gates)});
  if (!is_done) recur_in_steps(spec, sizes, all, backward);
}

Layer native_backward(const Spec& spec, const Layer& layer, const TensorList& reserve, const Results& gradients,
                      Needs needs) {
  const Sizes sizes(spec, layer);
  const Buffers buffers(spec, layer);
  const Tensor& input_rows = reserve[0];
  const Tensor& weight_ih = reserve[1];
  const Recurrence recurrence{layer.lengths, reserve[2], reserve[3], reserve[4], reserve[5], reserve[6], reserve[7]};

  BackwardRecurrence backward{.d_output = by_direction(gradients.output, spec.directions),
                              .dh = buffers.state(gradients.h, sizes.state),
                              .d_gates = buffers.for_all_steps(sizes.gate_rows)};
  if (spec.cell == Cell::lstm) backward.dc = buffers.state(gradients.c, sizes.hidden, recurrence.extra.dtype());
  if (spec.cell == Cell::gru) backward.d_hidden_gates = buffers.for_all_steps(sizes.gate_rows);
  if (recurrence.weight_hr.defined()) backward.d_projected = buffers.for_all_steps(sizes.state);
  recur(spec, sizes, recurrence, backward);

  Layer result;
  if (layer.h.defined()) result.h = buffers.finished(backward.dh, sizes.state);
  if (layer.c.defined()) result.c = buffers.finished(backward.dc, sizes.hidden);
  const Tensor d_gates = as_rows(backward.d_gates);
  if (needs.input && weight_ih.defined()) {
    const Tensor rows = gemm(d_gates.select(0, 0), weight_ih.select(0, 0));
    if (spec.directions == 2) gemm_into(rows, d_gates.select(0, 1), weight_ih.select(0, 1), {.beta = 1});
    result.input = corner(rows.unflatten(0, {sizes.steps, sizes.batch}), layer.input.shape());
  } else if (needs.input) {
    result.input = by_gate(backward.d_gates, sizes).sum({0, 1});
  }
  if (!needs.weights) return result;

  const RNNWeights& weights = layer.weights[0];
  const auto deal = [&](Tensor RNNWeights::* field, const Tensor& stacked) {
    for (int64_t d = 0; d < spec.directions; ++d) {
      result.weights[static_cast<size_t>(d)].*field = packed(corner(stacked.select(0, d), (weights.*field).shape()));
    }
  };
  const Tensor d_hidden_gates = spec.cell == Cell::gru ? as_rows(backward.d_hidden_gates) : d_gates;
  if (weight_ih.defined()) deal(&RNNWeights::weight_ih, gemm(transposed(d_gates), input_rows));
  deal(&RNNWeights::weight_hh, gemm(transposed(d_hidden_gates), as_rows(recurrence.old_h)));
  if (weights.weight_hr.defined()) {
    deal(&RNNWeights::weight_hr, gemm(transposed(as_rows(backward.d_projected)), as_rows(recurrence.unprojected)));
  }
  const Tensor d_bias_ih = weights.bias_ih.defined() ? d_gates.sum(1) : Tensor();
  if (d_bias_ih.defined()) deal(&RNNWeights::bias_ih, d_bias_ih);
  if (weights.bias_hh.defined()) {
    const bool is_equal = d_bias_ih.defined() && spec.cell != Cell::gru;
    deal(&RNNWeights::bias_hh, is_equal ? d_bias_ih.clone() : d_hidden_gates.sum(1));
  }
  return result;
}

}  // namespace

LayerRun native_layer(const Spec& spec, const Layer& layer, bool training) {
  const Sizes sizes(spec, layer);
  const Buffers buffers(spec, layer);
  const DType math = math_dtype(layer.input.dtype());

  Recurrence recurrence{.lengths = layer.lengths,
                        .weight_hh = buffers.weight(&RNNWeights::weight_hh),
                        .weight_hr = buffers.weight(&RNNWeights::weight_hr),
                        .gates = buffers.for_all_steps(sizes.gate_rows)};
  if (training) {
    recurrence.old_h = buffers.for_all_steps(sizes.state);
    if (gate_count(spec.cell) > 1) recurrence.extra = buffers.for_all_steps(sizes.hidden, math);
    if (recurrence.weight_hr.defined()) recurrence.unprojected = buffers.for_all_steps(sizes.hidden);
  }

  const Tensor weight_ih = buffers.weight(&RNNWeights::weight_ih);
  const Tensor input_rows = weight_ih.defined() ? buffers.input_rows() : Tensor();
  if (weight_ih.defined()) {
    gemm_into(as_rows(recurrence.gates), input_rows, transposed(weight_ih));
  } else {
    copy_into(by_gate(recurrence.gates, sizes), layer.input);
  }

  const Tensor output = buffers.make({sizes.steps, sizes.batch, spec.directions * sizes.state}, 0);
  const ForwardRecurrence forward{.bias_ih = buffers.weight(&RNNWeights::bias_ih),
                                  .bias_hh = buffers.weight(&RNNWeights::bias_hh),
                                  .h = buffers.state(layer.h, sizes.state),
                                  .c = spec.cell == Cell::lstm ? buffers.state(layer.c, sizes.hidden, math) : Tensor(),
                                  .output = by_direction(output, spec.directions)};
  recur(spec, sizes, recurrence, forward);

  return {{output, buffers.finished(forward.h, sizes.state), buffers.finished(forward.c, sizes.hidden)},
          {input_rows, weight_ih, recurrence.weight_hh, recurrence.weight_hr, recurrence.gates, recurrence.old_h,
           recurrence.extra, recurrence.unprojected},
          [spec](const auto&... arguments) { return native_backward(spec, arguments...); }};
}

}  // namespace reel::detail::rnn
