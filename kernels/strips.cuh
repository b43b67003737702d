// Strip pooling for one image, by a whole block: shared by the attention and FRM. The caller places the barriers.
//
// The rows and the columns of a map are one list of height + width lines. Each of the two has a three-tap filter
// [outputs][3][channels] followed by its bias, and the columns' lies `branch_stride` floats after the rows'.

// A block's working memory: shared, unless the host found it too large and passed `spill`.
DEVICE float* block_work(float* spill, int floats) {
    return spill ? spill + (long long)blockIdx.x * floats : dynamic_shared();
}

DEVICE float* take(float*& work, int floats) {
    work += floats;
    return work - floats;
}

struct Strips {
    int height, width, channels, outputs, branch_stride;

    DEVICE int lines() const { return height + width; }
    DEVICE int positions() const { return height * width; }
    DEVICE int first_line(int branch) const { return branch ? height : 0; }
    DEVICE int end_line(int branch) const { return branch ? lines() : height; }
    DEVICE int line_length(int line) const { return line < height ? width : height; }
    DEVICE int row_of(int position) const { return position / width; }
    DEVICE int column_of(int position) const { return height + position % width; }

    // The sum of value(position) along a line.
    template <class Value> DEVICE float along(int line, Value value) const {
        const int first = line < height ? line * width : line - height, step = line < height ? 1 : width;
        float sum = 0.0f;
        for (int i = 0; i < line_length(line); ++i) sum += value(first + i * step);
        return sum;
    }

    // A thread for each line and channel.
    template <class Value> DEVICE void pool(Value value, float* means) const {
        BLOCK_THREADS(i, lines() * channels) {
            means[i] = along(i / channels, [&](int position) { return value(position, i % channels); }) / line_length(i / channels);
        }
    }

    // What the gradient of the means adds to one element of the map.
    DEVICE float unpool(const float* dmeans, int position, int c) const {
        return dmeans[row_of(position) * channels + c] / width + dmeans[column_of(position) * channels + c] / height;
    }

    // A warp for each result. Its taps are neighbours in memory, so they are one dot product.
    DEVICE void convolve(const float* means, const float* weights, bool rectify, float* results) const {
        BLOCK_WARPS(i, lines() * outputs) {
            const int line = i / outputs, k = i % outputs, branch = line >= height;
            const int first = max(line - 1, first_line(branch)), end = min(line + 2, end_line(branch));
            const float* filter = weights + branch * branch_stride;
            const float sum = warp_dot(means + first * channels, filter + (3 * k + first + 1 - line) * channels, (end - first) * channels);
            const float result = sum + filter[3 * outputs * channels + k];
            if (first_lane()) results[i] = rectify ? relu(result) : result;
        }
    }

    // A thread for each element of the gradients.
    DEVICE void convolve_grad(const float* means, const float* weights, const float* dresults, float* dmeans, float* dweights) const {
        const int filter_length = 3 * outputs * channels;
        BLOCK_THREADS(i, lines() * channels) {
            const int line = i / channels, branch = line >= height;
            float sum = 0.0f;
            for (int reader = max(line - 1, first_line(branch)); reader < min(line + 2, end_line(branch)); ++reader) {
                const float* filter = weights + branch * branch_stride + (line + 1 - reader) * channels + i % channels;
                for (int k = 0; k < outputs; ++k) sum += dresults[reader * outputs + k] * filter[3 * k * channels];
            }
            dmeans[i] = sum;
        }
        BLOCK_THREADS(i, 2 * (filter_length + outputs)) {
            const int branch = i / (filter_length + outputs), index = i % (filter_length + outputs);
            const bool is_bias = index >= filter_length;
            const int k = is_bias ? index - filter_length : index / (3 * channels), shift = is_bias ? 0 : index / channels % 3 - 1;
            float sum = 0.0f;
            for (int line = first_line(branch) + (shift < 0); line < end_line(branch) - (shift > 0); ++line) {
                sum += dresults[line * outputs + k] * (is_bias ? 1.0f : means[(line + shift) * channels + index % channels]);
            }
            dweights[branch * branch_stride + index] = sum;
        }
    }
};
