#include "reel/nn/module.h"

#include <ctime>

#include "reel/autograd/grad_mode.h"
#include "reel/nn/containers.h"
#include "reel/nn/init.h"
#include "reel/nn/inspect.h"
#include "reel/nn/linear.h"
#include "reel/nn/norm.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/random/random.h"
#include "reel/tensor/memory.h"
#include "support/testing.h"

namespace reel {
namespace {

struct Net : nn::Callable<Net> {
  nn::Linear& first = child("first", nn::Linear(3, 3));
  Tensor& count = buffer("count", tensor(7));
  Tensor& gain = parameter("gain", full({3}, 2.0));
  Tensor& absent = parameter("absent", {});
  Tensor& cache = buffer("cache", ones({3}), {.persistent = false});
  nn::Sequential& rest = child("rest", nn::Sequential{nn::Identity(), nn::Linear(3, 3, {.bias = false})});

  Tensor forward(const Tensor& x) { return rest(first(x) * gain); }
};

template <class Pairs>
std::string names(const Pairs& pairs) {
  std::string text;
  for (const auto& [name, value] : pairs) text += name + " ";
  return text;
}

StateDict copy_of(const StateDict& state) {
  StateDict copy;
  for (const auto& [name, value] : state) copy[name] = value.clone();
  return copy;
}

TEST_CASE("walks follow PyTorch's order, and leave out what is absent") {
  Net net;
  CHECK_EQ(names(net.named_parameters()), "gain first.weight first.bias rest.1.weight ");
  CHECK_EQ(names(net.named_parameters({.recurse = false})), "gain ");
  CHECK_EQ(names(net.named_buffers()), "count cache ");
  CHECK_EQ(names(net.state_dict()), "gain count first.weight first.bias rest.1.weight ");
  CHECK_EQ(names(net.named_modules()), " first rest rest.0 rest.1 ");
  CHECK_EQ(names(net.named_children()), "first rest ");
  CHECK_EQ(net.modules().size(), 5);
  CHECK(net.children()[1] == &net.rest);
  CHECK(net.parameters()[0].is_same(net.gain));
  CHECK(net.buffers()[1].is_same(net.cache));
  CHECK_FALSE(net.state_dict().at("gain").requires_grad());

  std::string order;
  net.apply([&](nn::Module& module) { order += module.type_name() + " "; });
  CHECK_EQ(order, "Linear Identity Linear Sequential Net ");
}

TEST_CASE("a tied parameter is listed once, and saved under both names") {
  Net net;
  net.rest[1].as<nn::Linear>()->weight = net.first.weight;
  CHECK_EQ(names(net.named_parameters()), "gain first.weight first.bias ");
  CHECK_EQ(net.parameters({.remove_duplicate = false}).size(), 4);
  StateDict state = copy_of(net.state_dict());
  CHECK_EQ(state.size(), 5);
  state.erase("rest.1.weight");
  state["first.weight"] = eye(3);
  net.load_state_dict(state);
  net.to(float64);
  CHECK(net.rest[1].as<nn::Linear>()->weight.is_same(net.first.weight));
  CHECK_CLOSE(net.first.weight, eye(3));

  nn::Module other;
  CHECK(other.parameter("shared", net.gain).is_same(net.gain));
  CHECK(other.parameter("derived", net.gain * 2).is_leaf());
}

TEST_CASE("references survive a move") {
  Net net;
  const Tensor x = randn({2, 3});
  const Tensor before = net(x);
  std::vector<Net> nets;
  nets.push_back(std::move(net));
  nets.emplace_back();
  CHECK_CLOSE(nets[0](x), before);
  CHECK(&nets[0].first == &nets[0].get_submodule("first"));
}

TEST_CASE("bad registrations are refused") {
  Net net;
  CHECK_REFUSES(net.parameter("first", ones({1})), "already", "first");
  CHECK_REFUSES(net.child("gain", nn::Identity()), "already", "gain");
  CHECK_REFUSES(net.buffer("a.b", ones({1})), "a.b", "dot");
  CHECK_REFUSES(net.buffer("", ones({1})), "empty");
  CHECK_REFUSES(net.parameter("ids", tensor({1, 2})), "ids", "int64", "buffer");
  CHECK_REFUSES(net.empty_parameter("w", {2, -1}), "[2, -1]");
  CHECK_REFUSES(net.get_submodule("rest.2"), "rest.2", "[0, 1]");
  CHECK_REFUSES(net.get_submodule("rest."), "rest.");
  CHECK_REFUSES(net.to(int32), "floating-point", "int32");
}

DEVICE_TEST("load_state_dict converts, and keeps handles") {
  Net source;
  source.to("cpu", float64);
  source.count.fill_(9);
  Net net;
  const Tensor handle = net.first.weight;
  net.load_state_dict(source.state_dict());
  CHECK(handle.is_same(net.first.weight));
  CHECK(handle.dtype() == float32);
  CHECK(handle.device() == default_device());
  CHECK(handle.requires_grad());
  CHECK_CLOSE(handle, source.first.weight);
  CHECK_VALUES(net.count, {9});
}

TEST_CASE("a state that does not fit names every key and changes nothing") {
  Net net;
  const StateDict before = copy_of(net.state_dict());
  StateDict state = Net().state_dict();
  state.erase("gain");
  state["extra"] = ones({1});
  state["cache"] = ones({3});
  state["first.bias"] = ones({1});
  state["count"] = Tensor();
  CHECK_REFUSES(net.load_state_dict(state), "missing keys: \"gain\"", "unexpected keys: \"extra\", \"cache\"",
                "\"first.bias\" has shape [1], but [3]", "\"count\" is an undefined");
  CHECK_REFUSES(net.load_state_dict(state, {.strict = false}), "first.bias");
  for (const auto& [name, value] : net.state_dict()) CHECK(equal(value, before.at(name)));

  state.erase("first.bias");
  state["count"] = tensor({5});
  const nn::IncompatibleKeys keys = net.load_state_dict(state, {.strict = false});
  CHECK(keys.missing_keys == std::vector<std::string>{"gain", "first.bias"});
  CHECK(keys.unexpected_keys == std::vector<std::string>{"extra", "cache"});
  CHECK(equal(net.first.weight, state.at("first.weight")));
  CHECK_VALUES(net.count, {5});
}

TEST_CASE("a module loads its own tensors under other names") {
  Net net;
  StateDict state = net.state_dict();
  const StateDict before = copy_of(state);
  std::swap(state["first.weight"], state["rest.1.weight"]);
  net.load_state_dict(state);
  CHECK(equal(net.first.weight, before.at("rest.1.weight")));
  CHECK(equal(net.rest[1].as<nn::Linear>()->weight, before.at("first.weight")));
}

TEST_CASE("weights without num_batches_tracked load, as in PyTorch") {
  nn::BatchNorm2d norm(2);
  StateDict state = copy_of(norm.state_dict());
  state.erase("num_batches_tracked");
  CHECK(norm.load_state_dict(state).missing_keys.empty());
}

TEST_CASE("loading between forward and backward is noticed") {
  Net net;
  const Tensor loss = net(randn({2, 3})).sum();
  net.load_state_dict(Net().state_dict());
  CHECK_THROWS_AS(loss.backward(), Error);
}

DEVICE_TEST("to() converts parameters, gradients and buffers in place") {
  Net net;
  const Tensor kernel = net.parameter("kernel", randn({4, 3, 2, 2}));
  const Tensor values = kernel.detach().clone();
  (net(randn({2, 3})).sum() + kernel.square().sum()).backward();
  net.to(channels_last).to(float64).to("cpu");
  CHECK(kernel.is_contiguous(channels_last));
  CHECK(kernel.dtype() == float64);
  CHECK(kernel.device().is_cpu());
  CHECK(kernel.grad().dtype() == float64);
  CHECK(kernel.grad().device().is_cpu());
  CHECK_CLOSE(kernel, values);
  CHECK_CLOSE(kernel.grad(), values * 2);
  CHECK(net.count.dtype() == int64);
  CHECK(net.count.device().is_cpu());
  CHECK(net.cache.dtype() == float64);

  net.zero_grad();
  net(randn({2, 3}, {.dtype = float64, .device = "cpu"})).sum().backward();
  CHECK(net.gain.grad().dtype() == float64);
  net.to(contiguous_format);
  CHECK(kernel.is_contiguous());
}

TEST_CASE("train, zero_grad and requires_grad_ reach every descendant") {
  Net net;
  CHECK(net.rest[0].is_training());
  net.eval();
  CHECK_FALSE(net.rest[0].is_training());
  net(ones({1, 3})).sum().backward();
  net.zero_grad({.set_to_none = false});
  CHECK_VALUES(net.first.bias.grad(), {0, 0, 0});
  net.zero_grad();
  CHECK_FALSE(net.first.bias.grad().defined());
  net.requires_grad_(false);
  CHECK_FALSE(net(ones({1, 3})).requires_grad());
}

TEST_CASE("replace keeps references, and refuses what would break them") {
  Net net;
  CHECK(&net.replace("first", nn::Linear(5, 3)) == &net.first);
  CHECK_EQ(net(ones({2, 5})).shape(), Shape{2, 3});
  CHECK_REFUSES(net.replace("first", nn::Identity()), "first", "Linear", "Identity");

  net.replace("rest.0", nn::Linear(3, 3));
  net.rest.replace("1", [](const Tensor& x) { return x.sum(); });
  CHECK_EQ(net(ones({2, 5})).shape(), Shape{});
  CHECK_EQ(names(net.rest.named_parameters()), "0.weight 0.bias ");
  CHECK_REFUSES(net.replace("rest.0", nn::Module()), "rest.0", "forward");
  CHECK_REFUSES(net.replace("", Net()), "itself");

  // The new module may take over the old one.
  const Tensor weight = net.rest[0].as<nn::Linear>()->weight;
  net.replace("rest.0", nn::Sequential{std::move(*net.rest[0].as<nn::Linear>()), nn::Identity()});
  CHECK(net.rest.named_parameters()[0].second.is_same(weight));
  CHECK_EQ(names(net.rest.named_parameters()), "0.0.weight 0.0.bias ");
}

TEST_CASE("Sequential takes modules, functions and other Sequentials") {
  nn::Sequential model{[](const Tensor& x) { return x + 1; }, nn::Sequential{nn::Flatten(), nn::Unflatten(1, {-1, 2})}};
  model.append("twice", [](const Tensor& x) { return x * 2; });
  model.append(nn::Sequential{nn::Identity()});
  const Tensor y = model(zeros({1, 2, 3}));
  CHECK_EQ(y.shape(), Shape{1, 3, 2});
  CHECK_VALUES(y, {2, 2, 2, 2, 2, 2});
  CHECK_EQ(names(model.named_modules()), " 0 1 1.0 1.1 twice 3 3.0 ");
  CHECK(&model["twice"] == &model[-2]);
  CHECK(model[0].as<nn::Linear>() == nullptr);
  CHECK_EQ(std::distance(model.begin(), model.end()), 4);
  CHECK_REFUSES(model[4], "index 4", "4 modules");
  CHECK(nn::Sequential()(y).is_same(y));
}

TEST_CASE("ModuleList names its modules by position") {
  nn::ModuleList<nn::Linear> list{nn::Linear(2, 3), nn::Linear(3, 4)};
  nn::Linear& last = list.append(nn::Linear(4, 5, {.bias = false}));
  Tensor x = ones({2});
  for (nn::Linear& layer : list) x = layer(x);
  CHECK_EQ(x.shape(), Shape{5});
  CHECK(&list[2] == &last);
  CHECK_EQ(names(list.state_dict()), "0.weight 0.bias 1.weight 1.bias 2.weight ");
  CHECK_REFUSES(list.replace("0", nn::Identity()), "ModuleList", "Linear");
}

DEVICE_TEST("a model is built in bfloat16 with no float32 copy and no random numbers") {
  const Generator::State random_before = default_generator().get_state();
  const int64_t before = memory_stats().allocated;
  reset_peak_memory_stats();
  {
    const nn::DefaultDType half(bfloat16);
    const nn::SkipInit skip;
    const nn::Sequential model{nn::Linear(512, 512), nn::BatchNorm1d(4), Net()};
    for (const auto& [name, value] : model.state_dict()) CHECK((value.dtype() == bfloat16 || value.dtype() == int64));
    CHECK(model.parameters()[0].requires_grad());
  }
  CHECK(memory_stats().peak_allocated - before < 512 * 512 * 3);
  CHECK(default_generator().get_state() == random_before);
  CHECK(nn::Linear(2, 2).weight.dtype() == float32);
  CHECK_FALSE(nn::init::is_skipped());
  CHECK_REFUSES(nn::DefaultDType(int8), "int8");
}

DEVICE_TEST("loading weights ends SkipInit, so that a head can be initialised afterwards") {
  const nn::Linear trained(2, 2);
  const nn::SkipInit skip;
  nn::Linear model(2, 2);
  CHECK(nn::init::is_skipped());
  model.load_state_dict(trained.state_dict());
  CHECK_FALSE(nn::init::is_skipped());
  CHECK_VALUES(nn::init::zeros_(model.weight), {0, 0, 0, 0}, 0);
}

DEVICE_TEST("a buffer with keep_dtype is never rounded") {
  const nn::DefaultDType half(bfloat16);
  nn::Module module;
  const Tensor& angles = module.buffer("angles", tensor({1001.0}), {.keep_dtype = true});
  const Tensor& other = module.buffer("other", tensor({1001.0}));
  CHECK((angles.dtype() == float32 && other.dtype() == bfloat16));
  module.to(float16).to(default_device(), bfloat16);
  CHECK(angles.dtype() == float32);
  CHECK_VALUES(angles, {1001}, 0);
}

TEST_CASE("registering and finding members takes linear time") {
  const auto seconds_for = [](int count) {
    const std::clock_t start = std::clock();
    nn::Module module;
    for (int i = 0; i < count; ++i) {
      module.parameter(fmt::format("p{}", i), {});
      module.child(fmt::format("c{}", i), nn::Identity());
      (void)module.get_submodule(fmt::format("c{}", i));
    }
    return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  };
  const double few = seconds_for(1000);
  CHECK(seconds_for(16000) < 100 * few);  // quadratic time would take 256 times as long
}

TEST_CASE("a model prints as a tree and as a summary") {
  Net net;
  net.child("blocks", nn::ModuleList<>{nn::Identity(), nn::Identity(), nn::Flatten()});
  net.parameter("frozen", zeros({1000, 2}), {.requires_grad = false});
  const std::string linear = net.first.extra_repr();
  CHECK_EQ(fmt::format("{}", net), fmt::format(R"(Net(
  (first): Linear({})
  (rest): Sequential(
    (0): Identity()
    (1): Linear({})
  )
  (blocks): ModuleList(
    (0-1): 2 x Identity()
    (2): Flatten(start_dim=1, end_dim=-1)
  )
))",
                                               linear, net.rest[1].extra_repr()));
  CHECK_EQ(nn::summary(net, {.depth = 1}), fmt::format(R"(Module    Type        Parameters  Settings
(model)   Net              2,024
  first   Linear              12  {}
  rest    Sequential           9
  blocks  ModuleList           0
2,024 parameters, of which 24 trainable; 4 in buffers; 7.9 KiB)",
                                                       linear));
}

TEST_CASE("check_parameters finds what is not registered and what is not reached") {
  Net net;
  const Tensor x = ones({1, 3});
  CHECK(nn::check_parameters(net, net(x).sum()).ok());

  const nn::Linear forgotten(3, 2, {.bias = false});
  net.gain.requires_grad_(false);
  const nn::ParameterCheck check = nn::check_parameters(net, (forgotten(net.first(x)) + forgotten(x)).sum());
  REQUIRE_EQ(check.unregistered.size(), 1);
  CHECK_EQ(check.unregistered[0].shape, Shape{2, 3});
  CHECK_EQ(check.unregistered[0].used_by, "linear");
  CHECK(check.unreached == std::vector<std::string>{"rest.1.weight"});
  CHECK(to_string(check).find("[2, 3]") != std::string::npos);
  CHECK(to_string(check).find("rest.1.weight") != std::string::npos);

  const Tensor spent = net(x).sum();
  spent.backward();
  CHECK_REFUSES(nn::check_parameters(net, spent), "before backward");
  const NoGrad no_grad;
  CHECK_EQ(nn::check_parameters(net, net(x)).unreached.size(), 3);
}

}  // namespace
}  // namespace reel
