#include <map>

#include "reel/compiler/expr/copy.h"
#include "reel/nn/activation.h"
#include "reel/nn/containers.h"
#include "reel/nn/linear.h"
#include "reel/ops/loss/loss.h"
#include "reel/ops/random/random.h"
#include "reel/optim/optimizers.h"
#include "support/testing.h"

using namespace reel;
using namespace reel::detail;

namespace {

Tensor bytes_of(const Ref<Storage>& storage) { return make_tensor(storage, {{storage->bytes}, {1}, 0, uint8}); }

/// Keeps each launch, and a twin of each storage as it was when a launch first met it.
class Tap final : public Observer {
 public:
  struct Call {
    std::unique_ptr<Primitive> primitive;
    std::vector<std::pair<Tensor, Access>> operands;
    std::vector<HostValue> values;
  };

  std::vector<Call> calls;
  std::map<Storage*, std::pair<Ref<Storage>, Ref<Storage>>>
      twins;  ///< the original is kept, so its address is not reused

 private:
  void on_launch(const Launch& launch) override {
    Call& call = calls.emplace_back(Call{launch.primitive.clone(), {}, {}});
    for (const HostValue& value : launch.values) call.values.push_back({value.bits});
    for (const Operand& operand : launch.operands) {
      if (operand.defined() && !twins.contains(operand.storage)) {
        const Ref<Storage> twin = allocate_storage(operand.device(), operand.storage->bytes);
        if (operand.access != Access::write) copy_into(bytes_of(twin), bytes_of(operand.storage));
        twins[operand.storage] = {operand.storage, twin};
      }
      call.operands.emplace_back(
          operand.defined() ? make_tensor(twins[operand.storage].second, *operand.layout) : Tensor(), operand.access);
    }
    proceed(launch);
  }
};

}  // namespace

DEVICE_TEST("the primitives of an MLP's step run again on other buffers") {
  nn::Sequential model{nn::Linear(6, 16), nn::ReLU(), nn::Linear(16, 3)};
  optim::Adam optimizer(model.parameters(), {.lr = 0.1});
  const Tensor x = randn({8, 6});
  const Tensor labels = randint(0, 3, {8});

  auto tap = std::make_unique<Tap>();
  cross_entropy(model(x), labels).backward();
  optimizer.step();
  const std::vector<Tap::Call> calls = std::move(tap->calls);
  const auto twins = std::move(tap->twins);
  tap.reset();

  const auto twin_of = [&](const Tensor& tensor) {
    return make_tensor(twins.at(tensor.impl().storage.get()).second, layout_of(tensor));
  };
  for (const Tensor& parameter : model.parameters()) CHECK(testing::mismatch(twin_of(parameter), parameter) != "");
  for (const Tap::Call& call : calls) {
    std::vector<Operand> operands;
    for (const auto& [tensor, access] : call.operands) operands.push_back(operand(tensor, access));
    launch(*call.primitive, operands, call.values);
  }
  for (const Tensor& parameter : model.parameters()) CHECK_CLOSE(twin_of(parameter), parameter, 0);
}
