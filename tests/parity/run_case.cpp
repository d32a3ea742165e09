#include "parity/run_case.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "parity/parity.h"
#include "reel/autograd/backward.h"
#include "reel/io/io.h"
#include "reel/nn/module.h"
#include "reel/ops/complex/complex.h"
#include "reel/optim/optimizer.h"
#include "support/compare.h"
#include "support/strided.h"

namespace reel::parity {
namespace {

using Json = nlohmann::json;

/// Not a reel::Error, so that it cannot pass for the refusal that a case expects.
struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

void require_empty(const std::string& mismatch, const std::string& what) {
  if (!mismatch.empty()) throw Failure(what + ": " + mismatch);
}

void require_read(const Args& args) {
  if (!args.unread().empty()) throw Failure("unknown argument " + args.unread()[0]);
}

template <class Entry>
const Entry& registered(const std::string& name) {
  const auto found = Registration<Entry>::table().find(name);
  if (found == Registration<Entry>::table().end()) throw Failure("unknown op");
  return found->second;
}

std::optional<Scalar> number_in(const Json& json) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number()) return json.get<double>();
  if (json == "inf" || json == "-inf" || json == "nan") return std::stod(json.get<std::string>());
  return {};
}

const Json& section(const Json& json, const char* name) {
  static const Json empty = Json::object();
  return json.contains(name) ? json[name] : empty;
}

/// One case in one precision.
class CaseRun {
 public:
  CaseRun(const std::string& name, const Json& spec, const StateDict& stored, DType dtype, bool has_gaps)
      : name_(name), spec_(spec), stored_(stored), dtype_(dtype), has_gaps_(has_gaps) {}

  void function() {
    const Function& call = registered<Function>(name_);
    Args args = arguments("args");
    check_outputs(call(args));
    require_read(args);
    for (const auto& [name, value] : section(spec_, "after").items())
      check(args.tensor(name), value.at("tensor"), name + " afterwards");
  }

  void module() {
    Args init = arguments("init");
    const Instance instance = registered<ModuleMaker>(name_)(init);
    require_read(init);
    nn::Module& module = *instance.module;
    module.to(dtype_);
    module.train(spec_.value("training", true));
    StateDict state;
    for (const auto& [name, value] : section(spec_, "state").items()) state[name] = load(value.at("tensor"));
    module.load_state_dict(state);
    for (const auto& [name, parameter] : module.named_parameters()) {
      if (const Json& value = spec_.at("state").at(name); value.contains("grad"))
        variables_.emplace_back(parameter, value["grad"]);
    }
    Args args = arguments("args");
    check_outputs(instance.call(args));
    require_read(args);
    for (const auto& [name, value] : section(spec_, "after").items())
      check(module.state_dict().at(name), value.at("tensor"), name + " afterwards");
  }

  void optimizer() {
    std::vector<Tensor> params;
    for (const Json& value : spec_.at("params")) params.push_back(load(value.at("tensor")).requires_grad_());
    Args init = arguments("init");
    const auto optimizer = registered<OptimizerMaker>(name_)(params, init);
    require_read(init);
    for (const Json& step : spec_.at("steps")) {
      for (size_t i = 0; i < params.size(); ++i) {
        const Json& gradient = step.at("grads").at(i);
        params[i].set_grad(gradient.is_null() ? Tensor() : load(gradient.at("tensor")));
      }
      optimizer->step();
      for (size_t i = 0; i < params.size(); ++i) check(params[i], step.at("params").at(i).at("tensor"), "a parameter");
    }
  }

  void scheduler() {
    Args init = arguments("init");
    const ScheduleTrace trace = registered<ScheduleRunner>(name_)(init, spec_.at("lr").size());
    require_read(init);
    require_empty(testing::numbers_mismatch(trace.lr, spec_.at("lr"), 1e-9), "lr");
    require_empty(testing::numbers_mismatch(trace.momentum, spec_.at("momentum"), 1e-9), "momentum");
  }

 private:
  [[nodiscard]] Tensor load(const std::string& key) const {
    const Tensor& value = stored_.at(key);
    return value.to(default_device(), value.dtype() == float64 ? dtype_ : value.dtype()).clone();
  }

  /// A complex tensor is stored as pairs, like its gradient and cotangent.
  [[nodiscard]] Tensor load(const Json& entry, const char* field) const {
    const Tensor stored = load(entry.at(field));
    return entry.value("complex", false) ? view_as_complex(stored).detach() : stored;
  }

  Tensor argument_tensor(const Json& json) {
    if (json.is_null()) return {};
    const Tensor values = load(json, "tensor");
    Tensor tensor = has_gaps_ ? testing::with_gaps(values) : values;
    if (json.contains("grad")) variables_.emplace_back(tensor.requires_grad_(), json["grad"]);
    return tensor;
  }

  Args::Value argument(const Json& json) {
    if (const std::optional<Scalar> number = number_in(json)) return *number;
    if (json.is_string()) return json.get<std::string>();
    if (json.is_object()) return argument_tensor(json);
    if (!json.is_array()) return {};
    if (std::any_of(json.begin(), json.end(), [](const Json& item) { return item.is_object(); })) {
      std::vector<Tensor> tensors;
      for (const Json& item : json) tensors.push_back(argument_tensor(item));
      return tensors;
    }
    Args::Numbers numbers;
    for (const Json& item : json) {  // A list of lists is flattened.
      for (const Json& each : item.is_array() ? item : Json::array({item})) numbers.push_back(number_in(each));
    }
    return numbers;
  }

  Args arguments(const char* name) {
    std::map<std::string, Args::Value> values;
    for (const auto& [key, value] : section(spec_, name).items()) values.emplace(key, argument(value));
    return Args(std::move(values));
  }

  void check(const Tensor& result, const std::string& key, const std::string& what) const {
    const Tensor got = result.is_complex() ? view_as_real(result) : result;
    const Tensor& want = stored_.at(key);
    if (got.shape() != want.shape())
      throw Failure(fmt::format("{}: shape {} instead of {}", what, got.shape(), want.shape()));
    if (want.is_floating_point() ? !got.is_floating_point() : got.dtype() != want.dtype()) {
      throw Failure(fmt::format("{}: dtype {} instead of {}", what, got.dtype(), want.dtype()));
    }
    if (!want.is_floating_point() && got.to_vector<int64_t>() == want.to_vector<int64_t>()) return;
    const double tolerance = !want.is_floating_point()                      ? -1
                             : dtype_ == float64 && want.dtype() == float64 ? 1e-9
                                                                            : 1e-4;
    require_empty(testing::numbers_mismatch(got.to_vector<double>(), want.to_vector<double>(), tolerance), what);
  }

  void check_outputs(const TensorList& outputs) const {
    if (!spec_.contains("outputs")) return;
    const Json& expected = spec_["outputs"];
    if (outputs.size() != expected.size())
      throw Failure(fmt::format("{} outputs instead of {}", outputs.size(), expected.size()));
    TensorList roots;
    TensorList cotangents;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].is_complex() != expected[i].value("complex", false)) throw Failure("an output has the wrong kind");
      check(outputs[i], expected[i].at("tensor"), fmt::format("output {}", i));
      if (!expected[i].contains("cotangent") || !outputs[i].requires_grad()) continue;
      roots.push_back(outputs[i]);
      cotangents.push_back(load(expected[i], "cotangent"));
    }
    if (!roots.empty()) autograd::backward(roots, {.grad_outputs = cotangents});
    for (const auto& [variable, key] : variables_) {
      check(variable.grad().defined() ? variable.grad() : variable.new_zeros(variable.shape()), key, key);
    }
  }

  const std::string& name_;
  const Json& spec_;
  const StateDict& stored_;
  DType dtype_;
  bool has_gaps_;
  std::vector<std::pair<Tensor, std::string>> variables_;
};

std::string failure_of(CaseRun run, const std::string& kind, bool raises) {
  static const std::map<std::string, void (CaseRun::*)()> kinds{{"function", &CaseRun::function},
                                                                {"module", &CaseRun::module},
                                                                {"optimizer", &CaseRun::optimizer},
                                                                {"scheduler", &CaseRun::scheduler}};
  try {
    (run.*kinds.at(kind))();
    synchronize();  // A GPU reports a bad index at the next synchronization.
    return raises ? "no error was thrown" : "";
  } catch (const Error& error) {
    return raises ? "" : error.what();
  } catch (const std::exception& error) {
    return error.what();
  }
}

}  // namespace

std::vector<Outcome> run_file(const std::string& path) {
  const Json file = Json::parse(std::ifstream(path));
  const std::string name = file.at("name");
  const std::string kind = file.at("kind");
  const std::string tensors = path.substr(0, path.rfind('.')) + ".safetensors";
  const StateDict stored = std::ifstream(tensors) ? io::load(tensors, {.device = "cpu"}) : StateDict();
  const bool takes_gaps = (kind == "function" || kind == "module") && name != "view";

  std::vector<Outcome> outcomes;
  for (const Json& spec : file.at("cases")) {
    Outcome& outcome = outcomes.emplace_back(Outcome{fmt::format("{} #{}", name, spec.at("id").dump()), ""});
    for (const auto& [dtype, has_gaps] :
         {std::pair(float64, false), {float32, false}, {float64, true}, {float32, true}}) {
      if ((dtype == float32 && spec.contains("float64_only")) || (has_gaps && !takes_gaps)) continue;
      const std::string failure =
          failure_of(CaseRun(name, spec, stored, dtype, has_gaps), kind, spec.contains("raises"));
      if (failure.empty()) continue;
      outcome.failure = fmt::format("{}{}: {}", dtype, has_gaps ? ", not contiguous" : "", failure);
      break;
    }
  }
  return outcomes;
}

}  // namespace reel::parity
