// The forward pass of FRM for the block's image. It needs strips.cuh.

struct FrmPass {
    Strips strips;
    int channels, maps, positions;
    const float *features, *attention, *weights;
    // `hidden` has a row for each line, and then one for each position.
    float *means, *expanded, *plane, *hidden;

    DEVICE FrmPass(const float* all_features, const float* all_attention, const float* all_weights, int height, int width,
                int d, int m, float*& work)
        : strips{height, width, d, m, 4 * m * d + m + d}, channels(d), maps(m), positions(height * width),
          features(all_features + blockIdx.x * positions * d), attention(all_attention + blockIdx.x * positions * m),
          weights(all_weights), means(take(work, strips.lines() * d)), expanded(take(work, strips.lines() * d)),
          plane(take(work, positions)), hidden(take(work, (strips.lines() + positions) * m)) {}

    // Offsets among the weights. Branch 2 is the channel branch, whose filter is [maps][3][3].
    DEVICE int plane_filter() const { return 2 * strips.branch_stride; }
    DEVICE int expansion(int branch) const { return branch * strips.branch_stride + maps * (branch == 2 ? 9 : 3 * channels) + maps; }
    DEVICE int weight_count() const { return expansion(2) + maps * channels + channels; }
    DEVICE int branch_of(int row) const { return (row >= strips.height) + (row >= strips.lines()); }

    DEVICE float x(int p, int d) const { return features[p * channels + d] * attention[p * maps + d / (channels / maps)]; }

    // The position under a tap of the channel branch, or -1 for padding.
    DEVICE int neighbour(int p, int tap) const {
        const int y = p / strips.width + tap / 3 - 1, x = p % strips.width + tap % 3 - 1;
        return y >= 0 && y < strips.height && x >= 0 && x < strips.width ? y * strips.width + x : -1;
    }

    DEVICE float expand(int row, int d) const {
        const float* matrix = weights + expansion(branch_of(row)) + d;
        float sum = matrix[maps * channels];
        for (int m = 0; m < maps; ++m) sum += hidden[row * maps + m] * matrix[m * channels];
        return sum;
    }

    DEVICE float gate(int p, int d) const {
        return sigmoid(expanded[strips.row_of(p) * channels + d] + expanded[strips.column_of(p) * channels + d] + expand(strips.lines() + p, d));
    }

    // Everything that the gates need, ending with a barrier.
    DEVICE void prepare() const {
        strips.pool([&](int p, int d) { return x(p, d); }, means);
        BLOCK_WARPS(p, positions) {
            float sum = 0.0f;
            WARP_LANES(d, channels) sum += x(p, d);
            sum = warp_sum(sum);
            if (first_lane()) plane[p] = sum / channels;
        }
        __syncthreads();
        strips.convolve(means, weights, true, hidden);
        BLOCK_THREADS(i, positions * maps) {
            float sum = weights[plane_filter() + 9 * maps + i % maps];
            for (int tap = 0; tap < 9; ++tap) {
                const int other = neighbour(i / maps, tap);
                if (other >= 0) sum += plane[other] * weights[plane_filter() + 9 * (i % maps) + tap];
            }
            hidden[strips.lines() * maps + i] = relu(sum);
        }
        __syncthreads();
        BLOCK_THREADS(i, strips.lines() * channels) expanded[i] = expand(i / channels, i % channels);
        __syncthreads();
    }

    DEVICE void pool(float* pooled) const {
        prepare();
        // Each row's sum takes the place of its mean, which is no longer needed.
        BLOCK_THREADS(i, strips.height * channels) {
            means[i] = strips.along(i / channels, [&](int p) { return x(p, i % channels) * gate(p, i % channels); });
        }
        __syncthreads();
        BLOCK_THREADS(d, channels) {
            float sum = 0.0f;
            for (int y = 0; y < strips.height; ++y) sum += means[y * channels + d];
            pooled[blockIdx.x * channels + d] = sum / positions;
        }
    }
};
