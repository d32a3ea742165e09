#include "reel/distributed/collective.h"

// The collectives of GPU tensors.
#include <nccl.h>

#include <array>
#include <cstdlib>

#include "reel/backend/cuda/function.h"
#include "reel/backend/cuda/runtime.h"
#include "reel/compiler/select/kernel.h"
#include "reel/distributed/session.h"

namespace reel::detail {
namespace {

using cuda::check;

/// It is never destroyed: ncclCommDestroy hangs while a graph that uses the communicator lives.
struct Link {
  Device device;
  ncclComm_t communicator = nullptr;
  cudaStream_t stream = nullptr;  ///< for the collectives that overlap
  cudaEvent_t event = nullptr;
  Watchdog::Flag* flag = nullptr;  ///< in pinned memory; a kernel sets it, so that it works in a graph too
  cuda::Function<void*, int> set_flag{{"reel/backend/cuda/set_flag.cuh", "set_flag"}};

  void order(cudaStream_t earlier, cudaStream_t later) const {
    check(cudaEventRecord(event, earlier), "cudaEventRecord");
    check(cudaStreamWaitEvent(later, event), "cudaStreamWaitEvent");
  }
};

const Link* gpu_link = nullptr;

void check_nccl(ncclResult_t status, const char* call) {
  if (status == ncclSuccess) return;
  fail(call, "NCCL failed on rank {}: {}. {}", Session::current().rank, ncclGetErrorString(status),
       ncclGetLastError(nullptr));
}

ncclDataType_t nccl_type(DType dtype) {
  switch (dtype) {
    case int8:
      return ncclInt8;
    case int32:
      return ncclInt32;
    case int64:
      return ncclInt64;
    case int16:  // only ever copied
    case float16:
      return ncclFloat16;
    case bfloat16:
      return ncclBfloat16;
    case float32:
      return ncclFloat32;
    case float64:
      return ncclFloat64;
    default:
      return ncclUint8;
  }
}

/// A graph needs no second stream: its nodes depend only on those that touch the same memory.
bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream, &status), "cudaStreamIsCapturing");
  return status != cudaStreamCaptureStatusNone;
}

const Link* make_link(Device device, Session& session) {
  // Registering a graph's buffers takes all ranks, but one rank may record while the others replay.
  setenv("NCCL_GRAPH_REGISTER", "0", 0);
  // Connecting later would allocate in the middle of a step.
  setenv("NCCL_RUNTIME_CONNECT", "0", 0);
  cuda::activate(device);
  auto link = std::make_unique<Link>();
  link->device = device;
  int least = 0;
  int greatest = 0;
  check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "cudaDeviceGetStreamPriorityRange");
  check(cudaStreamCreateWithPriority(&link->stream, cudaStreamNonBlocking, greatest), "cudaStreamCreate");
  check(cudaEventCreateWithFlags(&link->event, cudaEventDisableTiming), "cudaEventCreate");
  void* pinned = nullptr;
  check(cudaHostAlloc(&pinned, sizeof(Watchdog::Flag), cudaHostAllocMapped | cudaHostAllocPortable), "cudaHostAlloc");
  link->flag = new (pinned) Watchdog::Flag(Watchdog::idle);

  ncclUniqueId id{};
  if (session.rank == 0) check_nccl(ncclGetUniqueId(&id), "World");
  std::string bytes(id.internal, sizeof id.internal);
  session.share(bytes);
  bytes.copy(id.internal, sizeof id.internal);
  const Watchdog::Wait wait(*session.watchdog);
  check_nccl(ncclCommInitRank(&link->communicator, session.size, id, session.rank), "World");
  return link.release();
}

/// A fault of the network leaves NCCL's kernels spinning, and shows only here.
const char* asynchronous_fault() {
  ncclResult_t status = ncclSuccess;
  // A peer that has finished closes its connections, which is no fault while nothing waits for it.
  if (*gpu_link->flag == Watchdog::idle) return nullptr;
  if (ncclCommGetAsyncError(gpu_link->communicator, &status) != ncclSuccess) return nullptr;
  return status == ncclSuccess || status == ncclInProgress ? nullptr : ncclGetErrorString(status);
}

bool connect(Device device) {
  Session& session = Session::current();
  if (gpu_link == nullptr) gpu_link = make_link(device, session);
  if (gpu_link->device != device)
    fail("World", "an earlier World tied this process to {}, not {}", gpu_link->device, device);
  session.watchdog->watch(*gpu_link->flag, asynchronous_fault);
  return true;
}

PlanPtr build_collective(const Node& node) {
  using Kind = Collective::Kind;
  const auto& self = node.core_as<Collective>();
  const Uses operands = node.operands;
  const int64_t count = operands[0].shape().numel();
  const int64_t item_bytes = element_size(operands[0].dtype());
  const ncclDataType_t type = nccl_type(operands[0].dtype());
  const ncclRedOp_t op = std::array{ncclSum, ncclProd, ncclMin, ncclMax}[static_cast<size_t>(self.reduction)];

  return make_plan("nccl", 0, [=](const Run& run) {
    if (count == 0) return;
    Session& session = Session::current();
    const Link& link = *gpu_link;
    cudaStream_t stream = cuda::stream_of(run);
    if (self.overlaps && !is_capturing(stream)) link.order(std::exchange(stream, link.stream), link.stream);
    auto* data = run.at<std::byte>(0);
    const int64_t part = count / session.size;
    std::byte* mine = data + item_bytes * part * session.rank;
    ncclComm_t all = link.communicator;
    const auto enqueue = [&] {
      switch (self.kind) {
        case Kind::all_reduce:
          return ncclAllReduce(data, data, count, type, op, all, stream);
        case Kind::broadcast:
          return ncclBroadcast(data, data, count, type, self.source, all, stream);
        case Kind::all_gather:
          return ncclAllGather(mine, data, part, type, all, stream);
        default:
          return ncclReduceScatter(data, mine, part, type, op, all, stream);
      }
    };
    const Watchdog::Wait wait(*session.watchdog);
    link.set_flag.launch({1, 1}, stream, link.flag, int{Watchdog::waiting});
    check_nccl(enqueue(), self.name());
    link.set_flag.launch({1, 1}, stream, link.flag, int{Watchdog::idle});
  });
}

PlanPtr build_await(const Node& /*node*/) {
  return make_plan("nccl", 0, [](const Run& run) {
    if (!is_capturing(cuda::stream_of(run))) gpu_link->order(gpu_link->stream, cuda::stream_of(run));
  });
}

const ConnectionRoute::Registration route(connect_gpu, Tier::preferred, connect);
const Register<Collective> collective(
    {.name = "nccl", .platform = Platform::cuda, .calls_vendor = true, .build = build_collective});
const Register<Await> awaiting(
    {.name = "nccl", .platform = Platform::cuda, .calls_vendor = true, .build = build_await});

}  // namespace
}  // namespace reel::detail
