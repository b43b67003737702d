// A convolution for large batches on Hopper, by bulk tensor copies and wgmma: y = relu(x * filters + bias + residual), in NHWC.
// targets: 90a
//
// Blocks are persistent. One thread streams tiles of pixels (as im2col copies) and of filters through a ring of STAGES in
// shared memory, DEPTH bytes of the sum at a time, and two warpgroups multiply them. With ALTERNATE each warpgroup has whole
// tiles of 64 MT pixels by COLUMNS filters, and one's epilogue runs under the other's products; without it they share a tile
// of twice the pixels. The order of the packed filters lets a thread's sums go straight to memory, 16 bytes at a time.
#include "tiled.cuh"

struct Convolution {
    const float *bias, *scale;
    const u8* residual;
    u8* output;
    // The filter count is a multiple of COLUMNS, but see FLEXIBLE.
    int pixels, height, width, filter_count, window, stride, depth_steps;
    // A block's 1x1 shortcut rides along as more of the sum.
    int shortcut_stride, shortcut_steps;
    // Every other layer starts from the end, which is still in L2.
    int backwards;
    int rectify;
    float residual_scale;
};

constexpr int GROUPS = COLUMNS / (4 * V), ROWS = 64 * MT * (ALTERNATE ? 1 : 2);
constexpr int STAGE_BYTES = (ROWS + COLUMNS) * DEPTH;
// Only the narrowest tiles can do without ReLU, and, where there is no residual, take any multiple of V filters. The head's
// convolution needs both, and the wider tiles have no registers to spare.
constexpr bool FLEXIBLE = COLUMNS == 64;
// The stages start at a multiple of 1024 bytes, and the barriers follow them.
static_assert(1024 + STAGES * STAGE_BYTES + 8 * (2 * STAGES + 2) <= SHARED_BYTES);

// A matrix with rows of DEPTH bytes, swizzled as the copies wrote them.
DEVICE unsigned long long describe(unsigned address) {
    constexpr unsigned long long SWIZZLE = DEPTH == 128 ? 1 : 2, EIGHT_ROWS = 8 * DEPTH / 16;
    return (address & 0x3ffff) >> 4 | 1ull << 16 | EIGHT_ROWS << 32 | SWIZZLE << 62;
}

struct Ring {
    int stage = 0, parity = 0;
    DEVICE void next() { if (++stage == STAGES) stage = 0, parity ^= 1; }
    DEVICE void skip(int steps) { parity ^= (stage + steps) / STAGES & 1, stage = (stage + steps) % STAGES; }
};

KERNEL(384) convolve(const __grid_constant__ TensorMap main, const __grid_constant__ TensorMap shortcut,
                     const __grid_constant__ TensorMap filters, const Convolution c) {
    const unsigned stages = (shared_address(dynamic_shared()) + 1023) & ~1023u;
    const unsigned full = stages + STAGES * STAGE_BYTES, empty = full + 8 * STAGES, turns = empty + 8 * STAGES;
    if (threadIdx.x < 2 * STAGES + 2) {
        // The producer arrives at `full`, and one thread of each consuming warp at the others.
        const int arrivals = threadIdx.x < STAGES ? 1 : threadIdx.x < 2 * STAGES && !ALTERNATE ? 8 : 4;
        init_barrier(full + 8 * threadIdx.x, arrivals);
        fence_for_copies();
    }
    __syncthreads();
    let_next_start();
    const int across = (c.filter_count + COLUMNS - 1) / COLUMNS, tiles = (c.pixels + ROWS - 1) / ROWS * across;
    const int main_steps = c.window * c.window * c.depth_steps, steps = main_steps + c.shortcut_steps;
    const int team = __shfl_sync(0xffffffffu, threadIdx.x / 128, 0);
    const auto tile_of = [&](int turn) { return c.backwards ? tiles - 1 - turn : turn; };
    Ring ring;
    if (threadIdx.x == 256) prefetch_rows(filters, 0, tile_of(blockIdx.x) % across * COLUMNS);
    await_predecessors();

    if (team == 2) {
        shrink_registers<40>();
        if (threadIdx.x != 256) return;
        for (int turn = blockIdx.x; turn < tiles; turn += gridDim.x) {
            const int tile = tile_of(turn), pixel = tile / across * ROWS, first_filter = tile % across * COLUMNS;
            const int x = pixel % c.width, y = pixel / c.width % c.height, image = pixel / c.width / c.height;
            int step = 0;
            const auto copy = [&](const TensorMap& source, int stride, int padding, int depth_steps, int tap_x, int tap_y) {
                for (int depth = 0; depth < depth_steps; ++depth, ++step, ring.next()) {
                    const unsigned target = stages + ring.stage * STAGE_BYTES, barrier = full + 8 * ring.stage;
                    wait_for(empty + 8 * ring.stage, ring.parity ^ 1);
                    arrive_expecting(barrier, STAGE_BYTES);
                    copy_pixels(target, source, barrier, depth * DEPTH, x * stride - padding, y * stride - padding, image, tap_x, tap_y);
                    copy_rows(target + ROWS * DEPTH, filters, barrier, step * DEPTH, first_filter);
                }
            };
            for (int tap_y = 0; tap_y < c.window; ++tap_y) {
                for (int tap_x = 0; tap_x < c.window; ++tap_x) copy(main, c.stride, c.window / 2, c.depth_steps, tap_x, tap_y);
            }
            copy(shortcut, c.shortcut_stride, 0, c.shortcut_steps, 0, 0);
        }
    } else {
        grow_registers<232>();
        const int lane = threadIdx.x % 32, own_rows = ALTERNATE ? 0 : team * 64 * MT, pitch = c.filter_count * int(sizeof(T));
        const unsigned lowest = c.rectify ? 0 : round_pair(AS_HALF, minus_infinity(), minus_infinity());
        if (ALTERNATE && team == 1) ring.skip(steps);
        int round = 0;
        for (int turn = blockIdx.x + (ALTERNATE ? team * gridDim.x : 0); turn < tiles; turn += (ALTERNATE ? 2 : 1) * gridDim.x, ++round) {
            const int tile = tile_of(turn), channel = tile % across * COLUMNS + lane % 4 * V;
            const int pixel = tile / across * ROWS + own_rows + threadIdx.x % 128 / 32 * 16 + lane / 4;
            const unsigned long long start = (unsigned long long)pixel * pitch + channel * int(sizeof(T));

            uint4 residual[2 * MT][GROUPS];
            UNROLL for (int row = 0; row < 2 * MT; ++row) {
                UNROLL for (int g = 0; g < GROUPS; ++g) {
                    const int down = row / 2 * 64 + row % 2 * 8;
                    residual[row][g] = uint4{0, 0, 0, 0};
                    if (c.residual && pixel + down < c.pixels) residual[row][g] = load_now(c.residual + start + down * pitch + 64 * g);
                }
            }

            Sum sums[MT][COLUMNS / 2];
            if (ALTERNATE) wait_for(turns + 8 * team, (round & 1) ^ (team == 0));
            int previous = 0;
            for (int step = 0; step < steps; ++step) {
                const unsigned stage = stages + ring.stage * STAGE_BYTES;
                wait_for(full + 8 * ring.stage, ring.parity);
                begin_products();
                UNROLL for (int k = 0; k < DEPTH / 32; ++k) {
                    UNROLL for (int m = 0; m < MT; ++m) {
                        start_product(AS_T, sums[m], describe(stage + (own_rows + 64 * m) * DEPTH) + 2 * k, describe(stage + ROWS * DEPTH) + 2 * k, step | k);
                    }
                }
                commit_products();
                wait_for_products<1>();
                if (step > 0 && lane == 0) arrive(empty + 8 * previous);
                previous = ring.stage;
                ring.next();
            }
            if (ALTERNATE && lane == 0) arrive(turns + 8 * (1 - team));
            wait_for_products<0>();
            UNROLL for (int i = 0; i < MT * COLUMNS / 2; ++i) settle(sums[i / (COLUMNS / 2)][i % (COLUMNS / 2)]);
            if (lane == 0) arrive(empty + 8 * previous);
            if (ALTERNATE) ring.skip(steps);

            UNROLL for (int g = 0; g < GROUPS; ++g) {
                alignas(16) float bias[V], scale[V];
                UNROLL for (int v = 0; v < V; v += 4) {
                    *reinterpret_cast<float4*>(bias + v) = load_constant(c.bias + channel + 4 * V * g + v);
                    if (INT8) *reinterpret_cast<float4*>(scale + v) = load_constant(c.scale + channel + 4 * V * g + v);
                }
                UNROLL for (int row = 0; row < 2 * MT; ++row) {
                    const int down = row / 2 * 64 + row % 2 * 8;
                    const unsigned added[4] = {residual[row][g].x, residual[row][g].y, residual[row][g].z, residual[row][g].w};
                    float y[V];
                    UNROLL for (int v = 0; v < V; ++v) {
                        const float sum = sums[row / 2][2 * V * g + v / 2 * 4 + row % 2 * 2 + v % 2];
                        if (INT8) y[v] = fmaf(byte_of(added[v / 4], v % 4), c.residual_scale, fmaf(sum, scale[v], bias[v]));
                        else y[v] = sum + bias[v] + half_of(added[v / 2 % 4], v % 2);
                    }
                    unsigned words[4];
                    UNROLL for (int w = 0; w < 4; ++w) {
                        if (INT8) words[w] = round_to_bytes(y[4 * w % V], y[(4 * w + 1) % V], y[(4 * w + 2) % V], y[(4 * w + 3) % V]);
                        else if (FLEXIBLE) words[w] = larger_pair(AS_HALF, round_pair(AS_HALF, y[2 * w], y[2 * w + 1]), lowest);
                        else words[w] = round_rectified_pair(AS_HALF, y[2 * w], y[2 * w + 1]);
                    }
                    if (pixel + down < c.pixels && (!FLEXIBLE || channel + 4 * V * g < c.filter_count)) {
                        *reinterpret_cast<uint4*>(c.output + start + down * pitch + 64 * g) = uint4{words[0], words[1], words[2], words[3]};
                    }
                }
            }
        }
    }
}
