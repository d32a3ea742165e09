#include "reel/autograd/autocast.h"

#include <unordered_map>

#include "reel/autograd/apply.h"
#include "reel/autograd/cast_cache.h"
#include "reel/autograd/region.h"

namespace reel {
namespace {

/// A weight's cast, and what must still hold for it to be reused.
struct CachedCast {
  Tensor weight;
  Tensor cast;
  detail::Ref<detail::Storage> storage;
  uint64_t version = 0;
  uint64_t cast_version = 0;
};
using CastCache = std::unordered_map<const detail::TensorImpl*, CachedCast>;

struct State {
  std::optional<DType> dtype;
  bool cache_enabled = true;
  int depth = 0;
  CastCache* cache = nullptr;  ///< lives until the outermost Autocast ends
};
thread_local State state;

Tensor cached_cast(const Tensor& weight, DType dtype) {
  if (state.cache == nullptr) state.cache = new CastCache;
  const detail::Ref<detail::Storage>& storage = weight.impl().storage;
  CachedCast& cached = (*state.cache)[&weight.impl()];
  // A cast made under NoGrad has no history, so it must not serve a recorded op.
  const bool is_fresh = cached.storage == storage && cached.version == storage->version &&
                        cached.cast.dtype() == dtype && cached.cast_version == cached.cast.impl().storage->version &&
                        (cached.cast.requires_grad() || !is_grad_enabled());
  detail::note_dependence(weight);
  if (is_fresh) return cached.cast;
  const Tensor cast = detail::converted(weight, dtype, weight.device());
  if (cast.requires_grad()) static_cast<detail::Entry*>(detail::node_of(cast.impl().edge))->is_reusable = true;
  cached = {weight, cast, storage, storage->version, cast.impl().storage->version};
  return cast;
}

}  // namespace

Autocast::Autocast(DType dtype, const AutocastOptions& options)
    : previous_dtype_(state.dtype), previous_cache_enabled_(state.cache_enabled) {
  if (!detail::is_half(dtype)) detail::fail("Autocast", "the dtype must be bfloat16 or float16, not {}", dtype);
  state.dtype = options.enabled ? std::optional(dtype) : std::nullopt;
  state.cache_enabled = options.cache_enabled;
  ++state.depth;
}

Autocast::~Autocast() {
  state.dtype = previous_dtype_;
  state.cache_enabled = previous_cache_enabled_;
  if (--state.depth == 0) detail::clear_cast_cache();
}

void detail::clear_cast_cache() { delete std::exchange(state.cache, nullptr); }

std::optional<DType> autocast_dtype() { return state.dtype; }

DType detail::autocast_dtype(Precision policy, DType dtype) {
  if (!state.dtype || policy == Precision::keep || !is_floating_point(dtype) || dtype == float64) return dtype;
  return policy == Precision::lower ? *state.dtype : float32;
}

Tensor detail::autocast(Precision policy, const Tensor& tensor) {
  if (!state.dtype || !tensor.defined()) return tensor;
  const DType dtype = autocast_dtype(policy, tensor.dtype());
  if (dtype == tensor.dtype()) return tensor;
  const bool is_weight = tensor.dtype() == float32 && tensor.requires_grad() && tensor.is_leaf();
  return is_weight && state.cache_enabled ? cached_cast(tensor, dtype) : converted(tensor, dtype, tensor.device());
}

}  // namespace reel
