// A message-passing network on a random graph.
#include <reel/reel.h>

#include "parts.h"

namespace reel::bench {
namespace {

struct MessagePassing : nn::Module {
  nn::Sequential& edge;
  nn::Sequential& node;
  nn::LayerNorm& norm;

  explicit MessagePassing(int64_t width)
      : edge(child("edge", perceptron<nn::ReLU>({2 * width, width, width}))),
        node(child("node", perceptron<nn::ReLU>({2 * width, width, width}))),
        norm(child("norm", nn::LayerNorm(width))) {}

  Tensor forward(const Tensor& h, const Tensor& senders, const Tensor& receivers) {
    const Tensor messages = edge(cat({h.index_select(0, senders), h.index_select(0, receivers)}, 1));
    const Tensor received = zeros_like(h).index_add_(0, receivers, messages);
    return norm(h + node(cat({h, received}, 1)));
  }
};

struct Gnn : nn::Module {
  nn::Linear& encode;
  nn::Linear& head;
  nn::ModuleList<MessagePassing>& layers;

  explicit Gnn(int64_t width)
      : encode(child("encode", nn::Linear(width, width))),
        head(child("head", nn::Linear(width, 40))),
        layers(child("layers", nn::ModuleList<MessagePassing>())) {
    for (int i = 0; i < 4; ++i) layers.append(MessagePassing(width));
  }

  Tensor forward(const Tensor& features, const Tensor& senders, const Tensor& receivers) {
    Tensor h = encode(features);
    for (MessagePassing& layer : layers) h = layer.forward(h, senders, receivers);
    return head(h);
  }
};

}  // namespace

Workload gnn(bool small) {
  const int64_t nodes = small ? 200 : 50'000;
  const int64_t edges = 10 * nodes;
  const int64_t width = small ? 16 : 128;
  const auto model = std::make_shared<Gnn>(width);
  const auto draw_batch = [=] {
    return Batch{randn({nodes, width}), randint(0, nodes, {edges}), randint(0, nodes, {edges}),
                 randint(0, 40, {nodes})};
  };
  return {.model = model,
          .draw_batch = draw_batch,
          .loss = [model](const Batch& b) { return cross_entropy(model->forward(b[0], b[1], b[2]), b[3]); },
          .optimizer = Rule::adam};
}

}  // namespace reel::bench
