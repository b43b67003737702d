// Totals the sums that groups of rows have left in sums[group][columns].

// A block takes 32 columns, and each of its warps a share of the groups. It reads each sum once.
KERNEL(512) total(const float* sums, float* totals, int groups, int columns) {
    __shared__ float by_warp[32][32];
    await_inputs();
    const int lane = threadIdx.x % 32, column = 32 * blockIdx.x + lane;
    float sum = 0.0f;
    BLOCK_WARPS(group, groups) sum += column < columns ? sums[group * columns + column] : 0.0f;
    by_warp[threadIdx.x / 32][lane] = sum;
    __syncthreads();
    if (threadIdx.x >= 32 || column >= columns) return;
    for (int warp = 1; warp < int(blockDim.x) / 32; ++warp) sum += by_warp[warp][lane];
    totals[column] = sum;
}
