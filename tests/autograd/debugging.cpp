#include <unistd.h>

#include <cmath>
#include <cstdio>

#include "reel/autograd/anomaly.h"
#include "reel/autograd/checkpoint.h"
#include "reel/autograd/inspect.h"
#include "reel/autograd/record.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "support/testing.h"

using namespace reel;
using autograd::DetectAnomaly;

DEVICE_TEST("anomaly mode names the first op of the forward pass") {
  const Tensor x = tensor({-1.0, 100.0}, {.requires_grad = true});
  {
    const DetectAnomaly detect;
    CHECK_REFUSES((x * 2).log().sum(), "log", "NaN", "[2]", "forward");
    CHECK_REFUSES(x.detach().exp().sum(), "exp", "infinity");
    CHECK_REFUSES((x * 1).sqrt_(), "sqrt", "NaN");
    CHECK_REFUSES((x * 1000).to(float16), "to", "infinity");
    CHECK_REFUSES(full({1, 2}, 3e38).matmul(full({2, 1}, 2.0)), "infinity");
    CHECK_REFUSES(x * tensor({NAN, 1.0F}), "mul", "an input held it");
    const DetectAnomaly nan_only({.check_inf = false});
    CHECK_VALUES(x.exp(), {std::exp(-1), INFINITY});
  }
  CHECK_VALUES(x.log(), {NAN, std::log(100)});
}

DEVICE_TEST("anomaly mode names the first op of the backward pass") {
  const Tensor x = tensor({0.0, 4.0}, {.requires_grad = true});
  const DetectAnomaly detect;
  CHECK_REFUSES((x * 2).sqrt().sum().backward(), "sqrt", "infinity", "backward");
  CHECK_REFUSES((x.sqrt() * 0).sum().backward(), "sqrt", "NaN", "backward");
  CHECK_FALSE(x.grad().defined());
}

DEVICE_TEST("anomaly mode lets an infinity that was asked for pass") {
  const Tensor scores = tensor({1.0, 2.0}, {.requires_grad = true});
  const DetectAnomaly detect;
  (scores.masked_fill(tensor({false, true}), -INFINITY) * 2).softmax(0)[0].backward();
  CHECK_VALUES(scores.grad(), {0, 0});
  CHECK_VALUES((tensor({NAN}) + 1).nan_to_num(), {0});
}

DEVICE_TEST("the tape prints with names, shapes and saved bytes") {
  const Tensor weight = ones({2, 3}, {.requires_grad = true});
  const Tensor h = (weight + 1).exp();
  const Tensor y = h * h;
  CHECK_EQ(autograd::tape_to_string({y}, {.names = {{"w", weight}}}),
           "%0 = leaf : float32[2, 3] \"w\"\n"
           "%1 = add(%0, _) : float32[2, 3]\n"
           "%2 = exp(%1) : float32[2, 3] (saves 24 bytes)\n"
           "%3 = mul(%2, %2) : float32[2, 3] (saves 48 bytes)\n"
           "ops: 3, leaves: 1, memory held: 24 bytes\n");
  y.sum().backward();
  CHECK_EQ(autograd::tape_to_string({y}),
           "%0 = mul : float32[2, 3] (freed)\nops: 1, leaves: 0, memory held: 0 bytes\n");
  CHECK_EQ(autograd::tape_to_string({ones({1})}), "ops: 0, leaves: 0, memory held: 0 bytes\n");
  CHECK_EQ(autograd::tape_to_string({autograd::checkpoint([](const Tensor& v) { return v.exp(); }, weight)}),
           "%0 = leaf : float32[2, 3]\n"
           "%1 = exp(%0) : float32[2, 3] (recomputed)\n"
           "ops: 1, leaves: 1, memory held: 24 bytes\n");
}

TEST_CASE("the Graphviz file escapes names") {
  const Tensor x = ones({2}, {.requires_grad = true});
  const Tensor y = autograd::record({.name = "a\"b\\N\n&lt;", .inputs = {x}, .saved = {x}}, x.detach() * 2,
                                    [](const autograd::Backward& step) { return autograd::Grads{step.grad()}; });
  const std::string want = R"(digraph tape {
  label="ops: 1, leaves: 1, memory held: 8 bytes";
  node [shape=box];
  n0 [label="leaf\nfloat32[2]", style=filled, fillcolor=lightblue];
  n1 [label="a\"b\\N &amp;lt;\nfloat32[2]\nsaves 8 bytes"];
  n0 -> n1 [tooltip="float32[2]"];
}
)";
  CHECK_EQ(autograd::tape_to_dot({y}), want);

  char path[] = "/tmp/reel-tape-XXXXXX";
  const int file = mkstemp(path);
  autograd::save_tape({y}, path);
  std::string found(2 * want.size(), ' ');
  found.resize(read(file, found.data(), found.size()));
  CHECK_EQ(found, want);
  CHECK_REFUSES(autograd::save_tape({y}, std::string(path) + "/tape.dot"), "save_tape", path);
  close(file);
  std::remove(path);
}
