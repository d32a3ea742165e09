#pragma once

#include <span>

namespace reel::detail::cuda {

struct EmbeddedSource {
  const char* path;  ///< as an #include names it
  const char* text;
};

/// Every *.kernel.h and *.cuh of the library. The build generates the definition.
std::span<const EmbeddedSource> embedded_sources();

}  // namespace reel::detail::cuda
