#include "reel/autograd/checkpoint.h"

#include <algorithm>
#include <unordered_set>

#include "reel/autograd/autocast.h"
#include "reel/autograd/recompute.h"
#include "reel/autograd/region.h"
#include "reel/runtime/allocate.h"
#include "reel/runtime/observer.h"

namespace reel::detail {
namespace {

constexpr const char* op = "checkpoint";

/// Memory from outside that the function only reads, such as a parameter.
struct Dependence {
  Ref<Storage> storage;
  uint64_t version;
  Shape shape;
};

struct Draw {
  RandomDraw values;
  Ref<ValueSource> seed_source;
  Ref<ValueSource> offset_source;
};

/// Observes one call of the function.
class CallObserver final : public Observer {
 public:
  /// With `earlier` draws, the call gets those instead of new ones.
  explicit CallObserver(const std::vector<Draw>* earlier)
      : earlier_(earlier), enclosing_(std::exchange(current, this)) {}
  ~CallObserver() override { current = enclosing_; }

  void note_read(Storage& storage, const Shape& shape) {
    if (seen_.insert(&storage).second) reads.push_back({&storage, storage.version, shape});
  }

  static inline thread_local CallObserver* current = nullptr;
  std::vector<Ref<Entry>> entries;
  std::vector<Dependence> reads;  ///< of memory that the call had not written before
  std::vector<Draw> draws;

 private:
  void on_launch(const Launch& launch) override {
    for (const Operand& operand : earlier_ == nullptr ? launch.operands : Operands()) {
      if (!operand.defined()) continue;
      if (operand.access == Access::read) note_read(*operand.storage, operand.shape());
      seen_.insert(operand.storage);
    }
    proceed(launch);
  }

  RandomDraw on_draw(const std::optional<Generator>& generator) override {
    if (earlier_ != nullptr && draws.size() == earlier_->size()) {
      fail(op, "the function draws more random numbers than it did the first time; it must do the same each time");
    }
    const RandomDraw values = earlier_ != nullptr ? (*earlier_)[draws.size()].values : draw(generator);
    draws.push_back({values, values.seed.source, values.offset.source});
    return values;
  }

  const std::vector<Draw>* earlier_;
  CallObserver* enclosing_;
  std::unordered_set<const Storage*> seen_;
};

bool has_changed(const Dependence& read) { return read.storage->version != read.version; }

class CheckpointedCall final : public Checkpoint {
 public:
  CheckpointedCall(const TensorList& given, std::function<void(const TensorList&)> again) : again_(std::move(again)) {
    inputs = make_ref<Entry>(op);
    for (const Tensor& input : given) {
      require_grad_.push_back(input.defined() && input.requires_grad());
      inputs->saved.push_back({});
      if (input.defined()) inputs->saved.back() = {input.detach(), input.impl().storage->version};
    }
    note_saving(*inputs);
  }

  /// Drops what the call's ops saved.
  void take_over(CallObserver& call) {
    for (const Ref<Entry>& entry : call.entries) {
      members.push_back(entry->saved.empty() ? nullptr : entry.get());
      if (members.back() == nullptr) continue;
      entry->region = this;
      entry->member = members.size() - 1;
      entry->drop_saved();
    }
    draws_ = std::move(call.draws);
    dependences_ = std::move(call.reads);
    // Memory that the function itself wrote, or that has no other owner, needs no check for later writes.
    std::erase_if(dependences_, [](const Dependence& read) { return has_changed(read) || read.storage->unique(); });
    for (const Entry::Saved& input : inputs->saved) {
      if (!input.data.defined()) continue;
      const Ref<Storage>& storage = input.data.impl().storage;
      std::erase_if(dependences_, [&](const Dependence& read) { return read.storage == storage; });
      if (storage->version == input.version) continue;
      fail(op, "the function wrote in place to its input {}, so it cannot be run again; write to a clone()",
           input.data.shape());
    }
  }

  void recompute() override {
    if (const auto changed = std::find_if(dependences_.begin(), dependences_.end(), has_changed);
        changed != dependences_.end()) {
      fail(op, "a tensor {} that the function reads has been overwritten in place since; call backward before that",
           changed->shape);
    }
    const TensorList arguments = fresh_inputs();
    const GradMode recording(true);
    const Autocast autocast(autocast_.value_or(bfloat16), autocast_options_);
    const DefaultDevice device(device_);
    const Recomputing recomputing;
    CallObserver call(&draws_);
    again_(arguments);

    if (call.entries.size() != members.size() || call.draws.size() != draws_.size()) {
      fail_on_difference(fmt::format("{} ops saved tensors and {} drew random numbers, not {} and {}",
                                     call.entries.size(), call.draws.size(), members.size(), draws_.size()));
    }
    for (size_t i = 0; i < members.size(); ++i) {
      if (members[i] != nullptr) restore(*members[i], *call.entries[i]);
    }
  }

 private:
  [[noreturn]] static void fail_on_difference(const std::string& difference) {
    fail(op,
         "the function did something else the second time: {}. Train mode, requires_grad and whatever else it reads "
         "must stay the same until the backward pass",
         difference);
  }

  static void restore(Entry& member, const Entry& twin) {
    if (twin.name != member.name || twin.saved.size() != member.saved.size() || twin.outputs != member.outputs) {
      fail_on_difference(fmt::format("{} does not match the first call's {}", twin.name, member.name));
    }
    for (size_t i = 0; i < member.saved.size(); ++i) {
      member.saved[i].data = twin.saved[i].data;
      member.saved[i].version = twin.saved[i].version;
    }
    member.is_dropped = false;
  }

  /// The inputs, with a dummy history. They must not be leaves, since Autocast would keep a leaf's cast.
  [[nodiscard]] TensorList fresh_inputs() const {
    const auto origin = make_ref<Entry>(op);
    origin->backward = [](const autograd::Backward& /*step*/) { return autograd::Grads(); };
    TensorList arguments;
    for (uint32_t i = 0; i < require_grad_.size(); ++i) {
      const Tensor saved = inputs->saved_data(i);
      arguments.push_back(saved.defined() ? saved.detach() : saved);
      origin->outputs.push_back(Form(saved));
      if (require_grad_[i]) set_edge(arguments.back().impl(), {origin.get(), i});
    }
    return arguments;
  }

  std::function<void(const TensorList&)> again_;
  SmallVector<bool, 8> require_grad_;
  std::optional<DType> autocast_ = reel::autocast_dtype();
  AutocastOptions autocast_options_ = autocast_options();
  Device device_ = default_device();
  std::vector<Draw> draws_;
  std::vector<Dependence> dependences_;
};

}  // namespace

bool is_inside_checkpoint() { return CallObserver::current != nullptr; }

void note_saving(Entry& entry) {
  if (CallObserver::current != nullptr) CallObserver::current->entries.emplace_back(&entry);
}

void note_dependence(const Tensor& tensor) {
  if (CallObserver::current != nullptr) CallObserver::current->note_read(*tensor.impl().storage, tensor.shape());
}

void run_checkpointed(const TensorList& inputs, const std::function<void()>& first,
                      std::function<void(const TensorList&)> again) {
  const auto region = make_ref<CheckpointedCall>(inputs, std::move(again));
  CallObserver call(nullptr);
  first();
  region->take_over(call);
}

}  // namespace reel::detail
