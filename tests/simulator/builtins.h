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
// Blocks run one after another.
#define __shared__ static

using simulator::blockDim;
using simulator::blockIdx;
using simulator::dynamic_shared;
using simulator::gridDim;
using simulator::threadIdx;

inline void __syncthreads() { simulator::block_barrier(); }
// Fibres switch only at barriers and shuffles.
inline void atomicAdd(unsigned* count, unsigned more) { *count += more; }
inline void await_inputs() {}
inline float __shfl_xor_sync(unsigned mask, float value, int distance) { return simulator::shuffle_xor(mask, value, distance); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline float rsqrtf(float value) { return 1.0f / std::sqrt(value); }
inline void sincospif(float turns, float* sine, float* cosine) { *sine = std::sin(M_PI * turns), *cosine = std::cos(M_PI * turns); }
inline unsigned round_to_bf16_pair(float low, float high) { return simulator::to_bf16(low) | unsigned(simulator::to_bf16(high)) << 16; }
inline unsigned round_to_f16_pair(float low, float high) { return simulator::to_f16(low) | unsigned(simulator::to_f16(high)) << 16; }
inline float f16_to_float(unsigned short bits) { return simulator::from_f16(bits); }

namespace simulator {

template <class... Parameters, size_t... Index>
void call(void (*kernel)(Parameters...), const uint64_t* cells, std::index_sequence<Index...>) {
    kernel(*reinterpret_cast<const Parameters*>(cells + Index)...);
}

template <class... Parameters> bool enlist(const char* symbol, const char* name, void (*kernel)(Parameters...)) {
    const auto run = [kernel](const uint64_t* cells) { call(kernel, cells, std::index_sequence_for<Parameters...>{}); };
    kernels()[symbol] = Kernel{name, {Parameter{sizeof(Parameters), std::is_pointer_v<Parameters>}...}, run};
    return true;
}

}  // namespace simulator
