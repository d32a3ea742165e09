#include "reel/autograd/recompute.h"
#include "reel/nn/norm.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/random/random.h"
#include "support/testing.h"

using namespace reel;

DEVICE_TEST("BatchNorm tracks statistics in training and uses them in eval mode") {
  nn::BatchNorm1d norm(1, {.momentum = 0.5});
  const Tensor x = tensor({{2.0}, {6.0}});
  CHECK_VALUES(norm(x), {-1, 1});
  norm.eval();
  CHECK_VALUES(norm(x), {0, 1.885616});
  CHECK_VALUES(norm.state_dict().at("running_var"), {4.5});
  CHECK_VALUES(norm.num_batches_tracked, {1});
  norm.reset_parameters();
  CHECK_VALUES(norm.running_var, {1});
  CHECK_VALUES(norm.num_batches_tracked, {0});
}

DEVICE_TEST("BatchNorm without momentum averages all batches") {
  const nn::BatchNorm2d norm(1, {.momentum = {}});
  for (const double value : {1.0, 2.0, 6.0}) (void)norm(full({2, 1, 2, 2}, value));
  CHECK_VALUES(norm.running_mean, {3});
  CHECK_VALUES(norm.running_var, {0});
}

DEVICE_TEST("a batch that is recomputed or refused is not counted") {
  const nn::BatchNorm1d norm(2);
  CHECK_REFUSES(norm(ones({1, 2})), "one value per channel");
  const detail::Recomputing recomputing;
  CHECK_VALUES(norm(tensor({{0.0, 0.0}, {8.0, 8.0}})), {-1, -1, 1, 1});
  CHECK_VALUES(norm.running_mean, {0, 0});
  CHECK_VALUES(norm.num_batches_tracked, {0});
}

DEVICE_TEST("norm modules hold only what is switched on") {
  nn::BatchNorm3d bare(2, {.affine = false, .track_running_stats = false});
  const Tensor x = randn({2, 2, 2, 2, 2});
  CHECK_EQ(bare.state_dict().size(), 0);
  CHECK_CLOSE(bare.eval().as<nn::BatchNorm3d>()->forward(x), batch_norm(x, {}, {}, {}, {}, {.training = true}));
  CHECK_EQ(nn::BatchNorm2d(2).state_dict().size(), 5);
  CHECK_EQ(nn::InstanceNorm2d(2).state_dict().size(), 0);
  CHECK_EQ(nn::LayerNorm(4, {.bias = false}).state_dict().size(), 1);
  CHECK_EQ(nn::RMSNorm({4}).state_dict().size(), 1);
  CHECK_EQ(nn::BatchNormPerActivation({2, 3}).running_mean.shape(), Shape{2, 3});
}

DEVICE_TEST("norm modules call their functions") {
  const Tensor x = randn({2, 4, 3});
  CHECK_CLOSE(nn::LayerNorm({4, 3})(x), layer_norm(x, {4, 3}));
  CHECK_CLOSE(nn::LayerNorm({3}, {.eps = 0.5})(x), layer_norm(x, {3}, {}, {}, {.eps = 0.5}));
  CHECK_CLOSE(nn::RMSNorm(3)(x), rms_norm(x, {3}));
  CHECK_CLOSE(nn::GroupNorm(2, 4)(x), group_norm(x, 2));
  CHECK_CLOSE(nn::InstanceNorm1d(4, {.affine = true})(x), instance_norm(x));
  CHECK_CLOSE(nn::InstanceNorm2d(2)(x), layer_norm(x, {4, 3}));
  CHECK_CLOSE(nn::BatchNormPerActivation({4, 3})(x),
              batch_norm(x, {}, {}, {}, {}, {.training = true, .per_activation = true}));
}

TEST_CASE("norm modules print their settings and refuse bad ones") {
  CHECK_EQ(to_string(nn::BatchNorm2d(4)),
           "BatchNorm2d(4, eps=1e-05, momentum=0.1, affine=True, bias=True, track_running_stats=True)");
  CHECK_EQ(to_string(nn::LayerNorm(4)), "LayerNorm((4,), eps=1e-05, elementwise_affine=True, bias=True)");
  CHECK_REFUSES(nn::BatchNorm2d(3)(ones({2, 3, 4})), "BatchNorm2d", "[2, 3, 4]");
  CHECK_REFUSES(nn::BatchNorm1d(-1), "[-1]");
  CHECK_REFUSES(nn::GroupNorm(3, 4), "GroupNorm", "num_groups");
}
