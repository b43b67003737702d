// ResNet's stem in one launch: RGB bytes, normalised, a 7x7 convolution of stride 2, bias, ReLU and the 3x3 max pool.
// targets: 80 87 90 120
//
// It reads the image and writes the pooled map, and the map between them never reaches memory. A block of WARPS keeps the
// filters in registers and takes tiles of DOWN x ACROSS pooled pixels; BLOCKS of them fit a multiprocessor. In shared memory
// a pixel has four channels, so a filter's row is 8 pixels (the first with zero weights) or 32 elements, which neighbours
// read overlapping. Filters are [64][7][8][4]. In int8 the products are still in f16, and the result is bytes.
#include "tiled.cuh"

struct Stem {
    const u8* images;
    const Half* filters;
    const float* bias;
    T* output;
    int count, side;
    // A colour becomes colour * scale + shift.
    float scales[3], shifts[3];
    // The levels of an int8 result in a value of 1.
    float levels;
};

constexpr int THREADS = 32 * WARPS, MAP_DOWN = 2 * DOWN + 1, MAP_ACROSS = 2 * ACROSS + 1, MAP = MAP_DOWN * MAP_ACROSS;
constexpr int PATCH_ACROSS = 2 * MAP_ACROSS + 6, PATCH = (2 * MAP_DOWN + 5) * PATCH_ACROSS, ROUNDS = (PATCH + THREADS - 1) / THREADS;
#if __CUDA_ARCH__ >= 1200
// These cards have less shared memory, so they could not hold as many blocks anyway.
constexpr int RESIDENT = BLOCKS > 1 ? BLOCKS - 1 : 1;
#else
constexpr int RESIDENT = BLOCKS;
#endif

__global__ void __launch_bounds__(THREADS, RESIDENT) convolve_and_pool(const Stem s) {
    __shared__ __align__(16) uint2 patch[PATCH];
    // A pixel's 16-byte parts are swizzled by its parity.
    __shared__ uint4 map[MAP][8];
    __shared__ __align__(16) float biases[64];
    let_next_start();
    const int warp = threadIdx.x / 32, group = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4, half = warp % 2;

    // The columns are dealt so that a thread ends with eight neighbouring channels.
    uint4 weights[7][4];
    UNROLL for (int n = 0; n < 4; ++n) {
        UNROLL for (int row = 0; row < 7; ++row) {
            weights[row][n] = load_now(s.filters + (32 * half + group / 2 * 8 + 2 * n + group % 2) * 224 + 32 * row + 8 * quarter);
        }
    }
    if (threadIdx.x < 64) biases[threadIdx.x] = s.bias[threadIdx.x];
    const int map_side = (s.side + 1) / 2, pooled = (map_side + 1) / 2;
    const int across = (pooled + ACROSS - 1) / ACROSS, down = (pooled + DOWN - 1) / DOWN;
    await_predecessors();

    for (int tile = blockIdx.x; tile < s.count * down * across; tile += gridDim.x) {
        const int image = tile / (down * across), top = tile / across % down * DOWN, left = tile % across * ACROSS;
        _Pragma("unroll 6") for (int round = 0; round < ROUNDS; ++round) {
            const int i = min(round * THREADS + threadIdx.x, PATCH - 1), y = 4 * top - 5 + i / PATCH_ACROSS, x = 4 * left - 6 + i % PATCH_ACROSS;
            const bool inside = y >= 0 && y < s.side && x >= 0 && x < s.side;
            const u8* pixel = s.images + 3 * ((image * s.side + (inside ? y : 0)) * s.side + (inside ? x : 0));
            float colour[3];
            UNROLL for (int c = 0; c < 3; ++c) colour[c] = pixel[c] * s.scales[c] + s.shifts[c];
            const uint2 words = {round_pair(AS_HALF, colour[0], colour[1]), round_pair(AS_HALF, colour[2], 0.0f)};
            if (round * THREADS + threadIdx.x < PATCH) patch[i] = inside ? words : uint2{0, 0};
        }
        __syncthreads();

        for (int first = warp / 2 * 16; first < MAP; first += WARPS / 2 * 16) {
            const uint4* windows[2];
            UNROLL for (int r = 0; r < 2; ++r) {
                const int pixel = min(first + 8 * r + group, MAP - 1);
                windows[r] = reinterpret_cast<const uint4*>(patch) + pixel / MAP_ACROSS * PATCH_ACROSS + pixel % MAP_ACROSS + quarter;
            }
            const Floats<8> bias = load<8>(biases + 32 * half + 8 * quarter);
            float sums[4][4];
            UNROLL for (int v = 0; v < 16; ++v) sums[v / 4][v % 4] = bias[v / 4 * 2 + v % 2];
            UNROLL for (int row = 0; row < 7; ++row) {
                multiply_chunk(AS_HALF, sums, windows[0][row * PATCH_ACROSS / 2], windows[1][row * PATCH_ACROSS / 2], weights[row]);
            }
            UNROLL for (int r = 0; r < 2; ++r) {
                const int pixel = first + 8 * r + group, y = 2 * top - 1 + pixel / MAP_ACROSS, x = 2 * left - 1 + pixel % MAP_ACROSS;
                const bool inside = y >= 0 && y < map_side && x >= 0 && x < map_side;
                const auto pair = [&](int n) { return round_pair(AS_HALF, sums[n][2 * r], sums[n][2 * r + 1]); };
                const uint4 words = {pair(0), pair(1), pair(2), pair(3)};
                if (pixel < MAP) map[pixel][(4 * half + quarter) ^ (pixel % 2 * 4)] = inside ? words : uint4{0, 0, 0, 0};
            }
        }
        __syncthreads();

        for (int i = threadIdx.x; i < DOWN * ACROSS * 8; i += THREADS) {
            const int y = i / 8 / ACROSS, x = i / 8 % ACROSS;
            // Starting from zero is the ReLU. Halves at or above zero order as integers do, and a rounded NaN is the largest.
            uint4 best = {0, 0, 0, 0};
            UNROLL for (int tap = 0; tap < 9; ++tap) {
                const int pixel = (2 * y + tap / 3) * MAP_ACROSS + 2 * x + tap % 3;
                const uint4 value = map[pixel][i % 8 ^ (pixel % 2 * 4)];
                best = uint4{__vmaxs2(best.x, value.x), __vmaxs2(best.y, value.y), __vmaxs2(best.z, value.z), __vmaxs2(best.w, value.w)};
            }
            if (top + y >= pooled || left + x >= pooled) continue;
            const int target = ((image * pooled + top + y) * pooled + left + x) * 8 + i % 8;
            const auto bytes = [&](unsigned low, unsigned high) {
                return round_to_bytes(half_of(low, 0) * s.levels, half_of(low, 1) * s.levels, half_of(high, 0) * s.levels, half_of(high, 1) * s.levels);
            };
            if (INT8) reinterpret_cast<uint2*>(s.output)[target] = uint2{bytes(best.x, best.y), bytes(best.z, best.w)};
            else reinterpret_cast<uint4*>(s.output)[target] = best;
        }
    }
}
