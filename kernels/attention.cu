// Swin's attention within 7x7 windows, without tensor cores. src/engine/ops/attention/mod.rs has the formula and the layout.
// variants: f32x1 bf16x1 f16x1
//
// A block takes one head of one window. It reads that once into shared memory, and a thread makes one element of a product.

constexpr int WINDOW = 7, TOKENS = WINDOW * WINDOW, DEPTH = 32, SPAN = 2 * WINDOW - 1;
constexpr float SCALE = 0.17677670f, MASKED = -100.0f;

struct Attention {
    const T* qkv;
    const float* table;
    int height, width, heads, shift;
};

// The padding spreads a column over the banks.
using Vectors = float[TOKENS][DEPTH + 1];
using Square = float[TOKENS][TOKENS];

// One pixel of the block's window. `wrapped` has a bit for each axis along which the shift has wrapped it round.
struct Token {
    int pixel, wrapped;

    DEVICE Token(const Attention& a, int token) {
        const int window = blockIdx.x / a.heads, across = a.width / WINDOW, top = window / across * WINDOW;
        const int y = top % a.height + token / WINDOW + a.shift, x = window % across * WINDOW + token % WINDOW + a.shift;
        pixel = (top - top % a.height + y % a.height) * a.width + x % a.width;
        wrapped = 2 * (y >= a.height) + (x >= a.width);
    }
};

// Where element i of the block's [token][channel] lies, in a tensor with so many parts to a pixel.
DEVICE int place(const Attention& a, int i, int part, int parts) {
    return ((Token(a, i / DEPTH).pixel * parts + part) * a.heads + blockIdx.x % a.heads) * DEPTH + i % DEPTH;
}

DEVICE float dot(const float* first, const float* second) {
    float sum = 0.0f;
    UNROLL for (int d = 0; d < DEPTH; ++d) sum += first[d] * second[d];
    return sum;
}

// Element i of the product of a square, or of its transpose, with the vectors.
template <bool TRANSPOSED> DEVICE float product(const Square& square, const Vectors& vectors, int i) {
    float sum = 0.0f;
    for (int token = 0; token < TOKENS; ++token) sum += (TRANSPOSED ? square[token][i / DEPTH] : square[i / DEPTH][token]) * vectors[token][i % DEPTH];
    return sum;
}

// Reads the queries, keys and values, and leaves the softmax in `weights`. It ends with a barrier.
DEVICE void weigh(const Attention& a, Vectors (&qkv)[3], Square& weights) {
    BLOCK_THREADS(i, TOKENS * DEPTH) {
        UNROLL for (int part = 0; part < 3; ++part) qkv[part][i / DEPTH][i % DEPTH] = widen(a.qkv[place(a, i, part, 3)]);
    }
    __syncthreads();
    BLOCK_WARPS(query, TOKENS) {
        float largest = minus_infinity(), total = 0.0f;
        WARP_LANES(key, TOKENS) {
            const int offset = (query / WINDOW - key / WINDOW + WINDOW - 1) * SPAN + query % WINDOW - key % WINDOW + WINDOW - 1;
            const float mask = Token(a, query).wrapped == Token(a, key).wrapped ? 0.0f : MASKED;
            weights[query][key] = SCALE * dot(qkv[0][query], qkv[1][key]) + a.table[offset * a.heads + blockIdx.x % a.heads] + mask;
            largest = fmaxf(largest, weights[query][key]);
        }
        largest = warp_max(largest);
        WARP_LANES(key, TOKENS) total += weights[query][key] = expf(weights[query][key] - largest);
        total = warp_sum(total);
        WARP_LANES(key, TOKENS) weights[query][key] /= total;
    }
    __syncthreads();
}

// y = weights * values.
KERNEL(256) attend(const Attention a, T* y) {
    __shared__ Vectors qkv[3];
    __shared__ Square weights;
    await_inputs();
    weigh(a, qkv, weights);
    BLOCK_THREADS(i, TOKENS * DEPTH) put(y + place(a, i, 0, 1), product<false>(weights, qkv[2], i));
}

// Writes dqkv, and the window's share of the table's gradient in table_sums[window][offset][head].
KERNEL(256) attend_gradient(const Attention a, const T* dy, T* dqkv, float* table_sums) {
    __shared__ Vectors qkv[3];
    __shared__ Vectors incoming;
    __shared__ Square weights;
    __shared__ Square dscores;
    await_inputs();
    BLOCK_THREADS(i, TOKENS * DEPTH) incoming[i / DEPTH][i % DEPTH] = widen(dy[place(a, i, 0, 1)]);
    weigh(a, qkv, weights);
    BLOCK_WARPS(query, TOKENS) {
        float expected = 0.0f;
        WARP_LANES(key, TOKENS) {
            dscores[query][key] = dot(incoming[query], qkv[2][key]);
            expected += weights[query][key] * dscores[query][key];
        }
        expected = warp_sum(expected);
        WARP_LANES(key, TOKENS) dscores[query][key] = weights[query][key] * (dscores[query][key] - expected);
    }
    __syncthreads();
    BLOCK_THREADS(i, TOKENS * DEPTH) {
        put(dqkv + place(a, i, 0, 3), SCALE * product<false>(dscores, qkv[1], i));
        put(dqkv + place(a, i, 1, 3), SCALE * product<true>(dscores, qkv[0], i));
        put(dqkv + place(a, i, 2, 3), product<true>(weights, incoming, i));
    }
    BLOCK_THREADS(offset, SPAN * SPAN) {
        float sum = 0.0f;
        for (int query = 0; query < TOKENS; ++query) {
            const int y = query / WINDOW + WINDOW - 1 - offset / SPAN, x = query % WINDOW + WINDOW - 1 - offset % SPAN;
            if (y >= 0 && y < WINDOW && x >= 0 && x < WINDOW) sum += dscores[query][y * WINDOW + x];
        }
        table_sums[(blockIdx.x / a.heads * SPAN * SPAN + offset) * a.heads + blockIdx.x % a.heads] = sum;
    }
}
