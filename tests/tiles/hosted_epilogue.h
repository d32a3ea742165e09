// A generated epilogue in a library that the host's compiler has built.
#pragma once

#include "reel/backend/cuda/tile/problem.kernel.h"

namespace reel::testing {

/// In place of the epilogue's own types, which only that library knows.
struct alignas(16) OpaqueRegisters {
  char bytes[512];
};

struct HostedEpilogue {
  using Ports = detail::StorePorts;
  using Chunk = detail::tile::Chunk;

  void (*prepare)(OpaqueRegisters& columns, const Ports&, int column);
  void (*load)(OpaqueRegisters& sides, const Ports&, int64_t row, int column);
  void (*store)(const Chunk&, const OpaqueRegisters& columns, const OpaqueRegisters& sides, void* totals, const Ports&,
                int64_t row, int column);

  template <class Epilogue>
  static constexpr HostedEpilogue of() {
    using Columns = typename Epilogue::Columns;
    using Sides = typename Epilogue::Sides;
    static_assert(sizeof(Columns) <= sizeof(OpaqueRegisters) && sizeof(Sides) <= sizeof(OpaqueRegisters));
    return {[](OpaqueRegisters& columns, const Ports& ports, int column) {
              Epilogue::prepare(reinterpret_cast<Columns&>(columns), ports, column);
            },
            [](OpaqueRegisters& sides, const Ports& ports, int64_t row, int column) {
              Epilogue::load(reinterpret_cast<Sides&>(sides), ports, row, column);
            },
            [](const Chunk& results, const OpaqueRegisters& columns, const OpaqueRegisters& sides, void* totals,
               const Ports& ports, int64_t row, int column) {
              Epilogue::store(results, reinterpret_cast<const Columns&>(columns), reinterpret_cast<const Sides&>(sides),
                              *static_cast<typename Epilogue::Totals*>(totals), ports, row, column);
            }};
  }
};

}  // namespace reel::testing
