#include <algorithm>
#include <bitset>
#include <map>
#include <random>

#include "reel/backend/cpu/parallel.h"
#include "reel/compiler/expr/copy.h"
#include "reel/compiler/select/kernel.h"
#include "reel/runtime/block_pool.h"
#include "reel/runtime/key_cache.h"
#include "reel/runtime/tuner.h"
#include "reel/tensor/memory.h"
#include "support/launch_checks.h"
#include "support/testing.h"

using namespace reel;
using namespace reel::detail;

namespace {

constexpr int64_t mebibyte = 1 << 20;

/// A system with room for a fixed number of bytes.
struct SmallSystem {
  BlockPool::System interface() {
    return {[this](int64_t bytes) -> std::byte* {
              if (used + bytes > room) return nullptr;
              auto* data = static_cast<std::byte*>(std::malloc(bytes));
              used += segments[data] = bytes;
              return data;
            },
            [this](std::byte* data) {
              used -= segments.extract(data).mapped();
              std::free(data);
            }};
  }

  int64_t room;
  int64_t used = 0;
  std::map<std::byte*, int64_t> segments{};
};

/// Writes one element more than it should.
struct Overrun final : PrimitiveOf<Overrun> {
  [[nodiscard]] const char* name() const override { return "overrun"; }
  void describe(Key& /*key*/) const override {}
  [[nodiscard]] PlanPtr prepare(Uses operands) const {
    return make_plan("cpu", 0, [count = operands[0].shape().numel()](const Run& run) {
      std::fill_n(run.at<float>(0), count + 1, 1.0F);
    });
  }
};

const Register<Overrun> kernel({.name = "test", .platform = Platform::cpu, .build = prepare_core<Overrun>});

}  // namespace

TEST_CASE("an exact pool gives each block a segment of its very size, and reuses none") {
  SmallSystem system{.room = mebibyte};
  BlockPool::System exact = system.interface();
  exact.is_exact = true;
  BlockPool pool(exact);
  pool.give_back(pool.take(1000));
  BlockPool::Block* block = pool.take(6);
  CHECK_EQ(system.segments.at(block->data), 6);
  CHECK_EQ(system.used, 6);
  pool.give_back(block);
  pool.release_unused();
}

TEST_CASE("the pool's blocks never overlap, and all memory merges and returns") {
  SmallSystem system{.room = 1024 * mebibyte};
  BlockPool pool(system.interface());
  std::mt19937 random(0);
  std::map<std::byte*, BlockPool::Block*> live;
  for (int step = 0; step < 3000; ++step) {
    if (live.size() < 40 && random() % 3 != 0) {
      const int64_t bytes = 1 + random() % (int64_t{1} << random() % 25);
      BlockPool::Block* block = pool.take(bytes);
      REQUIRE(block->bytes >= bytes);
      const auto place = live.emplace(block->data, block).first;
      if (place != live.begin()) CHECK(block->data - std::prev(place)->first >= std::prev(place)->second->bytes);
      if (std::next(place) != live.end()) CHECK(std::next(place)->first - block->data >= block->bytes);
    } else if (!live.empty()) {
      pool.give_back(live.extract(std::next(live.begin(), random() % live.size())).mapped());
    }
  }
  for (const auto& [data, block] : live) pool.give_back(block);
  CHECK(pool.idle_bytes() == system.used);
  pool.release_unused();
  CHECK(system.used == 0);
}

TEST_CASE("the pool gives back its cache before it gives up") {
  SmallSystem system{.room = 64 * mebibyte};
  BlockPool pool(system.interface());
  pool.give_back(pool.take(40 * mebibyte));
  BlockPool::Block* larger = pool.take(50 * mebibyte);
  REQUIRE(larger != nullptr);
  CHECK(pool.take(30 * mebibyte) == nullptr);
  pool.give_back(larger);
}

DEVICE_TEST("memory is counted, reused, and refused with the figures") {
  const int64_t before = memory_stats().allocated;
  const void* address = allocate({mebibyte}, float32, default_device()).data_ptr();
  const Tensor again = allocate({mebibyte}, float32, default_device());
  CHECK(memory_stats().allocated >= before + 4 * mebibyte);
  if (again.is_cuda()) CHECK(again.data_ptr() == address);
  CHECK_THROWS_AS(allocate({int64_t{1} << 50}, float32, default_device()), OutOfMemory);
  CHECK_REFUSES(allocate({int64_t{1} << 50}, float32, default_device()), "out of memory", "MiB");
  CHECK_REFUSES(allocate({int64_t{1} << 40, int64_t{1} << 40}, float32, default_device()), "too large");
  fill_with(again, 2);
  CHECK(again.to_vector<float>().back() == 2);
}

TEST_CASE("the plan cache stays bounded, and keeps what is in use") {
  KeyCache<std::shared_ptr<const Plan>, 8> cache;
  const auto key = [](int number) { return std::move(Key() << number); };
  for (int i = 0; i < 100; ++i) {
    cache.insert(key(i), make_plan("cpu", i, [](const Run& /*run*/) {}));
    CHECK(cache.find(key(0)) != nullptr);
  }
  CHECK(cache.size() <= 16);
  CHECK(cache.find(key(1)) == nullptr);
  CHECK((*cache.find(key(99)))->workspace_bytes == 99);
}

TEST_CASE("an exception in a parallel loop reaches the caller") {
  const auto body = [](int64_t /*begin*/, int64_t end) {
    if (end == 1000) fail("loop", "the last part failed");
  };
  CHECK_REFUSES(cpu::parallel_for(1000, 1 << 20, body), "the last part");
}

TEST_CASE("the check for writes past an output finds one") {
  const testing::OverrunCheck check;
  launch(Overrun(), {writes(allocate({5}, float32, "cpu"))});
  REQUIRE(check.faults.size() == 1);
  CHECK(check.faults[0].starts_with("overrun changed byte 20"));
}

TEST_CASE("layouts that are said to share no element share none") {
  std::mt19937 random(0);
  const auto below = [&](int64_t bound) { return static_cast<int64_t>(random() % bound); };
  const auto draw = [&] { return Layout{{1 + below(3), 1 + below(3)}, {4 * below(4), below(3)}, below(12)}; };
  const auto positions = [](const Layout& layout) {
    std::bitset<64> all;
    for (int64_t i = 0; i < layout.shape.numel(); ++i)
      all.set(layout.offset + i / layout.shape[1] * layout.strides[0] + i % layout.shape[1] * layout.strides[1]);
    return all;
  };
  for (int trial = 0; trial < 5000; ++trial) {
    const Layout a = draw();
    const Layout b = draw();
    if ((positions(a) & positions(b)).any()) REQUIRE(may_share_elements(a, b));
  }
  CHECK_FALSE(may_share_elements({{5, 4}, {12, 1}, 0}, {{5, 4}, {12, 1}, 4}));
}

TEST_CASE("devices are parsed, and one that is not there is an error") {
  CHECK((Device("cuda") == Device::cuda(0) && Device("cuda:3").index() == 3 && Device("cpu").is_cpu()));
  for (const char* name : {"gpu", "cuda:", "cuda:-1", "cuda:1x", ""}) CHECK_REFUSES(Device(name), "cuda:N");
  CHECK_REFUSES(allocate({1}, float32, "cuda:99"), "cuda:99");
  CHECK_REFUSES(Tensor().shape(), "undefined");
}

GPU_TEST("mixing devices is an error, except for CPU scalars") {
  const float two = 2;
  const Tensor on_gpu = from_host(&two, {1}, float32, "cuda");
  CHECK_REFUSES(on_gpu.add(from_host(&two, {1}, float32, "cpu")), "add", "cpu", "cuda:0");
  CHECK_VALUES(on_gpu.add(from_host(&two, {}, float32, "cpu")), {4});
}

TEST_CASE("a gradient flows back across a copy between GPUs" * doctest::test_suite("gpu") *
          doctest::skip(gpu::device_count() < 2)) {
  const double values[] = {1, 2};
  const Tensor x = from_host(values, {2}, float64, "cuda:0").requires_grad_();
  const Tensor y = x.to("cuda:1");
  y.dot(y).backward();
  CHECK(x.grad().device() == Device("cuda:0"));
  CHECK_VALUES(x.grad(), {2, 4});
  CHECK_REFUSES(x.add(y), "cuda:0", "cuda:1");
}

TEST_CASE("tensors print as in PyTorch") {
  const std::vector<double> values{1, -2.5, 300, NAN};
  CHECK(to_string(from_host(values.data(), {2, 2}, float64, "cpu")) ==
        "tensor([[  1.0000,  -2.5000],\n        [300.0000,      nan]], dtype=float64)");
  const Tensor large = allocate({2000}, int64, "cpu");
  fill_with(large, 7);
  CHECK(fmt::format("{}", large) == "tensor([7, 7, 7, ..., 7, 7, 7])");
  CHECK(to_string(allocate({0, 3}, float32, "cpu")) == "tensor([], shape=[0, 3])");
  CHECK(fmt::format("{:>8}|{}", int8, Shape{2, 3}) == "    int8|[2, 3]");
}

GPU_TEST("sizes of one class are timed once") {
  const std::string problem = fmt::format("test {}", std::random_device()());
  int checks = 0;
  const auto builds_for = [&](int64_t size) {
    const Use operands[] = {{0, {{size}, {1}}}};
    int builds = 0;
    const auto build = [&](size_t /*candidate*/) { return ++builds, make_plan("cuda", 0, [](const Run& /*run*/) {}); };
    const auto is_sound = [&](const Plan& /*plan*/) { return ++checks > 0; };
    REQUIRE(fastest_plan({problem, operands, Device::cuda(), 3, build, 0, {}, is_sound}) != nullptr);
    return builds;
  };
  CHECK(builds_for(1024) == 3);
  CHECK(builds_for(1001) == 1);
  CHECK(checks == 1);
  CHECK(builds_for(2048) == 3);
}

GPU_TEST("when shapes keep changing, a budget ends the timing") {
  const Use operands[] = {{0, {{4}, {1}}}};
  const unsigned run = std::random_device()();  // so that the disk cache knows none of these problems
  int timed = 0;
  for (int shape = 0; shape < 3000; ++shape) {
    const PlanPtr plan =
        fastest_plan({fmt::format("test {} {}", run, shape), operands, Device::cuda(), 2, [&](size_t candidate) {
                        timed += static_cast<int>(candidate);
                        return make_plan("cuda", 0, [](const Run& /*run*/) {});
                      }});
    REQUIRE(plan != nullptr);
  }
  CHECK(timed > 0);
  CHECK(timed <= 2048);
}

TEST_CASE("dtypes promote as in PyTorch") {
  const DType all[] = {bool_, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64};
  for (size_t i = 0; i < std::size(all); ++i) {
    for (size_t j = i; j < std::size(all); ++j) {
      DType wanted = all[j];
      if (all[i] == uint8 && all[j] == int8) wanted = int16;
      if (all[i] == float16 && all[j] == bfloat16) wanted = float32;
      CHECK(promote_types(all[i], all[j]) == wanted);
      CHECK(promote_types(all[j], all[i]) == wanted);
    }
  }
}
