// Updates and norms that start before the backward pass has ended.
#include "reel/capture/replayer.h"
#include "reel/ops/multi_tensor/primitive.h"
#include "replays.h"

using namespace reel;
using namespace reel::testing;

namespace {

/// A chain of wide layers, of which the first is also the last, and an embedding, whose gradient checks its indices.
struct Training {
  explicit Training(bool clips_norm) : clips(clips_norm) {
    manual_seed(0);
    for (int layer = 0; layer < 4; ++layer) weights.push_back((randn({width, width}) / 48).requires_grad_());
    optimizer.emplace(optim::SGD(weights, {.lr = 0.01, .momentum = 0.5}));
  }

  Results step() {
    optimizer->zero_grad();
    Tensor h = input + embedding(ids, weights[0]);
    for (const Tensor& weight : weights) h = linear(h, weight).tanh();
    linear(h, weights[0]).square().sum().backward();
    const Tensor norm = clips ? nn::clip_grad_norm_(weights, 1.0) : ones({});
    optimizer->step();
    return {norm};
  }

  static constexpr int64_t width = 2304;
  bool clips;
  Tensor input = linspace(-1, 1, 2 * width).view({2, width});
  Tensor ids = tensor({3, 5});
  std::vector<Tensor> weights;
  std::optional<optim::SGD> optimizer;
};

/// A letter for each launch over several tensors, in capitals if it is background work, and a dot for others between.
std::string outline_of(const detail::Program& program) {
  std::string outline;
  for (const detail::Node& node : program.nodes) {
    if (node.is<detail::MultiTensorPrimitive>()) {
      const bool is_norm = node.core_as<detail::MultiTensorPrimitive>().rule->reduces;
      outline += (is_norm ? "nN" : "sS")[node.is_background ? 1 : 0];
    } else if (!outline.empty() && outline.back() != '.') {
      outline += '.';
    }
  }
  return outline.substr(0, outline.find_last_not_of('.') + 1);
}

/// Replays one step with the optimizer's launches arranged as on a GPU, whatever the device. Returns its outline.
std::string replay_in_parts(Training& training, Tensor& norm) {
  std::string outline;
  const auto runner = [&](detail::capture::Trace& trace) {
    detail::Program program = trace.program();
    const auto place_on = [&](Device device) {
      for (detail::Node& node : program.nodes)
        node.device = node.is<detail::MultiTensorPrimitive>() ? device : node.device;
    };
    place_on(Device::cuda());
    optimize(program, true);
    place_on(default_device());
    outline = outline_of(program);
    detail::capture::StepMemory memory;
    detail::capture::Replayer replayer(std::move(program), trace, false);
    replayer.prepare(trace.bindings, memory);
    replayer.run(trace.bindings);
  };
  detail::capture::Tracer tracer({}, runner, nullptr);
  norm = tracer.take_results(training.step())[0];
  tracer.finish();
  return outline;
}

void check_same(const Training& got, const Training& wanted) {
  const NoGrad no_grad;
  for (size_t i = 0; i < got.weights.size(); ++i)
    CHECK((got.weights[i] - wanted.weights[i]).abs().max().item<double>() < 1e-6);
}

}  // namespace

DEVICE_TEST("a layer is updated, or its gradient's norm taken, once the backward pass has left it") {
  for (const bool clips : {false, true}) {
    CAPTURE(clips);
    Training eager(clips);
    Training early(clips);
    eager.step();
    early.step();
    Tensor norm;
    CHECK_EQ(replay_in_parts(early, norm), std::string(clips ? "N.ns" : "S.S.S.s"));
    CHECK_CLOSE(norm, eager.step()[0], 1e-5);
    check_same(early, eager);
  }
}

GPU_TEST("a graph with background work gives the same steps") {
  for (const bool clips : {false, true}) {
    Training eager(clips);
    Training captured(clips);
    auto fast = capture([&] { return captured.step(); });
    for (int call = 0; call < 6; ++call) CHECK_CLOSE(fast()[0], eager.step()[0], 1e-4);
    check_same(captured, eager);
  }
}
