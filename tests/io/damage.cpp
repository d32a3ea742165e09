#include "damage.h"

#include "scratch.h"
#include "support/testing.h"

namespace reel::testing {

void check_damage(const std::string& bytes, const std::function<void(const std::string&)>& read) {
  const Scratch scratch;
  read(scratch.write("whole", bytes));
  size_t refused_changes = 0;
  for (size_t at = 0; at < bytes.size(); ++at) {
    CAPTURE(at);
    CHECK_REFUSES(read(scratch.write("cut.file", bytes.substr(0, at))), "cut.file");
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
