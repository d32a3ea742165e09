#pragma once

#include "reel/tensor/device.h"

struct CUstream_st;

// Sharing a GPU with other code. reel queues all its work for a GPU on one stream, and reuses a tensor's memory in the
// order of that stream. Work that you queue there needs nothing more. Around work on a stream of your own:
//
//     gpu::make_stream_wait(mine);   // the tensors are ready
//     my_kernel<<<blocks, threads, 0, mine>>>(x.data_ptr<float>(), y.data_ptr<float>());
//     gpu::wait_for_stream(mine);    // before reel uses or drops x or y
namespace reel::gpu {

/// The same type as cudaStream_t. Null is CUDA's legacy default stream.
using Stream = CUstream_st*;

/// The stream on which reel's work for that GPU runs.
[[nodiscard]] Stream stream(Device device = default_device());

/// What is queued on `other` from now on waits for what reel has queued so far. It does not block the host.
void make_stream_wait(Stream other, Device device = default_device());

/// What reel queues from now on waits for what is queued on `other` so far. It does not block the host.
void wait_for_stream(Stream other, Device device = default_device());

}  // namespace reel::gpu
