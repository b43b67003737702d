// A bias and then an activation, over [rows][channels]. A thread takes V channels.
// variants: f32x4 f32x1 bf16x8 bf16x1 f16x8 f16x1
#include "activation.cuh"

// y = activation(x + bias). It reads x and writes y once.
KERNEL(256) apply(const T* x, const float* bias, T* y, int rows, int channels, const Activation activation) {
    await_inputs();
    GRID_THREADS(pack, rows * (channels / V)) {
        Floats<V> values = load<V>(x + pack * V);
        const Floats<V> shift = load<V>(bias + pack * V % channels);
        UNROLL for (int v = 0; v < V; ++v) values[v] = activate(activation, values[v] + shift[v]);
        store(y + pack * V, values);
    }
}

// A thread takes every `groups`-th row, and leaves its sums in sums[group][channels].
KERNEL(256) apply_gradient(const T* dy, const T* kept, const float* bias, T* dx, float* sums, int groups, int rows,
                           int channels, const Activation activation) {
    await_inputs();
    GRID_THREADS(pack, groups * (channels / V)) {
        const Floats<V> shift = load<V>(bias + pack * V % channels);
        Floats<V> sum = {};
        _Pragma("unroll 2") for (int i = pack * V; i < rows * channels; i += groups * channels) {
            Floats<V> gradient = load<V>(dy + i);
            const Floats<V> values = load<V>(kept + i);
            UNROLL for (int v = 0; v < V; ++v) {
                gradient[v] *= derivative(activation, values[v], shift[v]);
                sum[v] += gradient[v];
            }
            store(dx + i, gradient);
        }
        store(sums + pack * V, sum);
    }
}
