// What every kernel file can use.
//
// A file is compiled once for each name on its "variants:" line, f32x1 if it has none, inside the namespace
// c2net::<file>::<variant>. There T is the element type and V the elements that a thread moves at once:
// 16 bytes of them, or one where the channels do not divide. Sums combine in a fixed order, without atomics.
//
// The variants of a tensor-core file are its tiles, which src/engine/device/cuda/tiles/ lists. Each brings its sizes as
// constants. A "targets:" line names the cards that a file is compiled for, where those are not all.
#pragma once

namespace c2net {
using f32 = float;
using u8 = unsigned char;
struct bf16 { unsigned short bits; };
struct f16 { unsigned short bits; };
}  // namespace c2net

#ifdef __CUDACC_RTC__
#include "intrinsics.cuh"
#include "mma.cuh"
#include "hopper.cuh"
#endif

// The host reads the block size from the compiled kernel, so this is its only place. Any number of whole warps is right.
#define KERNEL(block_threads) __global__ void __launch_bounds__(block_threads, 1)
#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

// Loops that share 0..count among the threads or the warps, of the grid or of one block.
#define GRID_THREADS(i, count) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += gridDim.x * blockDim.x)
#define GRID_WARPS(i, count) for (int i = (blockIdx.x * blockDim.x + threadIdx.x) / 32; i < (count); i += gridDim.x * blockDim.x / 32)
#define BLOCK_THREADS(i, count) for (int i = threadIdx.x; i < (count); i += blockDim.x)
#define BLOCK_WARPS(i, count) for (int i = threadIdx.x / 32; i < (count); i += blockDim.x / 32)
#define WARP_LANES(i, count) for (int i = threadIdx.x % 32; i < (count); i += 32)

namespace c2net {

struct alignas(16) Words { unsigned at[4]; };

template <int N> struct Floats {
    float at[N];
    DEVICE float& operator[](int i) { return at[i]; }
    DEVICE float operator[](int i) const { return at[i]; }
};

DEVICE float widen(float value) { return value; }
DEVICE float widen(bf16 value) { return __uint_as_float(unsigned(value.bits) << 16); }
DEVICE float widen(f16 value) { return f16_to_float(value.bits); }
DEVICE float widen(u8 value) { return value; }
DEVICE unsigned round_pair(const bf16*, float low, float high) { return round_to_bf16_pair(low, high); }
DEVICE unsigned round_pair(const f16*, float low, float high) { return round_to_f16_pair(low, high); }
DEVICE void put(float* target, float value) { *target = value; }
DEVICE void put(u8* target, float value) { *target = u8(round_to_bytes(value, 0.0f, 0.0f, 0.0f)); }
template <class Half> DEVICE void put(Half* target, float value) { target->bits = (unsigned short)round_pair(target, value, 0.0f); }

// N is 1, or fills whole 16-byte words at an aligned address.
template <int N, class Element> DEVICE Floats<N> load(const Element* source) {
    Floats<N> values;
    if constexpr (N == 1) {
        values[0] = widen(*source);
    } else {
        UNROLL for (int part = 0; part < N * int(sizeof(Element)) / 16; ++part) {
            const Words words = reinterpret_cast<const Words*>(source)[part];
            UNROLL for (int w = 0; w < 4; ++w) {
                if constexpr (sizeof(Element) == 4) {
                    values[4 * part + w] = __uint_as_float(words.at[w]);
                } else if constexpr (sizeof(Element) == 1) {
                    UNROLL for (int b = 0; b < 4; ++b) values[16 * part + 4 * w + b] = words.at[w] >> 8 * b & 0xff;
                } else {
                    values[8 * part + 2 * w] = widen(Element{(unsigned short)words.at[w]});
                    values[8 * part + 2 * w + 1] = widen(Element{(unsigned short)(words.at[w] >> 16)});
                }
            }
        }
    }
    return values;
}

template <int N, class Element> DEVICE void store(Element* target, const Floats<N>& values) {
    if constexpr (N == 1) {
        put(target, values[0]);
    } else {
        UNROLL for (int part = 0; part < N * int(sizeof(Element)) / 16; ++part) {
            Words words;
            UNROLL for (int w = 0; w < 4; ++w) {
                if constexpr (sizeof(Element) == 4) {
                    words.at[w] = __float_as_uint(values[4 * part + w]);
                } else if constexpr (sizeof(Element) == 1) {
                    const int first = 16 * part + 4 * w;
                    words.at[w] = round_to_bytes(values[first], values[first + 1], values[first + 2], values[first + 3]);
                } else {
                    words.at[w] = round_pair(target, values[8 * part + 2 * w], values[8 * part + 2 * w + 1]);
                }
            }
            reinterpret_cast<Words*>(target)[part] = words;
        }
    }
}

// The first line of most kernels. See await_predecessors().
DEVICE void await_inputs() {
    await_predecessors();
    let_next_start();
}

DEVICE float not_a_number() { return __uint_as_float(0x7fc00000u); }
DEVICE float minus_infinity() { return __uint_as_float(0xff800000u); }
// Unlike fmaxf, this keeps NaN, so that a diverged run is noticed.
DEVICE float relu(float value) { return value < 0.0f ? 0.0f : value; }
DEVICE float sigmoid(float value) { return 1.0f / (1.0f + expf(-value)); }
DEVICE bool first_lane() { return threadIdx.x % 32 == 0; }

// One channel of a frozen batch norm, which is x * scale + shift. `affine` and `running` are both [2][channels].
struct FrozenNorm {
    float scale, shift;

    DEVICE FrozenNorm(const float* affine, const float* running, int channel, int channels, float epsilon)
        : scale(affine[channel] / sqrtf(running[channels + channel] + epsilon)), shift(affine[channels + channel] - running[channel] * scale) {}
};

// The whole warp calls these, and every lane gets the result.
template <class Number> DEVICE Number warp_sum(Number value) {
    UNROLL for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(0xffffffffu, value, distance);
    return value;
}

DEVICE float warp_max(float value) {
    UNROLL for (int distance = 16; distance > 0; distance /= 2) value = fmaxf(value, __shfl_xor_sync(0xffffffffu, value, distance));
    return value;
}

DEVICE float warp_dot(const float* a, const float* b, int length) {
    float sum = 0.0f;
    WARP_LANES(i, length) sum += a[i] * b[i];
    return warp_sum(sum);
}

// The whole block calls this, and every thread gets the result. It is also a barrier.
DEVICE float block_sum(float value) {
    __shared__ float by_warp[32];
    value = warp_sum(value);
    __syncthreads();
    if (first_lane()) by_warp[threadIdx.x / 32] = value;
    __syncthreads();
    return warp_sum(threadIdx.x % 32 < blockDim.x / 32 ? by_warp[threadIdx.x % 32] : 0.0f);
}

}  // namespace c2net
