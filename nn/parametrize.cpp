#include "reel/nn/parametrize.h"

#include <algorithm>

#include "reel/autograd/autocast.h"
#include "reel/autograd/grad_mode.h"
#include "reel/nn/conv.h"
#include "reel/nn/hooks.h"
#include "reel/nn/init.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/random/random.h"
#include "reel/ops/reduce/reduce.h"
#include "reel/tensor/checks.h"

namespace reel {
namespace {

using detail::fail;
using detail::ModuleAccess;

constexpr std::string_view holder_name = "parametrizations";

/// The norm of each slice along `dim`, which broadcasts with the tensor.
Tensor slice_norms(const Tensor& tensor, std::optional<int64_t> dim) {
  if (!dim) return vector_norm(tensor);
  Dims others;
  for (int64_t d = 0; d < tensor.dim(); ++d) {
    if (d != *dim) others.push_back(d);
  }
  return others.empty() ? tensor.abs() : vector_norm(tensor, others, {.keepdim = true});
}

/// The real parameters, and the stages that lead from them to the module's tensor.
class Chain : public nn::Sequential {
 public:
  explicit Chain(const Tensor& value) : original(&parameter("original", value, {value.requires_grad()})) {}
  /// For weight_norm.
  Chain(const Tensor& value, std::optional<int64_t> dim)
      : magnitude(&parameter("original0", slice_norms(value.detach(), dim), {value.requires_grad()})),
        original(&parameter("original1", value.detach().clone(), {value.requires_grad()})),
        dim_(dim) {}

  static Tensor compute(const nn::Module& module) {
    const auto& chain = static_cast<const Chain&>(module);
    const Autocast full_precision(bfloat16, {.enabled = false});
    const Tensor& x = *chain.original;
    return chain.forward(chain.magnitude != nullptr ? x * (*chain.magnitude / slice_norms(x, chain.dim_)) : x);
  }
  [[nodiscard]] std::string type_name() const override { return "ParametrizationList"; }

  Tensor* magnitude = nullptr;
  Tensor* original;

 private:
  std::optional<int64_t> dim_;
};

/// Not a ModuleDict, from which Module::remove could take a chain that is in use.
class Chains : public nn::Module {
 public:
  [[nodiscard]] std::string type_name() const override { return "ModuleDict"; }
};

class SpectralNorm : public nn::Module {
 public:
  SpectralNorm(const Tensor& weight, int64_t dim, const nn::SpectralNormOptions& options)
      : dim_(dim), iterations_(options.n_power_iterations), eps_(options.eps) {
    if (weight.dim() < 2) return;
    const Tensor matrix = as_matrix(weight.detach());
    const RandomOptions like{.dtype = weight.dtype(), .device = weight.device()};
    u_ = &buffer("_u", unit(randn({matrix.size(0)}, like)));
    v_ = &buffer("_v", unit(randn({matrix.size(1)}, like)));
    iterate(matrix, 15);
  }

  [[nodiscard]] Tensor forward(const Tensor& weight) const {
    if (u_ == nullptr) return unit(weight);
    const Tensor matrix = as_matrix(weight);
    if (is_training()) iterate(matrix, iterations_);
    // Copies, so that the next call's iteration does not spoil this call's backward pass.
    return weight / u_->clone().dot(matrix.mv(v_->clone()));
  }

 private:
  [[nodiscard]] Tensor as_matrix(const Tensor& weight) const { return weight.movedim(dim_, 0).flatten(1); }
  [[nodiscard]] Tensor unit(const Tensor& x) const { return normalize(x, {.dim = 0, .eps = eps_}); }

  void iterate(const Tensor& matrix, int64_t count) const {
    const NoGrad no_grad;
    for (int64_t i = 0; i < count; ++i) {
      u_->copy_(unit(matrix.mv(*v_)));
      v_->copy_(unit(matrix.t().mv(*u_)));
    }
  }

  int64_t dim_;
  int64_t iterations_;
  double eps_;
  Tensor* u_ = nullptr;
  Tensor* v_ = nullptr;
};

Chain* chain_of(const nn::Module& module, std::string_view name) {
  if (!ModuleAccess::hooks(module)) return nullptr;
  for (const auto& each : ModuleAccess::hooks(module)->parametrized) {
    if (each.name == name) return static_cast<Chain*>(each.source);
  }
  return nullptr;
}

const Chain& existing_chain(const char* op, const nn::Module& module, std::string_view name) {
  const Chain* chain = chain_of(module, name);
  if (chain == nullptr) fail(op, "\"{}\" of this {} is not parametrized", name, module.type_name());
  return *chain;
}

/// The module's tensor as it is now, parametrized or not.
Tensor present_value(std::string_view op, nn::Module& module, std::string_view name) {
  const bool is_derived = chain_of(module, name) != nullptr;
  if (is_derived) detail::refresh_parametrizations(module);
  return ModuleAccess::set_derived(op, module, name, is_derived);
}

void install(std::string_view op, nn::Module& module, std::string_view name, Chain&& chain) {
  nn::Module& holder =
      nn::is_parametrized(module) ? module.get_submodule(holder_name) : module.child(holder_name, Chains());
  nn::Module& source = holder.child(name, std::move(chain)).train(module.is_training());
  Tensor& place = ModuleAccess::set_derived(op, module, name, true);
  ModuleAccess::ensure_hooks(module).parametrized.push_back({std::string(name), &place, &source, Chain::compute});
  detail::refresh_parametrizations(module);
}

/// Appends the stage, and takes it off again if it does not keep the shape and dtype of `value`.
void append_checked(std::string_view op, Chain& chain, const Tensor& value,
                    const std::function<void(nn::Sequential&)>& append) {
  append(chain);
  const bool was_training = chain.is_training();
  try {
    const NoGrad no_grad;
    const Tensor result = Chain::compute(chain.eval());
    detail::check_shape_is(op, "the parametrization's result", result, value.shape());
    detail::check_same_dtype(op, {{"the parameter", value}, {"the parametrization's result", result}});
  } catch (...) {
    chain.train(was_training).remove(std::to_string(chain.size() - 1));
    throw;
  }
  chain.train(was_training);
}

}  // namespace

void detail::add_parametrization(std::string_view op, nn::Module& module, std::string_view name,
                                 const std::function<Tensor(const Tensor&)>& right_inverse,
                                 const std::function<void(nn::Sequential&)>& append) {
  const Tensor value = present_value(op, module, name);
  const nn::DefaultDType as_given(float32);
  if (Chain* chain = chain_of(module, name)) {
    append_checked(op, *chain, value, append);
    ModuleAccess::ensure_hooks(module);
    refresh_parametrizations(module);
    return;
  }
  const Tensor start = right_inverse ? right_inverse(value.detach().clone()).detach() : Tensor();
  if (start.defined()) check_shape_is(op, "the result of right_inverse", start, value.shape());
  Chain chain(value);
  append_checked(op, chain, value, append);
  if (start.defined()) chain.original->detach().copy_(start);
  install(op, module, name, std::move(chain));
}

namespace nn {

bool is_parametrized(const Module& module, std::string_view name) {
  if (!name.empty()) return chain_of(module, name) != nullptr;
  return ModuleAccess::hooks(module) && !ModuleAccess::hooks(module)->parametrized.empty();
}

Tensor parametrized(const Module& module, std::string_view name) {
  return Chain::compute(existing_chain("parametrized", module, name));
}

void remove_parametrizations(Module& module, std::string_view name, const RemoveParametrizationsOptions& options) {
  constexpr const char* op = "remove_parametrizations";
  const Chain& chain = existing_chain(op, module, name);
  if (chain.magnitude != nullptr && !options.leave_parametrized) {
    fail(op, "weight_norm has two originals, so \"{}\" can only be left parametrized", name);
  }
  const std::string key(name);
  const Tensor kept = *chain.original;
  if (options.leave_parametrized) {
    const Tensor value = present_value(op, module, key).detach();
    kept.detach().copy_(value);
  }
  ModuleAccess::set_derived(op, module, key, false) = kept;
  std::erase_if(ModuleAccess::ensure_hooks(module).parametrized, [&](const auto& each) { return each.name == key; });
  ModuleAccess::drop_child(module.get_submodule(holder_name), key);
  if (!is_parametrized(module)) ModuleAccess::drop_child(module, holder_name);
}

void weight_norm(Module& module, const WeightNormOptions& options) {
  constexpr const char* op = "weight_norm";
  if (chain_of(module, options.name) != nullptr) fail(op, "\"{}\" is parametrized already", options.name);
  const Tensor value = present_value(op, module, options.name);
  detail::check_floating(op, options.name, value);
  const DefaultDType as_given(float32);
  std::optional<int64_t> dim;
  // PyTorch reads -1 as none.
  if (options.dim && *options.dim != -1) dim = detail::wrap_dim(op, *options.dim, value.dim());
  Chain chain(value, dim);
  chain.append(Identity());  // in the place of PyTorch's stage, so that later ones get its keys
  install(op, module, options.name, std::move(chain));
}

void spectral_norm(Module& module, const SpectralNormOptions& options) {
  constexpr const char* op = "spectral_norm";
  const Tensor value = present_value(op, module, options.name);
  detail::check_floating(op, options.name, value);
  if (options.n_power_iterations < 1) {
    fail(op, "n_power_iterations must be positive, but is {}", options.n_power_iterations);
  }
  const bool is_transposed = module.as<ConvTransposeNd>() != nullptr && value.dim() > 1;
  const int64_t dim = detail::wrap_dim(op, options.dim.value_or(is_transposed ? 1 : 0), value.dim());
  detail::add_parametrization(op, module, options.name, {},
                              [&](Sequential& chain) { chain.append(SpectralNorm(value, dim, options)); });
}

}  // namespace nn
}  // namespace reel
