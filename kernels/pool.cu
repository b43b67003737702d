// A thread writes V channels of one pixel.
// variants: f32x4 f32x1 bf16x8 bf16x1 f16x8 f16x1

struct Place {
    int image, y, x, channel;

    DEVICE Place(int pack, int height, int width, int channels)
        : image(pack * V / channels / width / height), y(pack * V / channels / width % height),
          x(pack * V / channels % width), channel(pack * V % channels) {}
};

// The maximum of each 3x3 window, at stride 2. NaN beats everything.
KERNEL(256) maximum(const T* x, T* y, int batch, int height, int width, int channels) {
    await_inputs();
    const int out_height = (height + 1) / 2, out_width = (width + 1) / 2;
    GRID_THREADS(pack, batch * out_height * out_width * channels / V) {
        const Place out(pack, out_height, out_width, channels);
        Floats<V> best;
        UNROLL for (int v = 0; v < V; ++v) best[v] = minus_infinity();
        UNROLL for (int tap = 0; tap < 9; ++tap) {
            const int in_y = 2 * out.y + tap / 3 - 1, in_x = 2 * out.x + tap % 3 - 1;
            if (in_y < 0 || in_y >= height || in_x < 0 || in_x >= width) continue;
            const Floats<V> values = load<V>(x + ((out.image * height + in_y) * width + in_x) * channels + out.channel);
            UNROLL for (int v = 0; v < V; ++v) {
                if (values[v] > best[v] || values[v] != values[v]) best[v] = values[v];
            }
        }
        store(y + pack * V, best);
    }
}

// y[image][channel] is the mean of x over the pixels, in f32.
KERNEL(256) mean(const T* x, float* y, int batch, int height, int width, int channels) {
    await_inputs();
    GRID_THREADS(pack, batch * channels / V) {
        const Place out(pack, 1, 1, channels);
        Floats<V> sums = {};
        for (int p = 0; p < height * width; ++p) {
            const Floats<V> values = load<V>(x + (out.image * height * width + p) * channels + out.channel);
            UNROLL for (int v = 0; v < V; ++v) sums[v] += values[v];
        }
        UNROLL for (int v = 0; v < V; ++v) sums[v] /= height * width;
        store(y + pack * V, sums);
    }
}

// Every pixel gets dy divided by their number.
KERNEL(256) mean_grad(const float* dy, T* dx, int batch, int height, int width, int channels) {
    await_inputs();
    const float share = 1.0f / (height * width);
    GRID_THREADS(pack, batch * height * width * channels / V) {
        const Place in(pack, height, width, channels);
        Floats<V> gradient = load<V>(dy + in.image * channels + in.channel);
        UNROLL for (int v = 0; v < V; ++v) gradient[v] *= share;
        store(dx + pack * V, gradient);
    }
}
