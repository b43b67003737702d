// Layer norm of x + bias over the channels of [rows][channels]. `affine` is the scales, and then the shifts.
// variants: f32x4 f32x1 bf16x8 bf16x1 f16x8 f16x1

DEVICE Floats<V> shifted(const T* row, const float* bias, int channel) {
    Floats<V> values = load<V>(row + channel);
    const Floats<V> shift = load<V>(bias + channel);
    UNROLL for (int v = 0; v < V; ++v) values[v] += shift[v];
    return values;
}

// The whole warp takes one row's mean and 1 / deviation. Its second reading of the row comes from the cache.
struct Statistics {
    float mean, scale;

    DEVICE Statistics(const T* row, const float* bias, int channels, float epsilon) {
        float sum = 0.0f, squares = 0.0f;
        WARP_LANES(pack, channels / V) {
            const Floats<V> values = shifted(row, bias, pack * V);
            UNROLL for (int v = 0; v < V; ++v) sum += values[v];
        }
        mean = warp_sum(sum) / channels;
        WARP_LANES(pack, channels / V) {
            const Floats<V> values = shifted(row, bias, pack * V);
            UNROLL for (int v = 0; v < V; ++v) squares += (values[v] - mean) * (values[v] - mean);
        }
        scale = rsqrtf(warp_sum(squares) / channels + epsilon);
    }
};

// A warp takes a row. It reads x from memory once, and writes y.
KERNEL(256) apply(const T* x, const float* bias, const float* affine, T* y, int rows, int channels, float epsilon) {
    await_inputs();
    GRID_WARPS(row, rows) {
        const Statistics statistics(x + row * channels, bias, channels, epsilon);
        WARP_LANES(pack, channels / V) {
            Floats<V> values = shifted(x + row * channels, bias, pack * V);
            const Floats<V> gamma = load<V>(affine + pack * V), beta = load<V>(affine + channels + pack * V);
            UNROLL for (int v = 0; v < V; ++v) values[v] = (values[v] - statistics.mean) * statistics.scale * gamma[v] + beta[v];
            store(y + row * channels + pack * V, values);
        }
    }
}

// A warp writes a row's mean and scale, and the means of dy * gamma and of that times the normalised x.
KERNEL(256) row_terms(const T* dy, const T* x, const float* bias, const float* affine, float* by_row, int rows, int channels, float epsilon) {
    await_inputs();
    GRID_WARPS(row, rows) {
        const Statistics statistics(x + row * channels, bias, channels, epsilon);
        float along_one = 0.0f, along_x = 0.0f;
        WARP_LANES(pack, channels / V) {
            const Floats<V> values = shifted(x + row * channels, bias, pack * V);
            const Floats<V> gradient = load<V>(dy + row * channels + pack * V), gamma = load<V>(affine + pack * V);
            UNROLL for (int v = 0; v < V; ++v) {
                along_one += gradient[v] * gamma[v];
                along_x += gradient[v] * gamma[v] * (values[v] - statistics.mean) * statistics.scale;
            }
        }
        const Floats<4> terms = {{statistics.mean, statistics.scale, warp_sum(along_one) / channels, warp_sum(along_x) / channels}};
        if (first_lane()) store(by_row + 4 * row, terms);
    }
}

// A thread takes V channels of every `groups`-th row. It writes dx, and its sums for the gradients of the bias and of `affine`.
KERNEL(256) apply_gradient(const T* dy, const T* x, const float* bias, const float* affine, const float* by_row, T* dx,
                           float* bias_sums, float* affine_sums, int groups, int rows, int channels) {
    await_inputs();
    GRID_THREADS(pack, groups * (channels / V)) {
        const int group = pack * V / channels, channel = pack * V % channels;
        const Floats<V> gamma = load<V>(affine + channel);
        Floats<V> dbias = {}, dgamma = {}, dbeta = {};
        for (int row = group; row < rows; row += groups) {
            const Floats<4> terms = load<4>(by_row + 4 * row);
            const Floats<V> values = shifted(x + row * channels, bias, channel);
            Floats<V> gradient = load<V>(dy + row * channels + channel);
            UNROLL for (int v = 0; v < V; ++v) {
                const float normalised = (values[v] - terms[0]) * terms[1];
                dgamma[v] += gradient[v] * normalised;
                dbeta[v] += gradient[v];
                gradient[v] = terms[1] * (gradient[v] * gamma[v] - terms[2] - normalised * terms[3]);
                dbias[v] += gradient[v];
            }
            store(dx + row * channels + channel, gradient);
        }
        store(bias_sums + pack * V, dbias);
        store(affine_sums + 2 * group * channels + channel, dgamma);
        store(affine_sums + (2 * group + 1) * channels + channel, dbeta);
    }
}
