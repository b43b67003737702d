// Batch norm with residual and ReLU. Each direction is a pass that sums and a pass that applies; norm.cuh has the layout.
// variants: f32x4 f32x1 bf16x8 bf16x1 f16x8 f16x1
//
// After a residual, ReLU's choices are kept in `mask`, with a byte for each V channels and a bit for each that passed.
#include "norm.cuh"

struct Pair { Floats<V> first, second; };

// Sums x - pivot and its square over a share of the rows. It reads x once.
KERNEL(256) partial_statistics(const T* x, float* shares, int rows, int channels, int lanes) {
    await_inputs();
    const Tile tile(channels, lanes);
    const Floats<V> centre = pivot(tile, x, rows);
    Sums sums = {};
    for_each_pack(tile, rows, BACKWARDS, [&](int i) { return load<V>(x + i); }, [&](int, const Floats<V>& values) {
        UNROLL for (int v = 0; v < V; ++v) {
            sums.first[v] += values[v] - centre[v];
            sums.second[v] += (values[v] - centre[v]) * (values[v] - centre[v]);
        }
    });
    write_share(tile, sums, shares);
}

// `residual` and `mask` may be null.
DEVICE void normalise(const Tile& tile, const Affine& affine, const T* x, const T* residual, T* y, u8* mask, int rows, bool rectify) {
    const auto fetch = [&](int i) { return Pair{load<V>(x + i), residual ? load<V>(residual + i) : Floats<V>{}}; };
    for_each_pack(tile, rows, FORWARDS, fetch, [&](int i, const Pair& held) {
        Floats<V> values;
        unsigned passed = 0;
        UNROLL for (int v = 0; v < V; ++v) {
            const float value = affine.of(v, held.first[v]) + held.second[v];
            values[v] = rectify ? relu(value) : value;
            passed |= value <= 0.0f ? 0u : 1u << v;
        }
        store(y + i, values);
        if (mask) mask[i / V] = u8(passed);
    });
}

// Normalises by the batch's own statistics, which it finishes. It reads x and the residual, and writes y.
KERNEL(256) apply(const T* x, const float* shares, const float* affine, float* running, const T* residual, T* y, float* statistics,
                  u8* mask, int rows, int channels, int lanes, int share_count, int rectify, float epsilon, float momentum) {
    await_inputs();
    const Tile tile(channels, lanes);
    const Affine finished = finish_statistics(tile, x, shares, affine, statistics, running, rows, share_count, epsilon, momentum);
    normalise(tile, finished, x, residual, y, mask, rows, rectify);
}

// The same by the running statistics, whose second row is a variance.
KERNEL(256) apply_frozen(const T* x, const float* affine, const float* running, const T* residual, T* y, int rows, int channels,
                         int lanes, int rectify, float epsilon) {
    await_inputs();
    const Tile tile(channels, lanes);
    Floats<V> inverse_deviation = tile.of(running, 1);
    UNROLL for (int v = 0; v < V; ++v) inverse_deviation[v] = rsqrtf(inverse_deviation[v] + epsilon);
    normalise(tile, Affine(tile, affine, tile.of(running, 0), inverse_deviation), x, residual, y, nullptr, rows, rectify);
}

// Sums dy * (x - mean) and dy over a share of the rows. With `gate`, a ReLU followed.
KERNEL(256) gradient_sums(const T* dy, const T* x, const float* statistics, const float* affine, float* shares, int rows,
                          int channels, int lanes, int gate) {
    await_inputs();
    const Tile tile(channels, lanes);
    const Affine forward(tile, affine, tile.of(statistics, 0), tile.of(statistics, 1));
    Sums sums = {};
    const auto fetch = [&](int i) { return Pair{load<V>(dy + i), load<V>(x + i)}; };
    for_each_pack(tile, rows, BACKWARDS, fetch, [&](int, const Pair& held) {
        UNROLL for (int v = 0; v < V; ++v) {
            const float passed = gate ? forward.gated(v, held.second[v], held.first[v]) : held.first[v];
            sums.first[v] += passed * (held.second[v] - forward.mean[v]);
            sums.second[v] += passed;
        }
    });
    write_share(tile, sums, shares);
}

// The same after a residual and ReLU. It keeps what passes, which is the residual's gradient. `addend` may be null.
KERNEL(256) residual_gradient_sums(const T* dy, const T* x, const float* statistics, const u8* mask, const T* addend, T* dresidual,
                                   float* shares, int rows, int channels, int lanes) {
    await_inputs();
    const Tile tile(channels, lanes);
    const Floats<V> mean = tile.of(statistics, 0);
    struct Held { Floats<V> dy, x, addend; unsigned passed; };
    const auto fetch = [&](int i) { return Held{load<V>(dy + i), load<V>(x + i), addend ? load<V>(addend + i) : Floats<V>{}, mask[i / V]}; };
    Sums sums = {};
    for_each_pack(tile, rows, BACKWARDS, fetch, [&](int i, const Held& held) {
        Floats<V> gradient;
        UNROLL for (int v = 0; v < V; ++v) {
            T rounded;
            put(&rounded, held.dy[v] + held.addend[v]);
            gradient[v] = held.passed >> v & 1 ? widen(rounded) : 0.0f;
            sums.first[v] += gradient[v] * (held.x[v] - mean[v]);
            sums.second[v] += gradient[v];
        }
        store(dresidual + i, gradient);
    });
    write_share(tile, sums, shares);
}

// Finishes the sums, reads dy and x, and writes dx.
KERNEL(256) apply_gradient(const T* dy, const T* x, const float* shares, const float* affine, const float* statistics, float* daffine,
                           T* dx, int rows, int channels, int lanes, int share_count, int gate) {
    await_inputs();
    const Tile tile(channels, lanes);
    const Gradient gradient(tile, shares, affine, statistics, daffine, rows, share_count);
    const auto fetch = [&](int i) { return Pair{load<V>(dy + i), load<V>(x + i)}; };
    for_each_pack(tile, rows, FORWARDS, fetch, [&](int i, const Pair& held) {
        Floats<V> values;
        UNROLL for (int v = 0; v < V; ++v) {
            const float passed = gate ? gradient.forward.gated(v, held.second[v], held.first[v]) : held.first[v];
            values[v] = gradient.of(v, held.second[v], passed);
        }
        store(dx + i, values);
    });
}
