#include <algorithm>
#include <bit>
#include <kissfft/kissfft.hh>

#include "reel/backend/cpu/parallel.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/fft/primitive.h"
#include "reel/ops/fft/transform.h"
#include "reel/tensor/dispatch.h"

namespace reel::detail {
namespace {

bool accepts(const Node& node) {
  return Fourier::suits_library(node.operands) && std::ranges::none_of(node.operands, Fourier::is_real) &&
         has_small_factors(node.operands[0].shape()[1]);
}

PlanPtr build(const Node& node) {
  const int64_t rows = node.operands[0].shape()[0];
  const int64_t n = node.operands[0].shape()[1];
  return dispatch_full_precision(node.operands[0].dtype(), [&]<class T>() {
    return make_plan("cpu", 0, [rows, n, shared = kissfft<T>(n, node.core_as<Fourier>().inverse)](const Run& run) {
      cpu::parallel_for(rows, 4 * n * std::bit_width(static_cast<uint64_t>(n)), [&](int64_t begin, int64_t end) {
        const kissfft<T> own = shared;  // It keeps scratch memory.
        for (int64_t row = begin; row < end; ++row) {
          own.transform(run.at<std::complex<T>>(0) + row * n, run.at<std::complex<T>>(1) + row * n);
        }
      });
    });
  });
}

const Register<Fourier> kernel(
    {.name = "kissfft", .platform = Platform::cpu, .tier = Tier::fallback, .accepts = accepts, .build = build});

}  // namespace
}  // namespace reel::detail
