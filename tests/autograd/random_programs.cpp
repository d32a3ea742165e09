// Random programs of views, writes in place, broadcasts and shared subexpressions, against finite differences.
// REEL_PROGRAMS sets how many are tried.
#include <array>
#include <cstdlib>
#include <random>

#include "reel/autograd/checkpoint.h"
#include "reel/autograd/gradcheck.h"
#include "reel/ops/arrange/arrange.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/index/index.h"
#include "reel/ops/random/random.h"
#include "support/testing.h"

using namespace reel;

namespace {

/// Runs the program that a seed stands for. Its choices depend on shapes alone, so it is the same for all inputs.
class Program {
 public:
  /// With `guarded`, ops that save a tensor are given a copy, so that no later write can invalidate them.
  Program(uint32_t seed, bool guarded, const TensorList& inputs) : random_(seed), guarded_(guarded) {
    for (const Tensor& input : inputs) {
      add(input, false, "input");
      add(input * 1, true, "input * 1");
    }
    add(full({3, 3}, 0.5, {.dtype = float64}), true, "constant");
    add(full({4, 5}, -0.5, {.dtype = float64})[{Slice{1}, Slice{.step = 2}}].t().detach(), true, "constant with gaps");
    for (int step = 0; step < 14; ++step) {
      constexpr std::array actions{&Program::view, &Program::view, &Program::write, &Program::write, &Program::compute};
      (this->*actions[below(actions.size())])();
    }
  }

  /// A number that depends on every value, weighted so that no two elements can be mistaken for each other.
  [[nodiscard]] Tensor result() const {
    Tensor total = zeros({}, {.dtype = float64});
    double phase = 0;
    for (const Value& value : values_) {
      const Tensor weights = (arange(value.tensor.numel(), {.dtype = float64}) + phase++).sin();
      total = total + (value.tensor * weights.view(value.tensor.shape())).sum().sin();
    }
    return total;
  }

  std::string listing;

 private:
  struct Value {
    Tensor tensor;
    bool writable;
    std::string name;
  };

  int64_t below(int64_t bound) { return static_cast<int64_t>(random_() % bound); }
  [[nodiscard]] Tensor safe(const Tensor& x) const { return guarded_ ? x.clone() : x; }

  void add(const Tensor& tensor, bool writable, const std::string& source) {
    values_.push_back({tensor, writable, fmt::format("v{}", values_.size())});
    listing += fmt::format("{} {} = {}\n", values_.back().name, tensor.shape(), source);
  }

  /// Recent values are likelier, which makes chains of views.
  Value pick() {
    const auto count = static_cast<int64_t>(values_.size());
    return values_[below(2) == 0 ? below(count) : count - 1 - below(3)];
  }

  /// A value that broadcasts to `shape`.
  Value pick_within(const Shape& shape) {
    Value value = pick();
    while (value.tensor.shape().size() > shape.size()) value.tensor = value.tensor[-1];
    for (int64_t d = -value.tensor.dim(); d < 0; ++d) {
      const int64_t size = shape[shape.size() + d];
      const int64_t spare = value.tensor.size(d) - size;
      if (spare != 0)
        value.tensor = spare > 0 ? value.tensor.narrow(d, below(spare + 1), size) : value.tensor.narrow(d, 0, 1);
    }
    value.name = fmt::format("part {} of {}", value.tensor.shape(), value.name);
    return value;
  }

  void view() {
    const auto [x, writable, name] = pick();
    if (x.dim() == 0) return add(x.unsqueeze(0), writable, name + ".unsqueeze");
    const int64_t dim = below(x.dim());
    const int64_t at = below(x.size(dim));
    switch (below(9)) {
      case 0:
        return add(x.transpose(dim, -1), writable, fmt::format("{}.transpose({}, -1)", name, dim));
      case 1:
        return add(x.select(dim, at), writable, fmt::format("{}.select({}, {})", name, dim, at));
      case 2:
        return add(x.slice(dim, at), writable, fmt::format("{}.slice({}, {})", name, dim, at));
      case 3:
        return add(x[{ellipsis, Slice{.step = 2}}], writable, name + "[..., ::2]");
      case 4:
        return add(x.flatten(), writable, name + ".flatten");
      case 5:
        return add(x.dim() > 1 ? x.diagonal() : x[newaxis], writable, name + ".diagonal or [newaxis]");
      case 6:
        return add(x.narrow(dim, at, 1).expand(x.shape()), false,
                   fmt::format("{}.narrow({}, {}, 1).expand", name, dim, at));
      case 7:
        return add(x.dim() < 3 ? x.unfold(dim, at + 1, 1) : x[0], false,
                   fmt::format("{}.unfold({}, {}) or [0]", name, dim, at + 1));
      default:
        for (const Tensor& piece : x.chunk(2, dim)) add(piece, writable, fmt::format("{}.chunk(2, {})", name, dim));
    }
  }

  void write() {
    Value target = pick();
    while (!target.writable) target = pick();
    const Tensor& x = target.tensor;
    const Value source = pick_within(x.shape());
    const Tensor& y = source.tensor;
    const auto wrote = [&](const char* op, const Tensor& /*result*/) {
      listing += fmt::format("{}.{}({})\n", target.name, op, source.name);
    };
    switch (below(x.dim() > 0 ? 9 : 7)) {
      case 0:
        return wrote("add_", x.add_(y, {.alpha = -0.5}));
      case 1:
        return wrote("mul_", x.mul_(safe(y)));
      case 2:
        return wrote("copy_", x.copy_(y));
      case 3:
        return wrote("fill_", x.fill_(0.25));
      case 4:
        return wrote("sin_", x.sin_());
      case 5:
        return wrote("tanh_", guarded_ ? x.copy_(x.tanh()) : x.tanh_());
      case 6:
        return wrote("lerp_", x.lerp_(y, 0.25));
      case 7:
        return wrote("index_put_", x.index_put_({tensor({-1})}, y.expand(x.shape())[0]));
      default:
        return wrote("index_add_", x.index_add_(0, zeros({x.size(0)}, {.dtype = int64}), y.expand(x.shape())));
    }
  }

  void compute() {
    const Value left = pick();
    const Value right = pick_within(left.tensor.shape());
    const Tensor& x = left.tensor;
    const Tensor& y = right.tensor;
    const auto made = [&](const char* op, const Tensor& result) {
      add(result, true, fmt::format("{}({}, {})", op, left.name, right.name));
    };
    const auto wave = [](const Tensor& a, const Tensor& b) { return (a * b).sin() + a; };
    switch (below(x.dim() > 0 ? 7 : 4)) {
      case 0:
        return made("sub", x - y);
      case 1:
        return made("mul", safe(y) * safe(x));
      case 2:
        return made("tanh", safe(x.tanh()));
      case 3:
        return made("checkpoint", autograd::checkpoint(wave, safe(x), safe(y)));
      case 4:
        return made("mean", x.mean(-1, {.keepdim = true}));
      case 5:
        return made("cat", cat({x, x[Slice{0, 1}]}));
      default:
        return made("index", x[tensor({0, -1, 0})]);
    }
  }

  std::mt19937 random_;
  bool guarded_;
  std::vector<Value> values_;
};

/// What went wrong with that program, if anything.
std::string failure(uint32_t seed, bool guarded) {
  manual_seed(seed);
  const TensorList inputs{randn({3, 2}, {.dtype = float64}).t().detach().requires_grad_(),
                          randn({3}, {.dtype = float64, .requires_grad = true})};
  std::string listing;
  const auto function = [&](const TensorList& given) {
    const Program program(seed, guarded, given);
    listing = program.listing;
    return TensorList{program.result()};
  };
  try {
    autograd::gradcheck(function, inputs);
    if (seed % 4 == 0) autograd::gradgradcheck(function, inputs);
  } catch (const Error& error) {
    return fmt::format("seed {}: {}\n{}", seed, error.what(), listing);
  }
  return {};
}

/// A GPU would spend its time compiling a kernel for each new layout, and the tape is the same on both devices.
uint32_t program_count() {
  const char* const given = std::getenv("REEL_PROGRAMS");
  return given != nullptr ? std::stoul(given) : default_device().is_cuda() ? 3 : 200;
}

}  // namespace

DEVICE_TEST("random programs have the gradients that finite differences give") {
  for (uint32_t seed = 0; seed < program_count(); ++seed) CHECK_EQ(failure(seed, true), "");
}

TEST_CASE("a random program that overwrites what it saved is refused, or else right") {
  uint32_t refused = 0;
  for (uint32_t seed = 0; seed < program_count(); ++seed) {
    const std::string problem = failure(seed, false);
    if (problem.find("has been overwritten") == std::string::npos) {
      CHECK_EQ(problem, "");
    } else {
      ++refused;
    }
  }
  CHECK_GT(refused, 0);
  CHECK_LT(refused, program_count() * 3 / 4);
}
