// What the batch norm kernels share. They work on [rows][channels].
//
// A thread keeps V channels, so its coefficients stay in registers. `lanes` neighbouring threads lie along a row, and
// the rest of the block takes further rows. blockIdx.x picks the channels, and blockIdx.y a share of the rows.
// One kernel writes each share's two sums for a channel to shares[share][2][channels]. Every block of the next kernel
// totals those of its own channels, in the same order, so no launch stands between the two.
// A block needs 2 * V floats of shared memory for each thread.

struct Tile {
    int channels, lanes, channel, first_row, row_step;
    bool has_channels;

    DEVICE Tile(int all_channels, int lane_count)
        : channels(all_channels), lanes(lane_count), channel((blockIdx.x * lanes + threadIdx.x % lanes) * V),
          first_row((blockIdx.y * blockDim.x + threadIdx.x) / lanes), row_step(gridDim.y * blockDim.x / lanes),
          has_channels(channel < channels) {
        // A thread past the last channel has no rows, but may load the first channels' coefficients.
        if (!has_channels) channel = 0;
    }

    DEVICE int end_row(int rows) const { return has_channels ? rows : 0; }
    DEVICE bool writes_for_block() const { return has_channels && int(threadIdx.x) < lanes; }
    DEVICE bool writes_for_grid() const { return writes_for_block() && blockIdx.y == 0; }
    // The thread's channels of one row of a table such as `affine`.
    DEVICE Floats<V> of(const float* table, int row) const { return load<V>(table + row * channels + channel); }
};

// A summing pass goes from the last row to the first, and the pass after it the other way. Each then starts on the rows
// that the kernel before it has left in L2.
enum Direction { FORWARDS, BACKWARDS };

// Calls use(index, fetch(index)) for the thread's packs. Several are fetched before any is used, since the compiler may not
// move a load above a store, and so few threads would otherwise keep too few bytes in flight.
template <class Fetch, class Use> DEVICE void for_each_pack(const Tile& tile, int rows, Direction direction, Fetch fetch, Use use) {
    constexpr int AT_ONCE = 4;
    const auto index_of = [&](int row) { return (direction == FORWARDS ? row : rows - 1 - row) * tile.channels + tile.channel; };
    for (int first = tile.first_row; first < tile.end_row(rows); first += AT_ONCE * tile.row_step) {
        decltype(fetch(0)) held[AT_ONCE];
        UNROLL for (int n = 0; n < AT_ONCE; ++n) {
            const int row = first + n * tile.row_step;
            held[n] = fetch(index_of(row < rows ? row : first));
        }
        UNROLL for (int n = 0; n < AT_ONCE; ++n) {
            const int row = first + n * tile.row_step;
            if (row < rows) use(index_of(row), held[n]);
        }
    }
}

struct Sums { Floats<V> first, second; };

// The whole block calls this, and every thread gets the totals of the threads that have its channels.
DEVICE Sums total_over_block(const Tile& tile, const Sums& own) {
    float *firsts = dynamic_shared(), *seconds = firsts + blockDim.x * V;
    store(firsts + threadIdx.x * V, own.first);
    store(seconds + threadIdx.x * V, own.second);
    __syncthreads();
    const int columns = tile.lanes * V;
    BLOCK_THREADS(i, 2 * columns) {
        float* column = (i < columns ? firsts : seconds) + i % columns;
        float sum = 0.0f;
        for (int j = 0; j < int(blockDim.x) * V; j += columns) sum += column[j];
        *column = sum;
    }
    __syncthreads();
    return {load<V>(firsts + threadIdx.x % tile.lanes * V), load<V>(seconds + threadIdx.x % tile.lanes * V)};
}

DEVICE void write_share(const Tile& tile, const Sums& own, float* shares) {
    const Sums sums = total_over_block(tile, own);
    if (!tile.writes_for_block()) return;
    store(shares + 2 * blockIdx.y * tile.channels + tile.channel, sums.first);
    store(shares + (2 * blockIdx.y + 1) * tile.channels + tile.channel, sums.second);
}

DEVICE Sums total_of_shares(const Tile& tile, const float* shares, int share_count) {
    Sums own = {};
    for (int share = threadIdx.x / tile.lanes; share < share_count; share += blockDim.x / tile.lanes) {
        const Floats<V> first = tile.of(shares, 2 * share), second = tile.of(shares, 2 * share + 1);
        UNROLL for (int v = 0; v < V; ++v) own.first[v] += first[v], own.second[v] += second[v];
    }
    return total_over_block(tile, own);
}

// Sums are taken around the mean of a few rows, so that a large mean does not cancel the variance.
DEVICE Floats<V> pivot(const Tile& tile, const T* x, int rows) {
    Floats<V> mean = {};
    UNROLL for (int sample = 0; sample < 4; ++sample) {
        const Floats<V> values = load<V>(x + (2 * sample + 1) * (long long)rows / 8 * tile.channels + tile.channel);
        UNROLL for (int v = 0; v < V; ++v) mean[v] += 0.25f * values[v];
    }
    return mean;
}

// A thread's channels of y = (x - mean) * scale + shift.
struct Affine {
    Floats<V> mean, scale, shift;

    DEVICE Affine(const Tile& tile, const float* affine, const Floats<V>& means, const Floats<V>& inverse_deviations)
        : mean(means), scale(tile.of(affine, 0)), shift(tile.of(affine, 1)) {
        UNROLL for (int v = 0; v < V; ++v) scale[v] *= inverse_deviations[v];
    }

    DEVICE float of(int v, float x) const { return (x - mean[v]) * scale[v] + shift[v]; }
    // What ReLU lets back through, found again from x, as is_blocked() of src/engine/ops/norm/mod.rs does.
    DEVICE float gated(int v, float x, float gradient) const { return (x - mean[v]) * scale[v] <= -shift[v] ? 0.0f : gradient; }
};

// Totals the shares of x's statistics. One block writes the mean and 1 / sqrt(variance + epsilon), and moves the running ones.
DEVICE Affine finish_statistics(const Tile& tile, const T* x, const float* shares, const float* affine, float* statistics,
                                float* running, int rows, int share_count, float epsilon, float momentum) {
    Floats<V> mean = pivot(tile, x, rows), variance, inverse_deviation;
    const Sums sums = total_of_shares(tile, shares, share_count);
    UNROLL for (int v = 0; v < V; ++v) {
        const float offset = sums.first[v] / rows;
        mean[v] += offset;
        variance[v] = relu(sums.second[v] / rows - offset * offset);
        inverse_deviation[v] = 1.0f / sqrtf(variance[v] + epsilon);
    }
    if (tile.writes_for_grid()) {
        Floats<V> running_mean = tile.of(running, 0), running_variance = tile.of(running, 1);
        UNROLL for (int v = 0; v < V; ++v) {
            running_mean[v] += momentum * (mean[v] - running_mean[v]);
            running_variance[v] += momentum * (variance[v] * rows / max(rows - 1, 1) - running_variance[v]);
        }
        store(running + tile.channel, running_mean);
        store(running + tile.channels + tile.channel, running_variance);
        store(statistics + tile.channel, mean);
        store(statistics + tile.channels + tile.channel, inverse_deviation);
    }
    return Affine(tile, affine, mean, inverse_deviation);
}

// A thread's channels of dx = scale * (dy - mean(dy) - xhat * mean(dy * xhat)), where xhat is x normalised.
struct Gradient {
    Affine forward;
    Floats<V> slope, offset;

    // Totals the shares of dy * (x - mean) and of dy. One block writes the gradients of the scale and the shift.
    DEVICE Gradient(const Tile& tile, const float* shares, const float* affine, const float* statistics, float* daffine, int rows,
                    int share_count)
        : forward(tile, affine, tile.of(statistics, 0), tile.of(statistics, 1)) {
        const Floats<V> inverse_deviation = tile.of(statistics, 1);
        Sums sums = total_of_shares(tile, shares, share_count);
        const float of_each_row = 1.0f / rows;
        UNROLL for (int v = 0; v < V; ++v) {
            sums.first[v] *= inverse_deviation[v];
            slope[v] = sums.first[v] * inverse_deviation[v] * of_each_row;
            offset[v] = sums.second[v] * of_each_row;
        }
        if (tile.writes_for_grid()) {
            store(daffine + tile.channel, sums.first);
            store(daffine + tile.channels + tile.channel, sums.second);
        }
    }

    DEVICE float of(int v, float x, float dy) const { return forward.scale[v] * (dy - offset[v] - (x - forward.mean[v]) * slope[v]); }
};
