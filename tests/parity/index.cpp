#include "reel/ops/index/index.h"

#include "parity/parity.h"
#include "reel/ops/embedding/embedding.h"
#include "reel/ops/scan/scan.h"
#include "reel/ops/sort/sort.h"

namespace reel::parity {
namespace {

TensorList both(const ValuesAndIndices& result) { return {result.values, result.indices}; }

std::optional<int64_t> optional_integer(Args& a, const std::string& name) {
  return a.has(name) ? std::optional(a.integer(name)) : std::nullopt;
}

SortOptions sort_options(Args& a) { return {a.integer("dim", -1), a.flag("descending"), a.flag("stable")}; }

DTypeOptions dtype_options(Args& a) {
  if (!a.has("dtype")) return {};
  const std::string name = a.text("dtype");
  for (auto dtype = bool_; dtype <= float64; dtype = static_cast<DType>(static_cast<int>(dtype) + 1)) {
    if (name == to_string(dtype) || name == "torch." + to_string(dtype)) return {dtype};
  }
  throw std::invalid_argument("unknown dtype " + name);
}

/// A sparse gradient has the values of the dense one, and those are what a case compares.
void accept_sparse(Args& a, const std::string& name) { (void)a.flag(name); }

const Functions indexing{
    {"gather",
     [](Args& a) -> TensorList {
       accept_sparse(a, "sparse_grad");
       return {gather(a.tensor("input"), a.integer("dim"), a.tensor("index"))};
     }},
    {"scatter",
     [](Args& a) -> TensorList {
       return {scatter(a.tensor("input"), a.integer("dim"), a.tensor("index"),
                       a.tensor_or_scalar(a.has("value") ? "value" : "src"), {.reduce = a.text("reduce")})};
     }},
    {"scatter_add",
     [](Args& a) -> TensorList {
       return {scatter_add(a.tensor("input"), a.integer("dim"), a.tensor("index"), a.tensor("src"))};
     }},
    {"index_select",
     [](Args& a) -> TensorList { return {index_select(a.tensor("input"), a.integer("dim"), a.tensor("index"))}; }},
    {"index_add",
     [](Args& a) -> TensorList {
       return {index_add(a.tensor("input"), a.integer("dim"), a.tensor("index"), a.tensor("source"),
                         {.alpha = a.scalar("alpha", 1)})};
     }},
    {"index_put",
     [](Args& a) -> TensorList {
       std::vector<Index> indices;
       for (const Tensor& index : a.tensors("indices")) indices.push_back(index.defined() ? Index(index) : Slice{});
       return {index_put(a.tensor("input"), indices, a.tensor_or_scalar("values"), {a.flag("accumulate")})};
     }},
    {"masked_select", [](Args& a) -> TensorList { return {masked_select(a.tensor("input"), a.tensor("mask"))}; }},
    {"nonzero",
     [](Args& a) -> TensorList {
       const Tensor input = a.tensor("input");
       if (!a.flag("as_tuple")) return {nonzero(input)};
       return nonzero(input.dim() == 0 ? input.unsqueeze(0) : input).unbind(1);
     }},
    {"one_hot", [](Args& a) -> TensorList { return {one_hot(a.tensor("input"), {a.integer("num_classes", -1)})}; }},
    {"embedding",
     [](Args& a) -> TensorList {
       accept_sparse(a, "sparse");
       return {embedding(a.tensor("input"), a.tensor("weight"),
                         {.padding_idx = optional_integer(a, "padding_idx"),
                          .max_norm = a.has("max_norm") ? std::optional(a.real("max_norm")) : std::nullopt,
                          .norm_type = a.real("norm_type", 2),
                          .scale_grad_by_freq = a.flag("scale_grad_by_freq")})};
     }},
    {"cumsum", [](Args& a) -> TensorList { return {cumsum(a.tensor("input"), a.integer("dim"), dtype_options(a))}; }},
    {"cumprod", [](Args& a) -> TensorList { return {cumprod(a.tensor("input"), a.integer("dim"), dtype_options(a))}; }},
    {"sort", [](Args& a) { return both(sort(a.tensor("input"), sort_options(a))); }},
    {"argsort", [](Args& a) -> TensorList { return {argsort(a.tensor("input"), sort_options(a))}; }},
    {"topk",
     [](Args& a) {
       return both(topk(a.tensor("input"), a.integer("k"),
                        {a.integer("dim", -1), a.flag("largest", true), a.flag("sorted", true)}));
     }},
};

}  // namespace
}  // namespace reel::parity
