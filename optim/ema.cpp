#include "reel/optim/ema.h"

#include <unordered_map>

#include "reel/compiler/expr/copy.h"
#include "reel/nn/faults.h"
#include "reel/ops/multi_tensor/multi_tensor.h"
#include "reel/optim/rules.kernel.h"
#include "reel/optim/state.h"
#include "reel/runtime/guards.h"

namespace reel::optim {

using detail::fail;

struct EMA::Averages {
  struct Entry {
    std::string name;
    Tensor tensor;
    detail::ParameterState state{};

    const Tensor& average() { return state.like(tensor, "average"); }
  };

  std::vector<Entry> entries;
  nn::NamedTensors model_state;  ///< the model's own handles, under the keys of its state_dict
  detail::Ref<detail::HyperparameterCell> decay = detail::make_ref<detail::HyperparameterCell>(Hyperparameter{"decay"});
  bool in_use = false;
};

EMA::EMA(const nn::Module& model, const EMAOptions& options) : averages_(std::make_unique<Averages>()) {
  set_decay(options.decay);
  detail::invalidate_recordings();
  const StateDict keys = model.state_dict();
  for (const bool is_parameter : {true, false}) {
    const auto list = is_parameter ? &nn::Module::named_parameters : &nn::Module::named_buffers;
    for (const auto& [name, tensor] : (model.*list)({.remove_duplicate = false})) {
      if (keys.contains(name)) averages_->model_state.emplace_back(name, tensor);
    }
    for (const auto& [name, tensor] : (model.*list)({})) {
      if (!(is_parameter || options.use_buffers) || !tensor.is_floating_point() || !keys.contains(name)) continue;
      Averages::Entry& entry = averages_->entries.emplace_back(Averages::Entry{name, tensor});
      detail::copy_into(entry.average(), tensor);
    }
  }
}

EMA::EMA(EMA&& other) noexcept = default;
EMA::~EMA() = default;

double EMA::decay() const { return averages_->decay->setting.value; }

void EMA::set_decay(double decay) {
  if (!(decay >= 0 && decay <= 1)) fail("EMA", "decay must be between 0 and 1, but is {}", decay);
  detail::note_host_write("sets the decay of an EMA");
  averages_->decay->setting.value = decay;
}

void EMA::update() {
  if (averages_->in_use) fail("EMA::update", "the model holds the averages; let the guard from use() end first");
  detail::MultiTensor all("ema_update", detail::rule_type<detail::AverageRule>);
  all.begin_group({detail::HostValue::from(*averages_->decay)});
  for (Averages::Entry& entry : averages_->entries) {
    const Tensor step = entry.state.step(entry.tensor);
    all.add({entry.tensor, entry.average()}, step);
  }
  all.run();
}

StateDict EMA::averaged_state_dict() const {
  std::unordered_map<const void*, Tensor> averaged;
  for (Averages::Entry& entry : averages_->entries) averaged[&entry.tensor.impl()] = entry.average();
  StateDict state;
  for (const auto& [name, tensor] : averages_->model_state) {
    const auto found = averaged.find(&tensor.impl());
    state[name] = (found != averaged.end() ? found->second : tensor).detach();
  }
  return state;
}

EMA::InUse::InUse(EMA& ema) : ema_(ema) {
  if (ema.averages_->in_use) fail("EMA::use", "the model holds the averages already");
  // Whatever may run out of memory comes before the model changes.
  for (Averages::Entry& entry : ema.averages_->entries) {
    (void)entry.average();
    detail::copy_into(own_values_.emplace_back(detail::allocate_like(entry.tensor)), entry.tensor);
  }
  for (Averages::Entry& entry : ema.averages_->entries) detail::copy_into(entry.tensor, entry.average());
  ema.averages_->in_use = true;
}

EMA::InUse::~InUse() {
  ema_.averages_->in_use = false;
  try {
    for (size_t i = 0; i < own_values_.size(); ++i)
      detail::copy_into(ema_.averages_->entries[i].tensor, own_values_[i]);
  } catch (const Error&) {
    // Only a broken device fails a copy, and the next op on it reports that.
  }
}

StateDict EMA::state_dict() const {
  StateDict state{{"decay", detail::state_number(decay())}};
  for (Averages::Entry& entry : averages_->entries) {
    state["average." + entry.name] = entry.average().detach();
    state["step." + entry.name] = entry.state.step(entry.tensor).detach();
  }
  return state;
}

void EMA::check_state_dict(const StateDict& state) const {
  detail::StateFaults faults(state);
  faults.number("decay", 0, 1);
  for (const Averages::Entry& entry : averages_->entries) {
    faults.expect("average." + entry.name, entry.tensor.shape());
    faults.count("step." + entry.name);
  }
  faults.raise("EMA");
}

void EMA::load_state_dict(const StateDict& state) {
  check_state_dict(state);
  set_decay(state.at("decay").item<double>());
  for (Averages::Entry& entry : averages_->entries) {
    entry.state.assign(entry.tensor, "average", entry.tensor.shape(), state.at("average." + entry.name));
    entry.state.assign(entry.tensor, "step", {}, state.at("step." + entry.name));
  }
}

}  // namespace reel::optim
