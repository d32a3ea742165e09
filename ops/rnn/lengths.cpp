#include "reel/ops/rnn/lengths.h"

#include "reel/runtime/launch.h"
#include "reel/runtime/observer.h"
#include "reel/tensor/checks.h"
#include "reel/tensor/dispatch.h"

namespace reel::detail {

void check_integers(std::string_view op, std::string_view what, const Tensor& tensor, Device device) {
  check_defined(op, what, tensor);
  if (tensor.is_floating_point() || tensor.dtype() == bool_) {
    fail(op, "{} must hold integers, but is {}; convert it with .to(int64)", what, tensor.dtype());
  }
  if (tensor.is_cuda() && tensor.device() != device) {
    fail(op, "{} is on {}, but must be on the CPU or with the input on {}", what, tensor.device(), device);
  }
}

Tensor checked_lengths(std::string_view op, std::string_view what, const Tensor& lengths, int64_t batch,
                       int64_t longest, Device device) {
  check_integers(op, what, lengths, device);
  if (lengths.dim() > 1 || lengths.numel() != batch) {
    fail(op, "{} has shape {}, but must be [{}]: one for each sequence", what, lengths.shape(), batch);
  }
  Tensor flat = lengths.dim() == 1 ? lengths : lengths.unsqueeze(0);
  if (!may_peek(flat)) return flat;
  const std::vector<int64_t> values = peek_integers(flat);
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] < 0 || values[i] > longest) {
      fail(op, "{}[{}] is {}, but must be between 0 and {}", what, i, values[i], longest);
    }
  }
  return flat;
}

bool may_peek(const Tensor& tensor) { return !tensor.is_cuda() && !is_pending(*tensor.impl().storage); }

std::vector<int64_t> peek_integers(const Tensor& tensor) {
  std::vector<int64_t> values(static_cast<size_t>(tensor.numel()));
  if (values.empty()) return values;
  const auto stride = static_cast<size_t>(tensor.stride(0));
  dispatch_all(tensor.dtype(), [&]<class T>() {
    const auto* data = reinterpret_cast<const T*>(reads(tensor).address());
    for (size_t i = 0; i < values.size(); ++i) values[i] = convert<int64_t>(data[i * stride]);
  });
  return values;
}

}  // namespace reel::detail
