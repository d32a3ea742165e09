#include "reel/backend/cuda/runtime.h"
#include "reel/ops/order/cuda/cub_sort.h"
#include "reel/ops/order/rows.h"
#include "reel/runtime/allocate.h"

namespace reel::detail {
namespace {

/// Reads the keys and the order, and writes both sorted.
class RadixSort : public PrimitiveOf<RadixSort> {
 public:
  RadixSort(const char* op, int bits) : op_(op), bits_(bits) {}

  [[nodiscard]] const char* name() const override { return op_; }
  void describe(Key& key) const override { key << bits_; }

  [[nodiscard]] PlanPtr prepare_cuda(Operands operands) const override {
    cuda::RadixSortCall sized{.count = static_cast<uint32_t>(operands[0].shape().numel()), .bits = bits_};
    cuda::check(cuda::cub_radix_sort(sized), "cub::DeviceRadixSort");
    return make_plan("cuda", static_cast<int64_t>(sized.workspace_bytes), [sized](const Run& run) {
      cuda::RadixSortCall call = sized;
      call.workspace = run.workspace;
      call.keys = run.data[0];
      call.order = run.at<uint32_t>(1);
      call.sorted_keys = run.data[2];
      call.sorted_order = run.at<uint32_t>(3);
      call.stream = cuda::stream_of(run);
      cuda::check(cuda::cub_radix_sort(call), "cub::DeviceRadixSort");
    });
  }

 private:
  const char* op_;
  int bits_;
};

}  // namespace

void radix_sort(const char* op, Tensor& keys, Tensor& order, int bits) {
  Tensor sorted_keys = allocate_like(keys);
  Tensor sorted_order = allocate_like(order);
  launch(RadixSort(op, bits), {reads(keys), reads(order), writes(sorted_keys), writes(sorted_order)});
  keys = std::move(sorted_keys);
  order = std::move(sorted_order);
}

}  // namespace reel::detail
