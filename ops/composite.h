#pragma once

#include <string_view>

#include "reel/tensor/checks.h"

namespace reel::detail {

/// Rethrows the Error being handled with `op` in front, unless it is there already.
[[noreturn]] inline void rethrow_from(std::string_view op) {
  try {
    throw;
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (message.substr(0, message.find(": ")) == op) throw;
    fail(op, "{}", message);
  }
}

/// Runs an op that is made of other ops. `tensors` must be defined and on one device. An error of an inner op also
/// names `op`, which is the one that the user called.
template <class Body>
auto composite(std::string_view op, std::initializer_list<Named> tensors, const Body& body) {
  for (const Named& named : tensors) check_defined(op, named.what, named.tensor);
  check_same_device(op, tensors);
  try {
    return body();
  } catch (const Error&) {
    rethrow_from(op);
  }
}

/// `tensor` in the dtype of its arithmetic, so that half types round only once.
inline Tensor widened(const Tensor& tensor) { return is_half(tensor.dtype()) ? tensor.to(float32) : tensor; }

}  // namespace reel::detail
