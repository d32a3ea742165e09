#include "reel/ops/reduce/reduce.h"

#include "parity/parity.h"

namespace reel::parity {
namespace {

std::optional<DType> dtype_argument(Args& a) {
  if (!a.has("dtype")) return {};
  const std::string name = a.text("dtype");
  for (const DType dtype : {bool_, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64}) {
    if (name == to_string(dtype) || name == "torch." + to_string(dtype)) return dtype;
  }
  throw std::invalid_argument("unknown dtype " + name);
}

void read(Args& a, KeepdimOptions& options) { options.keepdim = a.flag("keepdim"); }

void read(Args& a, SumOptions& options) {
  options.keepdim = a.flag("keepdim");
  options.dtype = dtype_argument(a);
}

void read(Args& a, VarianceOptions& options) {
  options.keepdim = a.flag("keepdim");
  options.correction = a.real("correction", a.flag("unbiased", true) ? 1 : 0);
}

template <class Options>
Function reduction(Tensor (*whole)(const Tensor&, const Options&),
                   Tensor (*along)(const Tensor&, const Dims&, const Options&)) {
  return [=](Args& a) -> TensorList {
    Options options;
    read(a, options);
    return {a.has("dim") ? along(a.tensor("input"), a.integers("dim"), options) : whole(a.tensor("input"), options)};
  };
}

Function extreme(Tensor (*whole)(const Tensor&),
                 ValuesAndIndices (*along)(const Tensor&, int64_t, const KeepdimOptions&),
                 Tensor (Tensor::*pairwise)(const Tensor&) const) {
  return [=](Args& a) -> TensorList {
    if (a.has("other")) return {(a.tensor("input").*pairwise)(a.tensor("other"))};
    if (!a.has("dim")) return {whole(a.tensor("input"))};
    const auto [values, indices] = along(a.tensor("input"), a.integer("dim"), {.keepdim = a.flag("keepdim")});
    return {values, indices};
  };
}

TensorList run_var_mean(Args& a) {
  VarianceOptions options;
  read(a, options);
  const auto [variance, average] = var_mean(a.tensor("input"), a.integers("dim"), options);
  return {variance, average};
}

TensorList run_norm(Args& a) {
  return {vector_norm(a.has("x") ? a.tensor("x") : a.tensor("input"), a.integers("dim"),
                      {.ord = a.real("ord", 2), .keepdim = a.flag("keepdim"), .dtype = dtype_argument(a)})};
}

TensorList run_normalize(Args& a) {
  return {normalize(a.tensor("input"), {a.real("p", 2), a.integers("dim", {1}), a.real("eps", 1e-12)})};
}

TensorList run_cosine_similarity(Args& a) {
  return {cosine_similarity(a.tensor("x1"), a.tensor("x2"), {a.integer("dim", 1), a.real("eps", 1e-8)})};
}

TensorList run_count_nonzero(Args& a) { return {count_nonzero(a.tensor("input"), a.integers("dim"))}; }

const Functions reductions{
    {"all", reduction<KeepdimOptions>(all, all<>)},
    {"amax", reduction<KeepdimOptions>(amax, amax<>)},
    {"amin", reduction<KeepdimOptions>(amin, amin<>)},
    {"any", reduction<KeepdimOptions>(any, any<>)},
    {"argmax", reduction<KeepdimOptions>(argmax, argmax<>)},
    {"argmin", reduction<KeepdimOptions>(argmin, argmin<>)},
    {"cosine_similarity", run_cosine_similarity},
    {"count_nonzero", run_count_nonzero},
    {"logsumexp", reduction<KeepdimOptions>(logsumexp, logsumexp<>)},
    {"max", extreme(max, max, &Tensor::maximum)},
    {"mean", reduction<SumOptions>(mean, mean<>)},
    {"min", extreme(min, min, &Tensor::minimum)},
    {"norm", run_norm},
    {"normalize", run_normalize},
    {"prod", reduction<SumOptions>(prod, prod<>)},
    {"std", reduction<VarianceOptions>(std, std<>)},
    {"sum", reduction<SumOptions>(sum, sum<>)},
    {"var", reduction<VarianceOptions>(var, var<>)},
    {"var_mean", run_var_mean},
};

}  // namespace
}  // namespace reel::parity
