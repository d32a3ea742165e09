#pragma once

#include "reel/compiler/ir/text.h"
#include "reel/compiler/ir/verifier.h"
#include "reel/ops/linear/primitive.h"
#include "support/testing.h"

namespace reel::testing {

/// A core that no kernel runs, and that passes know only by its effects.
struct Opaque final : detail::PrimitiveOf<Opaque> {
  Opaque(const char* core_name, detail::Effects core_effects) : label(core_name), declared(core_effects) {}

  [[nodiscard]] const char* name() const override { return label; }
  void describe(detail::Key& /*key*/) const override {}
  [[nodiscard]] detail::Effects effects() const override { return declared; }

  const char* label;
  detail::Effects declared;
};

inline detail::Cores test_cores() {
  return {{"gemm", std::make_shared<detail::MatrixProduct>(1, 0)},
          {"read_scalar", std::make_shared<detail::ReadScalar>()},
          {"work", std::make_shared<Opaque>("work", detail::Effects{})},
          {"gather", std::make_shared<Opaque>("gather", detail::Effects{.checks = true})},
          {"all_reduce", std::make_shared<Opaque>("all_reduce", detail::Effects{.communicates = true})}};
}

/// `pass` on the program `before`, which must give `after`.
struct PassTest {
  void (*pass)(detail::Program&);
  Device device{};
  detail::Cores cores = test_cores();

  void turns(std::string_view before, std::string_view after) const {
    detail::Program program = parse_program(before, cores, device);
    verify(program, "parsing");
    pass(program);
    verify(program, "the pass");
    CHECK_EQ(to_text(program, {.shows_ops = false}),
             to_text(parse_program(after, cores, device), {.shows_ops = false}));
  }

  void leaves(std::string_view program) const { turns(program, program); }
};

}  // namespace reel::testing
