#include "reel/runtime/intern.h"

#include <mutex>
#include <set>
#include <string>

namespace reel::detail {

const char* intern(std::string_view name) {
  static std::mutex mutex;
  static auto* names = new std::set<std::string, std::less<>>;  // never destroyed: static tensors may outlive it
  const std::scoped_lock lock(mutex);
  const auto found = names->find(name);
  return (found != names->end() ? found : names->emplace(name).first)->c_str();
}

}  // namespace reel::detail
