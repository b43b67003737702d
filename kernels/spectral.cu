// Spectral normalisation of a weight of [rows][columns]. `saved` is u, then v, then sigma, which only finish() scales.

// v = weight^T u, with a thread for each column.
KERNEL(128) across(const float* weight, const float* u, float* saved, int rows, int columns) {
    await_inputs();
    GRID_THREADS(j, columns) {
        float sum = 0.0f;
        _Pragma("unroll 8") for (int i = 0; i < rows; ++i) sum += weight[i * columns + j] * u[i];
        saved[rows + j] = sum;
    }
}

// u = weight v, with a warp for each row.
KERNEL(256) down(const float* weight, float* saved, int rows, int columns) {
    await_inputs();
    GRID_WARPS(i, rows) {
        const float sum = warp_dot(weight + i * columns, saved + rows, columns);
        if (first_lane()) saved[i] = sum;
    }
}

DEVICE float block_length(const float* vector, int length) {
    float squares = 0.0f;
    BLOCK_THREADS(i, length) squares += vector[i] * vector[i];
    return sqrtf(block_sum(squares));
}

// One block.
KERNEL(512) finish(float* saved, float* u, float shortest, int rows, int columns) {
    await_inputs();
    const float v_length = fmaxf(block_length(saved + rows, columns), shortest);
    const float sigma = fmaxf(block_length(saved, rows) / v_length, shortest);
    BLOCK_THREADS(j, columns) saved[rows + j] /= v_length;
    BLOCK_THREADS(i, rows) u[i] = saved[i] = saved[i] / v_length / sigma;
    if (threadIdx.x == 0) saved[rows + columns] = sigma;
}

// y = weight / sigma.
KERNEL(256) divide(const float* weight, const float* saved, float* y, int rows, int columns) {
    await_inputs();
    const float scale = 1.0f / saved[rows + columns];
    GRID_THREADS(i, rows * columns) y[i] = weight[i] * scale;
}

// Each row's share of the dot product of dy and y.
KERNEL(256) row_products(const float* dy, const float* y, float* by_row, int rows, int columns) {
    await_inputs();
    GRID_WARPS(i, rows) {
        const float sum = warp_dot(dy + i * columns, y + i * columns, columns);
        if (first_lane()) by_row[i] = sum;
    }
}

// A block takes a row.
KERNEL(256) backward(const float* dy, const float* saved, const float* by_row, float* dweight, int rows, int columns) {
    await_inputs();
    float along = 0.0f;
    BLOCK_THREADS(i, rows) along += by_row[i];
    const float pull = block_sum(along) * saved[blockIdx.x], scale = 1.0f / saved[rows + columns];
    BLOCK_THREADS(j, columns) dweight[blockIdx.x * columns + j] = (dy[blockIdx.x * columns + j] - pull * saved[rows + j]) * scale;
}
