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

// A kernel that calls this, before it touches any tensor, is launched while the kernel before it is still running, and
// waits here for that one's end. That hides the launch. The host knows such kernels by the comment in their PTX.
__device__ __forceinline__ void await_inputs() {
    asm volatile("// c2net awaits its inputs" ::: "memory");
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;\n\tgriddepcontrol.launch_dependents;" ::: "memory");
#endif
}
