// What CUDA gives a kernel, for the host compiler. With it, kernels/*.cu compile unchanged.
#pragma once
#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#include "simulator.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __grid_constant__
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks run one after another.
#define __shared__ static

using simulator::blockDim;
using simulator::blockIdx;
using simulator::gridDim;
using simulator::threadIdx;

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(16) float4 { float x, y, z, w; };

inline void __syncthreads() { simulator::block_barrier(); }
// Fibres switch only where they wait.
inline void atomicAdd(unsigned* count, unsigned more) { *count += more; }
template <class Word> Word __shfl_sync(unsigned mask, Word value, int lane) {
    return __builtin_bit_cast(Word, simulator::shuffle(mask, __builtin_bit_cast(uint32_t, value), lane));
}
template <class Word> Word __shfl_xor_sync(unsigned mask, Word value, int distance) { return __shfl_sync(mask, value, threadIdx.x % 32 ^ distance); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline int __float2int_rn(float value) { return value != value ? 0 : std::lrint(std::fmax(-2e9f, std::fmin(value, 2e9f))); }
inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline float rsqrtf(float value) { return 1.0f / std::sqrt(value); }
inline float __fdividef(float a, float b) { return a / b; }
// The C library declares this name for itself.
#define __expf expf
inline void sincospif(float turns, float* sine, float* cosine) { *sine = std::sin(M_PI * turns), *cosine = std::cos(M_PI * turns); }
inline unsigned __vmaxs2(unsigned a, unsigned b) { return uint16_t(max(int16_t(a), int16_t(b))) | unsigned(max(int16_t(a >> 16), int16_t(b >> 16))) << 16; }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
    unsigned word = 0;
    for (int byte = 0; byte < 4; ++byte) word |= unsigned((low | uint64_t(high) << 32) >> 8 * (selectors >> 4 * byte & 7) & 0xff) << 8 * byte;
    return word;
}

#include "instructions.h"

namespace simulator {

template <class... Parameters, size_t... Index>
void call(void (*kernel)(Parameters...), const Cell* cells, std::index_sequence<Index...>) {
    kernel(*reinterpret_cast<const Parameters*>(cells + Index)...);
}

template <class... Parameters> bool enlist(const char* symbol, const char* name, void (*kernel)(Parameters...)) {
    static_assert(((sizeof(Parameters) <= sizeof(Cell)) && ...));
    const auto run = [kernel](const Cell* cells) { call(kernel, cells, std::index_sequence_for<Parameters...>{}); };
    kernels()[symbol] = Kernel{name, {Parameter{sizeof(Parameters), std::is_pointer_v<Parameters>}...}, run};
    return true;
}

}  // namespace simulator
