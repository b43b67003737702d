// What any kernel may use beyond C++ and CUDA's built-ins. The simulator supplies its own, as it does for mma.cuh and
// hopper.cuh, so no other file holds assembly.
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

// The same after a ReLU, which keeps NaN. The first argument only names the type.
__device__ __forceinline__ unsigned round_rectified_pair(const c2net::bf16*, float low, float high) {
    unsigned pair;
    asm("cvt.rn.relu.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

__device__ __forceinline__ unsigned round_rectified_pair(const c2net::f16*, float low, float high) {
    unsigned pair;
    asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// The larger of each half, or NaN if either is.
__device__ __forceinline__ unsigned larger_pair(const c2net::bf16*, unsigned a, unsigned b) {
    unsigned pair;
    asm("max.NaN.bf16x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b));
    return pair;
}

__device__ __forceinline__ unsigned larger_pair(const c2net::f16*, unsigned a, unsigned b) {
    unsigned pair;
    asm("max.NaN.f16x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b));
    return pair;
}

// Rounds four values to the nearest byte, saturating, with `a` in the lowest.
__device__ __forceinline__ unsigned round_to_bytes(float a, float b, float c, float d) {
    unsigned upper, word;
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, 0;" : "=r"(upper) : "r"(__float2int_rn(d)), "r"(__float2int_rn(c)));
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %3;" : "=r"(word) : "r"(__float2int_rn(b)), "r"(__float2int_rn(a)), "r"(upper));
    return word;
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

// Loads 16 bytes at this point in the code, which the compiler may not move, and keeps them out of L1.
__device__ __forceinline__ uint4 load_now(const void* address) {
    uint4 words;
    asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w) : "l"(address) : "memory");
    return words;
}

// A non-coherent load, which no wait orders. It is only for weights. The tests know it by the comment in its PTX.
__device__ __forceinline__ float4 load_constant(const float* address) {
    float4 values;
    asm("ld.global.nc.v4.f32 {%0, %1, %2, %3}, [%4]; // c2net reads weights"
        : "=f"(values.x), "=f"(values.y), "=f"(values.z), "=f"(values.w) : "l"(address));
    return values;
}

__device__ __forceinline__ void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// Makes the compiler have the value in a register here, instead of computing it later.
__device__ __forceinline__ void pin(int& value) { asm volatile("" : "+r"(value)); }

// Lets the next kernel be launched while this one runs, which hides that launch.
__device__ __forceinline__ void let_next_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// A kernel that calls this may be launched while earlier ones still run, and waits here for their end. The host knows
// such kernels by the comment in their PTX. Before the wait a kernel writes nothing, and reads only what the host has
// passed to it as weights. None of its pointers is `__restrict__`, since the compiler then makes its loads
// non-coherent, and the wait does not order those.
__device__ __forceinline__ void await_predecessors() {
    asm volatile("// c2net awaits its inputs" ::: "memory");
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
