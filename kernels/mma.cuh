// One warp's tensor-core product, from sm_80 on: 16 rows by 8 columns, over 32 bytes of the sum.
//
// A lane is a `group` (lane / 4) and a `quarter` (lane % 4). It gives words `quarter` and `quarter + 4` of rows `group` and
// `group + 8` of A, and of column `group` of B. It holds the sums of those two rows for columns 2 quarter and 2 quarter + 1.
// The first argument only names the activations' type. Bytes are unsigned in A, and signed in B.
#pragma once

#define MMA(shape_and_types, SUM)                                                                                              \
    asm("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                 \
        : SUM(sums[0]), SUM(sums[1]), SUM(sums[2]), SUM(sums[3]) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))

__device__ __forceinline__ void multiply_add(const c2net::f16*, float (&sums)[4], uint4 a, uint2 b) {
    MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
}

__device__ __forceinline__ void multiply_add(const c2net::bf16*, float (&sums)[4], uint4 a, uint2 b) {
    MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
}

__device__ __forceinline__ void multiply_add(const c2net::u8*, int (&sums)[4], uint4 a, uint2 b) {
    MMA("m16n8k32.row.col.s32.u8.s8.s32", "+r");
}

#undef MMA
