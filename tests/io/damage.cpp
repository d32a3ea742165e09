#include "damage.h"

#include "scratch.h"
#include "support/testing.h"

namespace reel::testing {

void check_damage(const std::string& bytes, const std::function<void(const std::string&)>& read,
                  size_t optional_bytes) {
  const Scratch scratch;
  read(scratch.write("whole", bytes));
  size_t refused_changes = 0;
  for (size_t at = 0; at < bytes.size(); ++at) {
    CAPTURE(at);
    const std::string cut = scratch.write("cut.file", bytes.substr(0, at));
    if (at + optional_bytes < bytes.size()) {
      CHECK_REFUSES(read(cut), "cut.file");
    } else {
      CHECK_NOTHROW(read(cut));
    }
    std::string changed = bytes;
    changed[at] = static_cast<char>(changed[at] ^ (1 << at % 8));
    try {
      read(scratch.write("changed", changed));
    } catch (const Error&) {
      ++refused_changes;
    }
  }
  CHECK(refused_changes > 0);
}

}  // namespace reel::testing
