#pragma once

#include <reel/tensor/state_dict.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace example {

/// Named series of losses over the steps of a run. Put it into the checkpoint, and a resumed run continues it.
class LossCurve {
 public:
  void add(std::string_view series, int64_t step, double loss);
  /// Takes a scalar on any device. Such losses are read in batches, so most steps do not synchronize.
  void add(std::string_view series, int64_t step, const reel::Tensor& loss);

  /// Writes loss.csv and loss.svg into `folder`.
  void write(const std::string& folder) const;

  [[nodiscard]] reel::StateDict state_dict() const;
  void load_state_dict(const reel::StateDict& state);

  struct Series {
    std::string name;
    std::vector<int64_t> steps{};
    std::vector<double> losses{};
    std::vector<reel::Tensor> unread{};  ///< the losses of the last steps
  };

 private:
  Series& find(std::string_view name);
  [[nodiscard]] std::vector<Series> read() const;

  std::vector<Series> series_;
};

}  // namespace example
