#include "reel/backend/cuda/cudnn.h"

#include <algorithm>
#include <climits>
#include <map>

#include "reel/compiler/expr/copy.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/rnn/layer.h"
#include "reel/runtime/observer.h"
#include "reel/runtime/per_thread.h"
#include "reel/tensor/settings.h"

// cuDNN's RNN, one layer per call: its dropout between layers could not follow reel's random stream.
namespace reel::detail::rnn {
namespace {

using cuda::Descriptor;
using DataDescriptor =
    Descriptor<cudnnRNNDataDescriptor_t, cudnnCreateRNNDataDescriptor, cudnnDestroyRNNDataDescriptor>;

/// Which cases an algorithm takes is not documented in full, and some are turned down only when they run.
class Refusal : public Error {
 public:
  using Error::Error;
};

void check(cudnnStatus_t status, const char* call) {
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED)
    throw Refusal(fmt::format("{}: not supported", call));
  cuda::check(status, call);
}

/// All that cuDNN's descriptors say.
struct Configuration {
  int device;
  DType dtype;
  bool tf32;
  Cell cell;
  Algorithm algorithm;
  cudnnRNNBiasMode_t biases;
  bool skips_input;
  bool training;
  double cell_min;
  double cell_max;
  int directions;
  int steps;
  int features;
  int hidden;
  int state;
  std::vector<int> lengths;

  friend auto operator<=>(const Configuration&, const Configuration&) = default;
};

/// A layer's descriptors, and the sizes that follow from them.
struct Network {
  explicit Network(Configuration given);

  Configuration config;
  bool ragged;
  Descriptor<cudnnDropoutDescriptor_t, cudnnCreateDropoutDescriptor, cudnnDestroyDropoutDescriptor> dropout;
  Descriptor<cudnnRNNDescriptor_t, cudnnCreateRNNDescriptor, cudnnDestroyRNNDescriptor> rnn;
  DataDescriptor x;
  DataDescriptor y;
  cuda::TensorDescriptor h;
  cuda::TensorDescriptor c;
  size_t weight_bytes = 0;
  size_t workspace_bytes = 0;
  size_t reserve_bytes = 0;
  /// Where each of weight_fields starts in the weight space, in elements.
  std::array<std::array<int64_t, weight_fields.size()>, 2> offsets{};

 private:
  void find_offsets();
};
using NetworkPtr = std::shared_ptr<const Network>;

Network::Network(Configuration given)
    : config(std::move(given)), ragged(std::ranges::min(config.lengths) < config.steps) {
  constexpr cudnnRNNMode_t modes[] = {CUDNN_RNN_RELU, CUDNN_RNN_TANH, CUDNN_LSTM, CUDNN_GRU};
  constexpr cudnnRNNAlgo_t algorithms[] = {CUDNN_RNN_ALGO_STANDARD, CUDNN_RNN_ALGO_STANDARD,
                                           CUDNN_RNN_ALGO_PERSIST_STATIC, CUDNN_RNN_ALGO_PERSIST_DYNAMIC,
                                           CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H};
  cudnnHandle_t handle = cuda::cudnn();
  const int batch = static_cast<int>(config.lengths.size());
  const cudnnDataType_t type = cuda::cudnn_type(config.dtype);
  cudnnMathType_t math = is_half(config.dtype) ? CUDNN_TENSOR_OP_MATH : CUDNN_DEFAULT_MATH;
  if (config.dtype == float32 && !config.tf32) math = CUDNN_FMA_MATH;

  check(cudnnSetDropoutDescriptor(dropout, handle, 0, nullptr, 0, 0), "cudnnSetDropoutDescriptor");
  check(cudnnSetRNNDescriptor_v8(
            rnn, algorithms[static_cast<int>(config.algorithm)], modes[static_cast<int>(config.cell)], config.biases,
            config.directions == 2 ? CUDNN_BIDIRECTIONAL : CUDNN_UNIDIRECTIONAL,
            config.skips_input ? CUDNN_SKIP_INPUT : CUDNN_LINEAR_INPUT, type,
            cuda::cudnn_type(math_dtype(config.dtype)), math, config.features, config.hidden, config.state, 1, dropout,
            ragged ? CUDNN_RNN_PADDED_IO_ENABLED : CUDNN_RNN_PADDED_IO_DISABLED),
        "cudnnSetRNNDescriptor_v8");
  if (std::isfinite(config.cell_min) || std::isfinite(config.cell_max)) {
    check(cudnnRNNSetClip_v9(rnn, CUDNN_RNN_CLIP_MINMAX, config.cell_min, config.cell_max), "cudnnRNNSetClip_v9");
  }
  if (config.algorithm == Algorithm::persist_dynamic) {
    check(cudnnBuildRNNDynamic(handle, rnn, batch), "cudnnBuildRNNDynamic");
  }

  const auto describe_sequences = [&](const DataDescriptor& descriptor, int width) {
    double zero = 0;  // and so zero in every narrower type
    check(cudnnSetRNNDataDescriptor(
              descriptor, type,
              ragged ? CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED : CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED, config.steps,
              batch, width, config.lengths.data(), ragged ? &zero : nullptr),
          "cudnnSetRNNDataDescriptor");
  };
  const auto describe_state = [&](const cuda::TensorDescriptor& descriptor, int width) {
    const int shape[] = {config.directions, batch, width};
    const int strides[] = {batch * width, width, 1};
    check(cudnnSetTensorNdDescriptor(descriptor, type, 3, shape, strides), "cudnnSetTensorNdDescriptor");
  };
  describe_sequences(x, config.features);
  describe_sequences(y, config.directions * config.state);
  describe_state(h, config.state);
  describe_state(c, config.hidden);

  check(cudnnGetRNNWeightSpaceSize(handle, rnn, &weight_bytes), "cudnnGetRNNWeightSpaceSize");
  check(cudnnGetRNNTempSpaceSizes(handle, rnn, config.training ? CUDNN_FWD_MODE_TRAINING : CUDNN_FWD_MODE_INFERENCE, x,
                                  &workspace_bytes, &reserve_bytes),
        "cudnnGetRNNTempSpaceSizes");
  find_offsets();
}

void Network::find_offsets() {
  // cuDNN answers with addresses within a weight space, which it does not read.
  const Tensor space = allocate({static_cast<int64_t>(weight_bytes)}, uint8, Device::cuda(config.device));
  const std::byte* base = reads(space).address();
  const cuda::TensorDescriptor matrix_shape;
  const cuda::TensorDescriptor bias_shape;
  const int gates = gate_count(config.cell);
  const int64_t hidden = config.hidden;

  for (int direction = 0; direction < config.directions; ++direction) {
    // Its matrices are numbered gate by gate: those of weight_ih, those of weight_hh, and last the projection.
    for (int id = 0; id < 2 * gates + (config.state != hidden ? 1 : 0); ++id) {
      void* matrix = nullptr;
      void* bias = nullptr;
      check(cudnnGetRNNWeightParams(cuda::cudnn(), rnn, direction, weight_bytes, base, id, matrix_shape, &matrix,
                                    bias_shape, &bias),
            "cudnnGetRNNWeightParams");
      const auto note = [&](int field, const void* address, int64_t gate_elements) {
        if (address == nullptr) return;
        const int64_t offset = (static_cast<const std::byte*>(address) - base) / element_size(config.dtype);
        int64_t& start = offsets[static_cast<size_t>(direction)][static_cast<size_t>(field)];
        if (id % gates == 0) start = offset;
        if (offset != start + id % gates * gate_elements) throw Refusal("cuDNN does not keep the gates together");
      };
      note(id / gates, matrix, hidden * (id < gates ? config.features : config.state));
      if (id < 2 * gates) note(3 + id / gates, bias, hidden);
    }
  }
}

/// This thread's networks. A null one stands for a configuration that cuDNN declined.
std::map<Configuration, NetworkPtr>& networks() { return per_thread<std::map<Configuration, NetworkPtr>>(); }

NetworkPtr network_for(const Configuration& config) {
  if (const auto found = networks().find(config); found != networks().end()) return found->second;
  if (networks().size() >= 64) networks().clear();
  cuda::activate(Device::cuda(config.device));
  return networks()[config] = std::make_shared<const Network>(config);
}

class CudnnRnn final : public PrimitiveOf<CudnnRnn> {
 public:
  /// The operands of each call are in the order of its parameters.
  enum class Call : uint8_t { forward, backward_data, backward_weights };

  CudnnRnn(NetworkPtr network, Call call) : network_(std::move(network)), call_(call) {}

  [[nodiscard]] const char* name() const override {
    constexpr const char* names[] = {"rnn_forward", "rnn_backward_data", "rnn_backward_weights"};
    return names[static_cast<int>(call_)];
  }

  // A plan keeps its network alive, so no other can have the same address.
  void describe(Key& key) const override { key << network_.get() << call_; }

  [[nodiscard]] PlanPtr prepare(Uses /*operands*/) const {
    return make_plan("cudnn", static_cast<int64_t>(network_->workspace_bytes),
                     [network = network_, call = call_](const Run& run) { enqueue(*network, call, run); });
  }

 private:
  static void enqueue(const Network& n, Call call, const Run& run) {
    cudnnHandle_t handle = cuda::cudnn(cuda::stream_of(run));
    void* const* at = run.data;
    if (call == Call::forward) {
      check(cudnnRNNForward(handle, n.rnn, n.config.training ? CUDNN_FWD_MODE_TRAINING : CUDNN_FWD_MODE_INFERENCE,
                            nullptr, n.x, at[0], n.y, at[1], n.h, at[2], at[3], n.c, at[4], at[5], n.weight_bytes,
                            at[6], n.workspace_bytes, run.workspace, n.config.training ? n.reserve_bytes : 0, at[7]),
            "cudnnRNNForward");
    } else if (call == Call::backward_data) {
      check(cudnnRNNBackwardData_v8(handle, n.rnn, nullptr, n.y, at[0], at[1], n.x, at[2], n.h, at[3], at[4], at[5],
                                    n.c, at[6], at[7], at[8], n.weight_bytes, at[9], n.workspace_bytes, run.workspace,
                                    n.reserve_bytes, at[10]),
            "cudnnRNNBackwardData_v8");
    } else {
      check(cudnnRNNBackwardWeights_v8(handle, n.rnn, CUDNN_WGRAD_MODE_ADD, nullptr, n.x, at[0], n.h, at[1], n.y, at[2],
                                       n.weight_bytes, at[3], n.workspace_bytes, run.workspace, n.reserve_bytes, at[4]),
            "cudnnRNNBackwardWeights_v8");
    }
  }

  NetworkPtr network_;
  Call call_;
};

const Register<CudnnRnn> kernel(
    {.name = "cudnn", .platform = Platform::cuda, .calls_vendor = true, .build = prepare_core<CudnnRnn>});

/// Contiguous and 16-byte aligned, as cuDNN needs.
Tensor dense(const Tensor& tensor) {
  if (!tensor.defined() || (tensor.is_contiguous() && reads(tensor).alignment() == 16)) return tensor;
  Tensor copy = allocate(tensor.shape(), tensor.dtype(), tensor.device());
  copy_into(copy, tensor);
  return copy;
}

Tensor zeros_as(const Tensor& model, const Shape& shape) {
  Tensor zeros = allocate(shape, model.dtype(), model.device());
  fill_with(zeros, 0);
  return zeros;
}

/// Calls `visit(direction, field, place)` for each weight that the layer has. `place` is its layout in a weight space.
template <class Visit>
void for_each_weight(const Network& network, const Layer& layer, const Visit& visit) {
  for (size_t d = 0; d < layer.weights.size(); ++d) {
    for (size_t i = 0; i < weight_fields.size(); ++i) {
      const Tensor& weight = layer.weights[d].*weight_fields[i];
      if (!weight.defined()) continue;
      visit(d, weight_fields[i],
            Layout{weight.shape(), contiguous_strides(weight.shape()), network.offsets[d][i], weight.dtype()});
    }
  }
}

/// The buffer that the weights are in already, after flatten_weights(); else a copy of them.
Tensor weight_space(const Network& network, const Layer& layer) {
  const Tensor& any = layer.weights[0].weight_hh;
  const auto bytes = static_cast<int64_t>(network.weight_bytes);
  const Shape shape{bytes / any.element_size()};
  bool is_in_place = any.impl().storage->bytes >= bytes;
  for_each_weight(network, layer, [&](size_t d, auto field, const Layout& place) {
    const Tensor& weight = layer.weights[d].*field;
    is_in_place &= share_storage(weight, any) && weight.storage_offset() == place.offset && weight.is_contiguous();
  });
  if (is_in_place) return dense(alias(any, {shape, {1}, 0, any.dtype()}));

  Tensor space = zeros_as(any, shape);
  for_each_weight(network, layer, [&](size_t d, auto field, const Layout& place) {
    copy_into(alias(space, place), layer.weights[d].*field);
  });
  return space;
}

struct Reserve {
  Tensor input;
  Tensor weights;
  Tensor output;
  Tensor space;
};

Results run_forward(const NetworkPtr& network, const Layer& layer, Reserve& reserve) {
  const Configuration& config = network->config;
  const Tensor& input = layer.input;
  const auto make = [&](int64_t count, int64_t width) {
    return allocate({count, input.size(1), width}, input.dtype(), input.device());
  };
  Results results{make(config.steps, int64_t{config.directions} * config.state), make(config.directions, config.state),
                  config.cell == Cell::lstm ? make(config.directions, config.hidden) : Tensor()};
  reserve = {
      dense(input), weight_space(*network, layer), results.output,
      config.training ? allocate({static_cast<int64_t>(network->reserve_bytes)}, uint8, input.device()) : Tensor()};
  const Tensor h = dense(layer.h);
  const Tensor c = dense(layer.c);
  launch(CudnnRnn(network, CudnnRnn::Call::forward),
         {reads(reserve.input), writes(results.output), reads(h), writes(results.h), reads(c), writes(results.c),
          reads(reserve.weights), updates(reserve.space)});
  return results;
}

Layer run_backward(const NetworkPtr& network, const Layer& layer, const Reserve& reserve, const Results& gradients,
                   Needs needs) {
  const auto like = [](const Tensor& tensor) {
    return tensor.defined() ? allocate(tensor.shape(), tensor.dtype(), tensor.device()) : tensor;
  };
  const Tensor h = dense(layer.h);
  const Tensor c = dense(layer.c);
  const Tensor dh = dense(gradients.h);
  const Tensor dc = dense(gradients.c);
  const Tensor d_output =
      gradients.output.defined() ? dense(gradients.output) : zeros_as(reserve.output, reserve.output.shape());
  Layer result{network->ragged ? zeros_as(layer.input, layer.input.shape()) : like(layer.input), like(h), like(c)};
  // The gradients of the weights need this call first, whether or not its own results are wanted.
  launch(CudnnRnn(network, CudnnRnn::Call::backward_data),
         {reads(reserve.output), reads(d_output), updates(result.input), reads(h), reads(dh), writes(result.h),
          reads(c), reads(dc), writes(result.c), reads(reserve.weights), updates(reserve.space)});
  if (!needs.weights) return result;

  const Tensor d_weights = zeros_as(reserve.weights, reserve.weights.shape());
  launch(CudnnRnn(network, CudnnRnn::Call::backward_weights),
         {reads(reserve.input), reads(h), reads(reserve.output), updates(d_weights), updates(reserve.space)});
  for_each_weight(*network, layer, [&](size_t d, auto field, const Layout& place) {
    result.weights[d].*field = alias(d_weights, place);
  });
  return result;
}

std::optional<Configuration> configure(const Spec& spec, const Layer& layer, const Tensor& host_lengths,
                                       bool training) {
  const Sizes sizes(spec, layer);
  const RNNWeights& weights = layer.weights[0];
  const int64_t widest = std::max(sizes.features, spec.directions * sizes.gate_rows);
  if (layer.input.numel() == 0 || sizes.steps > 65535 || sizes.steps * sizes.batch * widest > INT_MAX) return {};
  if (weights.weight_hr.defined() && sizes.state >= sizes.hidden) return {};
  if (layer.input.dtype() == bfloat16 && cudnnGetVersion() < 91300) return {};
  // cuDNN rounds the bounds of the clip to float32, whatever the dtype.
  const auto is_rounded = [](double bound) { return static_cast<float>(bound) != bound; };
  if (layer.input.dtype() == float64 && (is_rounded(spec.clip.min) || is_rounded(spec.clip.max))) return {};

  std::vector<int> lengths(static_cast<size_t>(sizes.batch), static_cast<int>(sizes.steps));
  if (layer.lengths.defined()) {
    if (!host_lengths.defined()) return {};
    note_host_effect("cuDNN's RNN with lengths on the CPU", "put the lengths on the GPU");
    lengths = host_lengths.to_vector<int>();
    if (std::ranges::min(lengths) == 0) return {};
  }
  const cudnnRNNBiasMode_t with_input_bias =
      weights.bias_hh.defined() ? CUDNN_RNN_DOUBLE_BIAS : CUDNN_RNN_SINGLE_INP_BIAS;
  const cudnnRNNBiasMode_t without = weights.bias_hh.defined() ? CUDNN_RNN_SINGLE_REC_BIAS : CUDNN_RNN_NO_BIAS;
  return Configuration{.device = layer.input.device().index(),
                       .dtype = layer.input.dtype(),
                       .tf32 = gpu::is_tf32_allowed(),
                       .cell = spec.cell,
                       .algorithm = spec.algorithm,
                       .biases = weights.bias_ih.defined() ? with_input_bias : without,
                       .skips_input = !weights.weight_ih.defined(),
                       .training = training,
                       .cell_min = spec.clip.min,
                       .cell_max = spec.clip.max,
                       .directions = static_cast<int>(spec.directions),
                       .steps = static_cast<int>(sizes.steps),
                       .features = static_cast<int>(sizes.features),
                       .hidden = static_cast<int>(sizes.hidden),
                       .state = static_cast<int>(sizes.state),
                       .lengths = std::move(lengths)};
}

std::optional<LayerRun> cudnn_pass(const Spec& spec, const Layer& layer, const Tensor& host_lengths, bool training) {
  const std::optional<Configuration> config = configure(spec, layer, host_lengths, training);
  if (!config) return {};
  NetworkPtr network;
  Reserve reserve;
  Results results;
  try {
    network = network_for(*config);
    if (network) results = run_forward(network, layer, reserve);
  } catch (const Refusal&) {
    network = networks()[*config] = nullptr;
  }
  if (!network) return {};

  // The backward pass overwrites the reserve space. Rather than copy it every time in case of retain_graph, a second
  // pass runs the layer again.
  auto backward = [spec, network](const Layer& inputs, const TensorList& kept, const Results& gradients, Needs needs) {
    try {
      Reserve again;
      if (kept.empty()) {
        run_forward(network, inputs, again);
      } else {
        again = {kept[0], kept[1], kept[2], kept[3]};
      }
      return run_backward(network, inputs, again, gradients, needs);
    } catch (const Refusal&) {
      networks()[network->config] = nullptr;
      const LayerRun own = native_layer(spec, inputs, true);
      return own.backward(inputs, own.reserve, gradients, needs);
    }
  };
  return LayerRun{results, {reserve.input, reserve.weights, reserve.output, reserve.space}, backward, true};
}

const LayerRoute::Registration route(layer_route, Tier::on_request, cudnn_pass);

}  // namespace
}  // namespace reel::detail::rnn
