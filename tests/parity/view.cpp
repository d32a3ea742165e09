// Views, and the ops that copy elements to new places.
#include "reel/ops/view/view.h"

#include "parity/parity.h"
#include "reel/ops/arrange/arrange.h"
#include "reel/ops/creation/creation.h"

namespace reel::parity {
namespace {

/// For an op whose first parameter is `input`, and which returns a tensor or a list of them.
template <class Op>
Function of_input(Op op) {
  return [op](Args& a) { return TensorList{op(a.tensor("input"), a)}; };
}
using In = const Tensor&;

std::optional<int64_t> integer_if_given(Args& a, const char* name) {
  return a.has(name) ? std::optional(a.integer(name)) : std::nullopt;
}

/// PyTorch calls this parameter `size` in some signatures and `shape` in others.
Shape shape_argument(Args& a) { return a.integers(a.has("size") ? "size" : "shape"); }

TriangleOptions triangle(Args& a) { return {.diagonal = a.integer("diagonal", 0)}; }

Tensor run_slice(In x, Args& a) {
  return slice(x, a.integer("dim", 0), integer_if_given(a, "start"), integer_if_given(a, "end"),
               {.step = a.integer("step", 1)});
}

std::vector<Tensor> run_split(In x, Args& a) {
  const char* sizes = "split_size_or_sections";
  const int64_t dim = a.integer("dim", 0);
  return a.is_list(sizes) ? split(x, a.integers(sizes), dim) : split(x, a.integer(sizes), dim);
}

Tensor run_narrow(In x, Args& a) {
  if (a.is_tensor("start")) return narrow(x, a.integer("dim"), a.tensor("start"), a.integer("length"));
  return narrow(x, a.integer("dim"), a.integer("start"), a.integer("length"));
}

Tensor run_diagonal(In x, Args& a) {
  return diagonal(x, {a.integer("offset", 0), a.integer("dim1", 0), a.integer("dim2", 1)});
}

Tensor run_diag_embed(In x, Args& a) {
  return diag_embed(x, {a.integer("offset", 0), a.integer("dim1", -2), a.integer("dim2", -1)});
}

Tensor run_repeat_interleave(In x, Args& a) {
  return repeat_interleave(x, a.tensor_or_scalar("repeats"),
                           {integer_if_given(a, "dim"), integer_if_given(a, "output_size")});
}

Tensor run_unfold(In x, Args& a) { return x.unfold(a.integer("dimension"), a.integer("size"), a.integer("step")); }

const Functions views{
    {"broadcast_to", of_input([](In x, Args& a) { return broadcast_to(x, shape_argument(a)); })},
    {"cat", [](Args& a) -> TensorList { return {cat(a.tensors("tensors"), a.integer("dim", 0))}; }},
    {"chunk", of_input([](In x, Args& a) { return chunk(x, a.integer("chunks"), a.integer("dim", 0)); })},
    {"clone", of_input([](In x, Args&) { return clone(x); })},
    {"diag", of_input([](In x, Args& a) { return diag(x, triangle(a)); })},
    {"diag_embed", of_input(run_diag_embed)},
    {"diagonal", of_input(run_diagonal)},
    {"expand", of_input([](In x, Args& a) { return x.expand(shape_argument(a)); })},
    {"flatten",
     of_input([](In x, Args& a) { return flatten(x, a.integer("start_dim", 0), a.integer("end_dim", -1)); })},
    {"flip", of_input([](In x, Args& a) { return flip(x, a.integers("dims")); })},
    {"movedim", of_input([](In x, Args& a) { return movedim(x, a.integers("source"), a.integers("destination")); })},
    {"narrow", of_input(run_narrow)},
    {"permute", of_input([](In x, Args& a) { return permute(x, a.integers("dims")); })},
    {"repeat", of_input([](In x, Args& a) { return x.repeat(a.integers("repeats")); })},
    {"repeat_interleave", of_input(run_repeat_interleave)},
    {"reshape", of_input([](In x, Args& a) { return reshape(x, shape_argument(a)); })},
    {"roll", of_input([](In x, Args& a) { return roll(x, a.integers("shifts"), {.dims = a.integers("dims")}); })},
    {"select", of_input([](In x, Args& a) { return select(x, a.integer("dim"), a.integer("index")); })},
    {"slice", of_input(run_slice)},
    {"split", of_input(run_split)},
    {"squeeze", of_input([](In x, Args& a) { return a.has("dim") ? squeeze(x, a.integers("dim")) : squeeze(x); })},
    {"stack", [](Args& a) -> TensorList { return {stack(a.tensors("tensors"), a.integer("dim", 0))}; }},
    {"t", of_input([](In x, Args&) { return t(x); })},
    {"tile", of_input([](In x, Args& a) { return tile(x, a.integers("dims")); })},
    {"trace", of_input([](In x, Args&) { return trace(x); })},
    {"transpose", of_input([](In x, Args& a) { return transpose(x, a.integer("dim0"), a.integer("dim1")); })},
    {"tril", of_input([](In x, Args& a) { return tril(x, triangle(a)); })},
    {"triu", of_input([](In x, Args& a) { return triu(x, triangle(a)); })},
    {"unbind", of_input([](In x, Args& a) { return unbind(x, a.integer("dim", 0)); })},
    {"unflatten", of_input([](In x, Args& a) { return unflatten(x, a.integer("dim"), a.integers("sizes")); })},
    {"unfold", of_input(run_unfold)},
    {"unsqueeze", of_input([](In x, Args& a) { return unsqueeze(x, a.integer("dim")); })},
    {"view", of_input([](In x, Args& a) { return x.view(shape_argument(a)); })},
};

}  // namespace
}  // namespace reel::parity
