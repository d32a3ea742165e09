// A weight's gradient that is computed from bfloat16 gains little by being float32, and a step writes it, reads it for
// its norm, and reads it again for the update. So it stays in bfloat16, and is widened only if someone looks at it.
#include <algorithm>
#include <mutex>

#include "reel/backend/portable/launch.h"
#include "reel/compiler/ir/size_rules.h"
#include "reel/compiler/passes/accesses.h"
#include "reel/compiler/passes/pipeline.h"
#include "reel/ops/linear/float8.h"
#include "reel/ops/linear/primitive.h"
#include "reel/ops/multi_tensor/narrowed.kernel.h"
#include "reel/ops/multi_tensor/primitive.h"
#include "reel/runtime/allocate.h"
#include "reel/runtime/observer.h"
#include "reel/runtime/streams.h"

namespace reel::detail {
namespace {

constexpr size_t first_item = MultiTensorPrimitive::first_item_operand;
/// Of one gradient, and of all in a step. With less, the second launch for their norm would cost what they save.
constexpr int64_t least_bytes = 1 << 20;
constexpr int64_t least_total_bytes = 16 << 20;

/// A Storage::completion. It runs within another launch, so it keeps clear of formulas and their caches.
void widen(Storage& storage) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (storage.completion == nullptr) return;
  const ObserverScope unobserved(nullptr);
  order_access(storage, true);
  const int64_t count = storage.bytes / element_size(float32);
  const Tensor memory = make_tensor(borrow_storage(storage.device, storage.data, storage.bytes), {{count}, {1}});
  const Tensor wide = allocate_like(memory);
  launch_kernel({"widen_gradient", count}, WidenGradient{}, memory, wide);
  launch_kernel({"widen_gradient", count}, CopyGradient{}, wide, memory);
  storage.completion = nullptr;
}

bool has_elements(const Layout& layout) { return layout.shape.numel() > 1; }

bool is_step(const Node& node) {
  if (!node.is<MultiTensorPrimitive>()) return false;
  const auto& step = node.core_as<MultiTensorPrimitive>();
  return step.rule->counts_steps && step.rule->streams > gradient_stream && !step.rule->writes(gradient_stream) &&
         (step.gradient_rule == nullptr || step.gradient_rule->scales) && node.operands[first_item].dtype() == float32;
}

bool is_norm(const Node& node) {
  if (!node.is<MultiTensorPrimitive>()) return false;
  const auto& norm = node.core_as<MultiTensorPrimitive>();
  return norm.rule->reduces && norm.rule->written == 0 && norm.operands_per_item() == 1;
}

/// Whether the core could round that operand to bfloat16, as PyTorch does under autocast.
bool may_round(const Node& node, size_t slot) {
  if (node.is<Float8Product>()) return slot == Float8Product::out;
  return is_plain_product(node) && slot == MatrixProduct::out && node.operands[MatrixProduct::a].dtype() == bfloat16 &&
         !node.operands[MatrixProduct::bias].defined();
}

/// Lets the region write bfloat16 to that buffer, if no value changes by that.
bool narrow_output(Region& region, int buffer) {
  const auto output = std::ranges::find(region.outputs, buffer, &Port::buffer);
  if (output == region.outputs.end() || output->is_column_sum) return false;
  const TermId value = region.graph.outputs[output - region.outputs.begin()];
  const Port* source = region.port_of(value);
  const bool is_rounded =
      region.graph[value].op == Op::cast && static_cast<DType>(region.graph[value].detail) == bfloat16;
  if (!is_rounded && (source == nullptr || source->dtype != bfloat16)) return false;
  output->dtype = bfloat16;
  return true;
}

/// `writer` with bfloat16 in the float32 buffer that it fills.
std::optional<Node> narrowed(Node writer, int buffer) {
  const auto narrows = [&](Store& store) { return narrow_output(store.region, buffer); };
  if (narrow_output(writer.map, buffer) || std::ranges::any_of(writer.stores, narrows)) return writer;
  const auto result = std::ranges::find(writer.operands, buffer, &Use::buffer);
  if (result == writer.operands.end() || !writer.stores.empty() || !may_round(writer, result - writer.operands.begin()))
    return {};
  result->layout.dtype = bfloat16;
  writer.origin = -1;
  return writer;
}

class Narrowing {
 public:
  explicit Narrowing(Program& program) : program_(program), accesses_(program) {}

  void narrow_gradients_of(int position) {
    Node step = program_.nodes[position];
    auto core = std::make_shared<MultiTensorPrimitive>(step.core_as<MultiTensorPrimitive>());
    std::vector<std::pair<int, Node>> writers;
    int64_t total_bytes = 0;
    for (size_t item = 0; item < core->group_of_item.size(); ++item) {
      Use& gradient = step.operands[first_item + item * core->operands_per_item() + gradient_stream];
      std::optional<Node> writer = narrowed_writer(gradient.buffer, position);
      if (!writer) continue;
      gradient.access = Access::update;
      core->narrowed_items.push_back(static_cast<int32_t>(item));
      writers.emplace_back(gradient.buffer, std::move(*writer));
      total_bytes += program_.buffers[gradient.buffer].bytes;
    }
    if (total_bytes < least_total_bytes) return;
    for (auto& [buffer, writer] : writers) {
      accesses_.replace(*accesses_.writers(buffer).begin(), std::move(writer));
      program_.buffers[buffer].completion = widen;
    }
    step.core = std::move(core);
    step.origin = -1;
    accesses_.replace(position, std::move(step));
  }

  /// A launch takes one dtype, so the narrowed gradients get one of their own.
  void split_norms() {
    const auto is_narrowed = [&](const Use& use) {
      return use.defined() && program_.buffers[use.buffer].completion == widen;
    };
    for (Node& node : std::exchange(program_.nodes, {})) {
      if (!is_norm(node) || std::ranges::none_of(node.operands, is_narrowed)) {
        program_.nodes.push_back(std::move(node));
        continue;
      }
      std::vector<size_t> narrow;
      std::vector<size_t> wide;
      for (size_t item = 0; first_item + item < node.operands.size(); ++item) {
        Use& gradient = node.operands[first_item + item];
        (is_narrowed(gradient) ? narrow : wide).push_back(item);
        if (is_narrowed(gradient)) gradient.layout.dtype = bfloat16;
      }
      program_.nodes.push_back(part_of(node, narrow));
      if (!wide.empty()) program_.nodes.push_back(part_of(node, wide, /*continues=*/true));
    }
  }

 private:
  [[nodiscard]] bool takes_whole_once(int position, int buffer) const {
    std::vector<Use> uses = program_.nodes[position].uses();
    std::erase_if(uses, [&](const Use& use) { return use.buffer != buffer; });
    return uses.size() == 1 && uses[0].dtype() == float32 && program_.covers(uses[0]) &&
           derive<has_elements>(uses[0].layout);
  }

  /// If one node makes the gradient, and only norms and then the step read it.
  [[nodiscard]] std::optional<Node> narrowed_writer(int buffer, int step) const {
    const Buffer& gradient = program_.buffers[buffer];
    const bool is_own = gradient.kind == Buffer::Kind::gradient || !accesses_.is_visible(buffer);
    if (!is_own || gradient.bytes < least_bytes) return {};
    const int writer = *accesses_.writers(buffer).begin();
    const auto takes_narrowed = [&](int reader) {
      return (reader == step || (reader < step && is_norm(program_.nodes[reader]))) && takes_whole_once(reader, buffer);
    };
    if (any_between(accesses_.writers(buffer), writer, step) || *accesses_.writers(buffer).rbegin() > step ||
        !takes_whole_once(writer, buffer) || !std::ranges::all_of(accesses_.readers(buffer), takes_narrowed))
      return {};
    return narrowed(program_.nodes[writer], buffer);
  }

  Program& program_;
  Accesses accesses_;
};

void narrow_gradients(Program& program) {
  Narrowing narrowing(program);
  for (int i = 0; i < std::ssize(program.nodes); ++i) {
    if (is_step(program.nodes[i])) narrowing.narrow_gradients_of(i);
  }
  narrowing.split_norms();
}

const RegisterRewrite rewrite(RegisterRewrite::after_fusion + 1, "narrow_gradients", narrow_gradients);

}  // namespace
}  // namespace reel::detail
