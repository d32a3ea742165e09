#include "reel/ops/rnn/layer.h"

#include "reel/autograd/autocast.h"
#include "reel/autograd/backward.h"
#include "reel/autograd/record.h"
#include "reel/runtime/launch.h"

namespace reel::detail::rnn {
namespace {

// On the tape a layer is a list: input, h, c, lengths, and then the weights of each direction.
constexpr size_t first_weight = 4;
constexpr size_t list_size = first_weight + 2 * weight_fields.size();

TensorList as_list(const Layer& layer) {
  TensorList list{layer.input, layer.h, layer.c, layer.lengths};
  for (const RNNWeights& weights : layer.weights) {
    for (const auto field : weight_fields) list.push_back(weights.*field);
  }
  return list;
}

Layer as_layer(const TensorList& list) {
  Layer layer{.input = list[0], .h = list[1], .c = list[2], .lengths = list[3]};
  size_t next = first_weight;
  for (RNNWeights& weights : layer.weights) {
    for (const auto field : weight_fields) weights.*field = list[next++];
  }
  return layer;
}

TensorList as_list(const Results& results) {
  if (results.c.defined()) return {results.output, results.h, results.c};
  return {results.output, results.h};
}

LayerRun forward_pass(const Spec& spec, const Layer& layer, const Tensor& host_lengths, bool training) {
  const NoGrad no_grad;
  const Device device = layer.input.device();
  std::optional<LayerRun> routed = spec.algorithm == Algorithm::automatic
                                       ? layer_route(device, spec, layer, host_lengths, training)
                                       : layer_route.insist(device, spec, layer, host_lengths, training);
  return routed ? std::move(*routed) : native_layer(spec, layer, training);
}

/// Gradients that can be differentiated again: the layer runs once more, from recorded ops.
autograd::Grads recorded_gradients(const Spec& spec, TensorList inputs, const autograd::Backward& context) {
  TensorList wanted;
  for (size_t i = 0; i < list_size; ++i) {
    if (!context.needs_grad(i)) continue;
    // A view of its own keeps each gradient partial, even if one input depends on another.
    inputs[i] = inputs[i].view(inputs[i].shape());
    wanted.push_back(inputs[i]);
  }
  const TensorList results = as_list(composed_layer(spec, as_layer(inputs)));
  TensorList given;
  for (size_t i = 0; i < results.size(); ++i) given.push_back(context.grad(i));
  const std::vector<Tensor> found =
      autograd::grad(results, wanted, {.grad_outputs = given, .create_graph = true, .allow_unused = true});

  autograd::Grads grads;
  for (size_t i = 0, next = 0; i < list_size; ++i) grads.push_back(context.needs_grad(i) ? found[next++] : Tensor());
  return grads;
}

}  // namespace

Sizes::Sizes(const Spec& spec, const Layer& layer)
    : steps(layer.input.size(0)),
      batch(layer.input.size(1)),
      features(layer.input.size(2)),
      gate_rows(layer.weights[0].weight_hh.size(0)),
      hidden(gate_rows / gate_count(spec.cell)),
      state(layer.weights[0].weight_hh.size(1)) {}

Results run_layer(const Spec& spec, const Layer& layer, const Tensor& host_lengths) {
  const TensorList inputs = as_list(layer);
  bool training = false;
  for (const Tensor& input : inputs) training = training || (input.defined() && input.requires_grad());
  training = training && is_grad_enabled();

  LayerRun pass = forward_pass(spec, layer, host_lengths, training);
  if (!training) return pass.results;

  TensorList saved = inputs;
  saved.append(pass.reserve.begin(), pass.reserve.end());
  auto backward = [spec, route = std::move(pass.backward), spends = pass.spends_reserve,
                   count = saved.size()](const autograd::Backward& context) mutable {
    TensorList list;
    for (size_t i = 0; i < list_size; ++i) list.push_back(context.saved(i));
    if (is_grad_enabled()) return recorded_gradients(spec, list, context);

    TensorList reserve;
    for (size_t i = list_size; i < count; ++i) reserve.push_back(context.saved(i));
    if (spends) count = list_size;
    Needs needs{context.needs_grad(0), false};
    for (size_t i = first_weight; i < list_size; ++i) needs.weights = needs.weights || context.needs_grad(i);
    const auto given = [&](size_t i) { return context.has_grad(i) ? context.grad(i) : Tensor(); };
    const Results gradients{given(0), given(1), spec.cell == Cell::lstm ? given(2) : Tensor()};
    return as_list(route(as_layer(list), reserve, gradients, needs));
  };
  const TensorList results =
      autograd::record({.name = spec.op, .inputs = inputs, .saved = saved}, as_list(pass.results), std::move(backward));
  return {results[0], results[1], results.size() > 2 ? results[2] : Tensor()};
}

}  // namespace reel::detail::rnn
