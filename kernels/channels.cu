// Ops along the channels of [rows][channels]. A thread takes V elements of the output.
// variants: f32x4 f32x1 bf16x8 bf16x1 f16x8 f16x1

// Each row of y is a's `channels` and then b's `more`.
KERNEL(256) join(const T* a, const T* b, T* y, int rows, int channels, int more) {
    await_inputs();
    GRID_THREADS(pack, rows * ((channels + more) / V)) {
        const int row = pack * V / (channels + more), c = pack * V % (channels + more);
        store(y + pack * V, load<V>(c < channels ? a + row * channels + c : b + row * more + (c - channels)));
    }
}

// y is the `length` channels of x from `start`.
KERNEL(256) part(const T* x, T* y, int rows, int channels, int start, int length) {
    await_inputs();
    GRID_THREADS(pack, rows * (length / V)) store(y + pack * V, load<V>(x + pack * V / length * channels + start + pack * V % length));
}

// The rows are the entries of matrices, which are [down][across] in x and [across][down] in y.
KERNEL(256) transpose(const T* x, T* y, int rows, int channels, int down, int across) {
    await_inputs();
    GRID_THREADS(pack, rows * (channels / V)) {
        const int row = pack * V / channels, entry = row % (down * across);
        const int source = row - entry + entry % down * across + entry / down;
        store(y + pack * V, load<V>(x + source * channels + pack * V % channels));
    }
}

// y = x * map, where the map has one value for each row.
KERNEL(256) weigh(const T* x, const float* map, T* y, int rows, int channels) {
    await_inputs();
    GRID_THREADS(pack, rows * (channels / V)) {
        Floats<V> values = load<V>(x + pack * V);
        const float weight = map[pack * V / channels];
        UNROLL for (int v = 0; v < V; ++v) values[v] *= weight;
        store(y + pack * V, values);
    }
}

// map[row] is the dot product of the rows of a and b. A warp takes a row.
KERNEL(256) sums(const T* a, const T* b, float* map, int rows, int channels) {
    await_inputs();
    GRID_WARPS(row, rows) {
        float sum = 0.0f;
        WARP_LANES(pack, channels / V) {
            const Floats<V> first = load<V>(a + row * channels + pack * V), second = load<V>(b + row * channels + pack * V);
            UNROLL for (int v = 0; v < V; ++v) sum += first[v] * second[v];
        }
        sum = warp_sum(sum);
        if (first_lane()) map[row] = sum;
    }
}
