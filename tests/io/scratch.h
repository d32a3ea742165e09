#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace reel::testing {

/// A temporary folder.
class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  /// The path of a file in it, whose folders this creates.
  [[nodiscard]] std::string path(std::string_view name) const;
  /// These return the path.
  std::string write(std::string_view name, std::string_view bytes) const;
  std::string write_zip(std::string_view name, const std::vector<std::pair<std::string, std::string>>& members,
                        bool compress = false) const;
  [[nodiscard]] std::string read(std::string_view name) const;
  [[nodiscard]] int64_t count_files() const;

 private:
  std::string folder_;
};

template <class T>
std::string bytes_of(std::initializer_list<T> values, bool big_endian = false) {
  std::string bytes;
  for (const T& value : values) {
    const std::string one(reinterpret_cast<const char*>(&value), sizeof(T));
    bytes += big_endian ? std::string(one.rbegin(), one.rend()) : one;
  }
  return bytes;
}

std::string gzip(std::string bytes);

/// Runs `action` as if the disk were full once a file has `bytes`.
void with_file_size_limit(int64_t bytes, const std::function<void()>& action);

}  // namespace reel::testing
