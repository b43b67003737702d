// A factor for each channel of each image, over [images][pixels][channels].
// variants: f32x4 f32x1 bf16x8 bf16x1 f16x8 f16x1

// y = x * gates. A thread takes V channels of a pixel.
KERNEL(256) apply(const T* x, const float* gates, T* y, int images, int pixels, int channels) {
    await_inputs();
    GRID_THREADS(pack, images * pixels * (channels / V)) {
        Floats<V> values = load<V>(x + pack * V);
        const Floats<V> factors = load<V>(gates + pack * V / channels / pixels * channels + pack * V % channels);
        UNROLL for (int v = 0; v < V; ++v) values[v] *= factors[v];
        store(y + pack * V, values);
    }
}

// dgates is the sum of dy * x over an image's pixels. A warp takes V channels of an image.
KERNEL(256) sum_gradient(const T* dy, const T* x, float* dgates, int images, int pixels, int channels) {
    await_inputs();
    GRID_WARPS(pack, images * (channels / V)) {
        Floats<V> sums = {};
        WARP_LANES(pixel, pixels) {
            const int i = (pack * V / channels * pixels + pixel) * channels + pack * V % channels;
            const Floats<V> gradient = load<V>(dy + i), values = load<V>(x + i);
            UNROLL for (int v = 0; v < V; ++v) sums[v] += gradient[v] * values[v];
        }
        UNROLL for (int v = 0; v < V; ++v) sums[v] = warp_sum(sums[v]);
        if (first_lane()) store(dgates + pack * V, sums);
    }
}
