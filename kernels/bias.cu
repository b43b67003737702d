// A bias and then a leaky ReLU, or with `logistic` a sigmoid, over [rows][channels]. A thread takes V channels.
// variants: f32x4 f32x1 bf16x8 bf16x1 f16x8 f16x1

// y = activation(x + bias). It reads x and writes y once.
KERNEL(256) apply(const T* x, const float* bias, T* y, int rows, int channels, float slope, int logistic) {
    await_inputs();
    GRID_THREADS(pack, rows * (channels / V)) {
        Floats<V> values = load<V>(x + pack * V);
        const Floats<V> shift = load<V>(bias + pack * V % channels);
        UNROLL for (int v = 0; v < V; ++v) {
            const float sum = values[v] + shift[v];
            values[v] = logistic ? sigmoid(sum) : sum > 0.0f ? sum : slope * sum;
        }
        store(y + pack * V, values);
    }
}

// A thread takes every `groups`-th row, and leaves its sums in sums[group][channels].
KERNEL(256) apply_gradient(const T* dy, const T* y, T* dx, float* sums, int groups, int rows,
                           int channels, float slope, int logistic) {
    await_inputs();
    GRID_THREADS(pack, groups * (channels / V)) {
        Floats<V> sum = {};
        _Pragma("unroll 2") for (int i = pack * V; i < rows * channels; i += groups * channels) {
            Floats<V> gradient = load<V>(dy + i);
            const Floats<V> output = load<V>(y + i);
            UNROLL for (int v = 0; v < V; ++v) {
                gradient[v] *= logistic ? output[v] * (1.0f - output[v]) : output[v] > 0.0f ? 1.0f : slope;
                sum[v] += gradient[v];
            }
            store(dx + i, gradient);
        }
        store(sums + pack * V, sum);
    }
}

// A warp totals one channel's sums over the groups.
KERNEL(256) finish_gradient(const float* sums, float* dbias, int groups, int channels) {
    await_inputs();
    GRID_WARPS(c, channels) {
        float sum = 0.0f;
        WARP_LANES(group, groups) sum += sums[group * channels + c];
        sum = warp_sum(sum);
        if (first_lane()) dbias[c] = sum;
    }
}
