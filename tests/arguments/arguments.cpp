#include "arguments/arguments.h"

#include <cmath>

#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/random/random.h"
#include "reel/runtime/allocate.h"
#include "reel/tensor/layout.h"

namespace reel::testing {
namespace {

struct Recipe {
  Shape shape;
  DType dtype;
  int64_t integer = 1;
  bool is_defined = true;
  Arguments::Fault fault{};
};

/// The ways to spoil a tensor. Those that do not depend on its rank come first.
std::vector<Recipe> spoilt(const Recipe& good, Needs needs) {
  std::vector<Recipe> ways;
  const auto add = [&](std::string description, bool must_refuse) -> Recipe& {
    ways.push_back(good);
    ways.back().fault = {std::move(description), must_refuse};
    return ways.back();
  };
  const auto add_shape = [&](const Shape& shape, bool must_refuse) {
    add(fmt::format("has shape {}", shape), must_refuse).shape = shape;
  };
  const auto behind = [&](Shape leading) {
    leading.append(good.shape.begin(), good.shape.end());
    return leading;
  };

  add("is undefined", (needs & optional) == 0).is_defined = false;
  add("is on another device", (needs & anywhere) == 0 && !good.shape.empty()).fault.is_misplaced = true;
  for (const DType dtype : {float64, float32, bfloat16, int64, int32, uint8, bool_})
    add(fmt::format("is {}", dtype), (needs & (is_floating_point(dtype) ? integral : floating)) != 0).dtype = dtype;
  add_shape({}, (needs & has_dims) != 0);
  add("is complex", false).dtype = complex64;
  add_shape(behind({2}), false);
  add_shape(behind({2, 1, 1}), (needs & few_dims) != 0);
  add_shape(behind(Shape(9, 1)), false);
  for (size_t d = 0; d < good.shape.size(); ++d) {
    add_shape(Shape(good.shape.begin() + d + 1, good.shape.end()), false);
    for (const int64_t size : {int64_t{0}, int64_t{1}, good.shape[d] + 5}) {
      Shape shape = good.shape;
      shape[d] = size;
      add_shape(shape, (needs & fits) != 0 && size > 1 && d + 1 == shape.size());
    }
  }
  if (good.dtype != int64) return ways;
  for (const int64_t value : {int64_t{0}, int64_t{1000}, int64_t{-1000}, INT64_MAX, INT64_MIN})
    add(fmt::format("holds {}", value), (needs & in_range) != 0 && value != 0).integer = value;
  return ways;
}

/// Without a GPU, a tensor that claims to be on one and has no memory, so that reading it is a crash.
Tensor on_another_device(const Tensor& tensor) {
  if (tensor.is_cuda()) return tensor.cpu();
  if (gpu::is_available()) return tensor.cuda();
  const auto storage = detail::make_ref<detail::Storage>();
  storage->device = Device::cuda();
  storage->bytes = tensor.nbytes();
  return detail::make_tensor(storage, tensor.impl().layout);
}

}  // namespace

Tensor Arguments::next_tensor(const Shape& shape, DType dtype, Needs needs, bool has_gradient) {
  ++tensors_;
  Recipe recipe{shape, dtype};
  if (next_slot_++ == slot_ || slot_ == all_tensors) {
    const std::vector<Recipe> ways = spoilt(recipe, needs);
    if (way_ < std::ssize(ways)) fault_ = (recipe = ways[way_]).fault;
    fault_.must_refuse = fault_.must_refuse && slot_ != all_tensors;
  }
  if (!recipe.is_defined) return {};
  const bool is_real = detail::is_differentiable(recipe.dtype);
  Tensor made = (is_real ? rand(recipe.shape) * 0.8 + 0.1 : full(recipe.shape, recipe.integer)).to(recipe.dtype);
  if (recipe.fault.is_misplaced) made = on_another_device(made);
  return made.requires_grad_(is_real && has_gradient);
}

int64_t Arguments::next_integer(int64_t good, int64_t lowest, int64_t highest) {
  constexpr int64_t values[] = {0,         -1,         -2,       10, -10, int64_t{1} << 44, int64_t{1} << 62,
                                INT64_MAX, -INT64_MAX, INT64_MIN};
  if (next_slot_++ != slot_ || way_ >= std::ssize(values)) return good;
  const int64_t value = values[way_];
  fault_ = {fmt::format("is {}, not {}", value, good), value < lowest || value > highest};
  return value;
}

double Arguments::next_number(double good, bool is_probability) {
  constexpr double values[] = {0, -0.5, 1.5, 1e300, -1e300, INFINITY, -INFINITY, NAN};
  if (next_slot_++ != slot_ || way_ >= std::ssize(values)) return good;
  fault_ = {fmt::format("is {}, not {}", values[way_], good), is_probability && values[way_] != 0};
  return values[way_];
}

std::string Arguments::choice(const std::string& good) {
  if (next_slot_++ != slot_ || way_ > 0) return good;
  fault_ = {"is an unknown word", true};
  return "{unknown}";
}

}  // namespace reel::testing
