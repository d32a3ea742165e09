#include "reel/ops/linalg/linalg.h"

#include "parity/parity.h"

// A factor's vectors have no fixed sign, so the cases compare their absolute values.
namespace reel::parity {
namespace {

using namespace linalg;

Tensor matrix(Args& a) { return a.tensor(a.has("A") ? "A" : "input"); }

RankOptions rank_options(Args& a) {
  const auto tolerance = [&](const char* name) -> Tolerance {
    if (a.is_tensor(name)) return a.tensor(name);
    return a.has(name) ? a.real(name) : Tolerance();
  };
  return {tolerance("atol"), tolerance(a.has("rcond") ? "rcond" : "rtol"), a.flag("hermitian")};
}

NormOptions norm_options(Args& a) {
  const Order order = a.is_text("ord") ? Order(a.text("ord")) : a.has("ord") ? Order(a.real("ord")) : Order();
  return {.ord = order, .dim = a.integers("dim"), .keepdim = a.flag("keepdim")};
}

TensorList run_eigh(Args& a) {
  const auto [values, vectors] = eigh(matrix(a), {a.text("UPLO", "L")});
  return {values, vectors.abs()};
}

TensorList run_qr(Args& a) {
  const auto [q, r] = qr(matrix(a), {a.text("mode", "reduced")});
  return {q.abs(), r.abs()};
}

TensorList run_slogdet(Args& a) {
  const auto [sign, logarithm] = slogdet(matrix(a));
  return {sign, logarithm};
}

TensorList run_svd(Args& a) {
  const auto [u, s, vh] = svd(matrix(a), {a.flag("full_matrices", true)});
  return {u.abs(), s, vh.abs()};
}

const Functions linear_algebra{
    PARITY("cholesky_solve", cholesky_solve(x(), a.tensor("input2"), {a.flag("upper")})),
    PARITY("logdet", logdet(x())),
    PARITY("linalg.cholesky", cholesky(matrix(a), {a.flag("upper")})),
    PARITY("linalg.cross", linalg::cross(x(), a.tensor("other"), {a.integer("dim", -1)})),
    PARITY("linalg.det", det(matrix(a))),
    {"linalg.eigh", run_eigh},
    PARITY("linalg.eigvalsh", eigvalsh(matrix(a), {a.text("UPLO", "L")})),
    PARITY("linalg.inv", inv(matrix(a))),
    PARITY("linalg.lstsq", lstsq(matrix(a), a.tensor("B"), {a.real_if_given("rcond")}).solution),
    PARITY("linalg.matrix_exp", matrix_exp(matrix(a))),
    PARITY("linalg.matrix_norm", matrix_norm(matrix(a), norm_options(a))),
    PARITY("linalg.matrix_power", matrix_power(matrix(a), a.integer("n"))),
    PARITY("linalg.matrix_rank", matrix_rank(matrix(a), rank_options(a))),
    PARITY("linalg.multi_dot", multi_dot(a.tensors("tensors"))),
    PARITY("linalg.norm", norm(matrix(a), norm_options(a))),
    PARITY("linalg.pinv", pinv(matrix(a), rank_options(a))),
    {"linalg.qr", run_qr},
    {"linalg.slogdet", run_slogdet},
    PARITY("linalg.solve", solve(matrix(a), a.tensor("B"), {a.flag("left", true)})),
    PARITY(
        "linalg.solve_triangular",
        solve_triangular(matrix(a), a.tensor("B"), {a.flag("upper"), a.flag("left", true), a.flag("unitriangular")})),
    {"linalg.svd", run_svd},
    PARITY("linalg.svdvals", svdvals(matrix(a))),
    PARITY("linalg.vecdot", vecdot(a.tensor("x"), a.tensor("y"), {a.integer("dim", -1)})),
};

}  // namespace
}  // namespace reel::parity
