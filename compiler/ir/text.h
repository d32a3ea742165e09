#pragma once

#include <map>
#include <string>
#include <string_view>

#include "reel/compiler/ir/program.h"

// The IR as text. docs/architecture.md explains the syntax.
//
//   %0 = external cpu 512
//   %1 = external cpu 2048
//   %2 = temporary cpu 256
//   gemm(internal float32[4, 16], read %0:float32[4, 32], read %1:float32[32, 16]{1, 32}, none, none)
//     store 0 {
//       %2:float32 = relu(result)
//     }
//   return %2:float32[4, 16]
namespace reel::detail {

inline constexpr const char* buffer_kind_names[] = {"temporary", "external", "gradient", "mirror"};
inline constexpr const char* access_names[] = {"read", "write", "update"};

/// The primitives that a text names. The text refers to each by name, and does not spell out its attributes.
using Cores = std::map<std::string, std::shared_ptr<const Primitive>, std::less<>>;

struct PrintOptions {
  bool shows_ops = true;   ///< each node's ops, in a comment
  Cores* cores = nullptr;  ///< receives the primitives, under the names that the text gives them
};

/// Buffers are numbered in the order of their first use and terms are nested, so equal programs print alike.
std::string to_text(const Program& program, const PrintOptions& options = {});
/// One node, with its buffers' own numbers.
std::string to_text(const Node& node);

/// Throws an Error that gives the line of a mistake. Unlike a printed text, a written one may name its buffers, and may
/// leave out their sizes and devices, and the declarations of temporaries. `device` then serves.
Program parse_program(std::string_view text, const Cores& cores = {}, Device device = {});

}  // namespace reel::detail
