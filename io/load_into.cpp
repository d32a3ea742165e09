#include "reel/io/load_into.h"

#include "reel/compiler/expr/copy.h"
#include "reel/io/formats/model_folder.h"
#include "reel/io/streaming.h"
#include "reel/nn/init.h"

namespace reel {
namespace detail {

StateDict outline(const Archive& archive, std::string_view prefix) {
  const Tensor one_element = allocate({}, float64, Device::cpu());
  fill_with(one_element, 0);
  StateDict tensors;
  for (const io::TensorInfo& info : archive.tensors()) {
    if (!info.name.starts_with(prefix)) continue;
    tensors[info.name.substr(prefix.size())] =
        alias(one_element, {info.shape, Strides(info.shape.size(), 0), 0, info.dtype});
  }
  return tensors;
}

void stream_into(const Archive& archive, const std::string& prefix, const StateDict& targets) {
  // In the file's order, which is the quick one for a disk and for a compressed archive.
  for (size_t i = 0; i < archive.tensors().size(); ++i) {
    const std::string_view name = archive.tensors()[i].name;
    if (!name.starts_with(prefix) || !targets.contains(name.substr(prefix.size()))) continue;
    const Tensor& target = targets.at(name.substr(prefix.size()));
    const Tensor values = archive.read(i, {.device = Device::cpu()});
    // Module::check_state_dict lets a vector of one element stand for a scalar, as old files have it.
    copy_into(target, target.dim() == 0 ? alias(values, {.dtype = values.dtype()}) : values);
  }
  resume_init();
}

}  // namespace detail

nn::IncompatibleKeys io::load_into(const Path& path, nn::Module& module, const LoadIntoOptions& options) {
  const detail::Archive archive("io::load_into", detail::weight_file("io::load_into", path.string()));
  const StateDict targets = module.state_dict();
  std::vector<std::string> unreadable;
  for (const SkippedEntry& entry : archive.skipped()) {
    if (!entry.name.starts_with(options.prefix)) continue;
    const std::string key = entry.name.substr(options.prefix.size());
    if (targets.contains(key)) archive.fail_skipped(entry);
    if (entry.is_tensor) unreadable.push_back(key);
  }
  nn::IncompatibleKeys left_over;
  try {
    left_over = module.check_state_dict(detail::outline(archive, options.prefix), {.strict = options.strict});
  } catch (const Error& error) {
    detail::fail("io::load_into", "'{}': {}", path.string(), error.what());
  }
  detail::stream_into(archive, options.prefix, targets);
  left_over.unexpected_keys.insert(left_over.unexpected_keys.end(), unreadable.begin(), unreadable.end());
  return left_over;
}

}  // namespace reel
