#include "reel/compiler/passes/pipeline.h"

#include <atomic>
#include <map>

#include "reel/compiler/ir/verifier.h"
#include "reel/compiler/passes/passes.h"

namespace reel::detail {
namespace {

struct Pass {
  const char* name;
  void (*run)(Program&);
  bool is_fusion = true;
};

void mark_fresh_outputs(Program& program) {
  for (Node& node : program.nodes) {
    node.map.mark_fresh_outputs();
    for (Store& store : node.stores) store.region.mark_fresh_outputs();
  }
}

/// It changes only while libraries load, and is never destroyed.
std::multimap<int, Pass>& rewrites() {
  static auto* all = new std::multimap<int, Pass>;
  return *all;
}

template <int First, int End>
void run_rewrites(Program& program) {
  for (const auto& [order, rewrite] : rewrites()) {
    if (order < First || order >= End) continue;
    rewrite.run(program);
    verify_if_asked(program, rewrite.name);
  }
}

constexpr Pass passes[] = {
    {"rename_overwritten", rename_overwritten},
    {"drop_dead_work", drop_dead_work, false},
    {"share_repeated_work", share_repeated_work},
    {"early rewrites", run_rewrites<0, RegisterRewrite::after_fusion>},
    {"redirect_parts", redirect_parts},
    {"fuse_maps", fuse_maps},
    {"join_halves", join_halves},
    {"fuse_stores", fuse_stores},
    {"pack_masks", pack_masks},
    {"fuse_column_sums", fuse_column_sums},
    {"fuse_sums", fuse_sums},
    {"mirror_weights", mirror_weights},
    {"late rewrites", run_rewrites<RegisterRewrite::after_fusion, RegisterRewrite::after_ordering>},
    {"work_in_place", work_in_place},
    {"lower_peak_memory", lower_peak_memory},
    {"alternate_directions", alternate_directions},
    {"last rewrites", run_rewrites<RegisterRewrite::after_ordering, INT32_MAX>},
    {"mark_fresh_outputs", mark_fresh_outputs}};

std::atomic<bool> verifies = false;

}  // namespace

RegisterRewrite::RegisterRewrite(int order, const char* name, void (*run)(Program&)) {
  rewrites().insert({order, {name, run}});
}

void optimize(Program& program, bool fuses) {
  verify_if_asked(program, "recording");
  for (const Pass& pass : passes) {
    if (pass.is_fusion && !fuses) continue;
    pass.run(program);
    verify_if_asked(program, pass.name);
  }
}

void verify_if_asked(const Program& program, const char* after) {
  if (verifies) verify(program, after);
}

void verify_after_each_pass() { verifies = true; }

}  // namespace reel::detail
