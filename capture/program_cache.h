#pragma once

#include <list>

#include "reel/capture/replayer.h"
#include "reel/compiler/ir/size_rules.h"

namespace reel::detail::capture {

/// The fused programs of one step. A trace finds a replayer by its exact launches; failing that, a program of the same
/// structure is resized for it; failing that, it is optimized. The least recently used of each kind is dropped.
class ProgramCache {
 public:
  ProgramCache(size_t capacity, bool fuses) : capacity_(capacity), fuses_(fuses) {}

  /// Null the first time that a structure is seen, since much of what a step does, it does only once.
  std::shared_ptr<Replayer> find(const Trace& trace);

  struct Instance {
    uint64_t hash;
    std::vector<int64_t> key;
    std::shared_ptr<Replayer> replayer;
  };
  /// The most recently used first.
  [[nodiscard]] const std::list<Instance>& instances() const { return instances_; }
  /// How often the passes have run.
  [[nodiscard]] int64_t compilations() const { return compilations_; }

 private:
  /// An optimized program, and what it takes to resize it.
  struct Template {
    Program program;
    std::vector<Layout> traced_layouts;
    int64_t traced_bytes;
    SizeLog log;
  };

  struct Structure {
    uint64_t hash;
    std::vector<int64_t> key;
    std::list<Template> templates{};
  };

  [[nodiscard]] std::shared_ptr<Replayer> make_replayer(std::list<Template>& templates, const Trace& trace);

  size_t capacity_;
  bool fuses_;
  std::list<Instance> instances_;
  std::list<Structure> structures_;
  int64_t compilations_ = 0;
  Key key_;  ///< kept for its capacity
};

}  // namespace reel::detail::capture
