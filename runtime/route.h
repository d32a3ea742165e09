#pragma once

#include <cstdint>
#include <utility>

#include "reel/tensor/device.h"

namespace reel::detail {

/// When a kernel or a route is tried. A later tier is tried only if no earlier one accepts the work.
enum class Tier : uint8_t {
  on_request,  ///< a vendor's call that reel's kernel beats: only under REEL_KERNELS=vendor
  preferred,
  fallback,
};

/// The one place where REEL_KERNELS filters the tiers.
bool is_enabled(Tier tier, Device device);

/// Another way to compute a whole op on a GPU, which the op's cuda/ folder registers. It is for a vendor's call that
/// takes other operands, or saves other tensors for the backward pass, than the op's usual launches. A call that has
/// the same operands is a Kernel of the same primitive instead. An empty result means that the route declines the call.
template <class Signature>
class Route;

template <class Result, class... Parameters>
class Route<Result(Parameters...)> {
 public:
  /// Make it a constant at namespace scope.
  struct Registration {
    Registration(Route& route, Tier tier, Result (*function)(Parameters...)) {
      route.tier_ = tier;
      route.function_ = function;
    }
  };

  Result operator()(Device device, Parameters... arguments) const {
    return is_enabled(tier_, device) ? insist(device, std::forward<Parameters>(arguments)...) : Result();
  }

  /// Whatever the tier: the user has asked for something that only this route has.
  Result insist(Device device, Parameters... arguments) const {
    return function_ != nullptr && device.is_cuda() ? function_(std::forward<Parameters>(arguments)...) : Result();
  }

 private:
  Tier tier_ = Tier::on_request;
  Result (*function_)(Parameters...) = nullptr;
};

}  // namespace reel::detail
