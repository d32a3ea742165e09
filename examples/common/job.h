#pragma once

#include <reel/nn/module.h>

#include <cstdio>

#ifdef EXAMPLE_WITH_DISTRIBUTED
#include <reel/distributed/data_parallel.h>
#endif

// Lets an example run under mpirun, and still build where there is no MPI.
namespace example {

#ifdef EXAMPLE_WITH_DISTRIBUTED
using reel::distributed::DataParallel;
using reel::distributed::World;
#else
struct World {
  [[nodiscard]] static int rank() { return 0; }
  [[nodiscard]] static int size() { return 1; }
};
struct DataParallel {
  DataParallel(reel::nn::Module& /*model*/, const World& /*world*/) {}
};
#endif

/// A World in which only the leader writes to standard output.
struct Job : World {
  Job() {
    if (!is_leader() && std::freopen("/dev/null", "w", stdout) == nullptr) throw reel::Error("cannot open /dev/null");
  }

  [[nodiscard]] bool is_leader() const { return rank() == 0; }
  /// This rank's part of a batch, rounded up.
  [[nodiscard]] int64_t share_of(int64_t batch_size) const { return (batch_size + size() - 1) / size(); }
};

}  // namespace example
