#pragma once

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "reel/ops/rnn/cell.kernel.h"
#include "reel/ops/rnn/rnn.h"
#include "reel/runtime/route.h"

// One recurrent layer, in one direction or both: the unit that goes on the tape, and that each route implements.
namespace reel::detail::rnn {

enum class Algorithm : uint8_t { automatic, standard, persist_static, persist_dynamic, persist_static_small_h };

/// What a layer is, apart from its tensors.
struct Spec {
  const char* op;
  Cell cell;
  int64_t directions = 1;
  Clip clip{-std::numeric_limits<double>::infinity(), std::numeric_limits<double>::infinity()};
  Algorithm algorithm = Algorithm::automatic;
};

/// What a layer reads, all checked and of one dtype; or the gradients of those.
struct Layer {
  Tensor input{};  ///< [steps, batch, features], and finite past the lengths
  Tensor h{};      ///< [directions, batch, ...]; either state may be absent
  Tensor c{};
  std::array<RNNWeights, 2> weights{};
  Tensor lengths{};  ///< int64 on the layer's device, or absent
};

/// What a layer returns, or the gradients of that, of which any may be absent. Only an LSTM has `c`.
struct Results {
  Tensor output{};
  Tensor h{};
  Tensor c{};
};

struct Sizes {
  Sizes(const Spec& spec, const Layer& layer);

  int64_t steps;
  int64_t batch;
  int64_t features;
  int64_t gate_rows;
  int64_t hidden;
  int64_t state;  ///< the width of h: `hidden`, unless it is projected
};

/// The gradients that are worth a matrix product only if someone wants them.
struct Needs {
  bool input;
  bool weights;
};

/// The results of a route's forward pass, and its backward pass. `backward` captures no tensor: it is given `reserve`
/// again.
struct LayerRun {
  Results results;
  TensorList reserve{};
  std::function<Layer(const Layer&, const TensorList& reserve, const Results& gradients, Needs)> backward{};
  /// `backward` overwrites the reserve, so it is given an empty one after its first call.
  bool spends_reserve = false;
};

/// The tensors of an RNNWeights.
inline constexpr std::array weight_fields{&RNNWeights::weight_ih, &RNNWeights::weight_hh, &RNNWeights::weight_hr,
                                          &RNNWeights::bias_ih, &RNNWeights::bias_hh};

/// Refuses weights that do not make up one layer with this many input features.
void check_weights(const Spec& spec, const Tensor& input, int64_t features, std::span<const RNNWeights> directions);
Algorithm choose_algorithm(std::string_view op, std::string_view name);

/// Moves a layer's parameters into one buffer, in the order in which every route can use them without a copy.
void flatten_weights(std::span<const RNNWeights> directions);

/// Picks a route and records the layer. `host_lengths` is `layer.lengths` on the CPU, if the caller has them there.
Results run_layer(const Spec& spec, const Layer& layer, const Tensor& host_lengths);

// The routes. They run below the tape, and fill the reserve only for `training`.

/// Large matrix products around a recurrence over time. It serves every layer, on both devices.
LayerRun native_layer(const Spec& spec, const Layer& layer, bool training);
/// A route that has the layer's Algorithm.
using LayerRoute =
    Route<std::optional<LayerRun>(const Spec& spec, const Layer& layer, const Tensor& host_lengths, bool training)>;
inline constinit LayerRoute layer_route;

/// The same layer from recorded ops, step by step: slow, but with derivatives of every order.
Results composed_layer(const Spec& spec, const Layer& layer);

}  // namespace reel::detail::rnn
