#include "reel/backend/cuda/nvrtc.h"

#include <cuda.h>
#include <nvrtc.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "reel/backend/cuda/embedded.h"
#include "reel/backend/cuda/overlap.h"
#include "reel/backend/cuda/siblings.h"
#include "reel/runtime/disk_cache.h"
#include "reel/runtime/tuner.h"

namespace reel::detail::cuda {
namespace {

void check(nvrtcResult status, const char* call) {
  if (status != NVRTC_SUCCESS) fail(call, "{}", nvrtcGetErrorString(status));
}

/// "13.0". The first call also loads the part of NVRTC that it might not find by itself.
const std::string& compiler_version() {
  static const std::string& version = *[] {
    int major = 0;
    int minor = 0;
    check(nvrtcVersion(&major, &minor), "nvrtcVersion");
    const std::string soname = fmt::format("libnvrtc.so.{}", major);
    dlopen(sibling_of(soname.c_str(), fmt::format("libnvrtc-builtins.so.{}.{}", major, minor)).c_str(), RTLD_LAZY);
    return new std::string(fmt::format("{}.{}", major, minor));
  }();
  return version;
}

/// The embedded files that `source` includes, directly or not.
std::vector<const EmbeddedSource*> headers_of(std::string_view source) {
  std::vector<const EmbeddedSource*> headers;
  for (size_t next = 0; next <= headers.size(); ++next) {
    const std::string_view text = next == 0 ? source : headers[next - 1]->text;
    for (const EmbeddedSource& header : embedded_sources()) {
      const bool is_new = std::find(headers.begin(), headers.end(), &header) == headers.end();
      if (is_new && text.find(header.path) != std::string_view::npos) headers.push_back(&header);
    }
  }
  return headers;
}

/// The kernel's mangled name, a line break, and the machine code.
std::string compile(const std::string& name, const std::string& source, int architecture) {
  const std::string target = fmt::format("-arch=sm_{}{}", architecture, architecture == 90 ? "a" : "");
  std::vector<const char*> options{target.c_str(), "-std=c++20", "-default-device"};
  std::string key = "nvrtc " + compiler_version();
  for (const char* option : options) key += option;
  std::vector<const char*> texts;
  std::vector<const char*> paths;
  for (const EmbeddedSource* header : headers_of(source)) {
    texts.push_back(header->text);
    paths.push_back(header->path);
    key += fmt::format(" {:x}", std::hash<std::string_view>()(header->text));
  }
  key += name + '\n' + source;
  if (std::optional<std::string> cached = disk_cache::read(key)) return *cached;

  // These change no code. The driver would only cache it a second time, and a generated map needs no textures.
  options.push_back("-no-cache");
  if (name.starts_with("reel::detail::")) options.push_back("-minimal");
  struct NvrtcProgram {
    ~NvrtcProgram() { nvrtcDestroyProgram(&handle); }
    nvrtcProgram handle = nullptr;
  } program;
  check(nvrtcCreateProgram(&program.handle, source.c_str(), "kernel.cu", static_cast<int>(texts.size()), texts.data(),
                           paths.data()),
        "nvrtcCreateProgram");
  check(nvrtcAddNameExpression(program.handle, name.c_str()), "nvrtcAddNameExpression");
  size_t size = 0;
  if (const nvrtcResult status = nvrtcCompileProgram(program.handle, static_cast<int>(options.size()), options.data());
      status != NVRTC_SUCCESS) {
    check(nvrtcGetProgramLogSize(program.handle, &size), "nvrtcGetProgramLogSize");
    std::string log(size, '\0');
    check(nvrtcGetProgramLog(program.handle, log.data()), "nvrtcGetProgramLog");
    fail(name, "this kernel did not compile ({}):\n{}", nvrtcGetErrorString(status), log.c_str());
  }
  check(nvrtcGetCUBINSize(program.handle, &size), "nvrtcGetCUBINSize");
  std::string binary(size, '\0');
  check(nvrtcGetCUBIN(program.handle, binary.data()), "nvrtcGetCUBIN");
  const char* mangled = nullptr;
  check(nvrtcGetLoweredName(program.handle, name.c_str(), &mangled), "nvrtcGetLoweredName");
  binary.insert(0, mangled + std::string("\n"));
  disk_cache::write(key, binary);
  return binary;
}

cudaKernel_t load(const std::string& compiled) {
  if (count_devices() == 0) return nullptr;
  const std::string entry = compiled.substr(0, compiled.find('\n'));
  const std::string binary = compiled.substr(entry.size() + 1);
  cudaLibrary_t library = nullptr;
  cuda::check(cudaLibraryLoadData(&library, binary.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
              "cudaLibraryLoadData");
  cudaKernel_t kernel = nullptr;
  cuda::check(cudaLibraryGetKernel(&kernel, library, entry.c_str()), "cudaLibraryGetKernel");
  // Loading is lazy. Asking for the attributes finishes it now, not in the first launch, which may be captured.
  cudaFuncAttributes attributes{};
  cuda::check(cudaFuncGetAttributes(&attributes, static_cast<const void*>(kernel)), "cudaFuncGetAttributes");
  return kernel;
}

/// All, because another launch of the kernel may need more than this one.
void allow_all_shared_memory(cudaKernel_t kernel) {
  // Kernels stay loaded, so a handle is never reused.
  static auto& mutex = *new std::mutex;
  static auto& allowed = *new std::set<std::pair<cudaKernel_t, int>>;
  const std::pair key(kernel, current_device().index());
  const std::scoped_lock lock(mutex);
  if (allowed.contains(key)) return;
  cudaFuncAttributes attributes{};
  cuda::check(cudaFuncGetAttributes(&attributes, static_cast<const void*>(kernel)), "cudaFuncGetAttributes");
  const auto most =
      static_cast<int>(properties().shared_memory_per_block - static_cast<int64_t>(attributes.sharedSizeBytes));
  cuda::check(cudaKernelSetAttributeForDevice(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most,
                                              current_device().index()),
              "raising a kernel's shared memory");
  allowed.insert(key);
}

}  // namespace

void* driver_function(const char* name) {
  constexpr unsigned oldest_driver = 13000;  // not the toolkit's version, which an older driver would not know
  void* function = nullptr;
  cuda::check(cudaGetDriverEntryPointByVersion(name, &function, oldest_driver, cudaEnableLegacyStream, nullptr), name);
  if (function == nullptr) fail("launch", "the NVIDIA driver has no {}", name);
  return function;
}

/// One for each kernel of the process. It is never freed.
class CompiledKernel::Code {
 public:
  static Code& of(const std::string& name, const std::string& source) {
    static std::mutex mutex;
    static auto* all = new std::map<Recipe, Code>;
    Recipe recipe(properties().architecture, name, source);
    const std::scoped_lock lock(mutex);
    const auto [entry, is_new] = all->try_emplace(std::move(recipe));
    if (is_new) entry->second.recipe_ = &entry->first;
    return entry->second;
  }

  /// Threads that want the same kernel wait for one of them to compile it.
  cudaKernel_t handle() {
    if (is_loaded_) return handle_;
    const std::scoped_lock lock(mutex_);
    const auto& [architecture, name, source] = *recipe_;
    if (!is_loaded_) handle_ = load(compile(name, source, architecture));
    is_loaded_ = true;
    return handle_;
  }

  void list_in(CompilingAhead& ahead) {
    if (is_loaded_ || is_listed_.exchange(true)) return;
    const auto& [architecture, name, source] = *recipe_;
    size_t bytes = source.size();
    for (const EmbeddedSource* header : headers_of(source)) bytes += std::string_view(header->text).size();
    const auto run = [this, device = current_device()] {
      activate(device);
      handle();
    };
    ahead.listed.push_back({bytes, run});
  }

 private:
  using Recipe = std::tuple<int, std::string, std::string>;

  const Recipe* recipe_ = nullptr;
  std::mutex mutex_;
  std::atomic<bool> is_listed_ = false;
  std::atomic<bool> is_loaded_ = false;
  cudaKernel_t handle_ = nullptr;
};

CompiledKernel::CompiledKernel(const std::string& name, const std::string& source) : code_(&Code::of(name, source)) {
  if (CompilingAhead::is_on()) {
    code_->list_in(*CompilingAhead::current);
  } else {
    code_->handle();
  }
}

cudaKernelNodeParams CompiledKernel::graph_node(const Grid& grid, void** arguments) const {
  return {.func = code_->handle(),
          .gridDim = dim3(static_cast<unsigned>(grid.blocks), grid.blocks_y),
          .blockDim = dim3(grid.threads, grid.threads_y),
          .sharedMemBytes = static_cast<unsigned>(grid.shared_bytes),
          .kernelParams = arguments,
          .extra = nullptr};
}

void CompiledKernel::launch(const Grid& grid, cudaStream_t stream, void** arguments) const {
  if (grid.blocks == 0 || grid.blocks_y == 0) return;
  if (grid.blocks > INT32_MAX) fail("launch", "a kernel would need {} blocks, more than a GPU takes", grid.blocks);
  cudaKernel_t handle = code_->handle();
  if (grid.shared_bytes > 32 << 10) allow_all_shared_memory(handle);  // Static memory counts toward 48 KiB too.
  const auto blocks = static_cast<unsigned>(grid.blocks);
  // The driver API skips the runtime's lookup of the kernel. The runtime API gives fuller errors.
  static const auto launch_directly = reinterpret_cast<decltype(&cuLaunchKernel)>(driver_function("cuLaunchKernel"));
  if (!grid.cooperative &&
      launch_directly(reinterpret_cast<CUfunction>(handle), blocks, grid.blocks_y, 1, grid.threads, grid.threads_y, 1,
                      static_cast<unsigned>(grid.shared_bytes), stream, arguments, nullptr) == CUDA_SUCCESS) {
    if (grid.overlaps) LaunchOverlap::note_launch(stream, grid);
    return;
  }
  const dim3 all(blocks, grid.blocks_y);
  const dim3 block(grid.threads, grid.threads_y);
  const void* function = handle;
  cuda::check(grid.cooperative ? cudaLaunchCooperativeKernel(function, all, block, arguments, grid.shared_bytes, stream)
                               : cudaLaunchKernel(function, all, block, arguments, grid.shared_bytes, stream),
              "launching a kernel");
}

}  // namespace reel::detail::cuda
