#include "programs.h"
#include "reel/compiler/passes/passes.h"
#include "reel/compiler/schedule/dependencies.h"
#include "reel/compiler/schedule/memory_plan.h"

using namespace reel;
using namespace reel::detail;
using testing::PassTest;

TEST_CASE("a large result is delayed until the peak has passed, but not past another effect") {
  constexpr std::string_view before = R"(%x = external
    work(write %activation:uint8[1000])
    {0}(write %gradient:uint8[1000], read %x:uint8[1])
    {0}(write %small:uint8[1], read %activation:uint8[1000])
    return %gradient:uint8[1000], %small:uint8[1])";
  const PassTest test{lower_peak_memory};
  test.turns(fmt::format(before, "work"), R"(%x = external
    work(write %activation:uint8[1000])
    work(write %small:uint8[1], read %activation:uint8[1000])
    work(write %gradient:uint8[1000], read %x:uint8[1])
    return %gradient:uint8[1000], %small:uint8[1])");
  test.leaves(fmt::format(before, "gather"));
}

TEST_CASE("buffers share memory only if their lifetimes do not overlap") {
  const Program program = parse_program(R"(work(write %a:uint8[1024])
    work(write %b:uint8[1024], read %a:uint8[1024])
    work(write %c:uint8[1024], read %b:uint8[1024])
    return %c:uint8[1024])",
                                        testing::test_cores());
  const MemoryPlan plan = plan_memory(program, {0, 512, 0}, {.is_staged = {false, false, true}});
  CHECK(plan.offsets == std::vector<int64_t>{0, 1024, 0});
  CHECK(plan.workspace_offsets == std::vector<int64_t>{-1, 2048, -1});
  CHECK_EQ(plan.arena_bytes.at(0).second, 2560);
}

TEST_CASE("a node depends on those whose memory it conflicts with, and on no other") {
  const std::vector<std::vector<size_t>> found =
      find_dependencies({{{0, 8, true}}, {{0, 4, false}}, {{4, 8, false}}, {{2, 6, true}}, {{8, 9, true}}});
  CHECK(found == std::vector<std::vector<size_t>>{{}, {0}, {0}, {2, 1}, {}});
}
