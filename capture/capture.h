#pragma once

#include <bit>
#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "reel/tensor/tensor.h"

namespace reel {

struct CaptureOptions {
  /// How many recordings are kept. Calls that would need another run eagerly.
  int64_t max_recordings = 16;
  /// Fuses elementwise ops, reductions and norms into fewer kernels. Results may then differ from eager ones by
  /// rounding. REEL_CAPTURE=unfused turns it off for a whole program.
  bool fuse = true;
};

namespace detail {

/// All of a captured step that does not depend on its C++ type.
class CapturedStep {
 public:
  using Body = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

  explicit CapturedStep(const CaptureOptions& options);
  CapturedStep(CapturedStep&&) noexcept;
  CapturedStep& operator=(CapturedStep&&) noexcept;
  ~CapturedStep();

  std::vector<Tensor> call(const std::vector<Tensor>& tensors, const std::vector<int64_t>& scalars, const Body& body);

  [[nodiscard]] int64_t replays() const;
  [[nodiscard]] int64_t recordings() const;
  [[nodiscard]] std::string describe() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

template <class T>
concept TensorSequence = std::is_same_v<T, std::vector<Tensor>> || std::is_same_v<T, TensorList>;
template <class T>
concept HasTupleSize = requires { std::tuple_size<T>::value; };

/// Lists the tensors in `value`, and all else about it as integers.
template <class T>
void take_apart(const T& value, std::vector<Tensor>& tensors, std::vector<int64_t>& scalars) {
  if constexpr (std::is_same_v<T, Tensor>) {
    tensors.push_back(value);
  } else if constexpr (TensorSequence<T>) {
    scalars.push_back(static_cast<int64_t>(value.size()));
    tensors.insert(tensors.end(), value.begin(), value.end());
  } else if constexpr (HasTupleSize<T>) {
    std::apply([&](const auto&... parts) { (take_apart(parts, tensors, scalars), ...); }, value);
  } else if constexpr (std::is_floating_point_v<T>) {
    scalars.push_back(std::bit_cast<int64_t>(static_cast<double>(value)));
  } else {
    static_assert(std::is_integral_v<T> || std::is_enum_v<T>,
                  "a captured step takes tensors, numbers, and tuples or vectors of tensors");
    scalars.push_back(static_cast<int64_t>(value));
  }
}

/// Puts other tensors into `value`, in the order of take_apart.
template <class T>
void replace_tensors(T& value, const Tensor*& next) {
  if constexpr (std::is_same_v<T, Tensor>) {
    value = *next++;
  } else if constexpr (TensorSequence<T>) {
    for (Tensor& tensor : value) tensor = *next++;
  } else if constexpr (HasTupleSize<T>) {
    std::apply([&](auto&... parts) { (replace_tensors(parts, next), ...); }, value);
  }
}

/// A number or a length inside a result would be frozen by a replay.
template <class T>
inline constexpr bool only_tensors = std::is_same_v<T, Tensor>;
template <HasTupleSize T>
inline constexpr bool only_tensors<T> = []<size_t... I>(std::index_sequence<I...>) {
  return (only_tensors<std::tuple_element_t<I, T>> && ...);
}(std::make_index_sequence<std::tuple_size_v<T>>());

}  // namespace detail

/// What capture() returns.
template <class Step>
class Captured {
 public:
  Captured(Step step, const CaptureOptions& options) : step_(std::move(step)), captured_(options) {}

  /// Does exactly one step. The results are new tensors without history.
  template <class... Arguments>
  auto operator()(const Arguments&... arguments) {
    using Result = std::decay_t<std::invoke_result_t<Step&, Arguments&...>>;
    static_assert(std::is_void_v<Result> || detail::TensorSequence<Result> || detail::only_tensors<Result>,
                  "a captured step returns nothing, a tensor, or a tuple, pair, array or vector of tensors");
    std::vector<Tensor> tensors;
    std::vector<int64_t> scalars;
    ((scalars.push_back(reinterpret_cast<int64_t>(&type_tag<Arguments>)),
      detail::take_apart(arguments, tensors, scalars)),
     ...);

    const auto body = [&](const std::vector<Tensor>& given) {
      std::tuple<Arguments...> copies(arguments...);
      const Tensor* next = given.data();
      detail::replace_tensors(copies, next);
      std::vector<Tensor> returned;
      if constexpr (std::is_void_v<Result>) {
        std::apply(step_, copies);
      } else {
        std::vector<int64_t> unused;
        detail::take_apart(std::apply(step_, copies), returned, unused);
      }
      return returned;
    };
    const std::vector<Tensor> results = captured_.call(tensors, scalars, std::cref(body));
    if constexpr (detail::TensorSequence<Result>) {
      return Result(results);
    } else if constexpr (!std::is_void_v<Result>) {
      Result result{};
      const Tensor* next = results.data();
      detail::replace_tensors(result, next);
      return result;
    }
  }

  /// How many calls have been replayed.
  [[nodiscard]] int64_t replays() const { return captured_.replays(); }
  /// How many recordings are kept now.
  [[nodiscard]] int64_t recordings() const { return captured_.recordings(); }
  /// Each recording's kernels, with the ops that each of them does.
  [[nodiscard]] std::string describe() const { return captured_.describe(); }

 private:
  template <class T>
  static constexpr char type_tag = 0;

  Step step_;
  detail::CapturedStep captured_;
};

/// Makes a step fast: the first call with certain shapes runs as usual, the second is recorded, and later ones replay
/// the recording, as one CUDA graph on a GPU.
///
/// The step's own C++ code does not run in a replay, so a plain variable that it reads is a constant: pass what changes
/// as an argument, or keep it in a tensor. REEL_CAPTURE=verify finds such variables. What else a replay could not
/// repeat, such as item(), is an Error.
template <class Step>
[[nodiscard]] Captured<Step> capture(Step step, const CaptureOptions& options = {}) {
  return {std::move(step), options};
}

}  // namespace reel
