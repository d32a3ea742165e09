#pragma once

#include "reel/backend/portable/math.kernel.h"
#include "reel/backend/portable/view.kernel.h"

// A target of n labels has 2n + 1 states: its labels, with a blank before, between and after them. The states of all
// samples lie side by side in one row per step, so the memory needed is known without reading the lengths.
namespace reel::detail::ctc {

/// One sample's target, and where its states are.
struct Target {
  const int64_t* labels;
  int64_t blank;
  int64_t states;
  int64_t first_state;
  int64_t frames;

  [[nodiscard]] int64_t label(int64_t state) const { return (state & 1) != 0 ? labels[state >> 1] : blank; }
};

/// `targets` is contiguous, and `ends` holds the running sum of the target lengths.
/// If a length is out of range that is reported, and the target has no states.
inline Target find_target(int64_t sample, int64_t blank, int64_t steps, const View<const int64_t>& targets,
                          const View<const int64_t>& ends, const View<const int64_t>& input_lengths, IndexGuard guard) {
  const bool is_padded = targets.rank == 2;
  const int64_t room = is_padded ? targets.size[1] : targets.size[0];
  const int64_t total = is_padded ? targets.size[0] * room : room;
  const int64_t before = sample == 0 ? 0 : ends(sample - 1);
  const int64_t length = ends(sample) - before;
  const int64_t frames = input_lengths(sample);
  if (!guard.admits(length, room + 1) || !guard.admits(before, total + 1) ||
      !guard.admits(before + length, total + 1) || !guard.admits(frames, steps + 1)) {
    return {};
  }
  return {targets.data + (is_padded ? sample * room : before), blank, 2 * length + 1, 2 * before + sample, frames};
}

template <class T>
T log_sum_exp(T a, T b, T c) {
  const T largest = math::maximum(a, math::maximum(b, c));
  if (largest == -math::infinity<T>()) return largest;
  return largest + math::log(math::exp(a - largest) + math::exp(b - largest) + math::exp(c - largest));
}

/// A team walks one sample's lattice, forward or backward; the two run side by side. `paths` [walks, steps, states]
/// gets the log-probability of the paths from the start up to each state, and of those from it to the end, each with
/// that state's own emission. For the loss alone, one walk and two steps of memory are enough.
template <class T>
struct LatticeWalk {
  static constexpr const char* header = "reel/ops/ctc/ctc.kernel.h";
  int64_t blank;

  void operator()(Team team, const View<const T>& log_probs, const View<const int64_t>& targets,
                  const View<const int64_t>& ends, const View<const int64_t>& input_lengths, const View<T>& paths,
                  const View<T>& losses, IndexGuard guard) const {
    int64_t walk = team.item;
    const int64_t sample = peel(walk, log_probs.size[1]);
    const Target target = find_target(sample, blank, log_probs.size[0], targets, ends, input_lengths, guard);
    const T never = -math::infinity<T>();
    const auto row = [&](int64_t time) {
      return &paths(walk, paths.size[0] == 1 ? time & 1 : time, target.first_state);
    };
    // Backward is forward over the mirrored lattice.
    const int64_t back = walk == 0 ? -1 : 1;

    for (int64_t step = 0; step < target.frames; ++step) {
      const int64_t time = walk == 0 ? step : target.frames - 1 - step;
      for (int64_t rank = team.rank; rank < target.states; rank += team.size) {
        const int64_t state = walk == 0 ? rank : target.states - 1 - rank;
        const int64_t label = target.label(state);
        const T emission = guard.admits(label, log_probs.size[2]) ? log_probs(time, sample, label) : never;
        T reached = rank < 2 ? 0 : never;
        if (step > 0) {
          const T* from = row(time + back) + state;
          const bool may_skip = rank >= 2 && target.label(state + 2 * back) != label;
          reached = log_sum_exp(from[0], rank >= 1 ? from[back] : never, may_skip ? from[2 * back] : never);
        }
        row(time)[state] = reached + emission;
      }
      Team::sync();
    }

    if (walk != 0 || team.rank != 0) return;
    if (target.frames == 0) {
      losses(sample) = target.states == 1 ? 0 : -never;
      return;
    }
    const T* last = row(target.frames - 1) + target.states - 1;
    losses(sample) = -log_sum_exp(last[0], target.states > 1 ? last[-1] : never, never);
  }
};

/// An item is one step of one sample. It adds up its states in order, so the result is repeatable.
/// `gradient` starts as zeros.
template <class T>
struct Gradient {
  static constexpr const char* header = "reel/ops/ctc/ctc.kernel.h";
  int64_t blank;
  int64_t zero_infinity;

  void operator()(int64_t item, const View<const T>& log_probs, const View<const int64_t>& targets,
                  const View<const int64_t>& ends, const View<const int64_t>& input_lengths, const View<const T>& paths,
                  const View<const T>& losses, const View<const T>& d_losses, const View<T>& gradient,
                  IndexGuard guard) const {
    const int64_t time = peel(item, log_probs.size[0]);
    const int64_t sample = item;
    const Target target = find_target(sample, blank, log_probs.size[0], targets, ends, input_lengths, guard);
    const int64_t classes = log_probs.size[2];
    const T loss = losses(sample);
    if (time >= target.frames) return;
    if (loss == math::infinity<T>()) {
      for (int64_t c = 0; c < classes && zero_infinity == 0; ++c) gradient(time, sample, c) = math::not_a_number<T>();
      return;
    }

    const T* forward = &paths(0, time, target.first_state);
    const T* backward = &paths(1, time, target.first_state);
    const T scale = d_losses(sample);
    const auto share = [&](int64_t state, int64_t label) {
      const T through = forward[state] + backward[state];
      return through == -math::infinity<T>() ? 0 : scale * math::exp(through + loss - log_probs(time, sample, label));
    };
    T blanks = 0;
    for (int64_t state = 0; state < target.states; state += 2) blanks += share(state, blank);
    gradient(time, sample, blank) = -blanks;
    for (int64_t state = 1; state < target.states; state += 2) {
      const int64_t label = target.label(state);
      if (guard.admits(label, classes)) gradient(time, sample, label) -= share(state, label);
    }
  }
};

}  // namespace reel::detail::ctc
