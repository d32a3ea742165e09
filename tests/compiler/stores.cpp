#include "programs.h"
#include "reel/compiler/passes/passes.h"
#include "reel/ops/multi_tensor/primitive.h"
#include "reel/ops/multi_tensor/scaled_copy.kernel.h"

// The passes that give a core stores.
using namespace reel;
using namespace reel::detail;
using testing::PassTest;

namespace {

/// A program that starts with a product and its bias into `result`, and goes on with `rest`.
std::string product(std::string_view dtype, std::string_view result, std::string_view rest) {
  return fmt::format(R"(%x = external
    %w = external
    %b = external
    gemm({1}{0}[4, 8], read %x:{0}[4, 16], read %w:{0}[16, 8], read %b:{0}[8], none)
    {2})",
                     dtype, result, rest);
}

std::vector<Device> devices_with_kernels() {
  return REEL_WITH_CUDA ? std::vector{Device::cpu(), Device::cuda()} : std::vector{Device::cpu()};
}

}  // namespace

TEST_CASE("a product takes bias and ReLU, and writes into a part of a larger tensor") {
  for (const Device device : devices_with_kernels()) {
    PassTest{fuse_stores, device}.turns(
        product("float32", "write %p:", R"(map [4, 8] { %cat:float32{16, 1} = %x:float32{16, 1} }
          map [2, 2, 8] { %cat:float32{32, 16, 1} at 8 = relu(%p:float32) }
          return %cat:float32[4, 16])"),
        product("float32", "internal ", R"(store 0 { %cat:float32{16, 1} at 8 = relu(result) }
          map [4, 8] { %cat:float32{16, 1} = %x:float32{16, 1} }
          return %cat:float32[4, 16])"));
  }
}

TEST_CASE("a copy stays if its rows are not aligned, or its target is in use until then") {
  for (const Device device : devices_with_kernels()) {
    const PassTest test{fuse_stores, device};
    test.leaves(product("float32", "write %p:", "map [4, 8] { %y:float32{9, 1} = %p:float32 }\nreturn %y:float32[35]"));
    test.leaves(product("float32", "write %p:", R"(map [4, 8] { %y:float32{16, 1} at 4 = 2:float32 }
      map [4, 8] { %y:float32{16, 1} at 8 = %p:float32 }
      return %y:float32[4, 16])"));
  }
}

TEST_CASE("a store does not read what is written after its core") {
  PassTest{fuse_stores}.leaves(product("float32", "write %p:", R"(work(update %x:float32[4, 8])
    map [4, 8] { %y:float32 = add(%p:float32, %x:float32) }
    return %y:float32[4, 8])"));
}

TEST_CASE("a result that is read again is kept") {
  PassTest{fuse_stores}.turns(product("float32", "write %p:", R"(map [32] { %y:float32 = exp(%p:float32) }
      return %p:float32[4, 8], %y:float32[4, 8])"),
                              product("float32", "write %p:", R"(store 0 { %y:float32 = exp(result) }
      return %p:float32[4, 8], %y:float32[4, 8])"));
}

#if REEL_WITH_CUDA
TEST_CASE("on a GPU a map stays unless a kernel accepts it as a store") {
  PassTest{fuse_stores, Device::cuda()}.leaves(
      product("float32", "write %p:", "map [4, 8] { %y:float32 = exp(%p:float32) }\nreturn %y:float32[4, 8]"));
}

TEST_CASE("what is left of a map reads the store's output") {
  PassTest{fuse_stores, Device::cuda()}.turns(product("float32", "write %p:", R"(map [4, 8] reduce [0] {
        y = relu(%p:float32)
        %y:float32 = y
        row %sums:float32{0, 1} = sum_of(y)
      }
      return %y:float32[4, 8], %sums:float32[8])"),
                                              product("float32", "internal ", R"(store 0 { %y:float32 = relu(result) }
      map [4, 8] reduce [0] { row %sums:float32{0, 1} = sum_of(%y:float32) }
      return %y:float32[4, 8], %sums:float32[8])"));
}
#endif

TEST_CASE("the update of a weight stores the cast that the next run starts with") {
  const auto update = std::make_shared<MultiTensorPrimitive>();
  update->label = "update";
  update->rule = &rule_type<ScaledCopyRule>;
  PassTest test{mirror_weights};
  test.cores["update"] = update;

  constexpr std::string_view step = R"(%w = external {}
    map [8] {{ %half:bfloat16 = %w:float32 }}
    work(write %g:float32[8], read %half:bfloat16[8])
    update(none, none, update %w:float32[8], read %g:float32[8])
    return)";
  test.turns(fmt::format(step, ""), R"(%w = external
    %half = mirror
    refresh map [8] { %half:bfloat16 = %w:float32 }
    work(write %g:float32[8], read %half:bfloat16[8])
    update(none, none, update %w:float32[8], read %g:float32[8])
      store 2 { mirror %half:bfloat16 = result }
    return)");
  test.leaves(fmt::format(step, "volatile"));
}
