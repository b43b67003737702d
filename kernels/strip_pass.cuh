// The forward pass of strip-pooling attention for the block's image. It needs strips.cuh.

struct StripPass {
    Strips strips;
    int maps, length;
    const float *weights, *fuse;
    float *x, *gates, *means, *convolved;

    DEVICE StripPass(const float* all_weights, int height, int width, int map_count, float*& work)
        : strips{height, width, map_count, map_count, 3 * map_count * map_count + map_count},
          maps(map_count), length(height * width * map_count), weights(all_weights), fuse(all_weights + 2 * strips.branch_stride),
          x(take(work, length)), gates(take(work, length)),
          means(take(work, strips.lines() * maps)), convolved(take(work, strips.lines() * maps)) {}

    DEVICE float hidden(int position, int m) const {
        return relu(convolved[strips.row_of(position) * maps + m] + convolved[strips.column_of(position) * maps + m]);
    }

    // Each thread may read the gates that it wrote; the others need a barrier.
    DEVICE void run(const float* scores) const {
        BLOCK_WARPS(m, maps) {
            float largest = minus_infinity(), total = 0.0f;
            WARP_LANES(p, strips.positions()) largest = fmaxf(largest, scores[p * maps + m]);
            largest = warp_max(largest);
            WARP_LANES(p, strips.positions()) total += x[p * maps + m] = expf(scores[p * maps + m] - largest);
            const float scale = strips.positions() / warp_sum(total);
            WARP_LANES(p, strips.positions()) x[p * maps + m] *= scale;
        }
        __syncthreads();
        strips.pool([&](int position, int m) { return x[position * maps + m]; }, means);
        __syncthreads();
        strips.convolve(means, weights, false, convolved);
        __syncthreads();
        BLOCK_THREADS(i, length) {
            float logit = fuse[maps * maps + i % maps];
            for (int j = 0; j < maps; ++j) logit += fuse[i % maps * maps + j] * hidden(i / maps, j);
            gates[i] = sigmoid(logit);
        }
    }

    DEVICE void attend(const float* scores, float* attention) const {
        run(scores + blockIdx.x * length);
        BLOCK_THREADS(i, length) attention[blockIdx.x * length + i] = x[i] * gates[i];
    }
};
