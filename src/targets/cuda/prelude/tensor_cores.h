// Tensor core instructions. In an 8 x 8 fragment, lane l holds row l / 4. Its register holds the two 16-bit elements
// from column l % 4 * 2, or the one 32-bit element of column l % 4.
#pragma once

#include "prelude/memory.h"

namespace kiln {

/// Loads four 8 x 8 fragments. Lanes 8i to 8i + 7 supply the row addresses of fragment i, which goes to `fragments[i]`.
template <bool is_transposed>
void load_matrices(u32* fragments, const u16* row) {
  if constexpr (is_transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(fragments[0]), "=r"(fragments[1]), "=r"(fragments[2]), "=r"(fragments[3])
                 : "r"(to_shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(fragments[0]), "=r"(fragments[1]), "=r"(fragments[2]), "=r"(fragments[3])
                 : "r"(to_shared_address(row))
                 : "memory");
  }
}

/// Rounds `x` to tf32, with ties away from zero.
inline u32 to_tf32(f32 x) {
  u32 bits = 0;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return bits;
}

/// `a` holds two fragments along m, then two more along k, and `b` two along k. Each row fragment has two accumulators.
#define KILN_MULTIPLY(name, instruction)                                                        \
  inline void multiply_##name(const u32* a, const u32* b, f32* c0, f32* c1, f32* c2, f32* c3) { \
    asm volatile("mma.sync.aligned." instruction                                                \
                 ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"         \
                 : "+f"(*c0), "+f"(*c1), "+f"(*c2), "+f"(*c3)                                   \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));           \
  }

KILN_MULTIPLY(float16, "m16n8k16.row.col.f32.f16.f16")
KILN_MULTIPLY(bfloat16, "m16n8k16.row.col.f32.bf16.bf16")
KILN_MULTIPLY(tf32, "m16n8k8.row.col.f32.tf32.tf32")

}  // namespace kiln
