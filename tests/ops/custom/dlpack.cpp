#include "reel/ops/custom/dlpack.h"

#include "reel/ops/creation/creation.h"
#include "reel/ops/custom/dlpack_versioned.h"
#include "reel/tensor/memory.h"
#include "support/testing.h"

using namespace reel;

namespace {

/// Another library's 2 x 2 array, after one element of padding.
struct Foreign {
  float values[5] = {0, 1, 2, 3, 4};
  int64_t shape[2] = {2, 2};
  int deletions = 0;
  DLManagedTensor managed{{values, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, nullptr, sizeof(float)},
                          this,
                          [](DLManagedTensor* self) { ++static_cast<Foreign*>(self->manager_ctx)->deletions; }};
};

}  // namespace

DEVICE_TEST("a round trip through DLPack shares memory, in every dtype") {
  for (const DType dtype : {bool_, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64}) {
    const Tensor x = zeros({3, 2}, {.dtype = dtype});
    const Tensor back = from_dlpack(to_dlpack(x.t()[1]));
    CHECK((back.dtype() == dtype && back.device() == x.device()));
    back.fill_(1);
    CHECK_VALUES(x, {0, 1, 0, 1, 0, 1});
  }
  CHECK_EQ(from_dlpack(to_dlpack(zeros({0, 2}))).shape(), (Shape{0, 2}));
  CHECK_CLOSE(from_dlpack(to_dlpack(tensor(3.0))), tensor(3.0));
}

DEVICE_TEST("an export keeps the memory until its deleter runs") {
  const int64_t before = memory_stats().allocated;
  DLManagedTensor* const managed = to_dlpack(ones({2, 300}, {.dtype = bfloat16}).t());
  const DLTensor& described = managed->dl_tensor;
  CHECK_EQ(Shape(described.shape, described.shape + described.ndim), (Shape{300, 2}));
  CHECK_EQ(Shape(described.strides, described.strides + described.ndim), (Shape{1, 300}));
  CHECK((described.dtype.code == kDLBfloat && described.dtype.bits == 16));
  CHECK_GT(memory_stats().allocated, before);
  managed->deleter(managed);
  CHECK_EQ(memory_stats().allocated, before);
}

DEVICE_TEST("a versioned tensor is shared too, unless it is read-only") {
  static_assert(offsetof(DLManagedTensorVersioned, flags) == 24 && offsetof(DLManagedTensorVersioned, dl_tensor) == 32);
  const int64_t before = memory_stats().allocated;
  for (const uint64_t flags : {uint64_t{0}, detail::dlpack_read_only}) {
    const Tensor x = ones({2, 2});
    DLManagedTensorVersioned* const managed = to_dlpack_versioned(x.t()[1]);
    CHECK((managed->version.major == 1 && managed->flags == 0));
    managed->version.major = 2;
    CHECK_REFUSES(from_dlpack_versioned(managed), "DLPack 2.0");
    managed->version.major = 1;
    managed->flags = flags;
    CHECK_VALUES(from_dlpack_versioned(managed).add_(1), {2, 2});
    CHECK_VALUES(x.sum(), {flags == 0 ? 6.0 : 4.0});
  }
  CHECK_EQ(memory_stats().allocated, before);
  CHECK_REFUSES(from_dlpack_versioned(nullptr), "null");
}

TEST_CASE("an import is given back once, when its last view goes") {
  Foreign foreign;
  Tensor row = from_dlpack(&foreign.managed)[1];
  CHECK_VALUES(row, {3, 4});
  CHECK_EQ(foreign.deletions, 0);
  row = Tensor();
  CHECK_EQ(foreign.deletions, 1);
}

TEST_CASE("what reel cannot hold is refused, and stays with the caller") {
  const auto imported = [](auto change) {
    Foreign foreign;
    change(foreign.managed.dl_tensor);
    std::string problem;
    try {
      (void)from_dlpack(&foreign.managed);
    } catch (const Error& error) {
      problem = error.what();
    }
    CHECK_EQ(foreign.deletions, 0);
    return problem;
  };
  int64_t backwards[2] = {2, -1};
  CHECK(imported([&](DLTensor& t) { t.strides = backwards; }).find("negative stride") != std::string::npos);
  CHECK(imported([](DLTensor& t) { t.dtype.code = kDLComplex; }).find("dtype") != std::string::npos);
  CHECK(imported([](DLTensor& t) { t.device.device_type = kDLVulkan; }).find("device type") != std::string::npos);
  CHECK(imported([](DLTensor& t) { t.byte_offset = 1; }).find("aligned") != std::string::npos);
  CHECK(imported([](DLTensor& t) { t.data = nullptr; }).find("null") != std::string::npos);
  CHECK(imported([](DLTensor& t) { t.shape[0] = -2; }).find("-2") != std::string::npos);
  CHECK_REFUSES(from_dlpack(nullptr), "from_dlpack", "null");
  CHECK_REFUSES(to_dlpack(Tensor()), "to_dlpack");
}
