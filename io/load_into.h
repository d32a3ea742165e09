#pragma once

#include <string>

#include "reel/io/path.h"
#include "reel/nn/module.h"

namespace reel::io {

struct LoadIntoOptions {
  bool strict = true;    ///< makes missing and unexpected keys an error
  std::string prefix{};  ///< takes only the keys that start with it, and without it: "model." for a Checkpoint
};

/// `module.load_state_dict(io::load(path))` with one tensor in memory at a time: each goes straight into its parameter
/// or buffer, and is converted to that one's dtype and device. Keys and shapes are checked before anything changes;
/// damage that only reading reveals, such as a wrong checksum, leaves the module partly loaded.
/// A tensor of a type that reel lacks is an error if the module has its key, and otherwise only an unexpected key of
/// the result.
nn::IncompatibleKeys load_into(const Path& path, nn::Module& module, const LoadIntoOptions& options = {});

}  // namespace reel::io
