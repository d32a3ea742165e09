#pragma once

#include <optional>
#include <string>
#include <tuple>
#include <type_traits>

#include "reel/ops/linear/linear.h"
#include "reel/ops/reduce/reduce.h"
#include "reel/tensor/tensor.h"

// Linear algebra on real matrices [..., m, n]. Leading dimensions are a batch, and broadcast. Half types are computed
// in float32. A matrix that an op cannot take, such as a singular one, throws: on a GPU, at the next synchronization.
namespace reel {

struct UpperOptions {
  bool upper = false;  ///< the factor is U of A = Uᵀ U, not L of A = L Lᵀ
};

/// The solution of A X = input, and the inverse of A, given A's Cholesky factor.
[[nodiscard]] Tensor cholesky_solve(const Tensor& input, const Tensor& factor, const UpperOptions& options = {});
[[nodiscard]] Tensor cholesky_inverse(const Tensor& factor, const UpperOptions& options = {});
/// The logarithm of the determinant, which is NaN if that is negative.
[[nodiscard]] Tensor logdet(const Tensor& input);

namespace linalg {

using reel::matmul;
using reel::vector_norm;

struct SolveOptions {
  bool left = true;  ///< solves A X = B, and not X A = B
};

/// `b` is a batch of vectors if it has one dimension, or the shape of `a` without its last.
[[nodiscard]] Tensor solve(const Tensor& a, const Tensor& b, const SolveOptions& options = {});
[[nodiscard]] Tensor inv(const Tensor& a);

struct SolveTriangularOptions {
  std::optional<bool> upper{};  ///< which triangle of `a` is read; it must be given
  bool left = true;
  bool unitriangular = false;  ///< takes the diagonal to be ones
};

/// As in PyTorch, a zero on the diagonal gives infinities, and no error.
[[nodiscard]] Tensor solve_triangular(const Tensor& a, const Tensor& b, const SolveTriangularOptions& options);

[[nodiscard]] Tensor det(const Tensor& a);

struct SlogdetResult {
  Tensor sign;
  Tensor logabsdet;

  operator std::tuple<Tensor&, Tensor&>() { return {sign, logabsdet}; }
};

[[nodiscard]] SlogdetResult slogdet(const Tensor& a);

struct LuFactorResult {
  Tensor LU;      ///< L below the diagonal, and U on and above it
  Tensor pivots;  ///< int32: row i was swapped with row pivots[i] − 1

  operator std::tuple<Tensor&, Tensor&>() { return {LU, pivots}; }
};

struct LuResult {
  Tensor P;
  Tensor L;
  Tensor U;

  operator std::tuple<Tensor&, Tensor&, Tensor&>() { return {P, L, U}; }
};

struct LuSolveOptions {
  bool left = true;
  bool adjoint = false;  ///< solves with the transpose of A
};

/// A = P L U with partial pivoting. lu_factor refuses a singular matrix; lu does not.
[[nodiscard]] LuFactorResult lu_factor(const Tensor& a);
[[nodiscard]] LuResult lu(const Tensor& a);
[[nodiscard]] Tensor lu_solve(const Tensor& factors, const Tensor& pivots, const Tensor& b,
                              const LuSolveOptions& options = {});

/// The factor of a symmetric, positive definite matrix. Only that triangle of `a` is read.
[[nodiscard]] Tensor cholesky(const Tensor& a, const UpperOptions& options = {});

struct QrOptions {
  std::string mode = "reduced";  ///< "complete" makes Q square; "r" leaves it empty
};

struct QrResult {
  Tensor Q;
  Tensor R;

  operator std::tuple<Tensor&, Tensor&>() { return {Q, R}; }
};

/// Its derivative needs full rank, and for a tall matrix a mode other than "complete".
[[nodiscard]] QrResult qr(const Tensor& a, const QrOptions& options = {});

struct EighOptions {
  std::string UPLO = "L";  ///< the triangle that is read: "L" or "U"
};

struct EighResult {
  Tensor eigenvalues;   ///< ascending
  Tensor eigenvectors;  ///< in columns; their derivative needs distinct eigenvalues

  operator std::tuple<Tensor&, Tensor&>() { return {eigenvalues, eigenvectors}; }
};

/// For a symmetric matrix.
[[nodiscard]] EighResult eigh(const Tensor& a, const EighOptions& options = {});
[[nodiscard]] Tensor eigvalsh(const Tensor& a, const EighOptions& options = {});

struct SvdOptions {
  bool full_matrices = true;  ///< completes U and Vh to squares; the added vectors have no derivative
};

struct SvdResult {
  Tensor U;
  Tensor S;  ///< descending
  Tensor Vh;

  operator std::tuple<Tensor&, Tensor&, Tensor&>() { return {U, S, Vh}; }
};

/// A = U diag(S) Vh. The derivative of the vectors needs distinct singular values.
[[nodiscard]] SvdResult svd(const Tensor& a, const SvdOptions& options = {});
[[nodiscard]] Tensor svdvals(const Tensor& a);

/// A number, or a tensor with one for each matrix.
class Tolerance {
 public:
  Tolerance() = default;
  Tolerance(double number) : number_(number) {}
  Tolerance(Tensor each) : each_(std::move(each)) {}

  [[nodiscard]] const std::optional<double>& number() const { return number_; }
  [[nodiscard]] const Tensor& each() const { return each_; }

 private:
  std::optional<double> number_;
  Tensor each_;
};

/// Singular values up to max(atol, rtol · the largest) count as 0.
struct RankOptions {
  Tolerance atol{};        ///< 0 by default
  Tolerance rtol{};        ///< by default 0 if atol is positive, else max(m, n) times the dtype's epsilon
  bool hermitian = false;  ///< reads only the lower triangle
};

[[nodiscard]] Tensor matrix_rank(const Tensor& a, const RankOptions& options = {});
/// The Moore-Penrose inverse.
[[nodiscard]] Tensor pinv(const Tensor& a, const RankOptions& options = {});

struct LstsqOptions {
  std::optional<double> rcond{};  ///< as RankOptions::rtol
};

struct LstsqResult {
  Tensor solution;
  Tensor residuals;  ///< each column's squared error if m > n, else empty
  Tensor rank;
  Tensor singular_values;
};

/// The X of least norm among those that minimise ‖A X − B‖, by the SVD. `b` may hold vectors, as for solve.
[[nodiscard]] LstsqResult lstsq(const Tensor& a, const Tensor& b, const LstsqOptions& options = {});

/// The order of a norm: a number, "fro" or "nuc".
class Order {
 public:
  Order() = default;
  template <class T>
    requires std::is_arithmetic_v<T>
  Order(T number) : number_(static_cast<double>(number)) {}
  Order(const char* name) : name_(name) {}
  Order(std::string name) : name_(std::move(name)) {}

  [[nodiscard]] const std::optional<double>& number() const { return number_; }
  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  std::optional<double> number_;
  std::string name_;
};

struct NormOptions {
  detail::NamedFieldsOnly named{};
  Order ord{};  ///< "fro" for matrices and 2 for vectors by default
  Dims dim{};
  bool keepdim = false;
  std::optional<DType> dtype{};
};

/// Over two dimensions, the last by default. A number for `ord` is ±1, ±2 or ±infinity.
[[nodiscard]] Tensor matrix_norm(const Tensor& a, const NormOptions& options = {});
/// vector_norm or matrix_norm, by the number of dimensions. Without `ord` and `dim` it flattens the input.
[[nodiscard]] Tensor norm(const Tensor& a, const NormOptions& options = {});

/// A negative `n` inverts the matrix first.
[[nodiscard]] Tensor matrix_power(const Tensor& a, int64_t n);
/// It synchronizes, to find how often it must square.
[[nodiscard]] Tensor matrix_exp(const Tensor& a);
/// The product of matrices, in the cheapest order. The first and the last may be vectors.
[[nodiscard]] Tensor multi_dot(const TensorList& tensors);

struct VectorDimOptions {
  int64_t dim = -1;
};

/// The dot and cross products of the vectors along a dimension.
[[nodiscard]] Tensor vecdot(const Tensor& x, const Tensor& y, const VectorDimOptions& options = {});
[[nodiscard]] Tensor cross(const Tensor& input, const Tensor& other, const VectorDimOptions& options = {});

}  // namespace linalg
}  // namespace reel
