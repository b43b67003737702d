// What surrounds cuDNN's convolutions. A thread takes V elements at a time.
// variants: f32x4 f32x1 bf16x8 bf16x1 f16x8 f16x1

// Rounds a KRSC filter to T. With a batch norm (`affine` is not null) it folds that in, and writes the bias.
KERNEL(256) pack_filter(const float* filter, const float* affine, const float* running, T* packed,
                        T* bias, int filters, int filter_length, float epsilon) {
    GRID_THREADS(pack, filters * filter_length / V) {
        Floats<V> weights = load<V>(filter + pack * V);
        if (affine) {
            const int k = pack * V / filter_length;
            const FrozenNorm norm(affine, running, k, filters, epsilon);
            UNROLL for (int v = 0; v < V; ++v) weights[v] *= norm.scale;
            if (pack * V % filter_length == 0) put(bias + k, norm.shift);
        }
        store(packed + pack * V, weights);
    }
}

// Finishes y in place, where cuDNN has no fused plan. `bias` and `addend` may be null.
KERNEL(256) epilogue(T* y, const T* bias, const T* addend, int length, int channels, int rectify) {
    await_inputs();
    GRID_THREADS(pack, length / V) {
        Floats<V> values = load<V>(y + pack * V);
        const Floats<V> shift = bias ? load<V>(bias + pack * V % channels) : Floats<V>{};
        const Floats<V> added = addend ? load<V>(addend + pack * V) : Floats<V>{};
        UNROLL for (int v = 0; v < V; ++v) {
            const float value = values[v] + shift[v] + added[v];
            values[v] = rectify ? relu(value) : value;
        }
        store(y + pack * V, values);
    }
}
