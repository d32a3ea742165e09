// Batches of tiny matrices, which run with one in each lane, against the same matrices on their own.
#include "reel/ops/arrange/arrange.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/linalg/linalg.h"
#include "reel/ops/linear/linear.h"
#include "reel/ops/random/random.h"
#include "support/testing.h"

using namespace reel;
using In = const TensorList&;

namespace {

void check_items(const TensorList& batches, const std::function<Tensor(In)>& call) {
  std::vector<Tensor> alone;
  for (int64_t i = 0; i < batches[0].size(0); ++i) {
    TensorList items;
    for (const Tensor& batch : batches) items.push_back(batch[i]);
    alone.push_back(call(items));
  }
  CHECK_CLOSE(call(batches), stack(alone), batches[0].dtype() == float32 ? 1e-5 : 1e-13);
}

}  // namespace

TEST_CASE("batches of tiny matrices are factored as single ones are") {
  for (const DType dtype : {float32, float64}) {
    for (const auto& [count, n] : {std::pair<int64_t, int64_t>{8, 1}, {37, 3}, {19, 8}}) {
      INFO(fmt::format("{} of {} rows in {}", count, n, dtype));
      const Tensor a = randn({count, n, n}, {.dtype = dtype});
      const Tensor positive = a.matmul(a.mT()) + eye(n, a.options());
      const Tensor b = randn({count, n, 11}, {.dtype = dtype});
      check_items({a}, [](In t) { return linalg::lu_factor(t[0]).pivots; });
      check_items({a, b}, [](In t) { return linalg::solve(t[0], t[1]); });
      check_items({a, b.mT()}, [](In t) { return linalg::solve(t[0], t[1], {.left = false}); });
      check_items({positive}, [](In t) { return linalg::cholesky(t[0]); });
      for (const Tensor& oblong : {b.slice(2, 0, 5), b.slice(2, 0, 2).mT()})
        check_items({oblong}, [](In t) { return linalg::lu_factor(t[0]).LU; });
    }
  }
}

TEST_CASE("a faulty matrix in a batch of tiny ones is found, and harms no other") {
  const Tensor a = eye(2).repeat({21, 1, 1});
  a[18].copy_(tensor({{3.0, 6.0}, {1.0, 2.0}}));
  CHECK_REFUSES(linalg::inv(a), "singular", "18");
  CHECK_REFUSES(linalg::cholesky(a.mT()), "not positive definite", "18");
  a[3].zero_();
  a[5].fill_(NAN);
  check_items({a}, [](In t) { return linalg::det(t[0]); });
}

TEST_CASE("batches of tiny products agree with single ones, in any layout") {
  for (const DType dtype : {float32, float64}) {
    for (const Shape& size : {Shape{3, 3, 3}, {1, 4, 7}, {6, 6, 6}, {5, 2, 1}, {1, 64, 1}}) {
      INFO(fmt::format("{} in {}", size, dtype));
      const auto layouts = [&](int64_t rows, int64_t columns) {
        return std::vector{randn({37, rows, columns}, {.dtype = dtype}),
                           randn({37, columns, rows}, {.dtype = dtype}).mT(),
                           randn({37, rows, columns + 1}, {.dtype = dtype}).slice(2, 1),
                           randn({rows, columns}, {.dtype = dtype}).expand({37, rows, columns})};
      };
      for (const Tensor& a : layouts(size[0], size[1])) {
        for (const Tensor& b : layouts(size[1], size[2])) check_items({a, b}, [](In t) { return t[0].matmul(t[1]); });
      }
    }
  }
}

TEST_CASE("elementwise work on a batch of tiny matrices agrees with that on single ones") {
  for (const Shape& shape : {Shape{300, 3, 3}, {17, 2, 4, 4}, {520, 2, 2}}) {
    INFO(shape);
    const Tensor a = randn(shape);
    check_items({a}, [](In t) { return t[0].mT().contiguous(); });
    check_items({a}, [](In t) { return (t[0].mT() * t[0].slice(-2, 0, 1) + 1).tril(); });
    check_items({a}, [](In t) { return t[0].clone().add_(t[0].mT().to(bfloat16)).triu_(); });
  }
}
