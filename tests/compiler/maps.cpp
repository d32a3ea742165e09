#include "programs.h"
#include "reel/compiler/ir/shareable.h"
#include "reel/compiler/passes/passes.h"

// The passes that work on maps.
using namespace reel;
using namespace reel::detail;
using testing::PassTest;

TEST_CASE("a temporary that is wholly overwritten gets a new buffer, and other buffers keep theirs") {
  const PassTest test{rename_overwritten};
  test.turns(R"(%x = external
    map [4] { %t:float32 = neg(%x:float32) }
    map [4] { %t:float32 = relu(%t:float32) }
    return %t:float32[4])",
             R"(%x = external
    map [4] { %t:float32 = neg(%x:float32) }
    map [4] { %u:float32 = relu(%t:float32) }
    return %u:float32[4])");
  test.leaves(R"(%x = external
    map [4] { %t:float32 = neg(%x:float32) }
    map [2] { %t:float32 = relu(%t:float32) }
    map [4] { %x:float32 = %t:float32 }
    return)");
}

TEST_CASE("dead work is dropped, but no effect is") {
  const PassTest test{drop_dead_work};
  test.turns(R"(%x = external
    work(write %a:float32[4], read %x:float32[4])
    map [4] {
      %b:float32 = exp(%a:float32)
      %y:float32 = neg(%x:float32)
    }
    return %y:float32[4])",
             R"(%x = external
    map [4] { %y:float32 = neg(%x:float32) }
    return %y:float32[4])");
  test.leaves(R"(%x = external
    map [4] { %i:int64 = neg(%x:int64) }
    gather(write %a:float32[4], read %i:int64[4])
    all_reduce(update %a:float32[4])
    map [4] { %checked:int64 = where(index_in_range(%x:int64, 10:int64), %x:int64, 0:int64) }
    return)");
}

TEST_CASE("maps merge, and round where they stored") {
  PassTest{fuse_maps}.turns(R"(%x = external
    map [4, 8] { %a:bfloat16 = exp(%x:float32) }
    map [32] { %b:float32 = neg(%a:bfloat16) }
    map [4, 8] reduce [1] { row %y:float32{1, 0} = sum_of(%b:float32) }
    return %y:float32[4])",
                            R"(%x = external
    map [4, 8] reduce [1] { row %y:float32{1, 0} = sum_of(neg(cast:bfloat16(exp(%x:float32)))) }
    return %y:float32[4])");
}

TEST_CASE("a map computes its input again where it cannot merge") {
  PassTest{fuse_maps}.turns(R"(%x = external
    %bias = external
    map [8] { %a:float32 = exp(%bias:float32) }
    map [4, 8] { %y:float32 = add(%x:float32, %a:float32{0, 1}) }
    return %y:float32[4, 8])",
                            R"(%x = external
    %bias = external
    map [4, 8] { %y:float32 = add(%x:float32, exp(%bias:float32{0, 1})) }
    return %y:float32[4, 8])");
}

TEST_CASE("maps stay apart if something in between changes what they read") {
  const PassTest test{fuse_maps};
  test.leaves(R"(%x = external
    map [4] { %a:float32 = exp(%x:float32) }
    work(update %x:float32[4])
    map [4] { %y:float32 = add(%a:float32, %x:float32) }
    return %y:float32[4])");
  test.turns(R"(%x = external
    %s = external
    map [4] { %a:float32 = exp(%x:float32) }
    read_scalar(read %s:float32[]; $0)
    map [4] { %y:float32 = mul(%a:float32, $0:float32) }
    return %y:float32[4])",
             R"(%x = external
    %s = external
    read_scalar(read %s:float32[]; $0)
    map [4] { %y:float32 = mul(exp(%x:float32), $0:float32) }
    return %y:float32[4])");
}

TEST_CASE("fusion loses no part of a range check, and moves none past another effect") {
  const PassTest test{fuse_maps};
  test.leaves(R"(%x = external
    map [4] { %a:int64 = where(index_in_range(%x:int64, 10:int64), %x:int64, 0:int64) }
    map [2] { %y:int64 = %a:int64 }
    return %y:int64[2])");
  test.leaves(R"(%x = external
    map [4] { %a:int64 = where(index_in_range(%x:int64, 10:int64), %x:int64, 0:int64) }
    all_reduce(write %b:int64[4])
    map [4] { %y:int64 = add(%a:int64, %b:int64) }
    return %y:int64[4])");
}

TEST_CASE("a tensor that is only tested becomes bits, if threads get whole bytes") {
  const PassTest test{pack_masks};
  constexpr std::string_view relu_and_gradient = R"(%x = external
    map [{0}] {{ %y:float32 = relu(%x:float32) }}
    work(write %g:float32[{0}], read %y:float32[{0}])
    map [{0}] {{ %dx:float32 = where(le(%y:float32, 0:float32), 0:float32, %g:float32) }}
    return %dx:float32[{0}])";
  test.turns(fmt::format(relu_and_gradient, 64), R"(%x = external
    map [64] {
      y = relu(%x:float32)
      %y:float32 = y
      %mask:bits = le(y, 0:float32)
    }
    work(write %g:float32[64], read %y:float32[64])
    map [64] { %dx:float32 = where(%mask:bits, 0:float32, %g:float32) }
    return %dx:float32[64])");
  test.leaves(fmt::format(relu_and_gradient, 63));
}

TEST_CASE("a map writes over an input that nothing reads afterwards") {
  const PassTest test{work_in_place};
  test.turns(R"(work(write %a:float32[4])
    map [4] { %b:float32 = exp(%a:float32) }
    return %b:float32[4])",
             R"(work(write %a:float32[4])
    map [4] { %a:float32 = exp(%a:float32) }
    return %a:float32[4])");
  test.leaves(R"(work(write %a:float32[2, 2])
    map [2, 2] { %b:float32 = exp(%a:float32{1, 2}) }
    map [4] { %c:float32 = exp(%b:float32) }
    return %b:float32[4], %c:float32[4])");
}

TEST_CASE("a large result that all its readers can compute again is not stored") {
  const auto program = [](std::string_view first, std::string_view term) {
    return fmt::format(R"(%x = external
      {0}
      work(update %other:float32[4])
      map [2048, 1024] reduce [1] {{ row %a:float32{{1, 0}} = sum_of(mul({1}, %x:float32)) }}
      map [2048, 1024] reduce [0] {{ row %b:float32{{0, 1}} = sum_of(mul({1}, %x:float32)) }}
      return %a:float32[2048], %b:float32[1024])",
                       first, term);
  };
  PassTest{fuse_maps}.turns(
      "%other = external\n" + program("map [2048, 1024] { %e:float32 = exp(%x:float32) }", "%e:float32"),
      "%other = external\n" + program("", "exp(%x:float32)"));
}

TEST_CASE("parts go straight through the cast that alone reads their whole") {
  const auto program = [](std::string_view rest) {
    return fmt::format(R"(%x = external
      map [4, 3] {{ %cat:float32{{6, 1}} = neg(%x:float32) }}
      map [4, 3] {{ %cat:float32{{6, 1}} at 3 = exp(%x:float32) }}
      map [4, 6] {{ %y:bfloat16{{8, 1}} = %cat:float32 }}
      {})",
                       rest);
  };
  const PassTest test{redirect_parts};
  test.turns(program("return %y:bfloat16[4, 6]{8, 1}"), R"(%x = external
    map [4, 3] { %y:bfloat16{8, 1} = neg(%x:float32) }
    map [4, 3] { %y:bfloat16{8, 1} at 3 = exp(%x:float32) }
    return %y:bfloat16[4, 6]{8, 1})");
  test.leaves(program("return %y:bfloat16[4, 6]{8, 1}, %cat:float32[4, 6]"));
  test.turns(R"(%x = external
    map [4] { %stack:bfloat16 = %x:bfloat16 }
    map [4] { %stack:bfloat16 at 4 = neg(%x:bfloat16) }
    map [4, 2] { %y:bfloat16 = %stack:bfloat16{1, 4} }
    return %y:bfloat16[8])",
             R"(%x = external
    map [4] { %y:bfloat16{2} = %x:bfloat16 }
    map [4] { %y:bfloat16{2} at 1 = neg(%x:bfloat16) }
    return %y:bfloat16[8])");
}

TEST_CASE("an index is made once for the same positions, unless they change") {
  struct Listing final : PrimitiveOf<Listing>, Shareable {
    [[nodiscard]] const char* name() const override { return "list"; }
    void describe(Key& /*key*/) const override {}
  };
  PassTest test{share_repeated_work};
  test.cores.emplace("list", std::make_shared<Listing>());
  const auto program = [](std::string_view between, std::string_view second) {
    return fmt::format(R"(%i = external
      list(read %i:int64[4], write %a:int32[8])
      {}
      work(write %y:float32[4], read %a:int32[8], read {}:int32[8])
      return %y:float32[4])",
                       between, second);
  };
  test.turns(program("list(read %i:int64[4], write %b:int32[8])", "%b"), program("", "%a"));
  test.leaves(program("work(update %i:int64[4])\nlist(read %i:int64[4], write %b:int32[8])", "%b"));
  test.leaves(program("list(read %i:int64[2], write %b:int32[8])", "%b"));
}

TEST_CASE("on a GPU a map along many rows also sums down its columns") {
  const auto program = [](int rows, std::string_view within, std::string_view after) {
    return fmt::format(R"(%x = external
      map [{0}, 64] reduce [1] {{
        %y:float32 = sub(%x:float32, sum_of(%x:float32))
        {1}
      }}
      {2}
      return %y:float32[{0}, 64], %sums:float32[64])",
                       rows, within, after);
  };
  const auto apart = [&](int rows) {
    return program(rows, "",
                   fmt::format("map [{}, 64] reduce [0] {{ row %sums:float32{{0, 1}} = sum_of(%x:float32) }}", rows));
  };
  const PassTest test{fuse_column_sums, Device::cuda()};
  test.turns(apart(4096), program(4096, "column %sums:float32{0, 1} = %x:float32", ""));
  test.leaves(apart(16));
  PassTest{fuse_column_sums}.leaves(apart(4096));
}

TEST_CASE("one map fills several parts of a tensor, unless they overlap") {
  const auto parts = [](int offset) {
    return fmt::format(R"(
      %x = external
      map [4, 3] {{
        %t:float32 = cos(%x:float32)
        %y:float32{{6, 1}} = sin(%x:float32)
      }}
      map [4, 3] {{ %y:float32{{6, 1}} at {} = %t:float32 }}
      return %y:float32[4, 6])",
                       offset);
  };
  const PassTest test{fuse_maps};
  test.turns(parts(3), R"(
    %x = external
    map [4, 3] {
      %y:float32{6, 1} = sin(%x:float32)
      %y:float32{6, 1} at 3 = cos(%x:float32)
    }
    return %y:float32[4, 6])");
  Program overlapping = parse_program(parts(2), test.cores, Device::cpu());
  fuse_maps(overlapping);
  CHECK(overlapping.nodes.size() == 2);
}
