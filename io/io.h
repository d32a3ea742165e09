#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "reel/io/path.h"
#include "reel/tensor/state_dict.h"

namespace reel {
namespace detail {
class Archive;
}

namespace io {

/// The text that a safetensors file carries beside its tensors.
using Metadata = std::map<std::string, std::string>;

struct LoadOptions {
  std::optional<Device> device{};  ///< default_device() if left out
  std::optional<DType> dtype{};    ///< converts the floating-point tensors
};

/// All tensors of a file: safetensors or an index of shards, .npy, .npz, IDX, or an archive of torch.save, TorchScript
/// or libtorch. The content decides the format, and no code in the file is run. Nested containers flatten to dotted
/// keys; a lone tensor has the key "". Tied weights come back as one tensor; all others have memory of their own.
/// Python objects are left out, and a tensor of a type that reel lacks is an error. `path` may be a model's folder.
[[nodiscard]] StateDict load(const Path& path, const LoadOptions& options = {});

/// The tensor of a file that holds exactly one.
[[nodiscard]] Tensor load_tensor(const Path& path, const LoadOptions& options = {});

struct SaveOptions {
  /// "safetensors", "npz", "npy" or "torch". By default a name that ends in .npz or .npy decides, and any other is
  /// safetensors.
  std::string format{};
  Metadata metadata{};    ///< only for safetensors
  bool compress = false;  ///< only for .npz
};

/// Writes the tensors, from any device. The file appears whole or not at all: a failure leaves the old one in place.
void save(const Path& path, const StateDict& tensors, const SaveOptions& options = {});

/// The same for one tensor. Formats that need a name call it "tensor".
void save_tensor(const Path& path, const Tensor& tensor, const SaveOptions& options = {});

struct TensorInfo {
  std::string name{};
  DType dtype = float32;
  Shape shape{};
};

/// An entry that has tensors, but that cannot be read.
struct SkippedEntry {
  std::string name{};
  std::string reason{};
  bool is_tensor = false;  ///< of a type that reel lacks; otherwise it is a Python object with tensors inside
};

/// An open file of any format that load() knows, whose tensors are read one at a time. For one thread at a time.
class Reader {
 public:
  /// Reads and checks the file's table of contents.
  explicit Reader(const Path& path);
  Reader(Reader&&) noexcept;
  Reader& operator=(Reader&&) noexcept;
  ~Reader();

  /// In the file's order.
  [[nodiscard]] const std::vector<TensorInfo>& tensors() const;
  /// What tensors() leaves out. Reading one of these is an error that gives its reason.
  [[nodiscard]] const std::vector<SkippedEntry>& skipped() const;
  [[nodiscard]] const Metadata& metadata() const;
  [[nodiscard]] bool contains(std::string_view name) const;
  [[nodiscard]] Tensor read(std::string_view name, const LoadOptions& options = {}) const;

 private:
  std::unique_ptr<detail::Archive> archive_;
};

}  // namespace io
}  // namespace reel
