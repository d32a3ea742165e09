#pragma once

#include "workloads/workloads.h"

// Checks that steps repeat bit for bit. Each prints a JSON line. A workload with several shapes does that many cycles.
namespace reel::bench {

/// Whether 20 steps, each on a fresh batch, give the very same results and weights captured as they do eagerly.
bool verify(const NamedWorkload& named, bool small);

/// Hashes the weights after captured steps; for inference, the results too.
void print_digest(const NamedWorkload& named, bool small, int cycles);

}  // namespace reel::bench
