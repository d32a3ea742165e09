// Joining, scattering, products, and the layers that rearrange or sample an image.
#include "parity/parity.h"
#include "reel/ops/alias/alias.h"
#include "reel/ops/embedding/embedding.h"
#include "reel/ops/grid/grid.h"
#include "reel/ops/linear/linear.h"
#include "reel/ops/patches/patches.h"
#include "reel/ops/pool/pool.h"

namespace reel::parity {
namespace {

AddmmOptions scales(Args& a) { return {a.scalar("beta", 1), a.scalar("alpha", 1)}; }
ScatterReduceOptions include_self(Args& a) { return {a.flag("include_self", true)}; }
FoldOptions window(Args& a) {
  return {a.integers("dilation", {1}), a.integers("padding", {0}), a.integers("stride", {1})};
}

TensorList run_tensor_split(Args& a) {
  constexpr const char* name = "indices_or_sections";
  const int64_t dim = a.integer("dim", 0);
  const Tensor input = a.tensor("input");
  if (a.is_list(name)) return tensor_split(input, a.integers(name), dim);
  if (!a.is_tensor(name)) return tensor_split(input, a.integer(name), dim);
  const Tensor given = a.tensor(name);
  if (given.dim() == 0) return tensor_split(input, given.item<int64_t>(), dim);
  return tensor_split(input, Shape(given.to_vector<int64_t>()), dim);
}

TensorList run_tensordot(Args& a) {
  if (!a.is_list("dims")) return {tensordot(a.tensor("a"), a.tensor("b"), a.integer("dims", 2))};
  const Shape dims = a.integers("dims");
  const auto* middle = dims.begin() + dims.size() / 2;
  return {tensordot(a.tensor("a"), a.tensor("b"), Shape(dims.begin(), middle), Shape(middle, dims.end()))};
}

TensorList run_index_fill(Args& a) {
  if (a.is_tensor("value"))
    return {index_fill(a.tensor("input"), a.integer("dim"), a.tensor("index"), a.tensor("value"))};
  return {index_fill(a.tensor("input"), a.integer("dim"), a.tensor("index"), a.scalar("value"))};
}

TensorList run_embedding_bag(Args& a) {
  (void)a.flag("sparse");  // A sparse gradient has the values of the dense one.
  return {embedding_bag(a.tensor("input"), a.tensor("weight"),
                        {a.tensor("offsets"), a.real_if_given("max_norm"), a.real("norm_type", 2),
                         a.flag("scale_grad_by_freq"), a.text("mode", "mean"), a.tensor("per_sample_weights"),
                         a.flag("include_last_offset"), a.integer_if_given("padding_idx")})};
}

const Functions arranging{
    PARITY("column_stack", column_stack(a.tensors("tensors"))),
    PARITY("dstack", dstack(a.tensors("tensors"))),
    PARITY("hstack", hstack(a.tensors("tensors"))),
    PARITY("vstack", vstack(a.tensors("tensors"))),
    PARITY("fliplr", fliplr(x())),
    PARITY("flipud", flipud(x())),
    PARITY("rot90", rot90(x(), {a.integer("k", 1), a.integers("dims", {0, 1})})),
    PARITY("diagonal_scatter", diagonal_scatter(x(), a.tensor("src"),
                                                {a.integer("offset", 0), a.integer("dim1", 0), a.integer("dim2", 1)})),
    PARITY("select_scatter", select_scatter(x(), a.tensor("src"), a.integer("dim"), a.integer("index"))),
    PARITY("slice_scatter", slice_scatter(x(), a.tensor("src"),
                                          {a.integer("dim", 0), a.integer_if_given("start"), a.integer_if_given("end"),
                                           a.integer("step", 1)})),
    {"tensor_split", run_tensor_split},
};

const Functions scattering{
    PARITY("argwhere", argwhere(x())),
    PARITY("bincount", bincount(x(), {a.tensor("weights"), a.integer("minlength", 0)})),
    PARITY("index_copy", index_copy(x(), a.integer("dim"), a.tensor("index"), a.tensor("source"))),
    {"index_fill", run_index_fill},
    PARITY("index_reduce", index_reduce(x(), a.integer("dim"), a.tensor("index"), a.tensor("source"), a.text("reduce"),
                                        include_self(a))),
    PARITY("masked_scatter", masked_scatter(x(), a.tensor("mask"), a.tensor("source"))),
    PARITY("scatter_reduce", scatter_reduce(x(), a.integer("dim"), a.tensor("index"), a.tensor("src"), a.text("reduce"),
                                            include_self(a))),
    PARITY("take_along_dim", take_along_dim(x(), a.tensor("indices"), {a.integer_if_given("dim")})),
};

const Functions products{
    PARITY("addbmm", addbmm(x(), a.tensor("batch1"), a.tensor("batch2"), scales(a))),
    PARITY("addmv", addmv(x(), a.tensor("mat"), a.tensor("vec"), scales(a))),
    PARITY("addr", addr(x(), a.tensor("vec1"), a.tensor("vec2"), scales(a))),
    PARITY("bilinear", bilinear(a.tensor("input1"), a.tensor("input2"), a.tensor("weight"), a.tensor("bias"))),
    PARITY("cross", cross(x(), a.tensor("other"), {a.integer_if_given("dim")})),
    PARITY("inner", inner(x(), a.tensor("other"))),
    PARITY("kron", kron(x(), a.tensor("other"))),
    {"tensordot", run_tensordot},
};

const Functions layers{
    PARITY("affine_grid", affine_grid(a.tensor("theta"), a.integers("size"), {a.flag("align_corners")})),
    PARITY("channel_shuffle", channel_shuffle(x(), a.integer("groups"))),
    {"embedding_bag", run_embedding_bag},
    PARITY("fold", fold(x(), a.integers("output_size"), a.integers("kernel_size"), window(a))),
    PARITY("grid_sample",
           grid_sample(x(), a.tensor("grid"),
                       {a.text("mode", "bilinear"), a.text("padding_mode", "zeros"), a.flag("align_corners")})),
    PARITY("im2col", unfold(x(), a.integers("kernel_size"), window(a))),
    PARITY("lp_pool2d",
           lp_pool2d(x(), a.real("norm_type"), a.integers("kernel_size"), {a.integers("stride"), a.flag("ceil_mode")})),
    PARITY("max_unpool2d", max_unpool2d(x(), a.tensor("indices"), a.integers("kernel_size"),
                                        {a.integers("stride"), a.integers("padding", {0}), a.integers("output_size")})),
    PARITY("pixel_shuffle", pixel_shuffle(x(), a.integer("upscale_factor"))),
    PARITY("pixel_unshuffle", pixel_unshuffle(x(), a.integer("downscale_factor"))),
};

}  // namespace
}  // namespace reel::parity
