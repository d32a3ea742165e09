#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "reel/tensor/tensor.h"

namespace reel::nn {
class Module;
}

namespace reel::optim {
class Optimizer;
}

// How reel-parity finds the code for a case. Each family has a file that registers its ops by PyTorch's names:
//
//   const Functions pools{{"max_pool2d", [](Args& a) -> TensorList { return {max_pool2d(a.tensor("input"), ...)}; }}};
namespace reel::parity {

/// A case's arguments. One that is missing or null takes the fallback; one that is never read fails the case.
class Args {
 public:
  using Numbers = std::vector<std::optional<Scalar>>;
  using Value = std::variant<std::monostate, Scalar, std::string, Tensor, Numbers, std::vector<Tensor>>;

  explicit Args(std::map<std::string, Value> values) : values_(std::move(values)) {}

  /// Present and not null.
  bool has(const std::string& name);
  /// Present, and null.
  bool is_null(const std::string& name);
  bool is_tensor(const std::string& name);
  bool is_text(const std::string& name);
  bool is_list(const std::string& name);

  /// Undefined if it is missing.
  Tensor tensor(const std::string& name);
  std::vector<Tensor> tensors(const std::string& name);
  TensorOrScalar tensor_or_scalar(const std::string& name);
  Scalar scalar(const std::string& name, std::optional<Scalar> fallback = {});
  int64_t integer(const std::string& name, std::optional<int64_t> fallback = {});
  double real(const std::string& name, std::optional<double> fallback = {});
  bool flag(const std::string& name, bool fallback = false);
  std::string text(const std::string& name, const std::string& fallback = {});
  std::optional<int64_t> integer_if_given(const std::string& name);
  std::optional<double> real_if_given(const std::string& name);
  /// A list of integers; a lone one counts as a list of one.
  Shape integers(const std::string& name, const Shape& fallback = {});
  /// A list that may hold reals and nulls.
  Numbers numbers(const std::string& name);

  [[nodiscard]] std::vector<std::string> unread() const;

 private:
  const Value& find(const std::string& name);

  std::map<std::string, Value> values_;
  std::map<std::string, bool> read_;
};

using Function = std::function<TensorList(Args&)>;

/// A module built from a case's `init`, and how to call it with the case's `args`.
struct Instance {
  std::shared_ptr<nn::Module> module;
  Function call;
};
using ModuleMaker = std::function<Instance(Args& init)>;
using OptimizerMaker = std::function<std::shared_ptr<optim::Optimizer>(const std::vector<Tensor>& params, Args& init)>;

/// The learning rate and momentum before each of `steps` steps, on SGD with lr 0.1 and momentum 0.9.
struct ScheduleTrace {
  std::vector<double> lr;
  std::vector<double> momentum;
};
using ScheduleRunner = std::function<ScheduleTrace(Args& init, size_t steps)>;

/// Constructing one adds its entries to the table for that kind of case.
template <class Entry>
struct Registration {
  Registration(std::initializer_list<std::pair<const std::string, Entry>> entries) { table().insert(entries); }

  static std::map<std::string, Entry>& table() {
    static std::map<std::string, Entry> entries;
    return entries;
  }
};
using Functions = Registration<Function>;
using Modules = Registration<ModuleMaker>;
using Optimizers = Registration<OptimizerMaker>;
using Schedules = Registration<ScheduleRunner>;

}  // namespace reel::parity

/// An entry for a function of one result or a list of them. `a` is the case's arguments, and `x()` its `input`.
#define PARITY(name, ...)                                               \
  {name, [](Args& a) -> TensorList {                                    \
     [[maybe_unused]] const auto x = [&] { return a.tensor("input"); }; \
     return {__VA_ARGS__};                                              \
   }}
