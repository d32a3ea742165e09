// Many tiny matrices, such as the poses or the covariances of a simulation.
#include "reel/backend/cpu/parallel.h"
#include "reel/compiler/select/kernel.h"
#include "reel/ops/linalg/cpu/lanes.h"

namespace reel::detail {
namespace {

using Kind = Factorization::Kind;

constexpr int64_t fewest_matrices = 8;

bool accepts(const Node& node) {
  const Kind kind = node.core_as<Factorization>().kind;
  const Shape& shape = node.operands[0].shape();
  return Factorization::is_tiny(shape) && shape[0] >= fewest_matrices &&
         (kind == Kind::lu || kind == Kind::cholesky || kind == Kind::triangular);
}

PlanPtr build(const Node& node) {
  const auto& call = node.core_as<Factorization>();
  const Shape shape = node.operands[0].shape();
  const cpu::TinyFactorization problem{
      call.kind, call.triangle, node.operands[0].dtype(),
      shape[1],  shape[2],      call.kind == Kind::triangular ? node.operands[1].shape()[2] : 0};
  return make_plan("cpu", 0, [=](const Run& run) {
    void* second = problem.kind == Kind::cholesky ? nullptr : run.data[1];
    cpu::parallel_for(shape[0], shape[1] * (shape[2] + problem.sides), [&](int64_t begin, int64_t end) {
      REEL_FOR_THIS_CPU(cpu::factor_in_lanes)(problem, run.data[0], second, begin, end);
    });
  });
}

const Register<Factorization> kernel({.name = "lanes", .platform = Platform::cpu, .accepts = accepts, .build = build});

}  // namespace
}  // namespace reel::detail
