#pragma once

#include <string>
#include <vector>

namespace reel::parity {

struct Outcome {
  std::string label;    ///< the op and the case's number
  std::string failure;  ///< empty if it passed
};

/// Runs every case of a .json file on the default device. Its tensors are in the .safetensors file of the same name.
std::vector<Outcome> run_file(const std::string& path);

}  // namespace reel::parity
