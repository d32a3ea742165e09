#include "reel/io/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <optional>
#include <system_error>

namespace reel::detail {
namespace {

// The system's and zlib's calls count in 32 bits.
constexpr int64_t max_transfer = int64_t{1} << 30;

[[noreturn]] void refuse_errno(std::string_view action) {
  refuse("cannot {}: {}", action, std::generic_category().message(errno));
}

void check_path(const std::string& path) {
  if (path.empty() || path.find('\0') != std::string::npos) refuse("the path is empty or has a null character");
}

class GzipStream final : public Source {
 public:
  explicit GzipStream(const InputFile& file) : most_(file.size() * max_compression_ratio) {
    const int descriptor = file.duplicate();
    stream_.reset(gzdopen(descriptor, "rb"));
    if (!stream_) {
      close(descriptor);
      throw std::bad_alloc();
    }
    gzbuffer(stream_.get(), 1U << 17);
  }

  [[nodiscard]] int64_t size() const override { return most_; }

  int64_t read_some(int64_t offset, void* out, int64_t bytes) override {
    gzseek(stream_.get(), offset, SEEK_SET);
    int64_t done = 0;
    while (done < bytes) {
      const auto wanted = static_cast<unsigned>(std::min(bytes - done, max_transfer));
      const int count = gzread(stream_.get(), static_cast<char*>(out) + done, wanted);
      check();
      if (count <= 0) break;
      done += count;
    }
    return done;
  }

  void expect_size(int64_t bytes) override {
    if (bytes > most_) refuse("the header declares {} bytes, too large for a gzip stream of this size", bytes);
    expected_ = bytes;
  }

  // zlib compares the checksum when it reaches the end.
  void verify() override {
    char rest[4096];
    if (read_some(expected_, rest, sizeof(rest)) > 0) {
      refuse("it is damaged: trailing bytes follow the {} that the header declares", expected_);
    }
  }

 private:
  void check() const {
    int status = Z_OK;
    const std::string_view message = gzerror(stream_.get(), &status);
    if (status == Z_BUF_ERROR) refuse("the gzip stream is truncated; download or copy it again");
    // zlib puts the descriptor's number before its message.
    if (status != Z_OK) refuse("the gzip stream is damaged: {}", message.substr(message.rfind(':') + 2));
  }

  std::unique_ptr<gzFile_s, decltype([](gzFile stream) { gzclose(stream); })> stream_;
  int64_t most_;
  int64_t expected_ = 0;
};

std::string temporary_name(const std::string& path) {
  static std::atomic<unsigned> count = 0;
  return fmt::format("{}.reel-{}-{:x}-{}.tmp", folder_of(path), getpid(), std::time(nullptr), count++);
}

/// Where the chain of symbolic links at `path` ends, whether or not a file is there. Nothing if it runs in a circle.
std::optional<std::string> end_of_links(std::string path) {
  constexpr int most_links = 40;  // as in Linux
  for (int links = 0; links <= most_links; ++links) {
    std::error_code no_link;
    const std::string target = std::filesystem::read_symlink(path, no_link).string();
    if (no_link) return path;
    path = target.starts_with('/') ? target : folder_of(path) + target;
  }
  return {};
}

std::string link_to(const Descriptor& descriptor) { return fmt::format("/proc/self/fd/{}", descriptor.get()); }

}  // namespace

void Source::expect_size(int64_t bytes) {
  if (size() < bytes) refuse("it is truncated: the header declares {} bytes, but there are {}", bytes, size());
  if (size() > bytes) refuse("{} trailing bytes follow the {} that the header declares", size() - bytes, bytes);
}

void Source::read(int64_t offset, void* out, int64_t bytes) {
  if (read_some(offset, out, bytes) != bytes) refuse("it is truncated: it ends before byte {}", offset + bytes);
}

std::string Source::read(int64_t offset, int64_t bytes) {
  if (bytes > size() - offset) refuse("it is truncated: it ends before byte {}", offset + bytes);
  std::string text(static_cast<size_t>(bytes), '\0');
  read(offset, text.data(), bytes);
  return text;
}

std::string Source::head(int64_t bytes) {
  std::string text(static_cast<size_t>(bytes), '\0');
  text.resize(static_cast<size_t>(read_some(0, text.data(), bytes)));
  return text;
}

void Descriptor::reset(int number) {
  if (number_ >= 0) close(number_);
  number_ = number;
}

InputFile::InputFile(const std::string& path) {
  check_path(path);
  descriptor_.reset(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));  // so that a pipe does not block
  struct stat status{};
  if (descriptor_.get() < 0 || fstat(descriptor_.get(), &status) != 0) refuse_errno("open it");
  if (S_ISDIR(status.st_mode)) refuse("it is a folder; name a file in it");
  if (!S_ISREG(status.st_mode)) refuse("it is a pipe or a device, not a regular file");
  if (status.st_size == 0) refuse("it is empty");
  size_ = status.st_size;
}

int64_t InputFile::read_some(int64_t offset, void* out, int64_t bytes) {
  int64_t done = 0;
  while (done < bytes) {
    const auto wanted = static_cast<size_t>(std::min(bytes - done, max_transfer));
    const ssize_t count = pread(descriptor_.get(), static_cast<char*>(out) + done, wanted, offset + done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) refuse_errno("read it");
    done += std::max<ssize_t>(count, 0);
  }
  return done;
}

int InputFile::duplicate() const {
  const int copy = fcntl(descriptor_.get(), F_DUPFD_CLOEXEC, 0);
  if (copy < 0) refuse_errno("open it");
  lseek(copy, 0, SEEK_SET);
  return copy;
}

SourcePtr gunzip(const InputFile& file) { return std::make_shared<GzipStream>(file); }

void refuse_placeholder(std::string_view head) {
  const std::string text =
      lower_case(head.substr(std::min(head.find_first_not_of(" \t\r\n\xef\xbb\xbf"), head.size())));
  if (text.starts_with("version https://git-lfs")) {
    refuse("it is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`");
  }
  if (text.starts_with('<') && (text.find("html") != std::string::npos || text.starts_with("<?xml"))) {
    refuse("it is a web page (HTML or XML), probably the error page of a download that failed");
  }
}

AtomicFile::AtomicFile(const std::string& path) {
  check_path(path);
  struct stat old{};
  const bool replaces = stat(path.c_str(), &old) == 0;
  if (replaces && !S_ISREG(old.st_mode)) refuse("it is a folder, a pipe or a device, not a regular file");
  // A symbolic link stays, and what it points to is written.
  const std::optional<std::string> target = end_of_links(path);
  if (!target) refuse("its symbolic links run in a circle");
  path_ = *target;
#ifdef O_TMPFILE
  // A file without a name leaves nothing behind when the process is killed.
  descriptor_.reset(open((folder_of(path_) + ".").c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
#endif
  if (descriptor_.get() < 0 || access(link_to(descriptor_).c_str(), F_OK) != 0) {
    temporary_ = temporary_name(path_);
    descriptor_.reset(open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666));
    if (descriptor_.get() < 0) refuse_errno("create a file in its folder");
  }
  if (replaces) fchmod(descriptor_.get(), old.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(const void* data, int64_t bytes) {
  for (int64_t done = 0; done < bytes;) {
    const auto wanted = static_cast<size_t>(std::min(bytes - done, max_transfer));
    const ssize_t count = pwrite(descriptor_.get(), static_cast<const char*>(data) + done, wanted, position_ + done);
    if (count < 0 && errno != EINTR) refuse_errno("write it");
    done += std::max<ssize_t>(count, 0);
  }
  position_ += bytes;
  size_ = std::max(size_, position_);
}

void AtomicFile::commit() {
  if (fsync(descriptor_.get()) != 0) refuse_errno("write it");
  if (temporary_.empty()) {  // linkat cannot replace a file, so the new one first gets a name of its own
    const std::string name = temporary_name(path_);
    if (linkat(AT_FDCWD, link_to(descriptor_).c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      refuse_errno("create a file in its folder");
    }
    temporary_ = name;
  }
  if (std::rename(temporary_.c_str(), path_.c_str()) != 0) refuse_errno("put the new file in its place");
  temporary_.clear();
  // Makes the rename last through a power cut. Some file systems cannot, and either version of the file is whole.
  const Descriptor folder(open((folder_of(path_) + ".").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder.get() >= 0) fsync(folder.get());
}

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

bool may_exist(const std::string& path) {
  struct stat status{};
  const std::optional<std::string> target = end_of_links(path);
  if (!target || lstat(target->c_str(), &status) == 0 || errno != ENOENT) return true;
  // A link into a folder that is missing may lead to a disk that is not mounted.
  return *target != path && stat((folder_of(*target) + ".").c_str(), &status) != 0;
}

uint64_t little_endian(std::string_view bytes) { return big_endian(std::string(bytes.rbegin(), bytes.rend())); }

uint64_t big_endian(std::string_view bytes) {
  uint64_t number = 0;
  for (const char byte : bytes) number = number << 8 | static_cast<uint8_t>(byte);
  return number;
}

std::string to_little_endian(uint64_t number, size_t bytes) {
  std::string text;
  for (; text.size() < bytes; number >>= 8) text += static_cast<char>(number & 0xff);
  return text;
}

}  // namespace reel::detail
