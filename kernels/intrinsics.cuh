// All that the kernels use beyond C++ and CUDA's built-ins. The simulator supplies its own.
#pragma once

// Rounds both to nearest-even bf16; `low` lands in the low half.
__device__ __forceinline__ unsigned round_to_bf16_pair(float low, float high) {
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

__device__ __forceinline__ unsigned round_to_f16_pair(float low, float high) {
    unsigned pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

__device__ __forceinline__ float f16_to_float(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ __forceinline__ float* dynamic_shared() {
    extern __shared__ __align__(16) float block_memory[];
    return block_memory;
}
