#pragma once

#include <dlfcn.h>

#include <string>

namespace reel::detail::cuda {

/// The path that `name` would have beside the loaded library `soname`. NVIDIA's libraries open their parts by name,
/// which fails if they themselves were found through a RUNPATH.
inline std::string sibling_of(const char* soname, const std::string& name) {
  void* library = dlopen(soname, RTLD_LAZY | RTLD_NOLOAD);
  char folder[4096] = {};
  if (library == nullptr || dlinfo(library, RTLD_DI_ORIGIN, folder) != 0) return name;
  return folder + ("/" + name);
}

}  // namespace reel::detail::cuda
