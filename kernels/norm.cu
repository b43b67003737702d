// Batch norm with residual and ReLU, over [rows][channels].
// variants: f32x4 f32x1 bf16x8 bf16x1 f16x8 f16x1
//
// A thread keeps V channels, so its coefficients stay in registers. `lanes` neighbouring threads lie along a row, and
// the rest of the block takes further rows. blockIdx.x picks the channels, and blockIdx.y a share of the rows.
// Each share's two sums for a channel go to shares[share][2][channels], which a warp for each channel then totals.

struct Tile {
    int channel, first_row, row_step, end_row;

    DEVICE Tile(int rows, int channels, int lanes)
        : channel((blockIdx.x * lanes + threadIdx.x % lanes) * V), first_row((blockIdx.y * blockDim.x + threadIdx.x) / lanes),
          row_step(gridDim.y * blockDim.x / lanes), end_row(channel < channels ? rows : 0) {
        // A thread past the last channel has no rows, but may load the first channels' coefficients.
        if (channel >= channels) channel = 0;
    }
};

#define TILE_ROWS(row, tile) _Pragma("unroll 2") for (int row = tile.first_row; row < tile.end_row; row += tile.row_step)

// Totals the threads' sums through 2 * V floats of shared memory each.
DEVICE void write_share(const Floats<V>& first, const Floats<V>& second, float* shares, int channels, int lanes) {
    float* by_thread = dynamic_shared();
    store(by_thread + threadIdx.x * V, first);
    store(by_thread + (blockDim.x + threadIdx.x) * V, second);
    __syncthreads();
    BLOCK_THREADS(i, 2 * lanes * V) {
        const int which = i / (lanes * V), column = i % (lanes * V), channel = blockIdx.x * lanes * V + column;
        float sum = 0.0f;
        for (int j = column; j < int(blockDim.x) * V; j += lanes * V) sum += by_thread[which * blockDim.x * V + j];
        if (channel < channels) shares[(2 * blockIdx.y + which) * channels + channel] = sum;
    }
}

DEVICE float total(const float* shares, int share_count, int channels, int which, int c) {
    float sum = 0.0f;
    WARP_LANES(share, share_count) sum += shares[(2 * share + which) * channels + c];
    return warp_sum(sum);
}

// Sums are taken around the mean of a few rows, so that a large mean does not cancel the variance.
template <int N> DEVICE Floats<N> pivot(const T* x, int rows, int channels) {
    Floats<N> mean = {};
    UNROLL for (int sample = 0; sample < 4; ++sample) {
        const Floats<N> values = load<N>(x + (2 * sample + 1) * (long long)rows / 8 * channels);
        UNROLL for (int v = 0; v < N; ++v) mean[v] += 0.25f * values[v];
    }
    return mean;
}

// Sums x - pivot and its square over a share of the rows. It reads x once.
KERNEL(256) partial_statistics(const T* x, float* shares, int rows, int channels, int lanes) {
    await_inputs();
    const Tile tile(rows, channels, lanes);
    const Floats<V> centre = pivot<V>(x + tile.channel, rows, channels);
    Floats<V> offsets = {}, squares = {};
    TILE_ROWS(row, tile) {
        const int i = row * channels + tile.channel;
        const Floats<V> values = load<V>(x + i);
        UNROLL for (int v = 0; v < V; ++v) {
            offsets[v] += values[v] - centre[v];
            squares[v] += (values[v] - centre[v]) * (values[v] - centre[v]);
        }
    }
    write_share(offsets, squares, shares, channels, lanes);
}

// A warp totals one channel's shares. It writes the mean and 1 / sqrt(variance + epsilon), and moves the running ones.
KERNEL(256) finish_statistics(const T* x, const float* shares, float* statistics, float* running, int rows, int channels,
                              int share_count, float epsilon, float momentum) {
    await_inputs();
    GRID_WARPS(c, channels) {
        const float offset = total(shares, share_count, channels, 0, c) / rows;
        const float variance = relu(total(shares, share_count, channels, 1, c) / rows - offset * offset);
        if (first_lane()) {
            const float mean = pivot<1>(x + c, rows, channels)[0] + offset;
            statistics[c] = mean;
            statistics[channels + c] = 1.0f / sqrtf(variance + epsilon);
            running[c] += momentum * (mean - running[c]);
            running[channels + c] += momentum * (variance * rows / max(rows - 1, 1) - running[channels + c]);
        }
    }
}

// With `frozen` the statistics are the running ones, whose second row is a variance. `residual` may be null.
KERNEL(256) apply(const T* x, const float* affine, const float* statistics, const T* residual,
                  T* y, int rows, int channels, int lanes, int rectify, int frozen, float epsilon) {
    await_inputs();
    const Tile tile(rows, channels, lanes);
    const Floats<V> mean = load<V>(statistics + tile.channel), spread = load<V>(statistics + channels + tile.channel);
    const Floats<V> shift = load<V>(affine + channels + tile.channel);
    Floats<V> scale = load<V>(affine + tile.channel);
    UNROLL for (int v = 0; v < V; ++v) scale[v] *= frozen ? rsqrtf(spread[v] + epsilon) : spread[v];
    TILE_ROWS(row, tile) {
        const int i = row * channels + tile.channel;
        Floats<V> values = load<V>(x + i);
        const Floats<V> added = residual ? load<V>(residual + i) : Floats<V>{};
        UNROLL for (int v = 0; v < V; ++v) {
            const float value = (values[v] - mean[v]) * scale[v] + shift[v] + added[v];
            values[v] = rectify ? relu(value) : value;
        }
        store(y + i, values);
    }
}

// ReLU's choice, found again from x, as is_blocked() of src/engine/ops/norm/mod.rs does.
DEVICE float gated(float gradient, float centred, float scale, float shift) { return centred * scale <= -shift ? 0.0f : gradient; }

// `affine` is null where no ReLU followed.
KERNEL(256) gradient_sums(const T* dy, const T* x, const float* statistics, const float* affine,
                          float* shares, int rows, int channels, int lanes) {
    await_inputs();
    const Tile tile(rows, channels, lanes);
    const Floats<V> mean = load<V>(statistics + tile.channel);
    const Floats<V> shift = affine ? load<V>(affine + channels + tile.channel) : Floats<V>{};
    Floats<V> scale = load<V>(statistics + channels + tile.channel), along_x = {}, along_one = {};
    const Floats<V> gamma = affine ? load<V>(affine + tile.channel) : Floats<V>{};
    UNROLL for (int v = 0; v < V; ++v) scale[v] *= gamma[v];
    TILE_ROWS(row, tile) {
        const int i = row * channels + tile.channel;
        const Floats<V> gradient = load<V>(dy + i), values = load<V>(x + i);
        UNROLL for (int v = 0; v < V; ++v) {
            const float centred = values[v] - mean[v], passed = affine ? gated(gradient[v], centred, scale[v], shift[v]) : gradient[v];
            along_x[v] += passed * centred;
            along_one[v] += passed;
        }
    }
    write_share(along_x, along_one, shares, channels, lanes);
}

// After a residual and ReLU. It keeps what passes, which is the residual's gradient. `addend` may be null.
KERNEL(256) residual_gradient_sums(const T* dy, const T* x, const float* statistics, const T* y,
                                   const T* addend, T* dresidual, float* shares, int rows, int channels, int lanes) {
    await_inputs();
    const Tile tile(rows, channels, lanes);
    const Floats<V> mean = load<V>(statistics + tile.channel);
    Floats<V> along_x = {}, along_one = {};
    TILE_ROWS(row, tile) {
        const int i = row * channels + tile.channel;
        Floats<V> gradient = load<V>(dy + i);
        const Floats<V> values = load<V>(x + i), output = load<V>(y + i), added = addend ? load<V>(addend + i) : Floats<V>{};
        UNROLL for (int v = 0; v < V; ++v) {
            T rounded;
            put(&rounded, gradient[v] + added[v]);
            gradient[v] = output[v] <= 0.0f ? 0.0f : widen(rounded);
            along_x[v] += gradient[v] * (values[v] - mean[v]);
            along_one[v] += gradient[v];
        }
        store(dresidual + i, gradient);
    }
    write_share(along_x, along_one, shares, channels, lanes);
}

// A warp totals one channel's shares into the gradients of its scale and its shift.
KERNEL(256) finish_gradient(const float* shares, const float* statistics, float* daffine, int channels, int share_count) {
    await_inputs();
    GRID_WARPS(c, channels) {
        const float along_x = total(shares, share_count, channels, 0, c), along_one = total(shares, share_count, channels, 1, c);
        if (first_lane()) {
            daffine[c] = along_x * statistics[channels + c];
            daffine[channels + c] = along_one;
        }
    }
}

// dx = scale * (dy - mean(dy) - xhat * mean(dy * xhat)), where xhat is x normalised. It reads dy and x, and writes dx.
KERNEL(256) apply_gradient(const T* dy, const T* x, const float* affine, const float* statistics,
                           const float* daffine, T* dx, int rows, int channels, int lanes, int gate) {
    await_inputs();
    const Tile tile(rows, channels, lanes);
    const Floats<V> mean = load<V>(statistics + tile.channel), spread = load<V>(statistics + channels + tile.channel);
    Floats<V> scale = load<V>(affine + tile.channel), slope = load<V>(daffine + tile.channel);
    Floats<V> offset = load<V>(daffine + channels + tile.channel);
    const Floats<V> shift = load<V>(affine + channels + tile.channel);
    const float share = 1.0f / rows;
    UNROLL for (int v = 0; v < V; ++v) {
        scale[v] *= spread[v];
        slope[v] *= spread[v] * share;
        offset[v] *= share;
    }
    TILE_ROWS(row, tile) {
        const int i = row * channels + tile.channel;
        Floats<V> gradient = load<V>(dy + i);
        const Floats<V> values = load<V>(x + i);
        UNROLL for (int v = 0; v < V; ++v) {
            const float centred = values[v] - mean[v], passed = gate ? gated(gradient[v], centred, scale[v], shift[v]) : gradient[v];
            gradient[v] = scale[v] * (passed - offset[v] - centred * slope[v]);
        }
        store(dx + i, gradient);
    }
}
