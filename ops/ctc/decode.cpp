#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "reel/backend/cpu/parallel.h"
#include "reel/ops/ctc/batch.h"
#include "reel/ops/ctc/ctc.h"
#include "reel/ops/rnn/lengths.h"

namespace reel {
namespace {

constexpr double never = -std::numeric_limits<double>::infinity();

double log_add(double a, double b) {
  const double larger = std::max(a, b);
  return larger == never ? never : larger + std::log1p(std::exp(std::min(a, b) - larger));
}

std::vector<int64_t> frame_counts(const char* op, const Tensor& log_probs, const Tensor& lengths) {
  const int64_t steps = log_probs.size(0);
  const int64_t batch = log_probs.size(1);
  if (!lengths.defined()) return std::vector<int64_t>(static_cast<size_t>(batch), steps);
  return detail::checked_lengths(op, "lengths", lengths.cpu(), batch, steps, Device::cpu()).to_vector<int64_t>();
}

/// The prefix beam search of Hannun et al. (2014), over one sequence.
class BeamSearch {
 public:
  BeamSearch(int64_t classes, int64_t blank, size_t width) : blank_(blank), width_(width) {
    for (int64_t label = 0; label < classes; ++label) {
      if (label != blank) labels_.push_back(label);
    }
  }

  void advance(const double* log_probs) {
    std::vector<Beam> next;
    std::map<Prefix, size_t> position;
    for (const Beam& beam : beams_) {
      position[beam.prefix] = next.size();
      const double repeat = beam.node == root ? never : beam.in_label + log_probs[beam.prefix.second];
      next.push_back({beam.node, beam.prefix, beam.total() + log_probs[blank_], repeat});
    }
    const auto extended = [&](const Beam& beam, int64_t label) {
      return (label == beam.prefix.second ? beam.in_blank : beam.total()) + log_probs[label];
    };

    // A prefix that is in the beam already is also reached from its parent, however unlikely its last label is.
    std::map<size_t, const Beam*> by_node;
    for (const Beam& beam : beams_) by_node[beam.node] = &beam;
    for (Beam& beam : next) {
      const auto parent = by_node.find(beam.prefix.first);
      if (beam.node == root || parent == by_node.end()) continue;
      beam.in_label = log_add(beam.in_label, extended(*parent->second, beam.prefix.second));
    }

    // At most one of a beam's extensions is held back as a repeat, so labels beyond these could not survive.
    const auto best = static_cast<std::ptrdiff_t>(std::min(width_ + 1, labels_.size()));
    std::partial_sort(labels_.begin(), labels_.begin() + best, labels_.end(), [&](int64_t a, int64_t b) {
      return log_probs[a] > log_probs[b] || (log_probs[a] == log_probs[b] && a < b);
    });
    for (const Beam& beam : beams_) {
      for (auto label = labels_.begin(); label != labels_.begin() + best; ++label) {
        const Prefix prefix{beam.node, *label};
        if (!position.contains(prefix)) next.push_back({unplaced, prefix, never, extended(beam, *label)});
      }
    }
    keep_best(next);
  }

  [[nodiscard]] std::vector<CTCHypothesis> hypotheses(size_t count) const {
    std::vector<CTCHypothesis> found;
    for (size_t i = 0; i < std::min(count, beams_.size()); ++i) {
      std::vector<int64_t> tokens;
      for (size_t node = beams_[i].node; node != root; node = tree_[node].first) tokens.push_back(tree_[node].second);
      found.push_back({{tokens.rbegin(), tokens.rend()}, beams_[i].total()});
    }
    return found;
  }

 private:
  /// The node of a shorter prefix, and one more label.
  using Prefix = std::pair<size_t, int64_t>;
  static constexpr size_t root = 0;
  static constexpr size_t unplaced = std::numeric_limits<size_t>::max();

  struct Beam {
    size_t node;
    Prefix prefix;
    double in_blank;  ///< of the alignments that end in a blank
    double in_label;

    [[nodiscard]] double total() const { return log_add(in_blank, in_label); }
  };

  void keep_best(const std::vector<Beam>& candidates) {
    std::vector<std::pair<double, size_t>> ranking;
    for (size_t i = 0; i < candidates.size(); ++i) ranking.emplace_back(-candidates[i].total(), i);
    const size_t count = std::min(width_, ranking.size());
    std::partial_sort(ranking.begin(), ranking.begin() + static_cast<std::ptrdiff_t>(count), ranking.end());

    beams_.clear();
    for (size_t i = 0; i < count && (i == 0 || ranking[i].first != -never); ++i) {
      Beam beam = candidates[ranking[i].second];
      if (beam.node == unplaced) {
        const auto [entry, is_new] = nodes_.emplace(beam.prefix, tree_.size());
        if (is_new) tree_.push_back(beam.prefix);
        beam.node = entry->second;
      }
      beams_.push_back(beam);
    }
  }

  int64_t blank_;
  size_t width_;
  std::vector<int64_t> labels_;
  std::vector<Prefix> tree_{{root, -1}};
  std::map<Prefix, size_t> nodes_;
  std::vector<Beam> beams_{{root, tree_[root], 0, never}};
};

}  // namespace

std::vector<std::vector<int64_t>> ctc_greedy_decode(const Tensor& log_probs, const CTCGreedyOptions& options) {
  constexpr const char* op = "ctc_greedy_decode";
  const Tensor input = detail::ctc::checked_log_probs(op, log_probs, options.blank).detach();
  const std::vector<int64_t> frames = frame_counts(op, input, options.lengths);
  const std::vector<int64_t> best = input.argmax(2).to_vector<int64_t>();

  std::vector<std::vector<int64_t>> decoded(frames.size());
  for (size_t sample = 0; sample < frames.size(); ++sample) {
    int64_t previous = options.blank;
    for (size_t time = 0; time < static_cast<size_t>(frames[sample]); ++time) {
      const int64_t label = best[time * frames.size() + sample];
      if (label != previous && label != options.blank) decoded[sample].push_back(label);
      previous = label;
    }
  }
  return decoded;
}

std::vector<std::vector<CTCHypothesis>> ctc_beam_search(const Tensor& log_probs, const CTCBeamOptions& options) {
  constexpr const char* op = "ctc_beam_search";
  const Tensor input = detail::ctc::checked_log_probs(op, log_probs, options.blank).detach();
  if (options.nbest < 1 || options.nbest > options.beam_size) {
    detail::fail(op, "nbest is {} and beam_size {}, but they must satisfy 1 <= nbest <= beam_size", options.nbest,
                 options.beam_size);
  }
  const std::vector<int64_t> frames = frame_counts(op, input, options.lengths);
  const std::vector<double> values = input.to_vector<double>();
  const int64_t batch = input.size(1);
  const int64_t classes = input.size(2);

  std::vector<std::vector<CTCHypothesis>> decoded(frames.size());
  detail::cpu::parallel_for(batch, 1000 * input.size(0), [&](int64_t begin, int64_t end) {
    for (int64_t sample = begin; sample < end; ++sample) {
      BeamSearch search(classes, options.blank, static_cast<size_t>(options.beam_size));
      for (int64_t time = 0; time < frames[static_cast<size_t>(sample)]; ++time) {
        const double* row = values.data() + (time * batch + sample) * classes;
        if (!std::all_of(row, row + classes, [](double value) { return value < -never; })) {
          detail::fail(op, "log_probs holds NaN or +infinity at step {} of sample {}", time, sample);
        }
        search.advance(row);
      }
      decoded[static_cast<size_t>(sample)] = search.hypotheses(static_cast<size_t>(options.nbest));
    }
  });
  return decoded;
}

}  // namespace reel
