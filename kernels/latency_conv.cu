// A convolution for one image or a few, where the time is all waiting: y = relu(x * filters + bias + residual), in NHWC.
// targets: 80 87 90 120
//
// A block makes a tile of 16 MT pixels by 8 NT WN filters. Its warps split the sum WK ways; each takes TAPS taps of CHUNKS
// chunks, and a chunk is 64 bytes of channels. A warp loads all its weights into registers while the kernel before it still
// runs, so after the wait there is one trip to L2, the products, one pass through shared memory, and the store.
// A block reads its filters once, and its pixels WN times for each tap.
#include "tiled.cuh"

struct Source {
    const T* data;
    int height, width, channels, taps_across, stride, padding;
};

struct Convolution {
    // A block's 1x1 shortcut rides along as more of the sum. That needs a tile with TAPS = 1.
    Source main, shortcut;
    const Weight* filters;
    const float *bias, *scale;
    const T* residual;
    T* output;
    // A residual needs a filter count that is a multiple of 4.
    int pixels, height, width, filter_count, main_length, rectify;
    float residual_scale;
};

constexpr int THREADS = 32 * WN * WK, ROWS = 16 * MT, COLUMNS = 8 * NT * WN;
constexpr int CHUNK = 4 * V, SLICE = CHUNK * CHUNKS * TAPS, LENGTH = WK * SLICE;
// The chunks whose pixels are loaded at once. The largest blocks have too few registers for all.
constexpr int IN_FLIGHT = THREADS > 512 && CHUNKS > 4 ? 4 : TAPS * CHUNKS;
// The padding spreads a warp's rows over the banks.
constexpr int PITCH = COLUMNS + (COLUMNS % 16 ? 0 : 8);
// In the epilogue a thread takes four neighbouring filters at a time.
constexpr int QUADS = ROWS * COLUMNS / 4, ROUNDS = (QUADS + THREADS - 1) / THREADS;
static_assert(WK * ROWS * PITCH * sizeof(Sum) <= SHARED_BYTES);

template <int N> struct alignas(N * sizeof(Sum)) Sums { Sum at[N]; };
struct alignas(4 * sizeof(T)) Quad { unsigned words[sizeof(T)]; };

DEVICE float element(const Quad& quad, int v) { return INT8 ? byte_of(quad.words[0], v) : half_of(quad.words[v / 2 % sizeof(T)], v % 2); }

DEVICE Quad round_quad(const float (&y)[4]) {
    Quad quad;
    UNROLL for (int w = 0; w < int(sizeof(T)); ++w) {
        quad.words[w] = INT8 ? round_to_bytes(y[0], y[1], y[2], y[3]) : round_pair(AS_HALF, y[2 * w], y[2 * w + 1]);
    }
    return quad;
}

KERNEL(THREADS) convolve(const Convolution c) {
    // [WK][ROWS][PITCH]
    Sum* partial = reinterpret_cast<Sum*>(dynamic_shared());
    let_next_start();
    const int warp = threadIdx.x / 32, group = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4;
    const int part = warp % WK, column = warp / WK * 8 * NT;
    const int first_pixel = (blockIdx.z * gridDim.y + blockIdx.y) * ROWS, first_filter = blockIdx.x * COLUMNS;

    const bool is_main = part * SLICE < c.main_length;
    const Source source = is_main ? c.main : c.shortcut;
    const int skipped = is_main ? 0 : c.main_length, bands = source.channels / (CHUNK * CHUNKS);
    const int first_tap = (part - skipped / SLICE) / bands * TAPS;
    const int channel = (part - skipped / SLICE) % bands * CHUNK * CHUNKS + V * quarter;

    uint4 weights[TAPS * CHUNKS][NT];
    const Weight* filter = c.filters + int(packed_row(first_filter + column + group)) * LENGTH + skipped + channel;
    UNROLL for (int k = 0; k < TAPS * CHUNKS; ++k) {
        UNROLL for (int n = 0; n < NT; ++n) {
            weights[k][n] = load_now(filter + (first_tap + k / CHUNKS) * source.channels + int(packed_row(8 * n)) * LENGTH + CHUNK * (k % CHUNKS));
        }
    }

    Floats<4> bias[ROUNDS], scale[ROUNDS];
    UNROLL for (int round = 0; round < ROUNDS; ++round) {
        const int first = first_filter + (round * THREADS + threadIdx.x) * 4 % COLUMNS;
        bias[round] = load<4>(c.bias + first);
        if (INT8) scale[round] = load<4>(c.scale + first);
    }

    // Where this thread's rows of each tap begin, or -1 on the padding.
    int offsets[TAPS][2 * MT];
    UNROLL for (int row = 0; row < 2 * MT; ++row) {
        const int pixel = first_pixel + 8 * row + group, line = pixel / c.width, image = line / c.height;
        UNROLL for (int t = 0; t < TAPS; ++t) {
            const int tap = first_tap + t;
            const int y = (line - image * c.height) * source.stride - source.padding + tap / source.taps_across;
            const int x = (pixel - line * c.width) * source.stride - source.padding + tap % source.taps_across;
            const bool inside = pixel < c.pixels && y >= 0 && y < source.height && x >= 0 && x < source.width;
            offsets[t][row] = inside ? ((image * source.height + y) * source.width + x) * source.channels + channel : -1;
            pin(offsets[t][row]);
        }
    }

    await_predecessors();

    Quad residual[ROUNDS];
    UNROLL for (int round = 0; round < ROUNDS; ++round) {
        const int i = (round * THREADS + threadIdx.x) * 4, pixel = first_pixel + i / COLUMNS, first = first_filter + i % COLUMNS;
        const bool wanted = c.residual && i < 4 * QUADS && pixel < c.pixels && first < c.filter_count;
        residual[round] = wanted ? *reinterpret_cast<const Quad*>(c.residual + pixel * c.filter_count + first) : Quad{};
    }

    Sum sums[MT][NT][4] = {};
    UNROLL for (int first = 0; first < TAPS * CHUNKS; first += IN_FLIGHT) {
        uint4 inputs[IN_FLIGHT][2 * MT];
        UNROLL for (int k = 0; k < IN_FLIGHT; ++k) {
            UNROLL for (int row = 0; row < 2 * MT; ++row) {
                const int offset = offsets[(first + k) / CHUNKS][row], chunk = (first + k) % CHUNKS;
                inputs[k][row] = offset >= 0 ? *reinterpret_cast<const uint4*>(source.data + offset + CHUNK * chunk) : uint4{0, 0, 0, 0};
            }
        }
        UNROLL for (int k = 0; k < IN_FLIGHT; ++k) {
            UNROLL for (int m = 0; m < MT; ++m) multiply_chunk(AS_T, sums[m], inputs[k][2 * m], inputs[k][2 * m + 1], weights[first + k]);
        }
    }

    UNROLL for (int row = 0; row < 2 * MT; ++row) {
        UNROLL for (int n = 0; n < NT; ++n) {
            Sum* pair = partial + (part * ROWS + 8 * row + group) * PITCH + column + 8 * n + 2 * quarter;
            *reinterpret_cast<Sums<2>*>(pair) = {sums[row / 2][n][row % 2 * 2], sums[row / 2][n][row % 2 * 2 + 1]};
        }
    }
    __syncthreads();

    UNROLL for (int round = 0; round < ROUNDS; ++round) {
        const int i = (round * THREADS + threadIdx.x) * 4, pixel = first_pixel + i / COLUMNS, first = first_filter + i % COLUMNS;
        if (i >= 4 * QUADS || pixel >= c.pixels || first >= c.filter_count) continue;
        Sum total[4];
        UNROLL for (int v = 0; v < 4; ++v) total[v] = INT8 ? 0 : bias[round][v] + element(residual[round], v);
        UNROLL for (int p = 0; p < WK; ++p) {
            const Sums<4> share = *reinterpret_cast<const Sums<4>*>(partial + (p * ROWS + i / COLUMNS) * PITCH + i % COLUMNS);
            UNROLL for (int v = 0; v < 4; ++v) total[v] += share.at[v];
        }
        float y[4];
        UNROLL for (int v = 0; v < 4; ++v) {
            if (INT8) y[v] = fmaf(element(residual[round], v), c.residual_scale, fmaf(total[v], scale[round][v], bias[round][v]));
            else y[v] = c.rectify ? relu(total[v]) : total[v];
        }
        T* target = c.output + pixel * c.filter_count + first;
        if (c.filter_count % 4 == 0) {
            *reinterpret_cast<Quad*>(target) = round_quad(y);
        } else {
            UNROLL for (int v = 0; v < 4; ++v) if (first + v < c.filter_count) put(target + v, y[v]);
        }
    }
}
