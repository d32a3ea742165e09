#pragma once

#include <array>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "reel/backend/cuda/nvrtc.h"
#include "reel/backend/cuda/signature.kernel.h"
#include "reel/backend/portable/type_spelling.h"

namespace reel::detail::cuda {

/// An instance of a __global__ function template. Names are looked up in namespace reel::detail.
struct Instance {
  const char* header;         ///< as an #include names it
  std::string name;           ///< with its template arguments, such as "scale<float, 4>"
  std::string definitions{};  ///< generated types that those name
};

struct HostParameter {
  std::string_view spelling;
  size_t bytes;
};

CompiledKernel compile_checked(const Instance& instance, std::initializer_list<HostParameter> parameters);

/// A kernel from a .cuh file, with its parameters' types. It does not compile unless they match the kernel's signature,
/// and have the same sizes on both sides. `void*` and `const void*` stand for pointers to elements of any dtype.
template <class... Parameters>
class Function {
 public:
  Function() = default;
  explicit Function(const Instance& instance)
      : kernel_(compile_checked(instance, {{type_spelling<Parameters>(), sizeof(Parameters)}...})) {
  }  // NOLINT(bugprone-sizeof-expression)

  void launch(const Grid& grid, cudaStream_t stream, const Parameters&... arguments) const {
    std::array addresses{address_of(arguments)...};
    kernel_.launch(grid, stream, addresses.data());
  }

  /// Adds a launch to `graph`, after the nodes in `dependencies`.
  cudaGraphNode_t add_to(cudaGraph_t graph, const std::vector<cudaGraphNode_t>& dependencies, const Grid& grid,
                         const Parameters&... arguments) const {
    std::array addresses{address_of(arguments)...};
    const cudaKernelNodeParams launch = kernel_.graph_node(grid, addresses.data());
    cudaGraphNode_t node = nullptr;
    check(cudaGraphAddKernelNode(&node, graph, dependencies.data(), dependencies.size(), &launch),
          "cudaGraphAddKernelNode");
    return node;
  }

 private:
  template <class T>
  static void* address_of(const T& argument) {
    return const_cast<void*>(static_cast<const void*>(&argument));
  }
  template <class T>
  static void* address_of(const ArrayArgument<T>& argument) {
    return const_cast<T*>(argument.elements);
  }

  CompiledKernel kernel_;
};

}  // namespace reel::detail::cuda
