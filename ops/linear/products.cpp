// The products that are made of matmul and elementwise ops.
#include <algorithm>

#include "reel/autograd/apply.h"
#include "reel/ops/composite.h"
#include "reel/ops/linear/linear.h"

namespace reel {
namespace {

using namespace detail;

/// beta * input + alpha * product.
Tensor added(const char* op, const Tensor& input, const Tensor& product, const AddmmOptions& options) {
  static const Formula formula(
      "addmm", [](Value x, Value y, Value beta, Value alpha) { return where(beta == 0, 0, beta * x) + alpha * y; });
  if (!broadcasts_to(input.shape(), product.shape())) {
    fail(op, "input {} does not broadcast to the product's shape {}", input.shape(), product.shape());
  }
  return apply(formula, {input, product, options.beta, options.alpha});
}

/// The dimensions of `x` that are not among `dims`. Their sizes are appended to `shape`.
Dims remaining(const Tensor& x, const Dims& dims, Shape& shape) {
  Dims rest;
  for (int64_t d = 0; d < x.dim(); ++d) {
    if (std::ranges::count(dims, d) > 0) continue;
    rest.push_back(d);
    shape.push_back(x.size(d));
  }
  return rest;
}

/// `x` as a matrix whose rows run through the dimensions `rows`, and likewise its columns.
Tensor as_matrix(const Tensor& x, Dims rows, const Dims& columns) {
  Shape shape{1, 1};
  for (const int64_t d : rows) shape[0] *= x.size(d);
  for (const int64_t d : columns) shape[1] *= x.size(d);
  rows.append(columns.begin(), columns.end());
  return x.permute(rows).reshape(shape);
}

}  // namespace

Tensor addbmm(const Tensor& input, const Tensor& batch1, const Tensor& batch2, const AddmmOptions& options) {
  constexpr const char* op = "addbmm";
  return composite(op, {{"input", input}, {"batch1", batch1}, {"batch2", batch2}}, [&] {
    if (batch1.dim() != 3 || batch2.dim() != 3 || batch1.size(0) != batch2.size(0) ||
        batch1.size(2) != batch2.size(1)) {
      fail(op, "batch1 {} and batch2 {} must be [b, m, k] and [b, k, n]", batch1.shape(), batch2.shape());
    }
    return addmm(input, as_matrix(batch1, {1}, {0, 2}), batch2.flatten(0, 1), options);
  });
}

Tensor addmv(const Tensor& input, const Tensor& mat, const Tensor& vec, const AddmmOptions& options) {
  return composite("addmv", {{"input", input}, {"mat", mat}, {"vec", vec}},
                   [&] { return added("addmv", input, mv(mat, vec), options); });
}

Tensor addr(const Tensor& input, const Tensor& vec1, const Tensor& vec2, const AddmmOptions& options) {
  return composite("addr", {{"input", input}, {"vec1", vec1}, {"vec2", vec2}},
                   [&] { return added("addr", input, outer(vec1, vec2), options); });
}

Tensor tensordot(const Tensor& a, const Tensor& b, const Dims& a_dims, const Dims& b_dims) {
  constexpr const char* op = "tensordot";
  return composite(op, {{"a", a}, {"b", b}}, [&] {
    if (a_dims.size() != b_dims.size()) fail(op, "the lists {} and {} must have one length", a_dims, b_dims);
    const Dims left_dims = wrap_dims(op, a_dims, a.dim());
    const Dims right_dims = wrap_dims(op, b_dims, b.dim());
    Tensor left = a;
    Tensor right = b;
    for (size_t i = 0; i < left_dims.size(); ++i) {
      const int64_t m = a.size(left_dims[i]);
      const int64_t n = b.size(right_dims[i]);
      if (m == n) continue;
      if (m != 1 && n != 1) {
        fail(op, "dimension {} of a {} does not match dimension {} of b {}", a_dims[i], a.shape(), b_dims[i],
             b.shape());
      }
      if (n == 1) left = left.sum(left_dims[i], {.keepdim = true, .dtype = a.dtype()});
      if (m == 1) right = right.sum(right_dims[i], {.keepdim = true, .dtype = b.dtype()});
    }
    Shape shape;
    const Dims rows = remaining(left, left_dims, shape);
    const Dims columns = remaining(right, right_dims, shape);
    return mm(as_matrix(left, rows, left_dims), as_matrix(right, right_dims, columns)).view(shape);
  });
}

Tensor tensordot(const Tensor& a, const Tensor& b, int64_t dims) {
  check_defined("tensordot", "a", a);
  check_defined("tensordot", "b", b);
  if (dims < 0 || dims > std::min(a.dim(), b.dim())) {
    fail("tensordot", "dims is {}, but must be from 0 to the ranks of a {} and b {}", dims, a.shape(), b.shape());
  }
  Dims a_dims;
  Dims b_dims;
  for (int64_t d = 0; d < dims; ++d) {
    a_dims.push_back(d - dims);
    b_dims.push_back(d);
  }
  return tensordot(a, b, a_dims, b_dims);
}

Tensor inner(const Tensor& input, const Tensor& other) {
  return composite("inner", {{"input", input}, {"other", other}}, [&] {
    if (input.dim() == 0 || other.dim() == 0) return input.mul(other);
    if (input.size(-1) != other.size(-1)) {
      fail("inner", "input {} and other {} must agree in the last dimension", input.shape(), other.shape());
    }
    return tensordot(input, other, -1, -1);
  });
}

Tensor kron(const Tensor& input, const Tensor& other) {
  return composite("kron", {{"input", input}, {"other", other}}, [&] {
    Shape left;
    Shape right;
    Shape shape;
    for (int64_t d = -std::max(input.dim(), other.dim()); d < 0; ++d) {
      const int64_t m = d >= -input.dim() ? input.size(d) : 1;
      const int64_t n = d >= -other.dim() ? other.size(d) : 1;
      for (const int64_t size : {m, int64_t{1}}) left.push_back(size);
      for (const int64_t size : {int64_t{1}, n}) right.push_back(size);
      shape.push_back(m * n);
    }
    return input.reshape(left).mul(other.reshape(right)).reshape(shape);
  });
}

Tensor cross(const Tensor& input, const Tensor& other, const CrossOptions& options) {
  constexpr const char* op = "cross";
  // Each output is one component, picked by its position along `dim`.
  static const Formula formula(op, [](Value a0, Value a1, Value a2, Value b0, Value b1, Value b2, Value k) {
    return where(k == 0, a1 * b2 - a2 * b1, where(k == 1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0));
  });
  return composite(op, {{"input", input}, {"other", other}}, [&] {
    const int64_t first = std::ranges::find(input.shape(), 3) - input.shape().begin();
    const int64_t dim = options.dim ? wrap_dim(op, *options.dim, input.dim()) : first;
    if (input.dim() != other.dim() || dim >= input.dim() || input.size(dim) != 3 || other.size(dim) != 3) {
      fail(op, "input {} and other {} must have one rank, and size 3 along dim", input.shape(), other.shape());
    }
    const std::vector<Tensor> a = input.split(1, dim);
    const std::vector<Tensor> b = other.split(1, dim);
    return apply(formula, {a[0], a[1], a[2], b[0], b[1], b[2], Input::coordinate(dim)},
                 {.shape = broadcast_shapes(op, input.shape(), other.shape())});
  });
}

Tensor bilinear(const Tensor& input1, const Tensor& input2, const Tensor& weight, const Tensor& bias) {
  constexpr const char* op = "bilinear";
  return composite(op, {{"input1", input1}, {"input2", input2}, {"weight", weight}}, [&] {
    check_rank(op, "weight", weight, 3);
    if (input1.dim() == 0 || input1.dim() != input2.dim() || input1.size(-1) != weight.size(1) ||
        input2.size(-1) != weight.size(2) ||
        !std::equal(input1.shape().begin(), input1.shape().end() - 1, input2.shape().begin())) {
      fail(op, "input1 {}, input2 {} and weight {} must be [..., i], [..., j] and [out, i, j]", input1.shape(),
           input2.shape(), weight.shape());
    }
    if (bias.defined()) check_shape_is(op, "bias", bias, {weight.size(0)});
    const Tensor rows = linear(input2, weight.flatten(0, 1)).unflatten(-1, {weight.size(0), weight.size(1)});
    const Tensor products = matmul(rows, input1.unsqueeze(-1)).squeeze(-1);
    return bias.defined() ? products.add(bias.to(products.dtype())) : products;
  });
}

}  // namespace reel
