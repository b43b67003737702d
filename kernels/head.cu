// C2Net's head at inference, after its 1x1 convolution: strip-pooling attention, FRM, the neck and the classifier.
// targets: 80 87 90 120
//
// A block is one image, whose projection is [SIDE][SIDE][MAPS + D]. Every size is a constant, the weights are in registers or
// shared memory before the wait, and after it the only trips to L2 are for the projection and the classifier. Warp m owns
// attention map m and FRM's hidden channel m; a thread owns channel d, with the first half of the block on the rows and the
// second on the columns. Heads of other sizes run through refine.cu.
#include "tiled.cuh"
#include "head_weights.cuh"

constexpr int THREADS = 512, P = SIDE * SIDE, PITCH = MAPS + D;

struct Head {
    const T* projected;
    const Weights* weights;
    const float *classifier, *classifier_bias;
    float *logits, *embedding, *attention;
    int classes;
};

struct alignas(16) Shared {
    Weights::Small small;
    T projected[P][PITCH];
    float attention[P][MAPS], strip_means[2][SIDE][MAPS], strips[2][SIDE][MAPS];
    // FRM's strip means, and later their expansions.
    float lines[2][SIDE][D];
    float hidden_lines[2][SIDE][MAPS], hidden_plane[P][MAPS], halves[2][D], feature[D], plane[P];
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

// The block copies so many times 16 bytes, with all its loads in flight at once.
template <int PACKS> DEVICE void copy_packs(void* target, const void* source) {
    UNROLL for (int first = 0; first < PACKS; first += THREADS) {
        const int i = first + threadIdx.x;
        if (i < PACKS) static_cast<uint4*>(target)[i] = static_cast<const uint4*>(source)[i];
    }
}

DEVICE float quick_sigmoid(float value) { return __fdividef(1.0f, 1.0f + __expf(-value)); }

DEVICE float dot16(const float* shared, const float (&weights)[MAPS]) {
    float sum = 0.0f;
    UNROLL for (int m = 0; m < MAPS; m += 4) {
        const float4 four = *reinterpret_cast<const float4*>(shared + m);
        sum += four.x * weights[m] + four.y * weights[m + 1] + four.z * weights[m + 2] + four.w * weights[m + 3];
    }
    return sum;
}

DEVICE float dot4(float4 a, uint4 b) {
    return a.x * __uint_as_float(b.x) + a.y * __uint_as_float(b.y) + a.z * __uint_as_float(b.z) + a.w * __uint_as_float(b.w);
}

// From the scores in `projected` to `attention`, in shared memory and in `result`. It ends with a barrier.
DEVICE void attend(Shared& s, float* result) {
    const int t = threadIdx.x, warp = t / 32, lane = t % 32;

    // A softmax over positions, scaled to mean 1.
    float scores[2];
    UNROLL for (int i = 0; i < 2; ++i) scores[i] = lane + 32 * i < P ? widen(s.projected[lane + 32 * i][warp]) : minus_infinity();
    const float largest = warp_max(fmaxf(scores[0], scores[1]));
    UNROLL for (int i = 0; i < 2; ++i) scores[i] = __expf(scores[i] - largest);
    const float to_mean_one = P / warp_sum(scores[0] + scores[1]);
    UNROLL for (int i = 0; i < 2; ++i) if (lane + 32 * i < P) s.attention[lane + 32 * i][warp] = scores[i] * to_mean_one;
    __syncthreads();

    // Its means along rows (way 0) and columns (way 1), and their convolutions.
    const int m = t % MAPS, line = t / MAPS % SIDE, way = t / MAPS / SIDE;
    if (way < 2) {
        float sum = 0.0f;
        UNROLL for (int i = 0; i < SIDE; ++i) sum += s.attention[way ? i * SIDE + line : line * SIDE + i][m];
        s.strip_means[way][line][m] = sum * (1.0f / SIDE);
    }
    __syncthreads();
    if (way < 2) {
        float sums[3] = {s.small.strip_bias[way][m], 0.0f, 0.0f};
        UNROLL for (int tap = 0; tap < 3; ++tap) {
            if (line + tap < 1 || line + tap > SIDE) continue;
            UNROLL for (int j = 0; j < MAPS; ++j) sums[tap] += s.strip_means[way][line + tap - 1][j] * s.small.strip[way][tap][j][m];
        }
        s.strips[way][line][m] = sums[0] + sums[1] + sums[2];
    }
    __syncthreads();

    for (int p = t / MAPS; p < P; p += THREADS / MAPS) {
        float logit = s.small.fuse_bias[m];
        UNROLL for (int j = 0; j < MAPS; ++j) logit += relu(s.strips[0][p / SIDE][j] + s.strips[1][p % SIDE][j]) * s.small.fuse[j][m];
        result[p * MAPS + m] = s.attention[p][m] *= quick_sigmoid(logit);
    }
    __syncthreads();
}

KERNEL(THREADS) classify(const Head h) {
    Shared& s = *reinterpret_cast<Shared*>(dynamic_shared());
    const Weights* w = h.weights;
    let_next_start();
    const int t = threadIdx.x, warp = t / 32, lane = t % 32, m = t % MAPS, d = t % D, branch = t / D;

    copy_packs<sizeof s.small / 16>(&s.small, &w->small);
    uint4 squeeze[2][3][2];
    UNROLL for (int i = 0; i < 12; ++i) squeeze[i / 6][i / 2 % 3][i % 2] = load_now(&w->squeeze[i / 6][warp][i / 2 % 3][i % 2 * 128 + 4 * lane]);
    float expand_line[MAPS], expand_plane[MAPS];
    UNROLL for (int j = 0; j < MAPS; ++j) expand_line[j] = w->expand[branch][j][d], expand_plane[j] = w->expand[2][j][d];
    if (t < min(h.classes, 64) * D / 32) prefetch(h.classifier + 32 * t);
    await_predecessors();

    copy_packs<P * PITCH / 8>(s.projected, h.projected + blockIdx.x * P * PITCH);
    __syncthreads();
    attend(s, h.attention + blockIdx.x * P * MAPS);

    // FRM's three poolings of the gated features.
    const auto gated = [&](int p) { return widen(s.projected[p][MAPS + d]) * s.attention[p][d / (D / MAPS)]; };
    const int along = branch ? SIDE : 1, between = branch ? 1 : SIDE;
    UNROLL for (int i = 0; i < SIDE; ++i) {
        float sum = 0.0f;
        UNROLL for (int j = 0; j < SIDE; ++j) sum += gated(i * between + j * along);
        s.lines[branch][i][d] = sum * (1.0f / SIDE);
    }
    UNROLL for (int first = 0; first < P; first += MAPS) {
        const int p = min(first + warp, P - 1);
        const Floats<8> eight = load<8>(&s.projected[p][MAPS + 8 * lane]);
        float sum = eight[0];
        UNROLL for (int v = 1; v < 8; ++v) sum += eight[v];
        const float mean = warp_sum(sum * s.attention[p][8 * lane / (D / MAPS)]) * (1.0f / D);
        if (lane == 0 && first + warp < P) s.plane[p] = mean;
    }
    __syncthreads();

    // Each pooling is convolved to MAPS hidden channels.
    UNROLL for (int b = 0; b < 2; ++b) {
        float sums[SIDE + 2] = {};
        UNROLL for (int i = 0; i < 2 * SIDE; ++i) {
            const float4 four = *reinterpret_cast<const float4*>(&s.lines[b][i / 2][i % 2 * 128 + 4 * lane]);
            UNROLL for (int tap = 0; tap < 3; ++tap) sums[i / 2 + 2 - tap] += dot4(four, squeeze[b][tap][i % 2]);
        }
        UNROLL for (int i = 0; i < SIDE; ++i) {
            const float sum = warp_sum(sums[i + 1]);
            if (lane == 0) s.hidden_lines[b][i][warp] = relu(sum + s.small.squeeze_bias[b][warp]);
        }
    }
    for (int p = t / MAPS; p < P; p += THREADS / MAPS) {
        float sum = s.small.plane_bias[m];
        UNROLL for (int tap = 0; tap < 9; ++tap) {
            const int y = p / SIDE + tap / 3 - 1, x = p % SIDE + tap % 3 - 1;
            if (y >= 0 && y < SIDE && x >= 0 && x < SIDE) sum += s.plane[y * SIDE + x] * s.small.plane[tap][m];
        }
        s.hidden_plane[p][m] = relu(sum);
    }
    __syncthreads();

    // Their expansions gate the features, whose mean goes through the neck.
    const float expand_bias = branch ? 0.0f : s.small.expand_bias[d];
    UNROLL for (int i = 0; i < SIDE; ++i) s.lines[branch][i][d] = dot16(s.hidden_lines[branch][i], expand_line) + expand_bias;
    __syncthreads();
    float sum = 0.0f;
    _Pragma("unroll 5") for (int p = branch; p < P; p += 2) {
        sum += gated(p) * quick_sigmoid(s.lines[0][p / SIDE][d] + s.lines[1][p % SIDE][d] + dot16(s.hidden_plane[p], expand_plane));
    }
    s.halves[branch][d] = sum;
    __syncthreads();
    if (branch == 0) {
        const float mean = (s.halves[0][d] + s.halves[1][d]) * (1.0f / P);
        h.embedding[blockIdx.x * D + d] = s.feature[d] = mean * s.small.neck_scale[d] + s.small.neck_shift[d];
    }
    __syncthreads();

    for (int k = warp; k < h.classes; k += MAPS) {
        const float4* feature = reinterpret_cast<const float4*>(s.feature);
        const uint4* row = reinterpret_cast<const uint4*>(h.classifier + k * D);
        const float logit = warp_sum(dot4(feature[lane], row[lane]) + dot4(feature[32 + lane], row[32 + lane])) + h.classifier_bias[k];
        if (lane == 0) h.logits[blockIdx.x * h.classes + k] = logit;
    }
}
