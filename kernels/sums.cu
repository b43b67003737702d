// Totals the weight gradients that the fused head kernels leave for each image. A thread takes V columns.
// variants: f32x4 f32x1

// totals[column] is the sum of the matrix's rows, in order.
KERNEL(128) rows(const float* matrix, float* totals, int row_count, int columns) {
    await_inputs();
    GRID_THREADS(pack, columns / V) {
        Floats<V> sums = {};
        for (int row = 0; row < row_count; ++row) {
            const Floats<V> values = load<V>(matrix + (long long)row * columns + pack * V);
            UNROLL for (int v = 0; v < V; ++v) sums[v] += values[v];
        }
        store(totals + pack * V, sums);
    }
}
