#pragma once

#include "reel/backend/cuda/map.cuh"

// The instructions that products on tensor cores need. tests/warps emulates them.
#ifdef __CUDA_ARCH__
namespace reel::detail {

/// Adds the product of a warp's 16 by 16 and 16 by 8 elements. Both factors may have their depth in any order, if it is
/// the same, so a thread uses its words as they lie in memory.
template <class T>
void multiply_fragments(float (&sums)[4], const uint32_t* upper, const uint32_t* lower, const uint32_t* b) {
#define REEL_MMA(type)                                             \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "        \
      "{%0, %1, %2, %3};"                                          \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
      : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "r"(b[0]), "r"(b[1]))
  if constexpr (same_type<T, BFloat16>) {
    REEL_MMA("bf16");
  } else {
    REEL_MMA("f16");
  }
#undef REEL_MMA
}

/// The same for 16 by 8 and 8 by 8 elements, which it rounds to TF32. `a` alternates between the thread's two rows.
inline void multiply_tf32_fragments(float (&sums)[4], const float (&a)[4], const float (&b)[2]) {
  const auto rounded = [](float value) {
    uint32_t bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
    return bits;
  };
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(rounded(a[0])), "r"(rounded(a[1])), "r"(rounded(a[2])), "r"(rounded(a[3])), "r"(rounded(b[0])),
        "r"(rounded(b[1])));
}

/// The low four bits of each half of `word`, among the other `bits`. The compiler would take two instructions.
inline uint32_t insert_nibbles(uint32_t word, uint32_t bits) {
  uint32_t pair;
  asm("lop3.b32 %0, %1, 0x000f000f, %2, 0xea;" : "=r"(pair) : "r"(word), "r"(bits));
  return pair;
}

/// For pairs of a half type.
template <class T>
uint32_t multiply_add_pairs(uint32_t pair, uint32_t factors, uint32_t addends) {
  if constexpr (same_type<T, BFloat16>) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(factors), "r"(addends));
  } else {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(factors), "r"(addends));
  }
  return pair;
}

}  // namespace reel::detail
#endif
