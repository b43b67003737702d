// The end of a residual branch, with layer scale and stochastic depth, over [rows][channels]. A thread takes V channels.
// variants: f32x4 f32x1 bf16x8 bf16x1 f16x8 f16x1

struct Branch {
    const T* x;
    const float *bias, *scale, *draws;
    float rate;
    // An image has `pixels` rows.
    int rows, pixels, channels;
};

DEVICE float keep_of(const Branch& branch, int row) { return branch.draws[row / branch.pixels] < branch.rate ? 0.0f : 1.0f / (1.0f - branch.rate); }

// y = skip + keep * scale * (x + bias). It reads x and skip, and writes y, once.
KERNEL(256) apply(const Branch branch, const T* skip, T* y) {
    await_inputs();
    GRID_THREADS(pack, branch.rows * (branch.channels / V)) {
        const int channel = pack * V % branch.channels;
        const float keep = keep_of(branch, pack * V / branch.channels);
        const Floats<V> x = load<V>(branch.x + pack * V), bias = load<V>(branch.bias + channel), scale = load<V>(branch.scale + channel);
        Floats<V> values = load<V>(skip + pack * V);
        UNROLL for (int v = 0; v < V; ++v) values[v] += keep * scale[v] * (x[v] + bias[v]);
        store(y + pack * V, values);
    }
}

// A thread takes every `groups`-th row, and leaves its sums in [group][channels].
KERNEL(256) apply_gradient(const Branch branch, const T* dy, T* dx, float* bias_sums, float* scale_sums, int groups) {
    await_inputs();
    GRID_THREADS(pack, groups * (branch.channels / V)) {
        const int channel = pack * V % branch.channels;
        const Floats<V> bias = load<V>(branch.bias + channel), scale = load<V>(branch.scale + channel);
        Floats<V> dbias = {}, dscale = {};
        for (int row = pack * V / branch.channels; row < branch.rows; row += groups) {
            const int i = row * branch.channels + channel;
            const float keep = keep_of(branch, row);
            const Floats<V> x = load<V>(branch.x + i);
            Floats<V> gradient = load<V>(dy + i);
            UNROLL for (int v = 0; v < V; ++v) {
                dscale[v] += keep * gradient[v] * (x[v] + bias[v]);
                gradient[v] *= keep * scale[v];
                dbias[v] += gradient[v];
            }
            store(dx + i, gradient);
        }
        store(bias_sums + pack * V, dbias);
        store(scale_sums + pack * V, dscale);
    }
}
