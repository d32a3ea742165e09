// Special functions, statistics, distances, scans and ordering.
#include "reel/ops/statistics/statistics.h"

#include "parity/parity.h"
#include "reel/ops/distance/distance.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/scan/scan.h"
#include "reel/ops/sort/sort.h"
#include "reel/ops/special/special.h"

namespace reel::parity {
namespace {

template <class Pair>
TensorList both(const Pair& pair) {
  const auto& [first, second] = pair;
  return {first, second};
}

KeepdimOptions keepdim(Args& a) { return {.keepdim = a.flag("keepdim")}; }
TrapezoidOptions spacing(Args& a) { return {a.tensor("x"), a.real_if_given("dx"), a.integer("dim", -1)}; }

QuantileOptions quantile_options(Args& a) {
  return {a.integer_if_given("dim"), a.flag("keepdim"), a.text("interpolation", "linear")};
}

TensorList run_std_mean(Args& a) {
  const double correction = a.real("correction", a.flag("unbiased", true) ? 1 : 0);
  return both(std_mean(a.tensor("input"), a.integers("dim"), {.correction = correction, .keepdim = a.flag("keepdim")}));
}

TensorList run_unique_consecutive(Args& a) {
  const UniqueResult all = unique_consecutive_all(a.tensor("input"), {a.integer_if_given("dim")});
  TensorList results{all.values};
  if (a.flag("return_inverse")) results.push_back(all.inverse_indices);
  if (a.flag("return_counts")) results.push_back(all.counts);
  return results;
}

const Functions elementwise{
    PARITY("deg2rad", deg2rad(x())),
    PARITY("rad2deg", rad2deg(x())),
    PARITY("isposinf", isposinf(x())),
    PARITY("isneginf", isneginf(x())),
    PARITY("signbit", signbit(x())),
    PARITY("digamma", digamma(x())),
    PARITY("erfc", erfc(x())),
    PARITY("erfinv", erfinv(x())),
    PARITY("i0", i0(x())),
    PARITY("lgamma", lgamma(x())),
    PARITY("sinc", sinc(x())),
    PARITY("special.entr", special::entr(x())),
    PARITY("special.erfcx", special::erfcx(x())),
    PARITY("special.i0e", special::i0e(x())),
    PARITY("special.i1", special::i1(x())),
    PARITY("special.i1e", special::i1e(x())),
    PARITY("special.log_ndtr", special::log_ndtr(x())),
    PARITY("special.ndtr", special::ndtr(x())),
    PARITY("special.ndtri", special::ndtri(x())),
    PARITY("fmax", fmax(x(), a.tensor("other"))),
    PARITY("fmin", fmin(x(), a.tensor("other"))),
    PARITY("gcd", gcd(x(), a.tensor("other"))),
    PARITY("lcm", lcm(x(), a.tensor("other"))),
    PARITY("hypot", hypot(x(), a.tensor("other"))),
    PARITY("igamma", igamma(x(), a.tensor("other"))),
    PARITY("igammac", igammac(x(), a.tensor("other"))),
    PARITY("logaddexp2", logaddexp2(x(), a.tensor("other"))),
    PARITY("bitwise_left_shift", bitwise_left_shift(x(), a.tensor_or_scalar("other"))),
    PARITY("bitwise_right_shift", bitwise_right_shift(x(), a.tensor_or_scalar("other"))),
    PARITY("copysign", copysign(x(), a.tensor_or_scalar("other"))),
    PARITY("special.xlog1py", special::xlog1py(x(), a.tensor_or_scalar("other"))),
    PARITY("heaviside", heaviside(x(), a.tensor("values"))),
    PARITY("logit", logit(x(), {a.real_if_given("eps")})),
};

const Functions statistics{
    PARITY("aminmax", both(aminmax(x(), a.integers("dim"), keepdim(a)))),
    PARITY("corrcoef", corrcoef(x())),
    PARITY("cov", cov(x(), {a.real("correction", 1), a.tensor("fweights"), a.tensor("aweights")})),
    PARITY("histc", histc(x(), {a.integer("bins", 100), a.real("min", 0), a.real("max", 0)})),
    PARITY("nanmean", nanmean(x(), a.integers("dim"), {.keepdim = a.flag("keepdim")})),
    PARITY("nansum", nansum(x(), a.integers("dim"), {.keepdim = a.flag("keepdim")})),
    PARITY("nanquantile", nanquantile(x(), a.tensor_or_scalar("q"), quantile_options(a))),
    PARITY("quantile", quantile(x(), a.tensor_or_scalar("q"), quantile_options(a))),
    {"std_mean", run_std_mean},
};

const Functions distances{
    PARITY("cdist", cdist(a.tensor("x1"), a.tensor("x2"),
                          {a.real("p", 2), a.text("compute_mode", CdistOptions().compute_mode)})),
    PARITY("dist", dist(x(), a.tensor("other"), {a.real("p", 2)})),
    PARITY("pairwise_distance",
           pairwise_distance(a.tensor("x1"), a.tensor("x2"), {a.real("p", 2), a.real("eps", 1e-6), a.flag("keepdim")})),
    PARITY("pdist", pdist(x(), {a.real("p", 2)})),
    PARITY("renorm", renorm(x(), a.real("p"), a.integer("dim"), a.real("maxnorm"))),
};

const Functions scans{
    PARITY("cummax", both(cummax(x(), a.integer("dim")))),
    PARITY("cummin", both(cummin(x(), a.integer("dim")))),
    PARITY("cumulative_trapezoid", cumulative_trapezoid(a.tensor("y"), spacing(a))),
    PARITY("diff", diff(x(), {a.integer("n", 1), a.integer("dim", -1), a.tensor("prepend"), a.tensor("append")})),
    PARITY("logcumsumexp", logcumsumexp(x(), a.integer("dim"))),
    PARITY("trapezoid", trapezoid(a.tensor("y"), spacing(a))),
};

const Functions ordering{
    PARITY("bucketize",
           bucketize(a.tensor_or_scalar("input"), a.tensor("boundaries"), {a.flag("out_int32"), a.flag("right")})),
    PARITY("isin", isin(a.tensor("elements"), a.tensor("test_elements"), {a.flag("assume_unique"), a.flag("invert")})),
    PARITY("kthvalue", both(kthvalue(x(), a.integer("k"), {a.integer("dim", -1), a.flag("keepdim")}))),
    PARITY("median", a.has("dim") ? both(median(x(), a.integer("dim"), keepdim(a))) : TensorList{median(x())}),
    PARITY("mode", mode(x(), a.integer("dim", -1), keepdim(a)).values),
    PARITY("nanmedian", a.has("dim") ? both(nanmedian(x(), a.integer("dim"), keepdim(a))) : TensorList{nanmedian(x())}),
    PARITY("searchsorted",
           searchsorted(a.tensor("sorted_sequence"), a.tensor_or_scalar(a.has("self") ? "self" : "input"),
                        {a.flag("out_int32"), a.flag("right"), a.text("side"), a.tensor("sorter")})),
    {"unique_consecutive", run_unique_consecutive},
};

}  // namespace
}  // namespace reel::parity
