#pragma once

#include <functional>
#include <memory>
#include <string>

#include "reel/capture/parts.h"

namespace reel {

struct CaptureOptions {
  /// How many recordings are kept: one for each sequence of ops and set of sizes. The least recently used makes room.
  /// With 0, all calls run eagerly.
  int64_t max_recordings = 256;
  /// Fuses elementwise ops, reductions and norms into fewer kernels. Results may then differ from eager ones by
  /// rounding. REEL_CAPTURE=unfused turns it off for a whole program.
  bool fuse = true;
  /// Skips the step's code while nothing has changed through reel's interface, which pays for steps of microseconds.
  /// A plain variable that the step reads is then a constant. REEL_CAPTURE=verify finds such variables.
  bool frozen = false;
};

namespace detail {

/// All of a captured step that does not depend on its C++ type.
class CapturedStep {
 public:
  using Tensors = SmallVector<Tensor, 16>;
  struct Call {
    Tensors tensors;
    SmallVector<int64_t, 32> scalars;  ///< the arguments' types, numbers and lengths
    std::function<TensorList()> body;
  };

  explicit CapturedStep(const CaptureOptions& options);
  CapturedStep(CapturedStep&&) noexcept;
  CapturedStep& operator=(CapturedStep&&) noexcept;
  ~CapturedStep();

  TensorList call(const Call& call);

  [[nodiscard]] int64_t replays() const;
  [[nodiscard]] int64_t recordings() const;
  [[nodiscard]] std::string describe() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace detail

/// What capture() returns.
template <class Step>
class Captured {
 public:
  Captured(Step step, const CaptureOptions& options) : step_(std::move(step)), captured_(options) {}

  /// Does exactly one step. The results are new tensors without history.
  template <class... Arguments>
  auto operator()(const Arguments&... arguments) {
    constexpr bool is_callable = std::is_invocable_v<Step&, Arguments&...>;
    constexpr bool are_allowed = (detail::is_made_of_tensors<Arguments, true>() && ...);
    static_assert(is_callable, "the captured step cannot be called with these arguments");
    static_assert(are_allowed,
                  "a captured step takes tensors, numbers, vectors of tensors, and tuples or structs of those");
    if constexpr (is_callable && are_allowed)
      return call<std::decay_t<std::invoke_result_t<Step&, Arguments&...>>>(arguments...);
  }

  /// How many calls have run a fused program.
  [[nodiscard]] int64_t replays() const { return captured_.replays(); }
  /// How many recordings are kept now.
  [[nodiscard]] int64_t recordings() const { return captured_.recordings(); }
  /// Why calls were not replayed, and each recording's kernels with the ops that each of them does.
  [[nodiscard]] std::string describe() const { return captured_.describe(); }

 private:
  template <class Result, class... Arguments>
  Result call(const Arguments&... arguments) {
    static_assert(
        std::is_void_v<Result> || detail::TensorSequence<Result> || detail::is_made_of_tensors<Result, false>(),
        "a captured step returns nothing, a tensor, or a vector, tuple or struct of tensors");
    const auto body = [&] {
      std::tuple<Arguments...> copies(arguments...);
      TensorList returned;
      if constexpr (std::is_void_v<Result>) {
        std::apply(step_, copies);
      } else {
        detail::SmallVector<int64_t, 1> length;
        detail::take_apart(std::apply(step_, copies), returned, length);
      }
      return returned;
    };
    detail::CapturedStep::Call call{{}, {}, std::cref(body)};
    ((call.scalars.push_back(reinterpret_cast<int64_t>(&type_tag<Arguments>)),
      detail::take_apart(arguments, call.tensors, call.scalars)),
     ...);

    TensorList results = captured_.call(call);
    if constexpr (detail::TensorSequence<Result>) {
      return Result(results.begin(), results.end());
    } else if constexpr (!std::is_void_v<Result>) {
      Result result{};
      Tensor* next = results.data();
      detail::for_each_part(result, [&](Tensor& tensor) { tensor = std::move(*next++); });
      return result;
    }
  }

  template <class T>
  static constexpr char type_tag = 0;

  Step step_;
  detail::CapturedStep captured_;
};

/// Makes a step fast. Its code runs on every call, but its launches are deferred, matched against those of earlier
/// calls, and run as one fused program: on a GPU as one CUDA graph. Tensors, numbers and sizes may all change between
/// calls.
///
/// The step cannot read a tensor's values on the host, as item() does. That is an Error.
template <class Step>
[[nodiscard]] Captured<Step> capture(Step step, const CaptureOptions& options = {}) {
  return {std::move(step), options};
}

}  // namespace reel
