#include "reel/tensor/memory.h"

#include <algorithm>
#include <cstdlib>
#include <deque>

#include "reel/runtime/allocate.h"
#include "reel/runtime/backend.h"
#include "reel/runtime/block_pool.h"
#include "reel/runtime/observer.h"
#include "reel/runtime/recycled.h"
#include "reel/runtime/streams.h"

namespace reel {
namespace detail {
namespace {

// On the CPU the pool saves the page faults of mid-sized blocks. Small ones are quick from malloc, huge ones rare.
constexpr int64_t smallest_pooled_on_cpu = is_sanitized ? INT64_MAX : 64 << 10;
constexpr int64_t largest_pooled_on_cpu = 256 << 20;

constexpr int64_t no_limit = INT64_MAX;

struct DeviceMemory {
  explicit DeviceMemory(Device device) {
    const BlockPool::System system = backend_of(device).segments(device);
    for (int stream = 0; stream < (device.is_cuda() ? most_streams : 1); ++stream) pools.emplace_back(system);
  }

  /// Null if there is no room, even with the caches of all streams given back.
  BlockPool::Block* take(int stream, int64_t bytes) {
    BlockPool::Block* block = pools[stream].take(bytes);
    if (block != nullptr || !has_user_streams) return block;
    release_unused();
    return pools[stream].take(bytes);
  }

  void release_unused() {
    for (BlockPool& pool : pools) pool.release_unused();
  }

  void count(int64_t change) {
    const int64_t now = allocated.fetch_add(change, std::memory_order_relaxed) + change;
    if (now > peak.load(std::memory_order_relaxed)) peak.store(now, std::memory_order_relaxed);
  }

  [[nodiscard]] int64_t room() const {
    return std::max<int64_t>(limit.load(std::memory_order_relaxed) - allocated.load(std::memory_order_relaxed), 0);
  }

  std::deque<BlockPool> pools;  ///< by the number of the stream in whose order their blocks are reused
  std::atomic<int64_t> allocated = 0;
  std::atomic<int64_t> peak = 0;
  std::atomic<int64_t> limit = no_limit;
};

// These are never destroyed: a user's static tensors may outlive them.
DeviceMemory& memory_of(Device device) {
  if (device.is_cpu()) {
    static auto* cpu = new DeviceMemory(device);
    return *cpu;
  }
  check_available(device);
  static auto* gpus = [] {
    auto* all = new std::deque<DeviceMemory>;
    for (int index = 0; index < gpu::device_count(); ++index) all->emplace_back(Device::cuda(index));
    return all;
  }();
  return (*gpus)[device.index()];
}

[[noreturn]] void fail_out_of_memory(Device device, int64_t bytes) {
  const auto mebibytes = [](int64_t count) {
    return fmt::format("{:.1f} MiB", static_cast<double>(count) / (1 << 20));
  };
  const MemoryStats stats = memory_stats(device);
  std::string message =
      fmt::format("out of memory on {}: asked for {}, with {} in tensors and {} cached", device, mebibytes(bytes),
                  mebibytes(stats.allocated), mebibytes(stats.reserved - stats.allocated));
  if (const int64_t limit = memory_of(device).limit; limit != no_limit)
    message += ", of a limit of " + mebibytes(limit);
  if (device.is_cuda())
    message += fmt::format(" ({} of the GPU is free)", mebibytes(gpu_backend->properties(device).free_bytes));
  throw OutOfMemory(message + "; use a smaller batch, Autocast or autograd::checkpoint");
}

/// A storage that knows which streams use it.
class OrderedStorage : public Storage {
 public:
  OrderedStorage(Device where, int64_t size) : home_(where.is_cuda() ? current_stream(where) : 0), users_(home_) {
    device = where;
    bytes = size;
  }

  virtual void order(bool is_write) { users_.order(device, current_stream(device), is_write); }

 protected:
  [[nodiscard]] int home() const { return home_; }

  /// Puts `stream`, in whose order the memory will be used next, behind all its users.
  void hand_over_to(int stream) noexcept {
    if (!device.is_cuda() || !has_user_streams) return;
    try {
      users_.order(device, stream, true);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the GPU has failed, or the process is exiting
    }
  }

 private:
  int home_;
  StreamUsers users_;
};

class OwnedStorage final : public OrderedStorage, public Recycled<OwnedStorage> {
 public:
  OwnedStorage(Device where, int64_t size) : OrderedStorage(where, size), memory_(memory_of(where)) {}

  void take_memory() {
    if (bytes > memory_.room()) fail_out_of_memory(device, bytes);
    if (bytes == 0) return;
    if (device.is_cuda() || (bytes >= smallest_pooled_on_cpu && bytes <= largest_pooled_on_cpu)) {
      block_ = memory_.take(home(), bytes);
      if (block_ != nullptr) data = block_->data;
    } else {
      data = bytes <= static_cast<int64_t>(sizeof(inside_)) && !is_sanitized
                 ? inside_
                 : static_cast<std::byte*>(std::malloc(bytes));
    }
    if (data == nullptr) fail_out_of_memory(device, bytes);
    memory_.count(held());
  }

  ~OwnedStorage() override { release(); }

  void order(bool is_write) override { host_ ? order_access(*host_, is_write) : OrderedStorage::order(is_write); }

  void move_to(Ref<Storage> host, int64_t offset) {
    release();
    data = host->data + offset;
    host_ = std::move(host);
  }

 private:
  void release() {
    if (host_ || data == nullptr) return;
    memory_.count(-held());
    if (block_ != nullptr) {
      hand_over_to(home());
      memory_.pools[home()].give_back(block_);
    } else if (data != inside_) {
      std::free(data);
    }
  }

  [[nodiscard]] int64_t held() const { return block_ != nullptr ? block_->bytes : bytes; }

  DeviceMemory& memory_;
  BlockPool::Block* block_ = nullptr;
  Ref<Storage> host_;                 ///< owns the memory, once this has moved
  alignas(16) std::byte inside_[64];  ///< spares a tiny CPU tensor an allocation
};

struct BorrowedStorage final : OrderedStorage {
  using OrderedStorage::OrderedStorage;
  ~BorrowedStorage() override {
    if (!on_release) return;
    hand_over_to(current_stream(device));
    on_release();
  }

  std::function<void()> on_release;
};

}  // namespace

Ref<Storage> allocate_storage(Device device, int64_t bytes) {
  auto* const owned = new OwnedStorage(device, bytes);
  Ref<Storage> storage(owned);
  notify(&Observer::on_allocation, *owned);
  if (owned->deferral == nullptr) owned->take_memory();
  return storage;
}

Ref<Storage> unallocated_storage(Device device, int64_t bytes) { return {new OwnedStorage(device, bytes)}; }

void give_memory(Storage& storage) { dynamic_cast<OwnedStorage&>(storage).take_memory(); }

void move_storage(Storage& storage, Ref<Storage> block, int64_t offset) {
  dynamic_cast<OwnedStorage&>(storage).move_to(std::move(block), offset);
}

void order_tracked_access(Storage& storage, bool is_write) { dynamic_cast<OrderedStorage&>(storage).order(is_write); }

Ref<Storage> borrow_storage(Device device, void* data, int64_t bytes, std::function<void()> release) {
  check_available(device);
  auto* storage = new BorrowedStorage(device, bytes);
  storage->data = static_cast<std::byte*>(data);
  storage->is_borrowed = true;
  storage->on_release = std::move(release);
  return {storage};
}

}  // namespace detail

MemoryStats memory_stats(Device device) {
  detail::DeviceMemory& memory = detail::memory_of(device);
  int64_t idle = 0;
  for (detail::BlockPool& pool : memory.pools) idle += pool.idle_bytes();
  return {memory.allocated, memory.peak, memory.allocated + idle};
}

void reset_peak_memory_stats(Device device) {
  detail::DeviceMemory& memory = detail::memory_of(device);
  memory.peak = memory.allocated.load();
}

void empty_cache(Device device) { detail::memory_of(device).release_unused(); }

void set_memory_limit(std::optional<int64_t> bytes, Device device) {
  if (bytes && *bytes < 0) detail::fail("set_memory_limit", "the limit cannot be {} bytes", *bytes);
  detail::memory_of(device).limit = bytes.value_or(detail::no_limit);
}

}  // namespace reel
