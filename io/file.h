#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <string>
#include <string_view>

#include "reel/tensor/error.h"

// Bytes from and to the disk, and how trouble with them is reported.
namespace reel::detail {

/// What is wrong with a file. about_file() adds the op and the file's name.
class FileFault : public Error {
 public:
  using Error::Error;
};

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw FileFault(fmt::vformat(text_of_format(format), fmt::make_format_args(args...)));
}

template <class Body>
auto about_file(std::string_view op, const std::string& path, const Body& body) {
  try {
    return body();
  } catch (const FileFault& fault) {
    fail(op, "'{}': {}", path, fault.what());
  } catch (const std::bad_alloc&) {
    throw OutOfMemory(fmt::format("{}: '{}': the host is out of memory", op, path));
  }
}

/// Says that a fault lies in one part of a file, such as `tensor 'fc.weight'`.
template <class Body>
auto about_part(std::string_view kind, std::string_view name, const Body& body) {
  try {
    return body();
  } catch (const FileFault& fault) {
    if (name.empty()) throw;
    refuse("{} '{}': {}", kind, name, fault.what());
  }
}

/// Deflate shrinks by 1,032 times at best, so a larger declared size is corrupt or a decompression bomb.
inline constexpr int64_t max_compression_ratio = 1100;

/// A file, a gzip stream or a member of a zip archive. The compressed ones are quick only when read front to back.
class Source {
 public:
  virtual ~Source() = default;

  /// The size, or for a gzip stream the most that it can be.
  [[nodiscard]] virtual int64_t size() const = 0;
  /// Returns fewer than `bytes` only at the end.
  virtual int64_t read_some(int64_t offset, void* out, int64_t bytes) = 0;
  /// Refuses any other size than the one that a header declares, at the latest in verify().
  virtual void expect_size(int64_t bytes);
  /// Checks the checksum, if there is one. Call it after reading.
  virtual void verify() {}

  void read(int64_t offset, void* out, int64_t bytes);
  std::string read(int64_t offset, int64_t bytes);
  /// The first `bytes`, or all there are.
  std::string head(int64_t bytes);
};
using SourcePtr = std::shared_ptr<Source>;

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  ~Descriptor() { reset(-1); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  [[nodiscard]] int get() const { return number_; }
  void reset(int number);

 private:
  int number_;
};

/// A regular file that is not empty.
class InputFile final : public Source {
 public:
  explicit InputFile(const std::string& path);

  [[nodiscard]] int64_t size() const override { return size_; }
  int64_t read_some(int64_t offset, void* out, int64_t bytes) override;
  /// A descriptor at the file's start, for a library that closes it.
  [[nodiscard]] int duplicate() const;

 private:
  Descriptor descriptor_;
  int64_t size_ = 0;
};

SourcePtr gunzip(const InputFile& file);

/// Refuses what people often get in place of a download, a web page or a Git LFS pointer, by its first bytes.
void refuse_placeholder(std::string_view head);

/// Writes a temporary file, which commit() syncs and renames to `path`. Until then `path` stays as it was.
class AtomicFile {
 public:
  explicit AtomicFile(const std::string& path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(const void* data, int64_t bytes);
  void write(std::string_view text) { write(text.data(), static_cast<int64_t>(text.size())); }
  void seek(int64_t position) { position_ = position; }
  [[nodiscard]] int64_t position() const { return position_; }
  [[nodiscard]] int64_t size() const { return size_; }
  void commit();

 private:
  std::string path_;
  std::string temporary_;  ///< empty while the file has no name
  Descriptor descriptor_;
  int64_t position_ = 0;
  int64_t size_ = 0;
};

/// Up to and with the last slash; empty for a bare name.
std::string folder_of(const std::string& path);
std::string lower_case(std::string_view text);
/// False only if there is surely nothing at `path`.
bool may_exist(const std::string& path);
/// The unsigned number in up to eight bytes.
uint64_t little_endian(std::string_view bytes);
uint64_t big_endian(std::string_view bytes);
std::string to_little_endian(uint64_t number, size_t bytes);

}  // namespace reel::detail
