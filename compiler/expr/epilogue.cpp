#include "reel/compiler/expr/epilogue.h"

#include <typeinfo>

#include "reel/backend/cuda/tuning.h"
#include "reel/compiler/expr/primitive.h"
#include "reel/runtime/backend.h"
#include "reel/runtime/observer.h"

namespace reel::detail {
namespace {

class WithEpilogue final : public PrimitiveOf<WithEpilogue> {
 public:
  WithEpilogue(const char* label, std::shared_ptr<const Primitive> primitive, Epilogue epilogue)
      : name_(label), primitive_(std::move(primitive)), epilogue_(std::move(epilogue)) {}

  [[nodiscard]] const char* name() const override { return name_; }

  void describe(Key& key) const override {
    const Primitive& inner = *primitive_;
    describe_work(key << &typeid(inner));
  }

  [[nodiscard]] PlanPtr prepare_cpu(Operands operands) const override {
    return in_turn(operands, cpu::prepare_expression(nest(operands)));
  }

#if REEL_WITH_CUDA
  [[nodiscard]] PlanPtr prepare_cuda(Operands operands) const override {
    const auto build = [&](size_t i) -> PlanPtr {
      if (i == 1) return in_turn(operands, cuda::prepare_expression("epilogue", nest(operands)));
      PlanPtr fused = dynamic_cast<const TakesEpilogue&>(*primitive_).prepare_cuda_with(epilogue_, operands);
      // A vendor's ReLU may turn NaN into 0, which would hide a run's divergence.
      const bool is_right = fused && (fused->route == "nvrtc" || cuda::keeps_nan(*fused, operands, epilogue_.output()));
      return is_right ? std::move(fused) : nullptr;
    };
    // Timing is on a stream, where a second launch takes about this long. In a graph it takes a third of that, so the
    // one kernel must win without that advantage.
    constexpr double launch_ms = 0.003;
    Key key;
    describe_work(key);
    return cuda::fastest_plan(cuda::spelled(name_, key), operands, 2, build, launch_ms);
  }
#endif

 private:
  void describe_work(Key& key) const {
    primitive_->describe(key);
    key << epilogue_.result << epilogue_.keeps_result << epilogue_.graph.outputs[0];
    for (TermId id = 0; id < epilogue_.graph.size(); ++id) {
      const Term& term = epilogue_.graph[id];
      key << term.op << term.detail << term.type;
      for (const TermId operand : term.operands()) key << operand;
    }
  }

  [[nodiscard]] LoopNest nest(Operands operands) const {
    const auto port = [&](size_t i) {
      return Port{Port::Kind::operand, static_cast<int64_t>(i), epilogue_.dtype, {1}, operands[i].alignment()};
    };
    Problem problem{epilogue_.graph,
                    {port(epilogue_.result)},
                    {port(epilogue_.output())},
                    {operands[epilogue_.result].shape().numel()},
                    {}};
    for (size_t i = 0; i < epilogue_.sides; ++i) problem.inputs.push_back(port(epilogue_.first_side + i));
    return LoopNest(problem);
  }

  [[nodiscard]] PlanPtr in_turn(Operands operands, std::shared_ptr<const Plan> second) const {
    const std::shared_ptr<const Plan> first =
        plan_for({*primitive_, operands.first(epilogue_.first_side), {}, operands[epilogue_.result].device()});
    return make_plan(first->route, first->workspace_bytes, [first, second = std::move(second)](const Run& run) {
      first->run(run);
      second->run(run);
    });
  }

  const char* name_;
  std::shared_ptr<const Primitive> primitive_;
  Epilogue epilogue_;
};

}  // namespace

bool Epilogue::is(Value (*function)(Value)) const {
  const std::shared_ptr<FormulaState> formula =
      Formula::trace("epilogue", 1, [function](const Values& in) -> Values { return {function(in[0])}; });
  const DType wanted = math_dtype(dtype);
  std::vector<size_t> inputs;
  return graph == typed(formula->graph, {&dtype, 1}, {&wanted, 1}, wanted).pruned(inputs);
}

std::shared_ptr<const Primitive> with_epilogue(const char* name, std::shared_ptr<const Primitive> primitive,
                                               Epilogue epilogue) {
  return std::make_shared<WithEpilogue>(name, std::move(primitive), std::move(epilogue));
}

}  // namespace reel::detail
