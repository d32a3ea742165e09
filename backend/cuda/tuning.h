#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "reel/runtime/primitive.h"

namespace reel::detail::cuda {

/// Builds candidate number `i`, or returns null if it cannot serve.
using CandidateBuilder = std::function<PlanPtr(size_t i)>;

/// The fastest of `count` candidates, which are listed in the same order each time, likeliest first; null if none
/// serves. They are timed once on scratch memory, and the winner is remembered in memory and on disk under `problem`,
/// the operands' layouts, the switches and the GPU. So `problem` names the attributes and the vendor library's version.
/// In deterministic mode, and once the budget for timing is spent, the first that builds is taken.
/// `handicap` milliseconds are added to the time of candidate 0.
PlanPtr fastest_plan(std::string_view problem, Operands operands, size_t count, const CandidateBuilder& build,
                     double handicap = 0);

/// `name` and the words of `key`, which must hold no address, as a `problem` for fastest_plan.
std::string spelled(std::string_view name, const Key& key);

/// Whether the plan, run on scratch memory that is all NaN, writes NaN to operand number `result`.
bool keeps_nan(const Plan& plan, Operands operands, size_t result);

/// Milliseconds per run on scratch memory, or nothing if the plan fails or its workspace does not fit.
/// Floating-point scratch holds small values and all other scratch zeros; every Argument is zero.
std::optional<double> time_plan(const Plan& plan, Operands operands);

}  // namespace reel::detail::cuda
