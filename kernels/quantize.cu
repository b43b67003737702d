// Between T and bytes that stand for (byte - zero) * step. A thread takes 16 bytes, or one.
// variants: f32x4 f32x1 f16x8 f16x1

constexpr int N = V > 1 ? 16 : 1;

KERNEL(256) to_bytes(const T* x, u8* y, int length, float inverse_step, float zero) {
    await_inputs();
    GRID_THREADS(pack, length / N) {
        Floats<N> values = load<N>(x + pack * N);
        UNROLL for (int i = 0; i < N; ++i) values[i] = values[i] * inverse_step + zero;
        store(y + pack * N, values);
    }
}

KERNEL(256) from_bytes(const u8* x, T* y, int length, float step, float zero) {
    await_inputs();
    GRID_THREADS(pack, length / N) {
        Floats<N> values = load<N>(x + pack * N);
        UNROLL for (int i = 0; i < N; ++i) values[i] = (values[i] - zero) * step;
        store(y + pack * N, values);
    }
}
