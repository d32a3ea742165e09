#include "scratch.h"

#include <sys/resource.h>
#include <zlib.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "reel/compiler/expr/copy.h"
#include "reel/io/formats/zip.h"

namespace reel::testing {

namespace fs = std::filesystem;

Scratch::Scratch() : folder_(fs::temp_directory_path() / "reel-test-XXXXXX") {
  if (mkdtemp(folder_.data()) == nullptr) throw std::runtime_error("cannot make " + folder_);
}

Scratch::~Scratch() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

std::string Scratch::path(std::string_view name) const {
  const fs::path file = fs::path(folder_) / name;
  fs::create_directories(file.parent_path());
  return file;
}

std::string Scratch::write(std::string_view name, std::string_view bytes) const {
  fs::remove(path(name));  // ext4 flushes a file that is truncated and written again
  std::ofstream(path(name), std::ios::binary) << bytes;
  return path(name);
}

std::string Scratch::write_zip(std::string_view name, const std::vector<std::pair<std::string, std::string>>& members,
                               bool compress) const {
  std::vector<detail::ZipEntry> entries;
  for (const auto& [member, bytes] : members) entries.push_back({member, bytes, detail::allocate({0}, uint8, "cpu")});
  detail::AtomicFile file(path(name));
  detail::write_zip(file, entries, compress);
  file.commit();
  return path(name);
}

std::string Scratch::read(std::string_view name) const {
  std::ifstream file(path(name), std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

int64_t Scratch::count_files() const { return std::distance(fs::directory_iterator(folder_), {}); }

std::string gzip(std::string bytes) {
  z_stream stream{};
  deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, bytes.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(bytes.data());
  stream.avail_in = static_cast<uInt>(bytes.size());
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = static_cast<uInt>(packed.size());
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

void with_file_size_limit(int64_t bytes, const std::function<void()>& action) {
  struct Restore {
    Restore() { getrlimit(RLIMIT_FSIZE, &limit); }
    ~Restore() {
      setrlimit(RLIMIT_FSIZE, &limit);
      std::signal(SIGXFSZ, handler);
    }
    rlimit limit{};
    void (*handler)(int) = std::signal(SIGXFSZ, SIG_IGN);
  } const restore;
  const rlimit small{static_cast<rlim_t>(bytes), restore.limit.rlim_max};
  setrlimit(RLIMIT_FSIZE, &small);
  action();
}

}  // namespace reel::testing
