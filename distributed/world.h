#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "reel/tensor/tensor.h"

namespace reel {
namespace detail {
class Job;
}

namespace distributed {

struct WorldOptions {
  /// The seconds that a rank waits in a collective before it ends the job. By default REEL_TIMEOUT, or 600.
  std::optional<double> timeout{};
  /// By default the CPU if that is the default device, else the GPU with the number of the local rank.
  std::optional<Device> device{};
};

struct CollectiveOptions {
  std::string_view op = "sum";  ///< "sum", "mean", "prod", "min" or "max"
};

/// The processes that mpirun or srun started; without a launcher, this one alone. Make one, first thing in main(), and
/// use it on that thread. While it lives, device() is the default device, a new DataLoader takes this rank's share of
/// each epoch, and only rank 0 writes a Checkpoint.
///
/// All ranks must call the same collectives in the same order, with tensors of one shape, dtype and kind of device.
/// The results are new tensors without history. All of them work inside capture().
class World {
 public:
  explicit World(const WorldOptions& options = {});
  /// Waits for the other ranks, unless an exception is propagating: then the job ends when this process does.
  ~World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;
  /// The rank among the processes of this machine.
  [[nodiscard]] int local_rank() const;
  [[nodiscard]] Device device() const;

  /// The elementwise sum, or other reduction, of all ranks' tensors.
  [[nodiscard]] Tensor all_reduce(const Tensor& tensor, const CollectiveOptions& options = {}) const;
  /// The tensor of rank `source`.
  [[nodiscard]] Tensor broadcast(const Tensor& tensor, int source = 0) const;
  /// All ranks' tensors, joined along dimension 0. Scalars give a vector.
  [[nodiscard]] Tensor all_gather(const Tensor& tensor) const;
  /// This rank's part of all_reduce's result, which is cut into size() equal parts along dimension 0.
  [[nodiscard]] Tensor reduce_scatter(const Tensor& tensor, const CollectiveOptions& options = {}) const;
  /// Waits for all ranks. In a captured step on a GPU it is the GPU that waits, not the host.
  void barrier() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// While it lives, a new DataLoader yields the whole dataset, and a Checkpoint is saved and restored by this rank
/// alone.
class Alone {
 public:
  [[nodiscard]] Alone();
  ~Alone();
  Alone(const Alone&) = delete;
  Alone& operator=(const Alone&) = delete;

 private:
  detail::Job* job_;
};

}  // namespace distributed
}  // namespace reel
