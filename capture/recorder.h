#pragma once

#include "reel/capture/arguments.h"
#include "reel/capture/bindings.h"
#include "reel/capture/capture.h"
#include "reel/capture/host_state.h"

namespace reel::detail::capture {

/// What one call of a step did.
struct Trace {
  Program program;
  Bindings bindings;
  HostState host;
  std::vector<Tensor> results;  ///< copies, without history
  std::string refusal;          ///< why no replay could repeat it; empty if one can
  bool has_host_effect = false;
};

/// Runs the step as usual, and notes all that it does.
Trace trace(const CapturedStep::Body& body, const Arguments& arguments);

}  // namespace reel::detail::capture
