#include "reel/capture/capture.h"

#include <algorithm>
#include <list>
#include <mutex>
#include <unordered_set>

#include "reel/autograd/autocast.h"
#include "reel/autograd/cast_cache.h"
#include "reel/capture/recorder.h"
#include "reel/capture/replayer.h"
#include "reel/capture/report.h"
#include "reel/compiler/expr/copy.h"
#include "reel/compiler/passes/pipeline.h"
#include "reel/tensor/checks.h"
#include "reel/tensor/settings.h"

// Decides, for each call of a captured step, between running, recording and replaying it.
namespace reel::detail {
namespace {

using capture::Arguments;

enum class Mode : uint8_t { on, unfused, verify, off };

Mode mode_from_environment() {
  return static_cast<Mode>(choose_from_environment("capture", "REEL_CAPTURE", {"on", "unfused", "verify", "off"}));
}

void write_key(Key& key, const Arguments& arguments, const std::vector<int64_t>& scalars) {
  arguments.describe(key);
  key.words.append(scalars.begin(), scalars.end());
  key << is_grad_enabled() << reel::autocast_dtype().value_or(float32) << default_device().index()
      << &default_generator() << are_deterministic_algorithms_enabled() << gpu::is_tf32_allowed()
      << (gpu::kernels() == "vendor");
}

uint64_t hash_of(const Key& key) {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(key.words.data()), key.words.size() * sizeof(int64_t)});
}

std::vector<Tensor> run_eagerly(const CapturedStep::Body& body, const std::vector<Tensor>& tensors) {
  std::vector<Tensor> results = body(tensors);
  for (Tensor& result : results) {
    if (!result.defined()) continue;
    const Tensor copy = allocate_like(result);
    copy_into(copy, result);
    result = copy;
  }
  return results;
}

struct Recording {
  Key key;
  capture::HostState host;
  capture::Replayer replayer;
};

}  // namespace

struct CapturedStep::State {
  /// Recordings that are dropped make room for new ones, but only this many times over.
  static constexpr int64_t turnover = 8;
  static constexpr size_t most_remembered = 4096;

  Recording* find(const Key& key, const Arguments& arguments) {
    if (std::exchange(epoch, recordings_epoch()) != recordings_epoch()) {
      recordings.clear();
      made = 0;
    }
    for (auto next = recordings.begin(); next != recordings.end();) {
      const auto recording = next++;
      if (recording->key.words != key.words) continue;
      if (recording->host.is_spoiled() || recording->replayer.is_last_owner()) {
        recordings.erase(recording);
      } else if (recording->host.holds()) {
        is_blocked = !recording->replayer.accepts(arguments);
        return is_blocked ? nullptr : &*recording;
      }
    }
    is_blocked = false;
    return nullptr;
  }

  [[nodiscard]] bool may_record() const {
    return !is_blocked && std::ssize(recordings) < options.max_recordings && made < turnover * options.max_recordings;
  }

  /// The first call with a key runs eagerly, since it may set up what later steps use: an optimizer's state, say.
  void consider(const Key& key, capture::Trace& trace) {
    if (met.size() >= most_remembered) met.clear();
    Key meeting = key;
    // A host effect, such as stepping a schedule, may itself change the signature from call to call.
    const uint64_t signature = trace.has_host_effect ? 0 : trace.host.signature();
    if (met.insert(hash_of(meeting << signature << recordings_epoch())).second) return;
    if (!trace.refusal.empty()) fail("capture", "{}", trace.refusal);
    if (mode != Mode::verify) {
      optimize(trace.program, mode == Mode::on && options.fuse);
      trace.bindings.complete(trace.program);
    }
    recordings.push_back(
        {key, std::move(trace.host), capture::Replayer(std::move(trace.program), std::move(trace.bindings))});
    ++made;
  }

  std::vector<Tensor> replay(Recording& recording, const Arguments& arguments) {
    if (!recording.replayer.fits(arenas)) {
      for (Recording& other : recordings) other.replayer.unbind();
      recording.replayer.enlarge(arenas);
    }
    recording.replayer.bind(arenas);
    std::vector<Tensor> results = recording.replayer.run(arguments);
    recording.host.repeat_writes();
    ++replays;
    return results;
  }

  CaptureOptions options;
  Mode mode = mode_from_environment();
  std::recursive_mutex mutex;  ///< the step itself may ask for replays()
  capture::Arenas arenas;
  std::list<Recording> recordings;
  std::unordered_set<uint64_t> met;
  uint64_t epoch = 0;
  bool is_blocked = false;  ///< the last call had a recording, which could not take its arguments
  int64_t made = 0;
  int64_t replays = 0;
};

CapturedStep::CapturedStep(const CaptureOptions& options) : state_(std::make_unique<State>()) {
  if (options.max_recordings < 0) fail("capture", "max_recordings cannot be {}", options.max_recordings);
  state_->options = options;
}

CapturedStep::CapturedStep(CapturedStep&&) noexcept = default;
CapturedStep& CapturedStep::operator=(CapturedStep&&) noexcept = default;
CapturedStep::~CapturedStep() = default;

std::vector<Tensor> CapturedStep::call(const std::vector<Tensor>& tensors, const std::vector<int64_t>& scalars,
                                       const Body& body) {
  // Inside another captured step, this one is simply part of it.
  if (is_recording() || state_->mode == Mode::off) return run_eagerly(body, tensors);
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!is_grad_enabled() || !tensors[i].defined() || !tensors[i].requires_grad()) continue;
    fail("capture",
         "tensor argument {} requires a gradient, but no gradient can leave a replay that way; pass it detached, or "
         "let the step close over it",
         i);
  }

  const std::scoped_lock lock(state_->mutex);
  const Arguments arguments(tensors);
  Key key;
  write_key(key, arguments, scalars);
  clear_cast_cache();  // A replay casts the weights that it finds, and the cache would keep replaced ones alive.
  Recording* recording = state_->find(key, arguments);
  if (recording != nullptr && state_->mode != Mode::verify) return state_->replay(*recording, arguments);
  if (recording == nullptr && !state_->may_record()) return run_eagerly(body, tensors);

  capture::Trace trace = capture::trace(body, arguments);
  if (recording == nullptr) {
    state_->consider(key, trace);
  } else if (const std::string difference = first_difference(
                 recording->replayer.program(), recording->replayer.bindings(), trace.program, trace.bindings);
             !difference.empty()) {
    fail("capture",
         "this call differs from the recording, so a replay would be wrong: {}. The step depends on a plain variable; "
         "pass that as an argument, or keep it in a tensor",
         difference);
  }
  return std::move(trace.results);
}

int64_t CapturedStep::replays() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->replays;
}

int64_t CapturedStep::recordings() const {
  const std::scoped_lock lock(state_->mutex);
  return std::ssize(state_->recordings);
}

std::string CapturedStep::describe() const {
  const std::scoped_lock lock(state_->mutex);
  std::string text;
  int number = 0;
  for (const Recording& recording : state_->recordings) {
    const Program& program = recording.replayer.program();
    text += fmt::format("recording {}: {} launches, {:.1f} MiB of temporaries\n{}", ++number, program.nodes.size(),
                        static_cast<double>(recording.replayer.arena_bytes()) / (1 << 20), capture::summary(program));
  }
  return text;
}

}  // namespace reel::detail
