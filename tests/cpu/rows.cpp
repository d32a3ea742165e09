// The kernels that work a row at a time, against the GPU's kernels as the CPU runs them.
#include "reel/ops/order/rows.h"

#include "reel/ops/arrange/arrange.h"
#include "reel/ops/complex/complex.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/ctc/ctc.h"
#include "reel/ops/elementwise/elementwise.h"
#include "reel/ops/embedding/embedding.h"
#include "reel/ops/fft/fft.h"
#include "reel/ops/grid/grid.h"
#include "reel/ops/index/index.h"
#include "reel/ops/interpolate/interpolate.h"
#include "reel/ops/lrn/lrn.h"
#include "reel/ops/norm/norm.h"
#include "reel/ops/pad/pad.h"
#include "reel/ops/pool/pool.h"
#include "wide.h"

using namespace reel;
using testing::check_against_float64;
using In = const TensorList&;

TEST_CASE("counting, radix sort and selection agree with the merge sort") {
  for (const DType dtype : {float32, float64, bfloat16, int8, int64, bool_}) {
    for (const int64_t length : {1, 64, 65, 9000}) {
      Tensor x = (randn({2, length}) * 40).round() * (rand({2, length}) - 0.5).sign();  // with ties, and both zeros
      if (is_floating_point(dtype)) x = where(x == 7, NAN, where(x == 8, -INFINITY, x / 3));
      x = x.to(dtype);
      for (const int64_t count : {int64_t{1}, length / 100, length / 16 + 1, length / 17, length}) {
        for (const bool descending : {false, true}) {
          INFO(fmt::format("{} of {} {}", count, length, dtype));
          const ValuesAndIndices got = detail::sort_rows("sort", x, count, descending);
          const ValuesAndIndices want = detail::sort_rows("sort", x, count, descending, /*as_on_gpu=*/true);
          CHECK(equal(got.indices, want.indices));
          CHECK_CLOSE(got.values, want.values, 0);
        }
      }
    }
  }
}

TEST_CASE("a shortlist ranks NaN after infinity") {
  Tensor x = full({9000}, NAN);
  x[{Slice{5000, 5002}}].fill_(INFINITY);
  x[8000].fill_(1);
  CHECK_VALUES(detail::sort_rows("topk", x, 4, false, /*as_on_gpu=*/true).indices, {8000, 5000, 5001, 0});
}

TEST_CASE("padding, resizing, flipping and local response norm agree with float64") {
  const std::function<Tensor(In)> calls[] = {
      [](In t) { return pad(t[0], {2, 3, 1, 0}, {.mode = "reflect"}); },
      [](In t) { return pad(t[0], {4, -2, 1, 2}, {.mode = "replicate"}); },
      [](In t) { return pad(t[0].unsqueeze(1), {19, 3, 0, 5, 1, 1}, {.mode = "circular"}); },
      [](In t) { return interpolate(t[0], {.scale_factor = 2.5}); },
      [](In t) { return interpolate(t[0], {.scale_factor = 1.5, .mode = "bilinear"}); },
      [](In t) { return interpolate(t[0], {.scale_factor = 0.6, .mode = "bicubic", .antialias = true}); },
      [](In t) { return flip(t[0], {1, 3}); },
      [](In t) { return flip(t[0], {2}); },
      [](In t) { return local_response_norm(t[0], 5, {.alpha = 0.5}); },
      [](In t) { return local_response_norm(t[0], 2, {.alpha = 2, .beta = 1.5}); }};
  for (size_t i = 0; i < std::size(calls); ++i) {
    INFO("call " << i);
    for (const MemoryFormat format : {contiguous_format, channels_last})
      check_against_float64({randn({2, 19, 5, 21}).contiguous(format)}, calls[i]);
  }
}

TEST_CASE("pools in slabs agree with float64") {
  const std::pair<Shape, std::function<Tensor(In)>> cases[] = {
      {{1, 19, 70, 61}, [](In t) { return max_pool2d(t[0], 3, {.stride = 2, .padding = 1, .ceil_mode = true}); }},
      {{2, 3, 90, 50}, [](In t) { return max_pool2d(t[0], {4, 2}, {.stride = {9, 1}, .dilation = {7, 2}}); }},
      {{1, 17, 9, 2100}, [](In t) { return avg_pool2d(t[0], 2, {.stride = 5}); }},
      {{1, 17, 71, 60},
       [](In t) { return avg_pool2d(t[0], 5, {.stride = 3, .padding = 2, .count_include_pad = false}); }},
      {{1, 2, 9000}, [](In t) { return max_pool1d(t[0], 7, {.stride = 3, .padding = 3}); }},
      {{1, 5, 21, 15, 16}, [](In t) { return max_pool3d(t[0], 3, {.stride = 2, .padding = 1}); }}};
  for (const auto& [shape, call] : cases) {
    INFO(fmt::format("{}", shape));
    const Tensor x = randn(shape).round();  // with ties
    check_against_float64({x}, call);
    if (x.dim() == 4) check_against_float64({x.contiguous(channels_last)}, call);
  }
}

TEST_CASE("the group norm of large planes has the gradients of its definition") {
  const Tensor grad = randn({2, 6, 33, 32});
  const std::vector<Tensor> leaves{(randn_like(grad) + 5).requires_grad_(), randn({6}).requires_grad_(),
                                   randn({6}).requires_grad_()};
  const Tensor got = group_norm(leaves[0], 2, leaves[1], leaves[2]);
  const Tensor normalized = layer_norm(leaves[0].view({2, 2, -1}), {3168}, {}, {}).view(grad.shape());
  const Tensor want = normalized * leaves[1].view({6, 1, 1}) + leaves[2].view({6, 1, 1});
  CHECK_CLOSE(got, want);
  const auto gradients = [&](const Tensor& y) { return autograd::grad({y}, leaves, {.grad_outputs = {grad}}); };
  const std::vector<Tensor> got_grads = gradients(got);
  const std::vector<Tensor> want_grads = gradients(want);
  for (size_t i = 0; i < leaves.size(); ++i) CHECK_CLOSE(got_grads[i], want_grads[i]);
}

TEST_CASE("CTC with states across the lanes agrees with float64") {
  const Tensor targets = randint(1, 4, {4, 20});  // with many repeats, which no path may skip between
  const auto losses = [&](In t) {
    return ctc_loss(t[0].log_softmax(2), targets, tensor({45, 30, 0, 9}), tensor({20, 7, 0, 0}), {.reduction = "none"});
  };
  const Tensor scores = randn({45, 4, 4});
  check_against_float64({scores}, losses, 1e-4);
  CHECK_CLOSE(losses({scores}), losses({scores.to(float64)}));
}

TEST_CASE("indexing by rows agrees with float64, and checks each position") {
  const Tensor ids = randint(9, {4, 10});
  for (const int64_t width : {1, 7, 200}) {
    const Tensor table = randn({9, width});
    const Tensor places = randint(width, {9, 30});
    check_against_float64({table}, [&](In t) { return embedding(ids, t[0], {.padding_idx = 2}); });
    check_against_float64({table}, [&](In t) { return t[0][ids - 9]; });
    check_against_float64({table}, [&](In t) { return t[0].gather(1, places); });
    CHECK_REFUSES(embedding(ids + 9, table), "out of range");
    CHECK_REFUSES(table.gather(1, places - width), "out of range");
  }
}

TEST_CASE("bags of rows agree with float64, and check each id") {
  const Tensor ids = randint(9, {40});
  const Tensor offsets = tensor({0, 1, 1, 18, 40}, {.dtype = int64});
  for (const int64_t width : {1, 7, 200}) {
    const Tensor table = randn({9, width + 2});
    const auto rows = [](In t) { return t[0].slice(1, 2); };
    check_against_float64({table}, [&](In t) { return embedding_bag(ids, rows(t), {.offsets = offsets}); });
    check_against_float64({table}, [&](In t) { return embedding_bag(ids.view({4, 10}), t[0], {.padding_idx = 2}); });
    check_against_float64({table, randn({40})}, [&](In t) {
      return embedding_bag(ids, rows(t), {.offsets = offsets, .mode = "sum", .per_sample_weights = t[1]});
    });
    const Tensor ties = where(table > 2, NAN, table.round());
    check_against_float64({ties},
                          [&](In t) { return embedding_bag(ids, rows(t), {.offsets = offsets, .mode = "max"}); });
    for (const int64_t shift : {int64_t{-9}, int64_t{9}, INT64_MAX - 9})
      CHECK_REFUSES(embedding_bag(ids + shift, table, {.offsets = offsets}), "out of range");
  }
}

TEST_CASE("extremes of rows agree with float64, and NaN wins") {
  for (const int64_t width : {7, 200}) {
    const Tensor index = randint(9, {30, 1}).expand({30, width});
    const auto with_nan = [](const Tensor& x) { return where(x > 2, NAN, x); };
    for (const char* reduce : {"amax", "amin"}) {
      check_against_float64({with_nan(randn({9, width})), with_nan(randn({30, width}))},
                            [&](In t) { return scatter_reduce(t[0], 0, index, t[1], reduce); });
      CHECK_REFUSES(scatter_reduce(randn({9, width}), 0, index + 9, randn({30, width}), reduce), "out of range");
    }
  }
}

TEST_CASE("bilinear sampling of a vector of points agrees with float64, however far away they are") {
  const Tensor far = tensor({-1.0, 1.0, 0.0, -0x1p40, 0x1p40, double{INFINITY}, -double{INFINITY}, double{NAN}});
  for (const Shape& points : {Shape{1, 1}, {3, 7}, {19, 15}}) {
    const Tensor grid = randn({2, points[0], points[1], 2});
    const Tensor outliers = far.to(float32)[randint(far.numel(), grid.shape())];
    for (const Tensor& image : {randn({2, 3, 5, 6}), randn({2, 5, 1, 4}).contiguous(channels_last)}) {
      for (const std::string padding : {"zeros", "border", "reflection"}) {
        for (const bool align_corners : {false, true}) {
          INFO(fmt::format("{} at {}, {} {}", image.shape(), points, padding, align_corners));
          const GridSampleOptions options{.padding_mode = padding, .align_corners = align_corners};
          // Rounding decides where so distant a point is reflected to.
          for (const Tensor& places :
               {grid, padding == "reflection" ? where(isfinite(outliers), grid, outliers) : outliers}) {
            check_against_float64({image, places}, [&](In t) { return grid_sample(t[0], t[1], options); });
            check_against_float64({places}, [&](In t) { return grid_sample(image.to(t[0].dtype()), t[0], options); });
          }
        }
      }
    }
  }
}

TEST_CASE("transforms of many rows at once agree with those of one row") {
  const auto reals_of = [](const Tensor& x) { return x.is_complex() ? view_as_real(x) : x; };
  for (const DType dtype : {float32, float64}) {
    for (const int64_t length : {18, 32, 45, 64, 122, 400, 2048}) {
      for (const int64_t rows : {4, 37}) {
        INFO(fmt::format("{} rows of {} in {}", rows, length, dtype));
        const auto check = [&](const Tensor& x, Tensor (*transform)(const Tensor&, const fft::FftOptions&)) {
          const Tensor all = transform(x, {.norm = "ortho"});
          for (const int64_t row : {int64_t{0}, rows / 2, rows - 1}) {
            CHECK_CLOSE(reals_of(all[row]), reals_of(transform(x[row], {.norm = "ortho"})),
                        dtype == float32 ? 1e-5 : 1e-13);
          }
        };
        const Tensor pairs = randn({rows, length, 2}, {.dtype = dtype});
        pairs[1].fill_(NAN);  // It must stay in its row.
        check(view_as_complex(pairs), fft::fft);
        check(view_as_complex(pairs), fft::ifft);
        check(pairs.select(2, 0), fft::rfft);
        check(view_as_complex(pairs), fft::irfft);
        check(view_as_complex(pairs), fft::hfft);
      }
    }
  }
}
