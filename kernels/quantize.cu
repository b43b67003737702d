// Between T and bytes that stand for (byte - zero) * scale. A thread takes 16 bytes, or one.
// variants: f32x4 f32x1 f16x8 f16x1

constexpr int N = V > 1 ? 16 : 1;

// y = round(x / scale + zero), saturated.
KERNEL(256) to_bytes(const T* x, u8* y, int length, float inverse_scale, float zero) {
    await_inputs();
    GRID_THREADS(pack, length / N) {
        Floats<N> values = load<N>(x + pack * N);
        UNROLL for (int i = 0; i < N; ++i) values[i] = values[i] * inverse_scale + zero;
        store(y + pack * N, values);
    }
}

// y = (x - zero) * scale.
KERNEL(256) from_bytes(const u8* x, T* y, int length, float scale, float zero) {
    await_inputs();
    GRID_THREADS(pack, length / N) {
        Floats<N> values = load<N>(x + pack * N);
        UNROLL for (int i = 0; i < N; ++i) values[i] = (values[i] - zero) * scale;
        store(y + pack * N, values);
    }
}
