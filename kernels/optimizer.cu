// The gradient norm and the update, over all parameters at once. A block is one chunk of one tensor.

// A row of the host's table, in which every cell is eight bytes. The norm uses only the first four.
//
// In bf16 training a filter's gradient is read as cuDNN leaves it, in place of the f32 one, and the filter's rounded copy is
// written along with the filter. Either pointer may be null, and the chunks of such a tensor are whole packs.
struct Chunk {
    alignas(8) int start;
    alignas(8) int end;
    const float* gradient;
    const bf16* rounded_gradient;
    float *parameter, *first_moment, *second_moment;
    bf16* rounded_parameter;
    alignas(8) float rate_scale;
    alignas(8) float decay_scale;
};

constexpr int PACK = 8;
template <int N> struct Width { static constexpr int value = N; };

// Calls visit(width, index) for the block's chunk: a pack at a time, then the last few singly.
template <class Visit> DEVICE void for_each_pack(const Chunk& chunk, Visit visit) {
    const int packs = (chunk.end - chunk.start) / PACK;
    BLOCK_THREADS(pack, packs) visit(Width<PACK>{}, chunk.start + PACK * pack);
    BLOCK_THREADS(i, (chunk.end - chunk.start) % PACK) visit(Width<1>{}, chunk.start + PACK * packs + i);
}

template <int N> DEVICE Floats<N> load_gradient(const Chunk& chunk, int i) {
    if constexpr (N == PACK) {
        if (chunk.rounded_gradient) return load<N>(chunk.rounded_gradient + i);
    }
    return load<N>(chunk.gradient + i);
}

template <int N> DEVICE void store_parameter(const Chunk& chunk, int i, const Floats<N>& values) {
    store(chunk.parameter + i, values);
    if constexpr (N == PACK) {
        if (chunk.rounded_parameter) store(chunk.rounded_parameter + i, values);
    }
}

// Sums the squares of one chunk of a gradient.
KERNEL(256) squares(const Chunk* chunks, float* by_chunk) {
    await_inputs();
    const Chunk chunk = chunks[blockIdx.x];
    float sum = 0.0f;
    for_each_pack(chunk, [&](auto width, int i) {
        constexpr int N = decltype(width)::value;
        const Floats<N> g = load_gradient<N>(chunk, i);
        UNROLL for (int v = 0; v < N; ++v) sum += g[v] * g[v];
    });
    sum = block_sum(sum);
    if (threadIdx.x == 0) by_chunk[blockIdx.x] = sum;
}

// One block.
KERNEL(256) finish_norm(const float* by_chunk, float* length, int count) {
    await_inputs();
    float sum = 0.0f;
    BLOCK_THREADS(i, count) sum += by_chunk[i];
    sum = block_sum(sum);
    if (threadIdx.x == 0) *length = sqrtf(sum);
}

DEVICE float clipping(float clip, float length) { return fminf(clip / (length + 1e-6f), 1.0f); }

// `pace` is the rate and Adam's two bias corrections.
KERNEL(256) sgd(const Chunk* chunks, const float* pace, const float* length, float clip, float momentum, float decay) {
    await_inputs();
    const Chunk chunk = chunks[blockIdx.x];
    const float scale = clipping(clip, *length), rate = pace[0] * chunk.rate_scale;
    for_each_pack(chunk, [&](auto width, int i) {
        constexpr int N = decltype(width)::value;
        Floats<N> g = load_gradient<N>(chunk, i), p = load<N>(chunk.parameter + i), m = load<N>(chunk.first_moment + i);
        UNROLL for (int v = 0; v < N; ++v) {
            m[v] = momentum * m[v] + scale * g[v] + decay * chunk.decay_scale * p[v];
            p[v] -= rate * m[v];
        }
        store_parameter(chunk, i, p);
        store(chunk.first_moment + i, m);
    });
}

// AdamW with decoupled decay. It moves 28 bytes for each weight: four floats in, and three out.
KERNEL(256) adamw(const Chunk* chunks, const float* pace, const float* length, float clip, float beta1, float beta2, float epsilon, float decay) {
    await_inputs();
    const Chunk chunk = chunks[blockIdx.x];
    const float scale = clipping(clip, *length), rate = pace[0] * chunk.rate_scale;
    const float kept = 1.0f - rate * (decay * chunk.decay_scale), step = rate / pace[1], root_correction = 1.0f / sqrtf(pace[2]);
    for_each_pack(chunk, [&](auto width, int i) {
        constexpr int N = decltype(width)::value;
        Floats<N> g = load_gradient<N>(chunk, i), p = load<N>(chunk.parameter + i);
        Floats<N> m = load<N>(chunk.first_moment + i), s = load<N>(chunk.second_moment + i);
        UNROLL for (int v = 0; v < N; ++v) {
            g[v] *= scale;
            m[v] = beta1 * m[v] + (1.0f - beta1) * g[v];
            s[v] = beta2 * s[v] + (1.0f - beta2) * g[v] * g[v];
            p[v] = p[v] * kept - step * m[v] / (sqrtf(s[v]) * root_correction + epsilon);
        }
        store_parameter(chunk, i, p);
        store(chunk.first_moment + i, m);
        store(chunk.second_moment + i, s);
    });
}
