#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <list>

#include "io/scratch.h"
#include "reel/runtime/disk_cache.h"
#include "support/child.h"
#include "support/testing.h"

namespace reel::testing {
namespace {

namespace fs = std::filesystem;
namespace cache = detail::disk_cache;

/// Points the cache at a new folder while it lives.
class OwnCache {
 public:
  OwnCache() {
    if (const char* setting = std::getenv("REEL_CACHE_DIR")) previous_ = setting;
    setenv("REEL_CACHE_DIR", folder.c_str(), 1);
  }
  ~OwnCache() { setenv("REEL_CACHE_DIR", previous_.c_str(), 1); }
  OwnCache(const OwnCache&) = delete;
  OwnCache& operator=(const OwnCache&) = delete;

  /// The only entry, by its name in `scratch`.
  [[nodiscard]] std::string entry() const {
    return "cache/" + fs::directory_iterator(folder)->path().filename().string();
  }

  Scratch scratch;
  fs::path folder = scratch.path("cache");

 private:
  std::string previous_;
};

std::string cached() { return cache::read("key").value_or("nothing"); }

}  // namespace

TEST_CASE("the kernel cache is private, and a folder that others can write is ignored") {
  const OwnCache own;
  CHECK_EQ(cached(), "nothing");
  cache::write("key", "value");
  CHECK_EQ(cached(), "value");
  CHECK(fs::status(own.folder).permissions() == fs::perms::owner_all);
  fs::permissions(own.folder, fs::perms::all);
  CHECK_EQ(cached(), "nothing");
}

TEST_CASE("an entry that is cut, changed or no file is a miss") {
  const OwnCache own;
  cache::write("key", "value");
  const std::string name = own.entry();
  const std::string whole = own.scratch.read(name);
  for (size_t i = 0; i < whole.size(); ++i) {
    std::string changed = whole;
    changed[i] ^= 1;
    for (const std::string& damaged : {whole.substr(0, i), changed, whole + whole[i]}) {
      own.scratch.write(name, damaged);
      CHECK_EQ(cached(), "nothing");
    }
  }
  fs::remove(own.scratch.path(name));
  REQUIRE(mkfifo(own.scratch.path(name).c_str(), 0600) == 0);
  CHECK_EQ(cached(), "nothing");
  cache::write("key", "value");
  CHECK_EQ(cached(), "value");
}

TEST_CASE("a full disk leaves the kernel cache as it was") {
  const OwnCache own;
  cache::write("key", "value");
  with_file_size_limit(100, [] { cache::write("key", std::string(1000, 'x')); });
  CHECK_EQ(cached(), "value");
  CHECK_EQ(std::distance(fs::directory_iterator(own.folder), {}), 1);
}

CHILD_CASE("reads a shipped cache") {
  constexpr uid_t nobody = 65534;
  if (geteuid() == 0) REQUIRE(seteuid(nobody) == 0);  // Root could write anywhere.
  cache::write("key", "another");
  cache::write("new key", "another");
  CHECK_EQ(cached(), "value");
  CHECK(!cache::read("new key"));
  REQUIRE(seteuid(getuid()) == 0);
}

TEST_CASE("a filled kernel cache serves from a read-only folder") {
  const OwnCache own;
  cache::write("key", "value");
  fs::permissions(own.folder.parent_path(), fs::perms(0755));
  fs::permissions(own.folder, fs::perms(0555));
  Child child("reads a shipped cache");
  CHECK_MESSAGE(child.finish() == 0, child.output);
  fs::permissions(own.folder, fs::perms::owner_all);
}

CHILD_CASE("rewrites an entry") {
  for (int i = 0; i < 100; ++i) {
    cache::write("key", std::string(100'000, Child::argument()[0]));
    const std::string value = cached();
    REQUIRE(value == std::string(100'000, value[0]));
  }
}

TEST_CASE("processes that share a kernel cache always read whole entries") {
  const OwnCache own;
  std::list<Child> children;
  for (const char* letter : {"a", "b", "c"}) children.emplace_back("rewrites an entry", letter);
  for (Child& child : children) CHECK_MESSAGE(child.finish() == 0, child.output);
  CHECK_EQ(std::distance(fs::directory_iterator(own.folder), {}), 1);
}

}  // namespace reel::testing
