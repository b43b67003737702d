// Batch norm, ReLU and the 3x3 max pool of stride 2, in training. The gradient's sums are those of norm.cu.
// variants: f32x4 f32x1 bf16x8 bf16x1 f16x8 f16x1
#include "norm.cuh"

struct alignas(V) Taps { unsigned char at[V]; };

// Picks each window's winner, and sums the statistics on the way. A row is a pooled pixel, whose own part of x is the 2x2 pixels
// from its centre on. It reads x once, and writes a quarter as much.
KERNEL(256) choose(const T* x, const float* affine, T* chosen, Taps* winners, float* shares, int batch, int height, int width,
                   int channels, int lanes) {
    await_inputs();
    const Tile tile(channels, lanes);
    const int out_height = (height + 1) / 2, out_width = (width + 1) / 2;
    const Floats<V> centre = pivot(tile, x, batch * height * width);
    Floats<V> sign = tile.of(affine, 0);
    UNROLL for (int v = 0; v < V; ++v) sign[v] = float(sign[v] > 0.0f) - float(sign[v] < 0.0f);
    Sums sums = {};
    for (int row = tile.first_row; row < tile.end_row(batch * out_height * out_width); row += tile.row_step) {
        const int image = row / out_width / out_height, centre_y = row / out_width % out_height * 2, centre_x = row % out_width * 2;
        Floats<V> best = {};
        Taps taps = {};
        bool is_first = true;
        UNROLL for (int tap = 0; tap < 9; ++tap) {
            const int in_y = centre_y + tap / 3 - 1, in_x = centre_x + tap % 3 - 1;
            const bool is_inside = in_y >= 0 && in_y < height && in_x >= 0 && in_x < width;
            // Padding loads the centre, so that all nine loads can be in flight together.
            const int pixel = is_inside ? in_y * width + in_x : centre_y * width + centre_x;
            const Floats<V> found = load<V>(x + (image * height * width + pixel) * channels + tile.channel);
            UNROLL for (int v = 0; v < V; ++v) {
                if (is_inside && (is_first || sign[v] * found[v] > sign[v] * best[v])) best[v] = found[v], taps.at[v] = tap;
                if (is_inside && tap / 3 > 0 && tap % 3 > 0) {
                    sums.first[v] += found[v] - centre[v];
                    sums.second[v] += (found[v] - centre[v]) * (found[v] - centre[v]);
                }
            }
            is_first = is_first && !is_inside;
        }
        store(chosen + row * channels + tile.channel, best);
        winners[(row * channels + tile.channel) / V] = taps;
    }
    write_share(tile, sums, shares);
}

// Finishes the statistics of x, and normalises the winners. Of x itself it reads only the pivot's few rows.
KERNEL(256) normalise(const T* x, const T* chosen, const float* shares, const float* affine, float* running, T* y, float* statistics,
                      int batch, int height, int width, int channels, int lanes, int share_count, float epsilon, float momentum) {
    await_inputs();
    const Tile tile(channels, lanes);
    const Affine norm = finish_statistics(tile, x, shares, affine, statistics, running, batch * height * width, share_count, epsilon, momentum);
    const int rows = batch * ((height + 1) / 2) * ((width + 1) / 2);
    for_each_pack(tile, rows, BACKWARDS, [&](int i) { return load<V>(chosen + i); }, [&](int i, Floats<V> values) {
        UNROLL for (int v = 0; v < V; ++v) values[v] = relu(norm.of(v, values[v]));
        store(y + i, values);
    });
}

// A row is a pixel of x, which gathers dy from the one to four windows that hold it. It reads x, and writes dx.
KERNEL(256) backward(const T* dy, const T* x, const float* shares, const float* affine, const float* statistics, const Taps* winners,
                     T* dx, float* daffine, int batch, int height, int width, int channels, int lanes, int share_count) {
    await_inputs();
    const Tile tile(channels, lanes);
    const int rows = batch * height * width, out_height = (height + 1) / 2, out_width = (width + 1) / 2;
    const Gradient gradient(tile, shares, affine, statistics, daffine, rows, share_count);
    for (int row = tile.first_row; row < tile.end_row(rows); row += tile.row_step) {
        const int image = row / width / height, in_y = row / width % height, in_x = row % width;
        const Floats<V> values = load<V>(x + row * channels + tile.channel);
        Floats<V> sums = {};
        UNROLL for (int corner = 0; corner < 4; ++corner) {
            const int out_y = in_y / 2 + corner / 2, out_x = in_x / 2 + corner % 2;
            const bool holds = 2 * out_y - 1 <= in_y && out_y < out_height && 2 * out_x - 1 <= in_x && out_x < out_width;
            const int tap = holds ? (in_y + 1 - 2 * out_y) * 3 + in_x + 1 - 2 * out_x : -1;
            const int window = holds ? out_y * out_width + out_x : in_y / 2 * out_width + in_x / 2;
            const int i = (image * out_height * out_width + window) * channels + tile.channel;
            const Floats<V> reaching = load<V>(dy + i);
            const Taps taps = winners[i / V];
            UNROLL for (int v = 0; v < V; ++v) sums[v] += taps.at[v] == tap ? reaching[v] : 0.0f;
        }
        UNROLL for (int v = 0; v < V; ++v) sums[v] = gradient.of(v, values[v], gradient.forward.gated(v, values[v], sums[v]));
        store(dx + row * channels + tile.channel, sums);
    }
}
